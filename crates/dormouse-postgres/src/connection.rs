//! One of the store's own connections. Each exchange has a timeout, since a network can lose a reply silently.

use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use dormouse_store::{Result, StoreError};
use futures::future::{join_all, poll_fn};
use tokio_postgres::{AsyncMessage, Client, Notification, Row};

use crate::connect;
use crate::decode::{get, only};
use crate::error::{timed_out, translate};
use crate::location::Location;
use crate::parameters::{Parameter, Statement};

/// An orderly close only keeps the server's log quiet, so it is not waited for long.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);
/// The driver's buffers never shrink, so a connection is not reused after an exchange of more than this many bytes.
const MAX_BUFFER_BYTES: usize = 8 << 20;

/// It has no task of its own: whoever waits for a reply does the I/O, and dropping it closes the socket.
pub(crate) struct Connection {
    client: Client,
    /// `None` once the socket has failed.
    socket: Option<connect::Connection>,
    process_id: connect::ProcessId,
    is_reusable: bool,
}

impl Connection {
    pub(crate) async fn open(location: &Location) -> Result<Self> {
        let (client, socket, process_id) = location.connect().await?;
        Ok(Self { client, socket: Some(socket), process_id, is_reusable: true })
    }

    /// Queries whether there is no pooler between this connection and the server.
    pub(crate) async fn check_direct(&mut self, timeout: Duration) -> Result<bool> {
        get(only(&self.execute(Statement::new_query(self.process_id.build_direct_query()), timeout).await?)?, 0)
    }

    /// Whether to keep it once its transaction has ended.
    pub(crate) fn is_reusable(&self) -> bool {
        self.is_reusable && self.socket.is_some()
    }

    /// Sends `statements` in one round trip, and returns the rows of each, or the first error.
    ///
    /// Several statements must be in one transaction: a pooler may reassign the server connection after any that ends
    /// one. After [`StoreError::Unavailable`], or if the future is dropped, the connection must not be used again.
    pub(crate) async fn exchange(&mut self, statements: &[Statement<'_>], timeout: Duration) -> Result<Vec<Vec<Row>>> {
        let Self { client, socket, .. } = self;
        let requests = async {
            // Each request is queued when it is first polled, which is in order.
            let replies = join_all(statements.iter().map(|statement| send_statement(client, statement))).await;
            // The driver returns an error before the server is ready again, and a pooler must see that first.
            if replies.last().is_some_and(Result::is_err) {
                let _ = client.check_connection().await;
            }
            replies.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let replies = tokio::time::timeout(timeout, drive_socket(socket, requests)).await;
        let replies = replies.map_err(|_| StoreError::unavailable(timed_out(timeout)))?.map_err(translate)?;
        let sent_bytes: usize = statements.iter().map(Statement::count_bytes).sum();
        let received_bytes: usize = replies.iter().flatten().map(Row::raw_size_bytes).sum();
        self.is_reusable &= sent_bytes.max(received_bytes) <= MAX_BUFFER_BYTES;
        Ok(replies)
    }

    /// The same for one statement.
    pub(crate) async fn execute(&mut self, statement: Statement<'_>, timeout: Duration) -> Result<Vec<Row>> {
        Ok(self.exchange(&[statement], timeout).await?.swap_remove(0))
    }

    /// Waits for a notification. Those that arrive during an exchange are discarded.
    pub(crate) async fn receive_notification(&mut self) -> Result<Notification> {
        while let Some(socket) = &mut self.socket {
            match poll_fn(|context| socket.poll_message(context)).await.transpose().map_err(translate)? {
                Some(AsyncMessage::Notification(notification)) => return Ok(notification),
                Some(_) => {}
                None => self.socket = None,
            }
        }
        Err(StoreError::unavailable("the connection was lost"))
    }

    /// Closes a connection to the wrong server. It does so inside a transaction, which makes a pooler close its server
    /// connection too, instead of assigning it again.
    pub(crate) async fn evict(mut self) {
        let _ = self.execute(Statement::new_command("BEGIN ISOLATION LEVEL READ COMMITTED"), CLOSE_TIMEOUT).await;
        self.close().await;
    }

    pub(crate) async fn close(self) {
        drop(self.client);
        if let Some(socket) = self.socket {
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, socket).await;
        }
    }
}

/// Statements are unnamed, which works behind any pooler.
async fn send_statement(client: &Client, statement: &Statement<'_>) -> Result<Vec<Row>, tokio_postgres::Error> {
    let Some(parameters) = &statement.parameters else {
        return client.batch_execute(&statement.sql).await.map(|()| Vec::new());
    };
    client.query_typed(&statement.sql, &Vec::from_iter(parameters.iter().map(Parameter::to_typed))).await
}

/// Does the socket's I/O until `requests` has finished.
async fn drive_socket<T>(
    socket: &mut Option<connect::Connection>,
    requests: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, tokio_postgres::Error> {
    let (mut requests, mut socket_error) = (pin!(requests), None);
    let reply = poll_fn(|context| {
        let reply = requests.as_mut().poll(context);
        if reply.is_pending()
            && let Some(Poll::Ready(closed)) = socket.as_mut().map(|socket| Pin::new(socket).poll(context))
        {
            // Dropping the socket fails the pending requests.
            (*socket, socket_error) = (None, closed.err());
            return requests.as_mut().poll(context);
        }
        reply
    });
    reply.await.map_err(|error| if error.is_closed() { socket_error.unwrap_or(error) } else { error })
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(timed_out(limit).into()))
}
