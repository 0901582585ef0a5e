//! Waiting for a store that is unavailable.

use backon::{ExponentialBuilder, Retryable};
use dormouse_store::StoreError;

use crate::{millis, secs};

pub(crate) fn back_off() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(millis(20)).with_max_delay(secs(1)).with_jitter().without_max_times()
}

/// Tries to `register` until that succeeds, the store is closed, or a migration has excluded this build. `who` is for
/// the log.
pub async fn register_again<T, F>(who: &str, register: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let is_final = |error: &StoreError| matches!(error, StoreError::Closed | StoreError::SchemaTooNew { .. });
    let tries = register.retry(back_off()).when(|error| !is_final(error));
    tries.notify(|error, _| tracing::warn!(%error, "the {who} cannot register; trying again")).await.inspect_err(
        |error| {
            if !matches!(error, StoreError::Closed) {
                tracing::error!(%error, "the {who} stops");
            }
        },
    )
}
