//! Hands an authenticated session to `tokio-postgres`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::{Client, Config, NoTls};

use super::error::ConnectError;
use super::session::{ProcessId, Session, open_session};
use super::settings::Settings;

/// The half of a connection that does the I/O: a future, or a source of notifications through `poll_message`.
pub(crate) type Connection = tokio_postgres::Connection<SessionStream, NoTlsStream>;

pub(crate) async fn open_client(settings: &Settings) -> Result<(Client, Connection, ProcessId), ConnectError> {
    let session = open_session(settings, &[]).await?;
    let (process_id, stream) = (session.process_id, SessionStream(session));
    // Any TLS is inside `stream`.
    let connected = Config::new().user(&settings.user).ssl_mode(SslMode::Disable).connect_raw(stream, NoTls).await;
    let (client, connection) = connected.map_err(|_| ConnectError::unexpected_message())?;
    Ok((client, connection, process_id))
}

/// Discards the driver's startup message and answers it with `startup_reply`, then forwards all I/O to the server.
pub(crate) struct SessionStream(Session);

impl AsyncRead for SessionStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Session { stream, startup_reply, .. } = &mut self.0;
        if startup_reply.is_empty() {
            return Pin::new(stream).poll_read(cx, buffer);
        }
        buffer.put_slice(&startup_reply.split_to(buffer.remaining().min(startup_reply.len())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SessionStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        if self.0.startup_reply.is_empty() {
            return Pin::new(&mut self.0.stream).poll_write(cx, buffer);
        }
        Poll::Ready(Ok(buffer.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.stream).poll_shutdown(cx)
    }
}
