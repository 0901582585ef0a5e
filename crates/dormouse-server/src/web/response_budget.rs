//! Bounds the memory that response bodies use while clients receive them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::{header, response};
use axum::middleware::Next;
use axum::response::Response;
use dormouse::store::Limits;
use dormouse::{minutes, secs};
use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::App;
use super::problem::{self, Problem, Result};

/// A body of at most this size needs no reservation, and a larger one is sent in chunks of this size.
const CHUNK_BYTES: usize = 64 << 10;
/// Bodies of at most this size have a pool of their own, which larger ones cannot exhaust.
pub(super) const LARGE_BYTES: usize = 1 << 20;
const SMALL_POOL_BYTES: usize = 64 << 20;
/// The size of the pool for large bodies, as a multiple of the store's payload limit.
const LARGE_POOL_PAYLOADS: usize = 8;
const MAX_POOL_BYTES: usize = 256 << 20;
/// How long a client may take to accept one chunk, and the whole body.
const CHUNK_TIMEOUT: Duration = secs(20);
const BODY_TIMEOUT: Duration = minutes(5);

pub(super) struct ResponseBudget {
    small_pool: Arc<Semaphore>,
    large_pool: Arc<Semaphore>,
    large_pool_bytes: usize,
}

/// Bytes of the budget, which are released on drop.
pub(super) struct Reservation {
    byte_count: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

/// A body that counts against the budget until it is sent or dropped.
pub(super) struct ReservedBody {
    bytes: Bytes,
    _reservation: Reservation,
}

impl ResponseBudget {
    pub(super) fn new(limits: &Limits) -> Self {
        let large_pool_bytes =
            limits.payload_bytes.saturating_mul(LARGE_POOL_PAYLOADS).clamp(SMALL_POOL_BYTES, MAX_POOL_BYTES);
        let create_pool = |byte_count| Arc::new(Semaphore::new(byte_count));
        Self { small_pool: create_pool(SMALL_POOL_BYTES), large_pool: create_pool(large_pool_bytes), large_pool_bytes }
    }

    /// Reserves `byte_count` bytes if they are available now.
    pub(super) fn try_reserve_bytes(&self, byte_count: usize) -> Option<Reservation> {
        let pool = match byte_count {
            ..=CHUNK_BYTES => return Some(Reservation { byte_count: CHUNK_BYTES, _permit: None }),
            ..=LARGE_BYTES if self.small_pool.available_permits() >= byte_count => &self.small_pool,
            _ => &self.large_pool,
        };
        let permit = pool.clone().try_acquire_many_owned(self.get_permit_count(byte_count)).ok()?;
        Some(Reservation { byte_count, _permit: Some(permit) })
    }

    /// Waits, in order of arrival, until `byte_count` bytes are available.
    pub(super) async fn reserve_bytes(&self, byte_count: usize) -> Reservation {
        if let Some(reservation) = self.try_reserve_bytes(byte_count) {
            return reservation;
        }
        let permit = self.large_pool.clone().acquire_many_owned(self.get_permit_count(byte_count)).await;
        Reservation { byte_count, _permit: Some(permit.expect("the semaphore is never closed")) }
    }

    /// A body that is larger than the pool takes all of it.
    fn get_permit_count(&self, byte_count: usize) -> u32 {
        byte_count.min(self.large_pool_bytes) as u32
    }

    /// Counts the body of `response` against the budget. Returns `None` if too few bytes are available.
    pub(super) async fn try_admit_response(&self, response: Response) -> Result<Option<Response>> {
        // A stream has no exact size, and makes its own reservations.
        let byte_count = response.body().size_hint().exact().unwrap_or(0) as usize;
        if byte_count <= CHUNK_BYTES {
            return Ok(Some(response));
        }
        let Some(reservation) = self.try_reserve_bytes(byte_count) else { return Ok(None) };
        let (parts, bytes) = split_response(response).await?;
        Ok(Some(reservation.attach_body(bytes).into_response(parts)))
    }
}

impl Reservation {
    pub(super) fn is_sufficient_for(&self, bytes: &Bytes) -> bool {
        bytes.len() <= self.byte_count
    }

    pub(super) fn attach_body(self, bytes: Bytes) -> ReservedBody {
        ReservedBody { bytes, _reservation: self }
    }
}

impl ReservedBody {
    pub(super) fn into_response(self, mut parts: response::Parts) -> Response {
        if self.bytes.len() <= CHUNK_BYTES {
            return Response::from_parts(parts, self.bytes.into());
        }
        // With this header, a body that ends early is an error for the client.
        parts.headers.insert(header::CONTENT_LENGTH, self.bytes.len().into());
        let (sender, body) = create_body_channel();
        tokio::spawn(async move { self.send_chunks(&sender).await });
        Response::from_parts(parts, body)
    }

    /// Returns whether all of it was sent before the client disconnected or timed out.
    pub(super) async fn send_chunks(self, sender: &mpsc::Sender<Bytes>) -> bool {
        let send_all = async {
            for chunk in self.bytes.chunks(CHUNK_BYTES) {
                // A slice would keep the whole body allocated for as long as a stalled connection buffers it.
                timeout(CHUNK_TIMEOUT, sender.send(Bytes::copy_from_slice(chunk))).await.ok()?.ok()?;
            }
            Some(())
        };
        timeout(BODY_TIMEOUT, send_all).await.is_ok_and(|result| result.is_some())
    }
}

/// A body that yields what is sent to the channel.
pub(super) fn create_body_channel() -> (mpsc::Sender<Bytes>, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
    (sender, Body::from_stream(chunks.map(Ok::<_, Infallible>)))
}

/// Takes a response apart, without copying a body that is in memory.
pub(super) async fn split_response(response: Response) -> Result<(response::Parts, Bytes)> {
    let (parts, body) = response.into_parts();
    Ok((parts, axum::body::to_bytes(body, usize::MAX).await.map_err(problem::failure)?))
}

/// Middleware that counts every response that its route has not counted already.
pub(super) async fn limit_response(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    let is_read = request.method().is_safe();
    app.response_budget.try_admit_response(next.run(request).await).await?.ok_or_else(|| match is_read {
        true => Problem::busy("too many large responses are being sent"),
        false => {
            Problem::busy("the request took effect, but too many large responses are being sent to return its own")
        }
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Returns a budget, and a response that takes its whole pool for large bodies.
    async fn exhaust_budget() -> (ResponseBudget, Response) {
        let budget = ResponseBudget::new(&Limits::default());
        let response = Response::new(vec![0; budget.large_pool_bytes].into());
        let response = budget.try_admit_response(response).await.unwrap().unwrap();
        assert!(budget.try_reserve_bytes(LARGE_BYTES + 1).is_none());
        (budget, response)
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_do_not_exhaust_the_pool_for_small_ones() {
        let (budget, _response) = exhaust_budget().await;
        assert!(budget.try_reserve_bytes(LARGE_BYTES).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_disconnected_client_releases_its_reservation_immediately() {
        let ((budget, response), start) = (exhaust_budget().await, Instant::now());
        drop(response);
        budget.reserve_bytes(LARGE_BYTES + 1).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_client_loses_its_reservation_after_the_chunk_timeout() {
        let ((budget, response), start) = (exhaust_budget().await, Instant::now());
        budget.reserve_bytes(LARGE_BYTES + 1).await;
        assert_eq!(start.elapsed(), CHUNK_TIMEOUT);
        let (parts, bytes) = split_response(response).await.unwrap();
        assert_eq!(parts.headers[header::CONTENT_LENGTH], budget.large_pool_bytes.to_string());
        assert_eq!(bytes.len(), CHUNK_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_loses_its_reservation_after_the_body_timeout() {
        let ((budget, response), start) = (exhaust_budget().await, Instant::now());
        tokio::spawn(response.into_body().into_data_stream().for_each(|_| tokio::time::sleep(CHUNK_TIMEOUT / 2)));
        budget.reserve_bytes(LARGE_BYTES + 1).await;
        assert_eq!(start.elapsed(), BODY_TIMEOUT);
    }
}
