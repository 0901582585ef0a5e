//! Hands authenticated sessions to sqlx, which cannot take over a stream, through a listener inside this process.
//!
//! On Linux the listener is an abstract Unix socket, which needs no writable directory, and it drops a peer with another
//! process id before reading from it. Elsewhere it is a loopback port. On every platform the peer must send a random
//! token that exists only in this process's memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, PgPool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::{JoinHandle, JoinSet};
use uuid::Uuid;

use self::listener::Listener;
use super::error::ConnectError;
use super::session::{Session, open_session};
use super::settings::{SettingsSource, get_statement_cache_capacity};
use super::wire::Stream;
use crate::guard::relay_messages;

/// The server's limit for a startup message.
const MAX_STARTUP_LENGTH: usize = 10_000;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The parameters of sqlx's startup message that its decoding of dates and times depends on.
const FORWARDED_PARAMETERS: [&str; 2] = ["DateStyle", "TimeZone"];

/// A pool whose connections go through the relay. Dropping it closes the pool and stops the relay.
pub(crate) struct RelayedPool {
    pub(crate) pool: PgPool,
    relay: Arc<Relay>,
    /// It runs on the runtime that uses the pool, so that a message does not have to wake another thread.
    task: JoinHandle<()>,
}

struct Relay {
    source: SettingsSource,
    token: String,
    /// Set by the first connection that goes through a pooler, before the pool gets that connection.
    has_pooler: AtomicBool,
}

impl RelayedPool {
    /// For an application's pool, the new one has its limits, hooks and statement cache size.
    pub(crate) fn new(source: SettingsSource) -> io::Result<Self> {
        let (listener, options) = Listener::bind(PgConnectOptions::new_without_pgpass())?;
        let token = Uuid::new_v4().simple().to_string();
        let mut options = options.username(&token).ssl_mode(PgSslMode::Disable).disable_statement_logging();
        let mut pool_options = PgPoolOptions::new().test_before_acquire(false);
        if let SettingsSource::ApplicationPool(pool) = &source {
            pool_options = pool.options().clone().min_connections(0);
            if let Some(capacity) = get_statement_cache_capacity(&pool.connect_options()) {
                options = options.statement_cache_capacity(capacity);
            }
        }
        let relay = Arc::new(Relay { source, token, has_pooler: AtomicBool::new(false) });
        let task = tokio::spawn(relay.clone().accept_connections(listener));
        Ok(Self { pool: pool_options.connect_lazy_with(options), relay, task })
    }

    /// Whether the runtime that it was created on has shut down.
    pub(crate) fn is_stopped(&self) -> bool {
        self.task.is_finished()
    }

    /// Whether any connection so far has gone through a pooler.
    pub(crate) fn has_pooler(&self) -> bool {
        self.relay.has_pooler.load(Ordering::Acquire)
    }
}

impl Drop for RelayedPool {
    fn drop(&mut self) {
        // The call marks the pool as closed, so that nothing connects to the address once it is unbound.
        drop(self.pool.close());
        self.task.abort();
    }
}

impl Relay {
    async fn accept_connections(self: Arc<Self>, listener: Listener) {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            match listener.accept().await {
                Ok(client) => drop(connections.spawn(self.clone().relay_connection(client))),
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection for a transaction");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    async fn relay_connection(self: Arc<Self>, mut client: Stream) -> io::Result<()> {
        let startup = tokio::time::timeout(STARTUP_TIMEOUT, read_startup_message(&mut client)).await??;
        let fields = Vec::from_iter(startup.split('\0'));
        let mut parameters = Vec::from_iter(fields.as_chunks().0.iter().map(|&[name, value]| (name, value)));
        if !parameters.contains(&("user", &self.token)) {
            return Ok(());
        }
        parameters.retain(|(name, _)| FORWARDED_PARAMETERS.contains(name));
        let opened = tokio::select! {
            opened = self.open_session(&parameters) => opened,
            // sqlx sends nothing before the reply, so this is the end of its attempt.
            _ = client.read_u8() => return Ok(()),
        };
        match opened {
            Ok(session) => {
                client.write_all(&session.startup_reply).await?;
                relay_messages(client, session.stream).await
            }
            Err(error) => {
                tracing::debug!(%error, "cannot open a connection for a transaction");
                client.write_all(&encode_error(&error)).await
            }
        }
    }

    async fn open_session(&self, parameters: &[(&str, &str)]) -> Result<Session, ConnectError> {
        let settings = self.source.read_settings().map_err(ConnectError::permanent)?;
        let mut session = open_session(&settings, parameters).await?;
        self.has_pooler.fetch_or(!session.check_direct().await?, Ordering::Release);
        Ok(session)
    }
}

/// Returns the NUL-terminated names and values that follow the length and the protocol version.
async fn read_startup_message(client: &mut Stream) -> io::Result<String> {
    let length = client.read_u32().await? as usize;
    if !(8..=MAX_STARTUP_LENGTH).contains(&length) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length - 4];
    client.read_exact(&mut body).await?;
    Ok(String::from_utf8_lossy(&body[4..]).into_owned())
}

fn encode_error(error: &ConnectError) -> Vec<u8> {
    // The pool retries `cannot_connect_now` with backoff, and returns `invalid_authorization_specification` at once.
    let code = if error.is_transient() { "57P03" } else { "28000" };
    let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", error.message.replace('\0', ""));
    [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()
}

#[cfg(target_os = "linux")]
mod listener {
    use super::{PgConnectOptions, Stream, Uuid, io};

    pub(super) struct Listener(tokio::net::UnixListener);

    impl Listener {
        pub(super) fn bind(options: PgConnectOptions) -> io::Result<(Self, PgConnectOptions)> {
            let directory = format!("\0dormouse-{}", Uuid::new_v4().simple());
            let listener = tokio::net::UnixListener::bind(format!("{directory}/.s.PGSQL.{}", options.get_port()))?;
            Ok((Self(listener), options.socket(directory)))
        }

        pub(super) async fn accept(&self) -> io::Result<Stream> {
            loop {
                let (stream, _) = self.0.accept().await?;
                if stream.peer_cred()?.pid().map(i32::cast_unsigned) == Some(std::process::id()) {
                    return Ok(Box::new(stream));
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod listener {
    use super::{PgConnectOptions, Stream, io};

    pub(super) struct Listener(tokio::net::TcpListener);

    impl Listener {
        pub(super) fn bind(options: PgConnectOptions) -> io::Result<(Self, PgConnectOptions)> {
            let listener = std::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let options = options.host("localhost").hostaddr(address.ip()).port(address.port());
            Ok((Self(tokio::net::TcpListener::from_std(listener)?), options))
        }

        pub(super) async fn accept(&self) -> io::Result<Stream> {
            let (stream, _) = self.0.accept().await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream))
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::connect::{Parameters, Settings};

    async fn start_mock_server() -> (TcpListener, Arc<Settings>) {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://ann@{}?sslmode=disable&connect_timeout=0", server.local_addr().unwrap());
        (server, Settings::new(&Parameters::from_url(&url).unwrap()).unwrap().into())
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    async fn another_process_is_not_relayed_even_with_the_token() {
        let (server, settings) = start_mock_server().await;
        let relayed = RelayedPool::new(SettingsSource::Url(settings)).unwrap();
        let options = relayed.pool.connect_options();
        let host = options.get_socket().unwrap().to_str().unwrap().replace('\0', "@");
        let target = format!("host={host} port={} user={}", options.get_port(), options.get_username());
        let mut psql = tokio::process::Command::new("psql");
        psql.args(["--no-psqlrc", "--command", "", &target]).env("LC_ALL", "C").kill_on_drop(true);
        let output = tokio::select! {
            output = psql.output() => output,
            _ = server.accept() => panic!("another process was relayed"),
        };
        let error = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(error.contains("server closed the connection"), "{error}");
    }

    #[tokio::test]
    async fn only_a_client_with_the_token_is_relayed_and_the_relay_stops_with_the_pool() {
        let (server, settings) = start_mock_server().await;
        let relayed = RelayedPool::new(SettingsSource::Url(settings.clone())).unwrap();
        let options = PgConnectOptions::clone(&relayed.pool.connect_options());

        let without_token = options.clone().username("ann");
        tokio::select! {
            result = without_token.connect() => assert!(matches!(result, Err(sqlx::Error::Io(_))), "{result:?}"),
            _ = server.accept() => panic!("a client without the token was relayed"),
        }
        tokio::select! {
            result = options.connect() => panic!("a client with the token was not relayed: {result:?}"),
            accepted = server.accept() => drop(accepted.unwrap()),
        }

        let pool = relayed.pool.clone();
        drop(relayed);
        assert!(pool.is_closed());
        let stopped = async {
            while Arc::strong_count(&settings) > 1 {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), stopped).await.expect("the relay stops");
    }
}
