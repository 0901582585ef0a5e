//! Copying one store into another, backing one up, and undoing a seal.
//!
//! At no moment can both stores of a copy run an instance. The target is sealed as unfinished before anything else
//! happens, and is unsealed only once the source is sealed and all that was written has been read back.

mod seal;
mod tables;

use std::path::Path;

pub use self::tables::Copied;
use self::tables::{Digest, Page, Place};
use crate::backend::{Backend, Changes, Seal, StoredIntake, Transfer};
use crate::driver::Driver;
use crate::model::nonce;
use crate::rules::keys::{self, Shared};
use crate::{QueryProvider, Result, Store, StoreError};

/// How far a copy has got. It is reported after each page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyProgress {
    /// This much has been written.
    Written(Copied),
    /// This much has been read back.
    Verified {
        /// So far.
        done: Copied,
        /// What was written.
        of: Copied,
    },
}

impl Store {
    /// Copies everything into an empty store, and seals this one so that nothing runs twice.
    ///
    /// It is refused while either store has a live host. If it is cut off, this store may be left sealed, and `target`
    /// refuses all use: copy again with the target opened as [`unfinished`](crate::StoreOptions::unfinished), or
    /// [`unseal`](Store::unseal) this one.
    ///
    /// ```
    /// # use dormouse_store::{Store, StoreError, StoreOptions};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> dormouse_store::Result<()> {
    /// let (old, new) = (Store::in_memory(StoreOptions::default())?, Store::in_memory(StoreOptions::default())?);
    /// old.copy_to(&new, |progress| eprintln!("{progress:?}")).await?;
    /// assert!(matches!(old.instances().set_retention(None).await, Err(StoreError::Sealed(_))));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn copy_to(&self, target: &Store, mut report: impl FnMut(CopyProgress) + Send) -> Result<Copied> {
        let (source, target) = (self.side()?, target.side()?);
        let (moved, unfinished) = seal_both(&source, &target).await?;

        let mut place = Place::START;
        while let Some(left_over) = place.read(&target).await? {
            target.write(&unfinished, (left_over.into_deletes(), Vec::new())).await?;
        }
        let (mut place, mut written) = (Place::START, Digest::default());
        while let Some(page) = place.read(&source).await? {
            written.add(&page);
            target.write(&unfinished, page.into_inserts()).await?;
            report(CopyProgress::Written(written.counts));
        }
        let (mut place, mut found) = (Place::START, Digest::default());
        while let Some(page) = place.read(&target).await? {
            found.add(&page);
            report(CopyProgress::Verified { done: found.counts, of: written.counts });
            // A store in memory never waits, and the caller may want to give up.
            tokio::task::yield_now().await;
        }

        if !found.matches(&written) {
            return Err(refusal("what was read back from the target is not what was written; check its database"));
        }
        if source.transfer.seal().await? != Some(moved) {
            return Err(refusal("the source was unsealed meanwhile, and may have changed; copy it again"));
        }
        target.reseal(Some(&unfinished), None).await?;
        Ok(written.counts)
    }

    /// Writes a consistent snapshot of a SQLite store's file to a new one, while hosts go on running.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        self.side()?.transfer.backup(path.as_ref()).await
    }

    /// What writers are told, if the store is sealed.
    pub async fn seal_notice(&self) -> Result<Option<String>> {
        Ok(self.seal().await?.map(|seal| seal.notice))
    }

    /// Lets a store that was copied take hosts and writes again, and says whether it was sealed. Whatever has run in
    /// the copy since will run again here. An unfinished copy is refused.
    pub async fn unseal(&self) -> Result<bool> {
        match self.seal().await? {
            None => Ok(false),
            Some(seal) if seal.is_unfinished() => Err(StoreError::Sealed(seal.notice)),
            Some(seal) => self.side()?.reseal(Some(&seal), None).await.map(|()| true),
        }
    }

    pub(crate) async fn seal(&self) -> Result<Option<Seal>> {
        match self.side() {
            Ok(side) => side.transfer.seal().await,
            Err(_) => Ok(None),
        }
    }

    fn side(&self) -> Result<Side<'_>> {
        let side = self.driver.as_deref().and_then(|driver| {
            Some(Side { driver, backend: driver.backend(), transfer: driver.backend().transfer()? })
        });
        side.ok_or_else(|| StoreError::Unsupported("this store's backend cannot be copied or backed up".into()))
    }
}

fn refusal(cause: impl std::fmt::Display) -> StoreError {
    StoreError::NotCopied(format!("cannot copy the store: {cause}"))
}

/// Gives the seals of the source and the target. A refusal leaves both as they were.
async fn seal_both(source: &Side<'_>, target: &Side<'_>) -> Result<(Seal, Seal)> {
    let (source_seal, target_seal) = (source.transfer.seal().await?, target.transfer.seal().await?);
    if let Some(seal) = target_seal.as_ref().filter(|seal| !seal.is_unfinished()) {
        return Err(refusal(format_args!("the target is not empty: {}", seal.notice)));
    }
    if let Some(moved) = source_seal {
        // A sealed store may only finish the copy that sealed it. Any other would be its second successor.
        if moved.is_unfinished() || target_seal.as_ref().is_none_or(|seal| seal.copy() != moved.copy()) {
            return Err(StoreError::Sealed(moved.notice));
        }
        let unfinished = Seal::unfinished(moved.copy(), &source.transfer.location());
        target.reseal(target_seal.as_ref(), Some(&unfinished)).await?;
        return Ok((moved, unfinished));
    }

    let check_target = async || if target_seal.is_none() { target.check_empty().await } else { Ok(()) };
    source.check_no_hosts("source").await?;
    check_target().await?;
    if target.backend.intake_table().is_none() && !source.transfer.intake(None, 1, 1).await?.is_empty() {
        return Err(refusal("its intake table has rows, and the target has no such table"));
    }
    // The instances of dead hosts then arrive free.
    source.driver.reap().await?;

    let copy = format!("{:016x}", nonce());
    let (moved, unfinished) =
        (Seal::moved(&copy, &target.transfer.location()), Seal::unfinished(&copy, &source.transfer.location()));
    target.reseal(target_seal.as_ref(), Some(&unfinished)).await?;
    // Only what is checked under a seal stays true. The checks above spare a busy store even a moment of one.
    let sealed = async {
        check_target().await?;
        if source.transfer.seal().await?.as_ref() == Some(&unfinished) {
            return Err(refusal("the source and the target are the same store"));
        }
        source.reseal(None, Some(&moved)).await?;
        source.check_no_hosts("source").await
    };
    if let Err(error) = sealed.await {
        source.transfer.replace_seal(Some(&moved), None).await?;
        target.reseal(Some(&unfinished), target_seal.as_ref()).await?;
        return Err(error);
    }
    Ok((moved, unfinished))
}

/// The source or the target.
struct Side<'a> {
    driver: &'a Driver,
    backend: &'a dyn Backend,
    transfer: &'a dyn Transfer,
}

impl Side<'_> {
    async fn check_no_hosts(&self, role: &str) -> Result<()> {
        let hosts = Vec::from_iter(self.driver.hosts().await?.iter().map(ToString::to_string));
        match hosts.is_empty() {
            true => Ok(()),
            false => Err(refusal(format_args!("the {role} has live hosts; stop them first: {}", hosts.join(", ")))),
        }
    }

    /// What hosts leave behind just by having run does not count.
    async fn check_empty(&self) -> Result<()> {
        self.check_no_hosts("target").await?;
        let traces = [Shared::Owner, Shared::Catalogue, Shared::Activation, Shared::ClockMark]
            .map(|kind| keys::shared(kind).all());
        let is_trace = |key| traces.iter().any(|range| range.contains(&key));
        let mut place = Place::START;
        while let Some(page) = place.read(self).await? {
            if !matches!(page, Page::Entries(entries) if entries.iter().all(|entry| is_trace(entry.key.clone()))) {
                let location = self.transfer.location();
                return Err(refusal(format_args!("the target, {location}, is not empty; give a new one")));
            }
        }
        Ok(())
    }

    async fn reseal(&self, old: Option<&Seal>, new: Option<&Seal>) -> Result<()> {
        self.transfer.replace_seal(old, new).await?.then_some(()).ok_or_else(|| self.overtaken())
    }

    async fn write(&self, seal: &Seal, (changes, intake): (Changes, Vec<StoredIntake>)) -> Result<()> {
        self.transfer.write_sealed(seal, changes, intake).await?.then_some(()).ok_or_else(|| self.overtaken())
    }

    fn overtaken(&self) -> StoreError {
        StoreError::NotCopied(format!("another copy has begun to use {}; let it finish", self.transfer.location()))
    }
}
