//! Reads and writes protocol messages before a driver takes over the stream.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::error::ConnectError;

/// libpq's limit for an error during startup. A longer message comes from a server that is not PostgreSQL.
const MAX_MESSAGE_LENGTH: usize = 30_000;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub(super) type Stream = Box<dyn Transport>;

pub(super) async fn write_message(
    stream: &mut Stream,
    encode: impl FnOnce(&mut BytesMut) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    encode(&mut buffer)?;
    stream.write_all(&buffer).await?;
    stream.flush().await
}

/// Reads the next message that is not a notice, and no byte after it. An `ErrorResponse` becomes an error.
pub(super) async fn read_message(stream: &mut Stream) -> Result<Message, ConnectError> {
    Ok(read_frame(stream).await?.0)
}

/// Like [`read_message`], and also returns the encoded message.
pub(super) async fn read_frame(stream: &mut Stream) -> Result<(Message, BytesMut), ConnectError> {
    loop {
        let mut header = [0; 5];
        stream.read_exact(&mut header).await?;
        let [_tag, length @ ..] = header;
        let length = u32::from_be_bytes(length) as usize;
        if !(4..=MAX_MESSAGE_LENGTH).contains(&length) {
            return Err(ConnectError::unexpected_message());
        }
        let mut frame = BytesMut::from(&header[..]);
        frame.resize(1 + length, 0);
        stream.read_exact(&mut frame[header.len()..]).await?;
        match Message::parse(&mut frame.clone()) {
            Ok(Some(Message::NoticeResponse(_))) => {}
            Ok(Some(Message::ErrorResponse(response))) => return Err(ConnectError::from_response(&response)),
            Ok(Some(message)) => return Ok((message, frame)),
            Ok(None) | Err(_) => return Err(ConnectError::unexpected_message()),
        }
    }
}
