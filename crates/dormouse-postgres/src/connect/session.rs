//! Tries the hosts in turn until one gives an authenticated session that matches `target_session_attrs`.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio::io::AsyncReadExt;
use tokio_postgres::fallible_iterator::FallibleIterator;

use super::authentication::authenticate;
use super::error::{ConnectError, ErrorKind, Failure};
use super::settings::{Host, Settings, SslMode, Target};
use super::socket::{Address, open_socket, resolve_host};
use super::tls;
use super::wire::{Stream, read_frame, read_message, write_message};

const AUTHENTICATION_OK: &[u8] = b"R\0\0\0\x08\0\0\0\0";

/// A connection that is ready for a query.
pub(super) struct Session {
    pub(super) stream: Stream,
    /// The server's messages from `AuthenticationOk` to `ReadyForQuery`, which a driver expects to read first.
    pub(super) startup_reply: Bytes,
    pub(super) process_id: ProcessId,
}

impl Session {
    /// Queries whether there is no pooler between this connection and the server.
    pub(super) async fn check_direct(&mut self) -> Result<bool, ConnectError> {
        Ok(query_boolean(&mut self.stream, &self.process_id.build_direct_query()).await? == Some(true))
    }
}

/// The server process id that a connection was told at startup.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProcessId(i32);

impl ProcessId {
    /// Returns a query that is false behind a pooler, which invents the id since a client has no process of its own.
    pub(crate) fn build_direct_query(self) -> String {
        format!("SELECT pg_catalog.pg_backend_pid() = {}", self.0)
    }
}

/// `driver_parameters` are run-time parameters for the session. Those in `settings` take precedence.
pub(super) async fn open_session(
    settings: &Settings,
    driver_parameters: &[(&str, &str)],
) -> Result<Session, ConnectError> {
    let mut parameters = BTreeMap::from_iter(driver_parameters.iter().copied());
    parameters.extend(settings.startup_parameters.iter().map(|(name, value)| (*name, value.as_str())));
    let mut hosts = Vec::from_iter(&settings.hosts);
    if settings.shuffles_hosts {
        fastrand::shuffle(&mut hosts);
    }
    let mut messages = Vec::new();
    for &target in settings.targets {
        for host in std::mem::take(&mut hosts) {
            let attempt = Attempt { settings, host, target, parameters: &parameters };
            let error = match attempt.connect_to_host().await {
                Ok(session) => return Ok(session),
                Err(error) => error,
            };
            messages.push(if settings.hosts.len() > 1 { format!("{host}: {error}") } else { error.message });
            match error.kind {
                ErrorKind::Transient => {}
                ErrorKind::TargetMismatch => hosts.push(host),
                // As in libpq, a failure of authentication or verification is not hidden by trying the next host.
                ErrorKind::Permanent => return Err(ConnectError::permanent(messages.join("; "))),
            }
        }
    }
    Err(ConnectError::transient(messages.join("; ")))
}

struct Attempt<'a> {
    settings: &'a Settings,
    host: &'a Host,
    target: Target,
    parameters: &'a BTreeMap<&'a str, &'a str>,
}

impl Attempt<'_> {
    async fn connect_to_host(&self) -> Result<Session, ConnectError> {
        let mut addresses = self.apply_timeout(async { Ok(resolve_host(self.host).await?) }).await?;
        if self.settings.shuffles_hosts {
            fastrand::shuffle(&mut addresses);
        }
        let mut last_error = ConnectError::transient("the host name has no address");
        for address in &addresses {
            match self.apply_timeout(self.connect_to_address(address)).await {
                Err(error) if error.kind == ErrorKind::Transient => last_error = error,
                result => return result,
            }
        }
        Err(last_error)
    }

    async fn apply_timeout<T>(&self, future: impl Future<Output = Result<T, ConnectError>>) -> Result<T, ConnectError> {
        let Some(timeout) = self.settings.connect_timeout else { return future.await };
        let result = tokio::time::timeout(timeout, future).await;
        result.unwrap_or_else(|_| Err(ConnectError::transient(format!("no answer within {timeout:.1?}"))))
    }

    async fn connect_to_address(&self, address: &Address) -> Result<Session, ConnectError> {
        // libpq ignores `sslmode` on a Unix socket.
        let mode = if matches!(address, Address::Tcp(_)) { self.settings.tls.mode } else { SslMode::Disable };
        let (stream, uses_tls) = self.open_stream(address, mode >= SslMode::Prefer).await?;
        if mode >= SslMode::Require && !uses_tls {
            return Err(ConnectError::permanent("the server does not support TLS, which `sslmode` requires"));
        }
        let first_error = match self.start_session(stream, uses_tls).await {
            Err(Failure::Rejected(error)) if mode == SslMode::Allow || (mode == SslMode::Prefer && uses_tls) => error,
            Err(Failure::Rejected(error) | Failure::Aborted(error)) => return Err(error),
            Ok(session) => return Ok(session),
        };
        let (stream, retry_uses_tls) = self.open_stream(address, !uses_tls).await?;
        if retry_uses_tls == uses_tls {
            return Err(first_error);
        }
        let error = match self.start_session(stream, retry_uses_tls).await {
            Ok(session) => return Ok(session),
            Err(Failure::Rejected(error) | Failure::Aborted(error)) => error,
        };
        if error.message == first_error.message {
            return Err(error);
        }
        let encryption = if retry_uses_tls { "with TLS" } else { "without TLS" };
        let message = format!("{first_error} (and {encryption}: {error})");
        Err(ConnectError { message, kind: if error.is_transient() { error.kind } else { first_error.kind } })
    }

    /// Opens a socket, and returns whether the server expects a TLS handshake on it.
    async fn open_stream(&self, address: &Address, requests_tls: bool) -> Result<(Stream, bool), ConnectError> {
        let mut stream = open_socket(address, self.settings).await?;
        if !requests_tls || self.settings.tls.is_direct {
            return Ok((stream, requests_tls));
        }
        let encode = |buffer: &mut BytesMut| {
            frontend::ssl_request(buffer);
            Ok(())
        };
        write_message(&mut stream, encode).await?;
        // Exactly one byte is read, so that no unencrypted data can pass for a part of the TLS session.
        match stream.read_u8().await? {
            b'S' => Ok((stream, true)),
            b'N' => Ok((stream, false)),
            // The text is not shown, because the server has not been authenticated.
            b'E' => Err(ConnectError::transient("the server answered the request for TLS with an error")),
            _ => Err(ConnectError::unexpected_message()),
        }
    }

    async fn start_session(&self, stream: Stream, uses_tls: bool) -> Result<Session, Failure> {
        let (mut stream, certificate_hash) =
            if uses_tls { tls::start_tls(stream, &self.settings.tls, self.host).await? } else { (stream, None) };
        let parameters = Vec::from_iter(self.parameters.iter().map(|(name, value)| (*name, *value)));
        let sent = write_message(&mut stream, |buffer| frontend::startup_message(parameters, buffer));
        sent.await.map_err(ConnectError::from)?;
        authenticate(&mut stream, self.settings, self.host, certificate_hash).await?;
        let mut session = finish_startup(stream).await.map_err(Failure::Aborted)?;
        check_target(&mut session.stream, self.target).await.map_err(Failure::Aborted)?;
        Ok(session)
    }
}

async fn finish_startup(mut stream: Stream) -> Result<Session, ConnectError> {
    let (mut reply, mut process_id) = (BytesMut::from(AUTHENTICATION_OK), ProcessId::default());
    loop {
        let (message, frame) = read_frame(&mut stream).await?;
        reply.extend_from_slice(&frame);
        match message {
            Message::ReadyForQuery(_) => return Ok(Session { stream, startup_reply: reply.freeze(), process_id }),
            Message::BackendKeyData(key) => process_id = ProcessId(key.process_id()),
            Message::ParameterStatus(_) => {}
            _ => return Err(ConnectError::unexpected_message()),
        }
    }
}

/// Runs a query that returns one boolean. `None` stands for null, or for no row.
async fn query_boolean(stream: &mut Stream, query: &str) -> Result<Option<bool>, ConnectError> {
    write_message(stream, |buffer| frontend::query(query, buffer)).await?;
    let mut value = None;
    loop {
        match read_message(stream).await? {
            Message::DataRow(row) => {
                value = row.ranges().next()?.flatten().map(|range| row.buffer().get(range) == Some(b"t"));
            }
            Message::ReadyForQuery(_) => return Ok(value),
            _ => {}
        }
    }
}

/// Queries the server, because PostgreSQL 13 does not report `in_hot_standby` and a pooler may report an old value.
async fn check_target(stream: &mut Stream, target: Target) -> Result<(), ConnectError> {
    const IS_READ_ONLY: &str = "SELECT pg_catalog.current_setting('transaction_read_only')::pg_catalog.bool";
    const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
    let (query, expected, mismatch) = match target {
        Target::Any => return Ok(()),
        Target::ReadWrite => (IS_READ_ONLY, false, "the session is read-only"),
        Target::ReadOnly => (IS_READ_ONLY, true, "the session is not read-only"),
        Target::Primary => (IS_STANDBY, false, "the server is a standby"),
        Target::Standby => (IS_STANDBY, true, "the server is not a standby"),
    };
    if query_boolean(stream, query).await? == Some(expected) {
        return Ok(());
    }
    // Without `Terminate`, the server logs an unexpected end of the connection.
    let encode = |buffer: &mut BytesMut| {
        frontend::terminate(buffer);
        Ok(())
    };
    let _ = write_message(stream, encode).await;
    let message = format!("{mismatch}, which does not match `target_session_attrs`; change that setting or the host");
    Err(ConnectError { message, kind: ErrorKind::TargetMismatch })
}
