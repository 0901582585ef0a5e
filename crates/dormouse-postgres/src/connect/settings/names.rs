//! Every connection parameter of libpq 18, and the store's own.

/// Parameters that are implemented, each with its environment variable if it has one.
const SUPPORTED: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", Some("PGCLIENTENCODING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("reply_timeout", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("schema", None),
    ("service", Some("PGSERVICE")),
    ("servicefile", Some("PGSERVICEFILE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Parameters that are rejected unless they have one of the listed values.
pub(super) const RESTRICTED: &[(&str, Option<&str>, &[&str])] = &[
    ("gssdelegation", Some("PGGSSDELEGATION"), &["0"]),
    ("gssencmode", Some("PGGSSENCMODE"), &["disable", "prefer"]),
    ("gsslib", Some("PGGSSLIB"), &[]),
    ("krbsrvname", Some("PGKRBSRVNAME"), &["postgres"]),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), &["3.0", "3.2", "latest"]),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), &["3.0"]),
    ("oauth_ca_file", Some("PGOAUTHCAFILE"), &[]),
    ("oauth_client_id", None, &[]),
    ("oauth_client_secret", None, &[]),
    ("oauth_issuer", None, &[]),
    ("oauth_scope", None, &[]),
    ("replication", None, &["0", "false", "no", "off"]),
    ("requirepeer", Some("PGREQUIREPEER"), &[]),
    ("scram_client_key", None, &[]),
    ("scram_server_key", None, &[]),
    ("sslcertmode", Some("PGSSLCERTMODE"), &["allow", "disable"]),
    ("sslcompression", Some("PGSSLCOMPRESSION"), &["0"]),
    ("sslcrldir", Some("PGSSLCRLDIR"), &[]),
    ("sslkeylogfile", None, &[]),
    ("sslpassword", None, &[]),
];

/// Environment variables that set a run-time parameter of the session.
pub(super) const SESSION_VARIABLES: [(&str, &str); 3] =
    [("PGDATESTYLE", "DateStyle"), ("PGTZ", "TimeZone"), ("PGGEQO", "geqo")];

/// Returns each parameter's name and environment variable.
pub(super) fn list_parameters() -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    SUPPORTED.iter().copied().chain(RESTRICTED.iter().map(|(name, variable, _)| (*name, *variable)))
}

pub(super) fn find_name(text: &str) -> Option<&'static str> {
    list_parameters().map(|(name, _)| name).find(|name| *name == text)
}

/// Returns "did you mean …? " or an empty string.
pub(super) fn suggest_name(text: &str) -> String {
    dormouse_store::Name::suggest(text, list_parameters().map(|(name, _)| name))
}

/// Whether an error may quote `text`. Anything but a short word may contain another setting, such as a password.
pub(super) fn is_quotable(text: &str) -> bool {
    text.len() <= 32 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.!,".contains(&byte))
}
