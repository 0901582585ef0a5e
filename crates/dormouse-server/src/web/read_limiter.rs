//! Bounds how many requests load payloads from the store at once.
//!
//! A read's size is unknown until it has run, so every read takes a permit. One that turns out to be large is
//! remembered, and its repeats wait in a separate queue, where they do not delay other reads.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use dormouse::secs;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::App;
use super::problem::{self, Problem, Result};
use super::response_budget::{LARGE_BYTES, Reservation, ReservedBody, ResponseBudget, split_response};

/// As many as a store has connections for reading, so that this limit costs small reads no throughput.
const MAX_READS: usize = 8;
const MAX_LARGE_READS: usize = 2;
const MAX_LOADING_WRITES: usize = 4;
const MAX_REMEMBERED_READS: usize = 4096;
/// Longer than a stalled client can keep its part of the response budget.
const QUEUE_TIMEOUT: Duration = secs(30);

pub(super) struct ReadLimiter {
    reads: Arc<Semaphore>,
    large_reads: Arc<Semaphore>,
    loading_writes: Arc<Semaphore>,
    /// The size of the last body of each large read, by the hash of its key.
    body_sizes: Mutex<HashMap<u64, usize>>,
    hasher: RandomState,
}

/// What a read has produced.
pub(super) struct ReadOutput<T> {
    pub(super) value: T,
    pub(super) body: Bytes,
    /// The size of the payloads that it loaded, if that may exceed the size of `body`.
    pub(super) loaded_bytes: usize,
}

/// A response extension with [`ReadOutput::loaded_bytes`].
#[derive(Clone, Copy)]
pub(super) struct LoadedBytes(pub(super) usize);

impl ReadLimiter {
    pub(super) fn new() -> Self {
        let create_semaphore = |permit_count| Arc::new(Semaphore::new(permit_count));
        Self {
            reads: create_semaphore(MAX_READS),
            large_reads: create_semaphore(MAX_LARGE_READS),
            loading_writes: create_semaphore(MAX_LOADING_WRITES),
            body_sizes: Mutex::default(),
            hasher: RandomState::new(),
        }
    }

    /// A permit for a write that loads stored payloads, such as a fork.
    pub(super) async fn acquire_write_permit(&self) -> Result<OwnedSemaphorePermit> {
        acquire_permit(&self.loading_writes, Instant::now() + QUEUE_TIMEOUT).await
    }

    /// Runs the future that `read` returns, and reserves its body in `budget`. If too few bytes are available, the body
    /// is dropped, and the read is repeated once they are. Reads with equal `key` are expected to have similar sizes.
    pub(super) async fn run_read<T, F>(
        &self,
        budget: &ResponseBudget,
        key: impl Hash,
        read: impl Fn() -> F,
    ) -> Result<(T, ReservedBody)>
    where
        T: Send + 'static,
        F: Future<Output = Result<ReadOutput<T>>> + Send + 'static,
    {
        let (key, deadline) = (self.hasher.hash_one(key), Instant::now() + QUEUE_TIMEOUT);
        let get_body_size = || self.body_sizes.lock().get(&key).copied();
        loop {
            let (output, reservation) = match get_body_size() {
                Some(byte_count) => {
                    let reservation = wait_in_queue(budget.reserve_bytes(byte_count), deadline).await?;
                    let permit = acquire_permit(&self.large_reads, deadline).await?;
                    (run_on_blocking_thread(read(), permit).await?, Some(reservation))
                }
                None => {
                    let _permit = acquire_permit(&self.reads, deadline).await?;
                    // An earlier request in the queue may have found it to be large.
                    if get_body_size().is_some() {
                        continue;
                    }
                    (read().await?, None)
                }
            };
            let ReadOutput { value, body, loaded_bytes } = output;
            let reservation = reservation.filter(|reservation: &Reservation| reservation.is_sufficient_for(&body));
            let reservation = reservation.or_else(|| budget.try_reserve_bytes(body.len()));
            let is_large = reservation.is_none() || body.len().max(loaded_bytes) > LARGE_BYTES;
            self.set_body_size(key, is_large.then_some(body.len()));
            if let Some(reservation) = reservation {
                return Ok((value, reservation.attach_body(body)));
            }
        }
    }

    fn set_body_size(&self, key: u64, byte_count: Option<usize>) {
        let mut body_sizes = self.body_sizes.lock();
        let Some(byte_count) = byte_count else {
            body_sizes.remove(&key);
            return;
        };
        if body_sizes.len() >= MAX_REMEMBERED_READS {
            body_sizes.clear();
        }
        body_sizes.insert(key, byte_count);
    }
}

async fn acquire_permit(semaphore: &Arc<Semaphore>, deadline: Instant) -> Result<OwnedSemaphorePermit> {
    Ok(wait_in_queue(semaphore.clone().acquire_owned(), deadline).await?.expect("the semaphore is never closed"))
}

async fn wait_in_queue<T>(acquisition: impl Future<Output = T>, deadline: Instant) -> Result<T> {
    timeout_at(deadline, acquisition)
        .await
        .map_err(|_| Problem::busy(format_args!("the request waited {} s behind other reads", QUEUE_TIMEOUT.as_secs())))
}

/// Decoding megabytes of JSON would block a worker thread of the runtime, and every request that is scheduled on it.
async fn run_on_blocking_thread<T: Send + 'static>(
    read: impl Future<Output = Result<T>> + Send + 'static,
    permit: OwnedSemaphorePermit,
) -> Result<T> {
    let (runtime, cancellation) = (Handle::current(), CancellationToken::new());
    let _cancel_on_drop = cancellation.clone().drop_guard();
    let task = tokio::task::spawn_blocking(move || {
        // The thread can outlive a request whose client has disconnected.
        let _permit = permit;
        runtime.block_on(cancellation.run_until_cancelled(read))
    });
    task.await.map_err(problem::failure)?.expect("only dropping this future cancels the read")
}

/// Runs the future that `respond` returns as a limited read.
pub(super) async fn limit_read<F>(app: &App, key: impl Hash, respond: impl Fn() -> F) -> Result<Response>
where
    F: Future<Output = Result<Response>> + Send + 'static,
{
    let read = || {
        let response = respond();
        async move {
            let (parts, body) = split_response(response.await?).await?;
            let loaded_bytes = parts.extensions.get().map_or(0, |LoadedBytes(byte_count)| *byte_count);
            Ok(ReadOutput { value: parts, body, loaded_bytes })
        }
    };
    let (parts, body) = app.read_limiter.run_read(&app.response_budget, key, read).await?;
    Ok(body.into_response(parts))
}

/// Middleware that runs each GET as a limited read. It is not for routes that wait or stream.
pub(super) async fn limit_get_request(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    if !request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let parts = request.into_parts().0;
    let respond = || {
        let (next, request) = (next.clone(), Request::from_parts(parts.clone(), Body::empty()));
        async move { Ok(next.run(request).await) }
    };
    limit_read(&app, &parts.uri, respond).await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use dormouse::store::Limits;
    use futures::FutureExt;

    use super::*;

    fn create_output(byte_count: usize) -> Result<ReadOutput<()>> {
        Ok(ReadOutput { value: (), body: vec![0; byte_count].into(), loaded_bytes: 0 })
    }

    #[tokio::test]
    async fn repeats_of_a_large_read_are_limited_and_do_not_delay_a_small_read() {
        let (limiter, budget) = (ReadLimiter::new(), ResponseBudget::new(&Limits::default()));
        limiter.run_read(&budget, "large", || async { create_output(LARGE_BYTES + 1) }).await.unwrap();
        let started_count = AtomicUsize::new(0);
        let start_read = || {
            started_count.fetch_add(1, SeqCst);
            std::future::pending::<Result<ReadOutput<()>>>()
        };
        let mut reads = Vec::from_iter((0..20).map(|_| Box::pin(limiter.run_read(&budget, "large", start_read))));
        assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
        assert_eq!(started_count.load(SeqCst), MAX_LARGE_READS);
        assert!(limiter.run_read(&budget, "small", || async { create_output(10) }).now_or_never().unwrap().is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_waits_for_the_response_budget_until_the_queue_timeout() {
        let (limiter, budget) = (ReadLimiter::new(), ResponseBudget::new(&Limits::default()));
        let (reservation, start) = (budget.reserve_bytes(usize::MAX).await, Instant::now());
        let run_read = || limiter.run_read(&budget, "large", || async { create_output(LARGE_BYTES + 1) });
        assert_eq!(run_read().await.err().unwrap().status, 503);
        assert_eq!(start.elapsed(), QUEUE_TIMEOUT);

        let (result, ()) = tokio::join!(biased; run_read(), async { drop(reservation) });
        assert!(result.is_ok());
    }
}
