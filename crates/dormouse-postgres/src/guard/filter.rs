//! Filters the messages of a relayed connection, so that a body's own COMMIT or ROLLBACK never reaches the server.

use std::io;

use tokio::io::{
    AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, copy_buf, sink,
};

use super::lexer::ends_transaction;
use super::{BODY_MARKER, CLOSE_CURSOR};

const QUERY: u8 = b'Q';
const PARSE: u8 = b'P';
const SYNC: u8 = b'S';
/// It has the SQLSTATE with which [`CLOSE_CURSOR`] fails after the transaction has ended.
const ERROR_FIELDS: &[u8] = b"SERROR\0VERROR\0C34000\0Monly Dormouse may commit or roll back this transaction\0\0";
const READY_IN_FAILED_TRANSACTION: &[u8] = b"Z\0\0\0\x05E";

/// Copies messages both ways until either side closes. Both streams must be past their startup messages.
///
/// If a body tries to end its transaction, `server` is closed, which rolls back, and every request from then on fails.
pub(crate) async fn relay_messages(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
) -> io::Result<()> {
    let (client_reader, mut client_writer) = tokio::io::split(client);
    let mut client_reader = BufReader::new(client_reader);
    let (mut server_reader, server_writer) = tokio::io::split(server);
    // Both streams close when either does, so that an unresponsive server cannot keep an abandoned connection open.
    let mut kind = tokio::select! {
        rejected_kind = forward_requests(&mut client_reader, BufWriter::new(server_writer)) => rejected_kind?,
        copied = tokio::io::copy(&mut server_reader, &mut client_writer) => return copied.map(drop),
    };
    drop(server_reader);
    let error_length = (ERROR_FIELDS.len() as u32 + 4).to_be_bytes();
    let rejection = [b"E", &error_length[..], ERROR_FIELDS, READY_IN_FAILED_TRANSACTION].concat();
    loop {
        if matches!(kind, QUERY | SYNC) {
            client_writer.write_all(&rejection).await?;
        }
        kind = client_reader.read_u8().await?;
        let length = client_reader.read_u32().await?;
        copy_body(&mut client_reader, length, &mut sink()).await?;
    }
}

/// Returns the kind of the first message that must not be forwarded.
async fn forward_requests(
    client: &mut BufReader<impl AsyncRead + Unpin>,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<u8> {
    let mut is_in_body = false;
    loop {
        let (kind, length) = (client.read_u8().await?, client.read_u32().await?);
        let mut body = Vec::new();
        copy_body(client, length, &mut body).await?;
        if matches!(kind, QUERY | PARSE) {
            // A Parse message has the statement's name first.
            let sql = body.split(|byte| *byte == 0).nth(usize::from(kind == PARSE)).unwrap_or_default();
            if !is_in_body {
                is_in_body = sql.ends_with(BODY_MARKER.as_bytes());
            } else if ends_transaction(sql) {
                return Ok(kind);
            } else {
                is_in_body = !sql.starts_with(CLOSE_CURSOR.as_bytes());
            }
        }
        server.write_u8(kind).await?;
        server.write_u32(length).await?;
        server.write_all(&body).await?;
        if client.buffer().is_empty() {
            server.flush().await?;
        }
    }
}

/// Copies the rest of a message. Its `length` counts the four bytes that hold it.
async fn copy_body(
    reader: &mut (impl AsyncBufRead + Unpin),
    length: u32,
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut body = reader.take(length.saturating_sub(4).into());
    copy_buf(&mut body, writer).await?;
    if body.limit() == 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
