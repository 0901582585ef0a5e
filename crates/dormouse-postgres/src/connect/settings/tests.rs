use super::*;

fn parse_settings(url: &str) -> Result<Settings, String> {
    Settings::new(&Parameters::from_url(url)?)
}

#[track_caller]
fn get_error(url: &str) -> String {
    parse_settings(url).err().unwrap_or_else(|| panic!("{url} was accepted"))
}

#[test]
fn urls_are_split_and_decoded_as_in_libpq() {
    for (url, expected, password) in [
        ("postgres://ann:a+b@db:6/shop", "ann@db:6/shop", "a+b"),
        ("postgresql://ann@db/shop?password=a+b%2B%20==", "ann@db:5432/shop", "a+b+ =="),
        ("postgres://ann:a#b?c:d@db", "ann@db:5432/ann", "a#b?c:d"),
        ("postgres://ann@corp:p@ss@db/shop\n", "ann@corp@db:5432/shop", "p@ss"),
        ("postgres://db/shop?user=ann@corp&password=p@ss", "ann@corp@db:5432/shop", "p@ss"),
        ("postgres://ann:x@a:1,b,[::1]:3/my%20shop", "ann@a:1,b:5432,[::1]:3/my shop", "x"),
        ("postgres://ann:x@/shop?host=a,b&port=7", "ann@a:7,b:7/shop", "x"),
        ("postgres://ann:x@%2Frun%2Fpg:7/shop", "ann@/run/pg:7/shop", "x"),
        ("postgres://ann:x@/shop?hostaddr=127.0.0.1,::1", "ann@127.0.0.1:5432,[::1]:5432/shop", "x"),
        ("postgres://bob:x@a/b?user=eve&user=ann&host=db&dbname=shop&password=%C3%A9&", "ann@db:5432/shop", "é"),
    ] {
        let settings = parse_settings(url).unwrap();
        assert_eq!(settings.to_string(), format!("postgres://{expected}"));
        assert_eq!(settings.password.as_deref(), Some(password), "{url}");
    }
}

#[test]
fn the_url_forms_of_hosted_providers_are_accepted() {
    for (suffix, expected_mode) in [
        ("ep-a-1.example/neondb?sslmode=require&channel_binding=require", SslMode::Require),
        ("ep-a-1.example/neondb?options=endpoint%3Dep-a-1&sslmode=require", SslMode::Require),
        ("pooler.example:6543/postgres", SslMode::Prefer),
        ("rds.example:5432/shop?sslmode=verify-full&sslrootcert=global-bundle.pem", SslMode::VerifyFull),
        ("azure.example/postgres?ssl=true", SslMode::Require),
        ("/shop?host=/cloudsql/project:region:instance", SslMode::Prefer),
        ("10.0.0.1/shop?sslmode=verify-ca&sslrootcert=ca.pem&sslcert=c.pem&sslkey=k.pem", SslMode::VerifyCa),
        ("aiven.example:25060/defaultdb?sslmode=require", SslMode::Require),
        ("psdb.example/postgres?sslmode=verify-full&sslrootcert=system&sslnegotiation=direct", SslMode::VerifyFull),
        ("psdb.example/postgres?sslrootcert=system", SslMode::VerifyFull),
        ("a.example,b.example/shop?target_session_attrs=read-write&keepalives=1&gssencmode=disable", SslMode::Prefer),
    ] {
        assert_eq!(parse_settings(&format!("postgresql://app.project:pw@{suffix}")).unwrap().tls.mode, expected_mode);
    }
}

#[test]
fn no_error_contains_a_part_of_a_badly_escaped_password() {
    for url in [
        "postgres://ann:s3cret/s3cret@localhost/shop",
        "postgres://ann:12/s3cret@localhost/shop",
        "postgres://ann:12/?s3cret=s3cret@localhost/shop",
        "postgres://ann:s3cret@s3cret/s3cret@localhost/shop",
        "postgres://ann:s3cret@localhost:port/shop",
        "postgres://ann:s3cret%ff@localhost/shop",
        "postgres://ann:s3cret%00@localhost/shop",
        "postgres://ann:s3cret%@localhost/shop",
        "postgres://ann:s3cret",
        "postgres://localhost:5432?password=s3cret@s3cret",
        "postgres://localhost/shop?password=s3cret&s3cret",
        "postgres://localhost/shop?password=s3cret&s3cret=s3cret",
        "postgres://localhost/shop?pasword=s3cret",
        "postgres://localhost/shop?sslpassword=s3cret",
        "postgres://localhost/shop?sslmode=require?password=s3cret",
        "postgres://localhost/shop?user=ann;password=s3cret",
        "postgres://localhost/shop&password=s3cret",
        "postgres://localhost;password=s3cret",
        "postgres:ann:s3cret",
        "ann:s3cret@localhost/shop",
        "host=localhost password=s3cret",
    ] {
        assert!(!get_error(url).contains("s3cret"), "{}", get_error(url));
    }
}

#[test]
fn an_invalid_parameter_is_rejected_by_name() {
    for (query, expected) in [
        ("shema=orders", "unknown parameter `shema`; did you mean `schema`?"),
        ("sslmode=verify_full", "`sslmode` in the URL is `verify_full`; it must be `disable` or"),
        ("sslmode=", "`sslmode` in the URL is empty"),
        ("sslmode=require&sslrootcert=system", "it must be `verify-full` when `sslrootcert` is `system`"),
        ("sslnegotiation=direct", "`sslnegotiation=direct` requires `sslmode`"),
        ("sslcert=client.crt", "has no private key; set `sslkey`"),
        ("ssl_max_protocol_version=TLSv1.1", "`ssl_max_protocol_version` in the URL is `TLSv1.1`"),
        ("channel_binding=required", "`channel_binding` in the URL is `required`"),
        ("require_auth=scram", "`require_auth` in the URL is `scram`"),
        ("require_auth=md5,!none", "`require_auth`"),
        ("require_auth=!md5,none", "`require_auth`"),
        ("require_auth=md5,md5", "`require_auth`"),
        ("target_session_attrs=master", "`target_session_attrs` in the URL is `master`"),
        ("client_encoding=LATIN1", "`client_encoding` in the URL is `LATIN1`"),
        ("gssencmode=require", "`gssencmode` in the URL is `require`; only `disable` or `prefer` is supported"),
        ("keepalives_idle=1m", "`keepalives_idle`"),
        ("keepalives_count=128", "`keepalives_count`"),
        ("connect_timeout=NaN", "`connect_timeout`"),
        ("port=1,2", "`port` has 2 values for 1 hosts"),
        ("port=0", "`port` in the URL"),
        ("hostaddr=db", "`hostaddr` in the URL"),
        ("hostaddr=::1,::2", "`host` has 1 values but `hostaddr` has 2"),
        ("host=&hostaddr=::1&sslmode=verify-full", "requires `host`"),
    ] {
        let error = get_error(&format!("postgres://ann@db/shop?{query}"));
        assert!(error.contains(expected), "{error}");
    }
    for (name, ..) in RESTRICTED {
        assert!(get_error(&format!("postgres://ann@db/shop?{name}=other")).contains(&format!("`{name}` in the URL")));
    }
}

#[test]
fn a_connect_timeout_of_zero_or_less_disables_the_timeout() {
    let get_timeout = |query| parse_settings(&format!("postgres://ann@db?{query}")).unwrap().connect_timeout;
    assert_eq!(get_timeout(""), Some(Duration::from_secs(5)));
    assert_eq!(get_timeout("connect_timeout=0.5"), Some(Duration::from_millis(500)));
    assert_eq!((get_timeout("connect_timeout=0"), get_timeout("connect_timeout=-1")), (None, None));
}

#[test]
fn the_options_of_a_pool_are_converted_without_loss() {
    let options = sqlx::postgres::PgConnectOptions::new_without_pgpass()
        .host("[::1]")
        .port(6)
        .username("a/n#n")
        .password("p+%40 é");
    let options = options.database("sh?op").ssl_mode(sqlx::postgres::PgSslMode::VerifyFull);
    let settings =
        Settings::new(&pool::read_parameters(&options.ssl_root_cert_from_pem(b"-----BEGIN +".into()))).unwrap();
    assert_eq!(settings.to_string(), "postgres://a/n#n@[::1]:6/sh?op");
    assert_eq!((settings.password.as_deref(), settings.tls.mode), (Some("p+%40 é"), SslMode::VerifyFull));
    assert!(matches!(settings.tls.roots, Some(Roots::Pem(source)) if source.read_bytes().unwrap() == b"-----BEGIN +"));
}
