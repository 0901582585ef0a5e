//! Environment variables, the service file and the password file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::fixture::Fixture;

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn an_invalid_variable_is_rejected_by_name() {
    let fixture = Fixture::start().await;
    for (variable, value, min_libpq_version) in [
        ("PGSSLMODE", "verify_full", 0),
        ("PGSSLMODE", "", 0),
        ("PGCHANNELBINDING", "yes", 0),
        ("PGTARGETSESSIONATTRS", "master", 0),
        ("PGCONNECT_TIMEOUT", "5s", 0),
        ("PGHOSTADDR", "127.0.0.1/32", 0),
        ("PGSERVICE", "missing", 0),
        ("PGSSLMINPROTOCOLVERSION", "1.3", 0),
        ("PGREQUIREAUTH", "scram", 16),
        ("PGLOADBALANCEHOSTS", "true", 16),
        ("PGSSLCERTMODE", "require", 16),
        ("PGGSSENCMODE", "require", u32::MAX),
        ("PGREQUIREPEER", "postgres", u32::MAX),
        ("PGCLIENTENCODING", "LATIN1", u32::MAX),
    ] {
        let attempt = fixture.prepare_query("").set_variable(variable, value);
        attempt.require_libpq(min_libpq_version).assert_fails(&format!(" in {variable} "));
    }
    fixture.prepare_query("sslmode=disable").set_variable("PGSSLMODE", "verify_full").assert_connects("tls=off");
    fixture.prepare_query("user=plaintext_only").set_variable("PGREQUIRESSL", "1").assert_fails("pg_hba.conf");
    fixture.prepare_query("").set_variable("PGTZ", "Asia/Tokyo").assert_connects("zone=Asia/Tokyo");
    fixture.prepare_query("application_name=a+b%20c").assert_connects("name=a+b c ");
    fixture.prepare_query("user=scram&password={password}").assert_connects("user=scram");
    fixture.prepare_query("options=-c+work_mem%3D8MB").assert_fails("write a space as %20");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_url_overrides_the_service_file_which_overrides_the_environment() {
    let fixture = Fixture::start().await;
    let section = "host=localhost\nport={port}\nuser=md5\npassword={password}\ndbname=dormouse\n";
    let format_service = |name| format!("[shop]\n{section}application_name={name}\napplication_name=second\n");
    let prepare =
        |url| fixture.prepare_url(url).set_variable("PGAPPNAME", "variable").set_variable("PGUSER", "trusted");
    prepare("postgres:///dormouse").assert_connects("name=variable");

    fixture.write_file("etc/pg_service.conf", &format_service("system"));
    prepare("postgres://?service=shop").assert_connects("name=system");
    fixture.write_file(".pg_service.conf", "[shopping]\napplication_name=other");
    prepare("postgres://").set_variable("PGSERVICE", "shop").assert_connects("name=system");
    fixture.write_file(".pg_service.conf", &format!("[a]\ninvalid\n\n{}[b]\ninvalid", format_service("home")));
    prepare("postgres://?service=shop").set_variable("PGSERVICE", "a").assert_connects("name=home");
    prepare("postgres://?service=shop").assert_connects("user=md5");
    prepare("postgres://?service=shop&application_name=url").assert_connects("name=url");
    prepare("postgres://?service=a").assert_fails("line 2 of the service file {home}/.pg_service.conf");
    prepare("postgres://?service=c").assert_fails("is `c`, but there is no section with that name");

    let prepare_file = |text: &str| {
        fixture.write_file("services", text);
        prepare("postgres://?service=shop").set_variable("PGSERVICEFILE", "{home}/services")
    };
    let windows_text = format!("# comment\n\n{}\n", format_service("file")).replace('\n', " \r\n  ");
    prepare_file(&windows_text).assert_connects("name=file");
    prepare_file(&format!("\u{feff}{}", format_service("file"))).skip_libpq().assert_connects("name=file");
    prepare_file("[shop]\npassword = s3cret").assert_fails("has a space before `=`");
    prepare_file("[shop]\ns3cret=s3cret").assert_fails("has an unknown parameter");
    prepare_file("[shop]\nservice=other").assert_fails("sets `service`");
    prepare_file("[shop]\nsslmode=verify_full").assert_fails("`sslmode` in the service file {home}/services is");
    fs::remove_file(fixture.server.file("services")).unwrap();
    prepare("postgres://?service=shop").set_variable("PGSERVICEFILE", "{home}/services").assert_fails("cannot be read");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_password_file_is_matched_against_the_host_that_is_tried() {
    let fixture = Fixture::start().await;
    let prepare = |query: &str| fixture.prepare_url(&format!("postgres://md5@localhost/dormouse?{query}"));
    prepare("").assert_fails("the password file {home}/.pgpass cannot be read");
    let lines = "# s3cret\r\n\r\n{home}/none:*:*:*:s3cret-wrong\r\nlocalhost:{port}:dormouse:md5:{password}\r\n";
    fixture.write_file(".pgpass", lines);
    prepare("").assert_connects("user=md5");
    prepare("password=").set_variable("PGPASSWORD", "s3cret-wrong").assert_connects("user=md5");
    prepare("").set_variable("PGPASSWORD", "s3cret-wrong").assert_fails("authentication failed");
    prepare("host={home}/none,localhost").assert_connects("user=md5");
    prepare("hostaddr=127.0.0.1").assert_connects("user=md5");
    prepare("host=127.0.0.1").assert_fails("has no password for this host");

    fixture.write_file("passwords", "\u{feff}127.0.0.1:*:*:*:{password}");
    prepare("host=127.0.0.1&passfile={home}/passwords").skip_libpq().assert_connects("user=md5");
    fs::write(fixture.server.file("passwords"), b"\xff\xfe*\0:\0").unwrap();
    prepare("").set_variable("PGPASSFILE", "{home}/passwords").assert_fails("save it as UTF-8");
    fs::set_permissions(fixture.server.file(".pgpass"), fs::Permissions::from_mode(0o644)).unwrap();
    prepare("").assert_fails("set its mode to 600");
}
