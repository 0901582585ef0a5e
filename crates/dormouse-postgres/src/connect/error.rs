//! Connection failures, classified by whether a later attempt may succeed.

use std::io;

use postgres_protocol::message::backend::ErrorResponseBody;
use tokio_postgres::fallible_iterator::FallibleIterator;

/// The message names the cause and never contains a password.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ConnectError {
    pub(super) message: String,
    pub(super) kind: ErrorKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ErrorKind {
    Transient,
    /// The server works but does not match `target_session_attrs`, which a failover can change.
    TargetMismatch,
    Permanent,
}

impl ConnectError {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: ErrorKind::Transient }
    }

    pub(super) fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: ErrorKind::Permanent }
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.kind != ErrorKind::Permanent
    }

    pub(super) fn unexpected_message() -> Self {
        Self::permanent("the server's reply is not valid in PostgreSQL's protocol; check `host` and `port`")
    }

    pub(super) fn from_response(response: &ErrorResponseBody) -> Self {
        let get_field = |tag| {
            let field = response.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
            field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
        };
        let (code, message) = (get_field(b'C'), get_field(b'M'));
        // PgBouncer uses 08P01 for all of its errors, so they are classified by their text.
        let advice = if message.contains("pg_hba.conf") || message.contains("SSL required") {
            "check `sslmode`, the user and the server's pg_hba.conf"
        } else if message.contains("certificate") {
            "check the user, `sslcert` and `sslkey`"
        } else if code.starts_with("28") || message.contains("authentication failed") {
            "check the user and the password"
        } else if code == "3D000" || message.contains("no such database") {
            "create the database, or check its name"
        } else if message.contains("unsupported startup parameter") {
            "the connection pooler does not accept it, so remove it from the URL or the environment"
        } else if code.starts_with("08") || code.starts_with("57") || code == "53300" {
            // A connection failure, a server that is starting or stopping, or too many connections.
            return Self::transient(message);
        } else if message.contains('+') {
            "`+` in a URL is a plus sign, so write a space as %20"
        } else {
            "check the connection's settings"
        };
        Self::permanent(format!("{message}; {advice}"))
    }
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|source| source.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::General(message)) => Self::permanent(message),
            Some(error @ rustls::Error::InvalidCertificate(_)) => {
                Self::permanent(format!("{error}; check `host`, `sslmode` and `sslrootcert`"))
            }
            Some(error) => Self::permanent(format!("TLS failed: {error}; check `sslmode`, `sslcert` and `sslkey`")),
            None if error.kind() == io::ErrorKind::UnexpectedEof => Self::transient("the server closed the connection"),
            None => Self::transient(error.to_string()),
        }
    }
}

/// Which side ended a connection attempt.
pub(super) enum Failure {
    /// The server rejected it, or TLS failed. With `sslmode=allow` or `prefer`, the other encryption is tried next.
    Rejected(ConnectError),
    /// The client ended it, or the server did after authentication.
    Aborted(ConnectError),
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        Self::Rejected(error)
    }
}
