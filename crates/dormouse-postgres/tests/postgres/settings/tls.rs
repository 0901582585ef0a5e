//! `sslmode`, root certificates, client certificates and protocol versions.

use super::fixture::Fixture;

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const TLS: Result<&str, &str> = Ok("tls=TLSv1.3");
const PLAINTEXT: Result<&str, &str> = Ok("tls=off");

/// `outcomes` has the expected session or error for each of `MODES`.
#[track_caller]
fn assert_modes(fixture: &Fixture, query: &str, outcomes: [Result<&str, &str>; 6]) {
    for (mode, outcome) in MODES.into_iter().zip(outcomes) {
        let attempt = fixture.prepare_query(&format!("sslmode={mode}&{query}"));
        match outcome {
            Ok(session) => attempt.assert_connects(session),
            Err(error) => attempt.assert_fails(error),
        }
    }
}

/// Writes the files that `openssl ca` needs, and returns the start of its arguments.
fn configure_ca(fixture: &Fixture) -> &'static str {
    fixture.write_file("index.txt", "");
    fixture.write_file("crlnumber", "01\n");
    let options = "database=index.txt\ncrlnumber=crlnumber\nrand_serial=yes\nnew_certs_dir=.\npolicy=names";
    fixture.write_file("ca.cnf", &format!("[test]\n{options}\n[names]\ncommonName=supplied"));
    "ca -config ca.cnf -name test -md sha256 -batch"
}

fn install_certificate(fixture: &Fixture, name: &str) {
    fixture.copy_file(&format!("{name}.crt"), "server.crt");
    fixture.copy_file(&format!("{name}.key"), "server.key");
    fixture.server.restart();
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn each_sslmode_encrypts_and_verifies_as_in_libpq() {
    let fixture = Fixture::start().await;
    fixture.create_certificate("other", "other", "");
    let (no_roots, untrusted) = (Err("write `sslmode=verify-full&sslrootcert=system`"), Err("UnknownIssuer"));
    let (root, other_root) = ("sslrootcert={home}/root.crt", "sslrootcert={home}/other.crt");
    assert_modes(&fixture, "", [PLAINTEXT, PLAINTEXT, TLS, TLS, no_roots, no_roots]);
    assert_modes(&fixture, root, [PLAINTEXT, PLAINTEXT, TLS, TLS, TLS, TLS]);
    for query in [other_root, &format!("{other_root}&host=127.0.0.1")] {
        assert_modes(&fixture, query, [PLAINTEXT, PLAINTEXT, PLAINTEXT, untrusted, untrusted, untrusted]);
    }
    let wrong_name = Err("not valid for name");
    assert_modes(&fixture, &format!("{root}&host=127.0.0.1"), [PLAINTEXT, PLAINTEXT, TLS, TLS, TLS, wrong_name]);

    let no_entry = Err("no pg_hba.conf entry");
    assert_modes(&fixture, &format!("{root}&user=tls_only"), [no_entry, TLS, TLS, TLS, TLS, TLS]);
    let outcomes = [PLAINTEXT, PLAINTEXT, PLAINTEXT, no_entry, no_entry, no_entry];
    assert_modes(&fixture, &format!("{root}&user=plaintext_only"), outcomes);
    assert_modes(&fixture, "host={home}", [Ok("port=socket tls=off"); 6]);

    fixture.configure("ssl = off");
    let no_tls = Err("the server does not support TLS");
    assert_modes(&fixture, root, [PLAINTEXT, PLAINTEXT, PLAINTEXT, no_tls, no_tls, no_tls]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn only_the_selected_roots_are_trusted() {
    let fixture = Fixture::start().await;
    fixture.create_certificate("other", "other", "");
    let prepare = |query, system_roots| fixture.prepare_query(query).set_variable("SSL_CERT_FILE", system_roots);
    prepare("sslmode=verify-ca&sslrootcert={home}/other.crt", "{home}/root.crt").assert_fails("UnknownIssuer");
    prepare("sslmode=verify-full", "{home}/root.crt").assert_fails("`sslrootcert` is not set");
    prepare("sslrootcert=system", "{home}/root.crt").require_libpq(16).assert_connects("tls=TLS");
    prepare("sslrootcert=system", "{home}/other.crt").require_libpq(16).assert_fails("UnknownIssuer");
    prepare("sslrootcert=system&host=127.0.0.1", "{home}/root.crt")
        .require_libpq(16)
        .assert_fails("not valid for name");

    // libpq connects without verification if the file does not exist.
    let missing = fixture.prepare_query("sslmode=require").set_variable("PGSSLROOTCERT", "missing.crt");
    missing.skip_libpq().assert_fails("`sslrootcert` in PGSSLROOTCERT (missing.crt) cannot be read");
    fixture.prepare_query("sslmode=require&sslrootcert={home}/root.key").assert_fails("contains no valid certificate");

    fixture.copy_file("other.crt", ".postgresql/root.crt");
    fixture.prepare_query("sslmode=require").assert_fails("UnknownIssuer");
    fixture.copy_file("root.crt", ".postgresql/root.crt");
    fixture.prepare_query("sslmode=verify-full").assert_connects("tls=TLS");
    fixture.prepare_query("sslmode=verify-full&host=db.invalid&hostaddr=127.0.0.1").assert_fails("not valid for name");
    fixture.prepare_query("sslmode=verify-full&hostaddr=127.0.0.1&sslsni=0").assert_connects("tls=TLS");
    fixture.prepare_query("ssl=true&host=&hostaddr=127.0.0.1").assert_connects("tls=TLS");

    let ca = format!("{} -cert root.crt -keyfile root.key", configure_ca(&fixture));
    fixture.run_openssl(&format!("{ca} -gencrl -crldays 1 -out empty.crl"));
    fixture.run_openssl(&format!("{ca} -revoke server.crt"));
    fixture.run_openssl(&format!("{ca} -gencrl -crldays 1 -out .postgresql/root.crl"));
    fixture.prepare_query("sslmode=verify-ca&host=127.0.0.1").assert_fails("Revoked");
    fixture.prepare_query("sslmode=verify-ca&sslcrl={home}/empty.crl").assert_connects("tls=TLS");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn self_signed_certificates_and_common_names_are_verified_as_in_libpq() {
    let fixture = Fixture::start().await;
    let verify_full = "sslmode=verify-full&sslrootcert={home}/root.crt";
    fixture.create_certificate("own", "localhost", "-sha384");
    fixture.create_certificate("other", "localhost", "");
    install_certificate(&fixture, "own");
    let query = "sslmode=verify-full&sslrootcert={home}/own.crt&user=scram&channel_binding=require";
    fixture.prepare_query(query).assert_connects("tls=TLS");
    fixture.prepare_query(&format!("{query}&host=127.0.0.1")).assert_fails("not valid for name");
    fixture.prepare_query("sslmode=verify-ca&sslrootcert={home}/other.crt").assert_fails("invalid peer certificate");

    fixture.run_openssl("req -new -key own.key -subj /CN=localhost -out own.csr");
    let (ca, validity) = (configure_ca(&fixture), "-startdate 200101000000Z -enddate 200102000000Z");
    fixture.run_openssl(&format!("{ca} -selfsign -keyfile own.key {validity} -in own.csr -out own.crt"));
    install_certificate(&fixture, "own");
    fixture.prepare_query(query).assert_fails("Expired");

    fixture.issue_certificate("named", "localhost", "basicConstraints=CA:FALSE");
    install_certificate(&fixture, "named");
    fixture.prepare_query(verify_full).assert_connects("tls=TLS");

    fixture.issue_certificate("alternative", "localhost", "subjectAltName=DNS:db.invalid,IP:127.0.0.1");
    install_certificate(&fixture, "alternative");
    fixture.prepare_query(verify_full).assert_fails("not valid for name");
    fixture.prepare_query(&format!("{verify_full}&host=127.0.0.1")).assert_connects("tls=TLS");

    fixture.issue_certificate("basic", "localhost", "");
    install_certificate(&fixture, "basic");
    fixture.prepare_query("sslmode=require").assert_connects("tls=TLSv1.3");
    fixture.prepare_query("sslmode=require&ssl_max_protocol_version=TLSv1.2").assert_connects("tls=TLSv1.2");
    fixture.configure("ssl_max_protocol_version = 'TLSv1.2'");
    fixture.prepare_query("sslmode=require&ssl_min_protocol_version=TLSv1.3").assert_fails("ProtocolVersion");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_client_certificate_authenticates() {
    let fixture = Fixture::start().await;
    fixture.issue_certificate("client", "certified", "");
    fixture.run_openssl("pkey -in client.key -outform DER -out client.der");
    fixture.run_openssl("pkey -in client.key -aes256 -passout pass:word -out encrypted.key");
    let prepare = |query: &str| fixture.prepare_query(&format!("user=certified&sslmode=require&{query}"));
    let prepare_key = |key: &str| prepare(&format!("sslcert={{home}}/client.crt&sslkey={{home}}/{key}"));
    prepare("").assert_fails("`sslcert`");
    prepare_key("client.key").assert_connects("client=/CN=certified");
    prepare_key("client.der").assert_connects("client=/CN=certified");
    prepare_key("root.key").assert_fails("does not match `sslcert`");
    prepare_key("encrypted.key").skip_libpq().assert_fails("if it is encrypted");

    fixture.copy_file("client.crt", ".postgresql/postgresql.crt");
    prepare("").assert_fails("has no private key");
    let read_file = |name| std::fs::read_to_string(fixture.server.file(name)).unwrap();
    prepare("").set_variable("PGSSLKEY", &read_file("client.key")).skip_libpq().assert_connects("client=/CN=certified");
    prepare("").set_variable("PGSSLKEY", &read_file("root.key")).skip_libpq().assert_fails("does not match");
    fixture.copy_file("client.key", ".postgresql/postgresql.key");
    prepare("").assert_connects("client=/CN=certified");
    prepare("sslcertmode=disable").require_libpq(16).assert_fails("requires a valid client certificate");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn direct_negotiation_works_only_with_a_server_that_supports_it() {
    let fixture = Fixture::start().await;
    let attempt = fixture.prepare_query("sslmode=require&sslnegotiation=direct").require_libpq(17);
    if fixture.server.place.number("SELECT current_setting('server_version_num')::bigint").await >= 170_000 {
        attempt.assert_connects("tls=TLS");
    } else {
        attempt.assert_fails("`sslnegotiation`");
    }
}
