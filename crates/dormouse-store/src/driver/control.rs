//! The control provider, over a backend.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Driver, Shared};
use crate::backend::{Column, Condition, Entry, Key, Selection};
use crate::rules::commands;
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::steering::{self, Cascade};
use crate::rules::{Draft, Instance, ending, repair};
use crate::{
    AttemptError, Command, CommandError, CommandLock, CommandOutcome, ControlProvider, FetchedCommand, Fork, OwnerId,
    Precondition, QueuedCommand, Repaired, RequestId, Resolve, Result, StoreError, Target, Ticket, Uid,
};

/// Children reached in one commit.
const CASCADE_PAGE: usize = 256;
const CASCADES_AT_ONCE: usize = 64;

#[async_trait]
impl ControlProvider for Driver {
    async fn delete(&self, target: Target) -> Result<()> {
        self.shared.committer.submit(0, move |draft| ending::delete(draft, &target)).await
    }

    async fn delete_if_matching(&self, target: Target, precondition: Arc<Precondition>) -> Result<bool> {
        self.shared.committer.submit(0, move |draft| commands::delete_if_matching(draft, &target, &precondition)).await
    }

    async fn resolve(&self, request: Resolve) -> Result<Repaired> {
        let resolved =
            self.shared.committer.submit(request.edit.weight(), move |draft| repair::resolve(draft, &request));
        let resolved = resolved.await;
        if matches!(resolved, Err(StoreError::Held { .. })) {
            // The holder's process may be known to be dead, and then the caller's next try succeeds.
            self.shared.reap().await?;
        }
        resolved
    }

    async fn fork(&self, request: Fork) -> Result<Repaired> {
        let input = self.shared.read_input(&self.shared.find(&request.source).await?).await?;
        let bytes = input.stored_len() + request.kept.weight();
        self.shared.committer.submit(bytes, move |draft| repair::fork(draft, &request, &input)).await
    }

    async fn send(&self, request: RequestId, target: Target, command: Command) -> Result<Ticket> {
        self.shared.committer.submit(0, move |draft| commands::send(draft, request, &target, &command)).await
    }

    async fn send_if_matching(
        &self,
        request: RequestId,
        target: Target,
        command: Command,
        precondition: Arc<Precondition>,
    ) -> Result<Option<Ticket>> {
        let committer = &self.shared.committer;
        committer
            .submit(0, move |draft| commands::send_if_matching(draft, request, &target, &command, &precondition))
            .await
    }

    async fn outcome(&self, ticket: &Ticket) -> Result<CommandOutcome> {
        let (target, number) = (Target { id: ticket.id.clone(), uid: Some(ticket.uid) }, ticket.number);
        let is_settled = move |instance: &Instance| instance.queued().is_none_or(|queued| queued.number > number);
        let is_news = move |instance: &Instance| is_settled(instance) && receipt(instance, number).is_some();
        let instance = match self.shared.watch(&target, is_news).await {
            Err(StoreError::NotFound(_)) => return Ok(CommandOutcome::Failed("the instance was deleted".into())),
            instance => instance?,
        };
        Ok(receipt(&instance, number).expect("the watch ended on a receipt"))
    }

    async fn fetch(&self, reachable: &[OwnerId]) -> Result<Vec<FetchedCommand>> {
        // Mostly the head of the queue can be carried out, and its instances need not be read twice.
        let (shared, wanted) = (&self.shared, self.shared.options.command_batch);
        let (head, mut skipped) = (shared.fetchable(wanted, None, &[]).await?, Vec::new());
        let (tried, mut fetched) = (head.len(), shared.lock_commands(head, reachable, &mut skipped).await?);
        let mut may_have_more = fetched.len() < tried;
        while may_have_more {
            let skipped_count = skipped.len();
            // What is locked already must reach the caller, even if no more can be had.
            let more = async {
                let candidates = shared.fetchable(wanted - fetched.len(), Some(reachable), &skipped).await?;
                shared.lock_commands(candidates, reachable, &mut skipped).await
            };
            match more.await {
                Err(error) if fetched.is_empty() => return Err(error),
                more => fetched.extend(more.unwrap_or_default()),
            }
            fetched.sort_by_key(|command| command.lock.number);
            may_have_more = fetched.is_empty() && skipped.len() > skipped_count;
        }
        Ok(fetched)
    }

    async fn apply(&self, lock: CommandLock) -> Result<()> {
        self.shared.committer.submit(0, move |draft| commands::apply(draft, lock).map(drop)).await
    }

    async fn report(&self, lock: CommandLock, result: Result<(), AttemptError>) -> Result<()> {
        self.shared.committer.submit(0, move |draft| commands::report(draft, lock, &result)).await
    }

    async fn cascade(&self) -> Result<bool> {
        let pending =
            self.shared.read_decodable::<Cascade>(keys::shared(Kind::Cascade).all(), CASCADES_AT_ONCE).await?;
        let advanced =
            futures::future::try_join_all(pending.into_iter().map(|(_, cascade)| self.shared.advance(cascade)));
        Ok(advanced.await?.contains(&true))
    }

    async fn change_schedule(&self, change: crate::ScheduleChange) -> Result<crate::ScheduleInfo> {
        self.shared.change_schedule(change).await
    }

    async fn change_step_queue(&self, name: crate::Name, change: crate::QueueChange) -> Result<crate::QueueInfo> {
        self.shared.change_step_queue(name, change).await
    }

    async fn queue(&self, after: Option<u64>, limit: usize) -> Result<Vec<QueuedCommand>> {
        let from = after.map_or(0, |after| after.saturating_add(1));
        self.shared.read_page(keys::shared(Kind::Command).from(from), limit).await
    }

    async fn errors(&self, after: Option<Uid>, limit: usize) -> Result<Vec<CommandError>> {
        let mut range = keys::shared(Kind::CommandError).all();
        if let Some(after) = after {
            range.start = keys::shared(Kind::CommandError).instance(after.key).all().end;
        }
        self.shared.read_page(range, limit).await
    }
}

/// What became of a command, if this row is new enough to say.
fn receipt(instance: &Instance, number: u64) -> Option<CommandOutcome> {
    let receipts = &instance.detail.commands.as_ref()?.receipts;
    let (found, outcome) = receipts.iter().find(|(found, _)| *found >= number)?;
    Some(match *found == number {
        true => outcome.clone(),
        false => CommandOutcome::Failed("many commands have followed it, and its outcome is no longer known".into()),
    })
}

impl Shared {
    /// Adds the numbers of the commands whose instances are unavailable to `skipped`.
    async fn lock_commands(
        &self,
        candidates: Vec<QueuedCommand>,
        reachable: &[OwnerId],
        skipped: &mut Vec<u64>,
    ) -> Result<Vec<FetchedCommand>> {
        let reachable = reachable.to_vec();
        let fetch = move |draft: &mut Draft, candidates: &[_]| commands::fetch(draft, candidates, &reachable);
        let fetched = self.commit_available(0, candidates, fetch).await?;
        skipped.extend(fetched.skipped.iter().map(|queued| queued.number));
        Ok(fetched.outputs.into_iter().flatten().collect())
    }

    /// The oldest commands that look ready, and with `reachable` only those whose holders are among these. The rule
    /// checks them again under their rows' locks.
    async fn fetchable(
        &self,
        wanted: usize,
        reachable: Option<&[OwnerId]>,
        skipped: &[u64],
    ) -> Result<Vec<QueuedCommand>> {
        let now = self.clock.now();
        let (mut found, mut from, mut hosts) = (Vec::new(), 0, None);
        let mut page_size = wanted.saturating_mul(4);
        while found.len() < wanted {
            let mut page = self.read_commands(from, page_size).await?;
            let Some(last) = page.last() else { break };
            (from, page_size) = (last.number + 1, (page_size * 2).min(1024));
            for later in page.iter().filter(|queued| queued.due_at > now) {
                self.alarm.set(later.due_at);
            }
            page.retain(|queued| !queued.is_locked(now) && queued.due_at <= now && !skipped.contains(&queued.number));
            let Some(reachable) = reachable else {
                found.extend(page.into_iter().take(wanted - found.len()));
                continue;
            };
            let instances = self.by_keys(&Vec::from_iter(page.iter().map(|queued| queued.uid.key))).await?;
            for queued in page {
                let holder = instances.get(&queued.uid.key).and_then(|instance| instance.holder);
                // A lapsed lock is counted by whoever finds it.
                if let Some(holder) =
                    holder.filter(|holder| !reachable.contains(holder) && queued.locked_until.is_none())
                {
                    if hosts.is_none() {
                        hosts = Some(self.live_hosts().await?);
                    }
                    if hosts.iter().flatten().any(|host| host.owner == holder) {
                        continue;
                    }
                    // Its holder is dead, though its lease may not have run out yet.
                    self.reap().await?;
                }
                found.push(queued);
                if found.len() == wanted {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// A page of the queue. A corrupt entry is rebuilt from its instance's row, and one of a newer format is skipped.
    async fn read_commands(&self, from: u64, limit: usize) -> Result<Vec<QueuedCommand>> {
        let range = keys::shared(Kind::Command).from(from);
        let decode = |entry: &Entry| match self.decode_or_report::<QueuedCommand>(entry) {
            Err(StoreError::NewerFormat(_)) => None,
            decoded => Some(decoded.map_err(|_| entry.key.clone())),
        };
        let page = self.read_matching(range.clone(), limit, decode).await?;
        let corrupt_keys = Vec::from_iter(page.iter().filter_map(|decoded| decoded.as_ref().err().cloned()));
        if corrupt_keys.is_empty() {
            return Ok(page.into_iter().flatten().collect());
        }
        self.commit_available(0, corrupt_keys, |draft, keys| keys.iter().for_each(|key| commands::mend(draft, key)))
            .await?;
        Ok(self.read_decodable(range, limit).await?.into_iter().map(|(_, queued)| queued).collect())
    }

    /// Returns whether the cascade got past a page of children.
    async fn advance(&self, cascade: Cascade) -> Result<bool> {
        let list_children = async |below: Key| {
            let children = Selection::by(Column::Parent, [cascade.parent_id.as_str()])
                .and(Condition::Below(Column::Key, below.0))
                .limit(CASCADE_PAGE);
            Ok::<_, StoreError>(Vec::from_iter(self.backend.select(&children).await?.iter().map(|row| row.key)))
        };
        let mut keys = list_children(cascade.below).await?;
        let (own_cascade, own_keys) = (cascade.clone(), keys.clone());
        let advance_page = move |draft: &mut Draft, _: &[()]| {
            steering::cascade(draft, &own_cascade, &own_keys, own_keys.len() < CASCADE_PAGE)
        };
        if let Some(result) = self.commit_available(0, vec![()], advance_page).await?.outputs.pop() {
            return result.map(|()| true);
        }
        // A child is unavailable. The others are reached now, and the cascade stays where it is.
        while let Some(last) = keys.last().copied() {
            let own_cascade = cascade.clone();
            self.commit_available(0, keys, move |draft, keys| steering::cascade_ahead(draft, &own_cascade, keys))
                .await?;
            keys = list_children(last).await?;
        }
        Ok(false)
    }
}
