//! A save that shares a transaction with an application's SQL. It is never part of a group commit.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Shared, committer};
use crate::backend::{Conclusion, Transaction};
use crate::rules::save;
use crate::{Amend, Payload, Result, Save, StoreError, Work, WorkError, Worked};

/// The first try trusts what this handle remembers of the row, and later ones lock it.
const TRIES: u32 = 4;
const LOCK_RETRY_DELAY: Duration = Duration::from_secs(1);

struct Saving {
    shared: Arc<Shared>,
    save: Save,
    amend: Amend,
    cautious: bool,
    verdict: Mutex<Option<Result<Worked>>>,
}

pub(super) async fn transact(
    shared: &Arc<Shared>,
    save: Save,
    work: &Work,
    amend: Amend,
) -> Result<Result<Worked, WorkError>> {
    let mut attempt = 0;
    while attempt < TRIES {
        let (save, amend) = (save.clone(), amend.clone());
        let saving =
            Arc::new(Saving { shared: shared.clone(), save, amend, cautious: attempt > 0, verdict: None.into() });
        match shared.backend.transact(work, saving.clone()).await {
            Err(StoreError::Conflict) => attempt += 1,
            // The body has been rolled back. As any save does, this one waits for as long as a foreign lock lasts.
            Err(StoreError::LockTimeout) => tokio::time::sleep(LOCK_RETRY_DELAY).await,
            Ok(Ok(())) => return saving.verdict.lock().take().expect("the backend has concluded the work").map(Ok),
            Ok(Err(failure)) => return Ok(Err(failure)),
            Err(error) => return Err(error),
        }
    }
    Ok(Err(WorkError::Refused("it kept colliding with other writers".into())))
}

#[async_trait]
impl Conclusion for Saving {
    async fn conclude<'t>(&self, output: Payload, mut transaction: Box<dyn Transaction + 't>) -> Result<()> {
        let (mut request, mut saved) = (self.save.clone(), None);
        (self.amend)(&mut request.update, &output);
        let decided = committer::decide(&self.shared, &mut *transaction, self.cautious, |draft| {
            draft.run_rule(&mut saved, |draft| save::save(draft, &request))
        });
        let decided = decided.await?;
        let saved = saved.expect("a decided draft has run its rule");
        // A refused save takes the application's writes with it.
        if saved.is_ok() {
            committer::announce(&self.shared, decided.commit(&self.shared, transaction).await?);
        }
        *self.verdict.lock() = Some(saved.map(|saved| Worked { output, saved }));
        Ok(())
    }
}
