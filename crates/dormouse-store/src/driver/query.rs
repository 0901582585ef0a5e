//! The query provider, over a backend.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Driver, Shared};
use crate::backend::{Column, Condition, Value};
use crate::rules::Instance;
use crate::rules::keys::{self, Owned, Shared as Kind};
use crate::rules::why::{Surroundings, why};
use crate::{
    ActivationProblem, Contents, Cursor, Details, Field, Filter, Group, HostInfo, Name, Offer, Outcome, Page, Payload,
    QueryProvider, Reached, Record, Result, Status, Target, Timestamp, Until, format,
};

/// A longer page is cut to this, and has a cursor for the rest.
const LONGEST_PAGE: usize = 10_000;

#[async_trait]
impl QueryProvider for Driver {
    async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Page> {
        let limit = limit.clamp(1, LONGEST_PAGE);
        let mut rows = Vec::new();
        for mut selection in self.shared.plan(filter).await? {
            selection.conditions.extend(after.map(|Cursor(key)| Condition::Below(Column::Key, key.0)));
            // One more than asked for shows whether there is another page.
            rows.extend(self.shared.backend.select(&selection.limit(limit + 1)).await?);
            rows.sort_by_key(|row| Reverse(row.key));
            rows.truncate(limit + 1);
        }
        let next = (rows.len() > limit).then(|| Cursor(rows[limit - 1].key));
        Ok(Page { instances: rows.into_iter().take(limit).map(|row| Instance::from(row).summary()).collect(), next })
    }

    async fn count(&self, filter: &Filter, group_by: &[Field]) -> Result<Vec<Group>> {
        let columns: Vec<_> = group_by.iter().map(|field| column(*field)).collect();
        let mut totals = BTreeMap::from_iter(group_by.is_empty().then(|| (Vec::new(), 0)));
        for selection in self.shared.plan(filter).await? {
            for (values, count) in self.shared.backend.count(&selection, &columns).await? {
                *totals.entry(values).or_default() += count;
            }
        }
        let mut groups = Vec::new();
        for (values, count) in totals {
            let values = values.into_iter().zip(group_by).map(|(value, field)| text(value, *field));
            groups.push(Group { values: values.collect::<Result<_>>()?, count });
        }
        groups.sort_by_key(|group| Reverse(group.count));
        Ok(groups)
    }

    async fn count_up_to(&self, filter: &Filter, most: usize) -> Result<usize> {
        let mut total = 0;
        for selection in self.shared.plan(filter).await? {
            let counts = self.shared.backend.count(&selection.limit(most), &[]).await?;
            total += counts.iter().map(|(_, count)| *count as usize).sum::<usize>();
        }
        Ok(total.min(most))
    }

    async fn backlog(&self) -> Result<BTreeMap<Name, Timestamp>> {
        let (now, mut backlog) = (self.shared.clock.now(), BTreeMap::new());
        for (lane, since) in self.shared.lanes().await?.into_iter().filter(|(_, since)| *since <= now) {
            let oldest = backlog.entry(lane.workflow.name).or_insert(since);
            *oldest = since.min(*oldest);
        }
        Ok(backlog)
    }

    async fn describe(&self, target: Target) -> Result<Details> {
        let shared = &self.shared;
        shared.steadily(shared.find(&target).await?, |instance| shared.describe(instance)).await
    }

    async fn wait(&self, target: Target, until: Until) -> Result<Reached> {
        let is_reached = move |instance: &Instance| match until {
            Until::Completed => instance.status.is_completed(),
            Until::Stopped => !instance.is_live(),
        };
        let shared = &self.shared;
        loop {
            let instance = Instance::clone(&*shared.watch(&target, is_reached).await?);
            let read =
                async |instance: Instance| Ok(shared.read_ending(&instance).await?.filter(|_| is_reached(&instance)));
            // It may have been resumed while a long reason was being read.
            if let Some(reached) = shared.steadily(instance, read).await? {
                return Ok(reached);
            }
        }
    }

    async fn history(&self, target: Target, from: u64) -> Result<Vec<Record>> {
        self.shared.read_records(&self.shared.find(&target).await?, from).await
    }

    async fn peek(&self, target: Target) -> Result<Contents> {
        let shared = &self.shared;
        let mut instance = shared.find(&target).await?;
        loop {
            let contents = shared.read_contents(&instance).await;
            // A state that is kept apart may be newer than the row that was read before it.
            let again = shared.find(&target).await?;
            if again.detail.journal.state_end == instance.detail.journal.state_end {
                return contents;
            }
            instance = again;
        }
    }

    async fn schedules(&self, after: Option<&crate::Name>, limit: usize) -> Result<Vec<crate::ScheduleInfo>> {
        self.shared.schedules(after, limit).await
    }

    async fn schedule(&self, name: &crate::Name) -> Result<crate::ScheduleInfo> {
        self.shared.schedule(name).await
    }

    async fn step_queues(&self, after: Option<&crate::Name>, limit: usize) -> Result<Vec<crate::QueueInfo>> {
        self.shared.step_queues(after, limit).await
    }

    async fn next_chore(&self) -> Result<Option<crate::Timestamp>> {
        self.shared.next_chore().await
    }

    async fn hosts(&self) -> Result<Vec<HostInfo>> {
        self.shared.live_hosts().await
    }

    async fn activation_problems(&self) -> Result<Vec<ActivationProblem>> {
        self.shared.read_sound(keys::shared(Kind::Activation).all()).await
    }

    async fn definition(&self, workflow: &crate::WorkflowKey) -> Result<Option<crate::Payload>> {
        let stored = self.shared.read_one(crate::rules::definitions::key(workflow)).await?;
        stored.map(|bytes| format::decode("a definition", &bytes)).transpose()
    }

    async fn waiting(&self) -> Result<Vec<Offer>> {
        let lanes = self.shared.lanes().await?.into_iter();
        let distinct = std::collections::BTreeSet::from_iter(lanes.map(|(lane, _)| (lane.workflow, lane.address)));
        Ok(distinct.into_iter().map(|(workflow, address)| Offer { workflow, address }).collect())
    }

    async fn catalogue(&self) -> Result<Vec<Offer>> {
        self.shared.catalogue().await
    }
}

fn column(field: Field) -> Column {
    match field {
        Field::Status => Column::Status,
        Field::Workflow => Column::Workflow,
        Field::Version => Column::Version,
        Field::Site => Column::Site,
        Field::Application => Column::Application,
        Field::Machine => Column::Machine,
        Field::Parent => Column::Parent,
        Field::Step => Column::Step,
        Field::Error => Column::Error,
    }
}

fn text(value: Value, field: Field) -> Result<Option<String>> {
    Ok(match value {
        Value::Integer(code) if field == Field::Status => Some(Status::from_code(code)?.to_string()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Text(text) => Some(text),
        Value::Null | Value::Bytes(_) => None,
    })
}

impl Shared {
    /// How it ended or why it is suspended, unless it is live.
    async fn read_ending(&self, instance: &Instance) -> Result<Option<Reached>> {
        if instance.is_live() {
            return Ok(None);
        }
        let bytes = self.read_slot(instance, &instance.detail.ending, Owned::Ending).await?.unwrap_or_default();
        Ok(Some(match instance.status {
            Status::Suspended => Reached::Suspended(format::decode("the suspension", &bytes)?),
            _ => Reached::Completed(format::decode("the outcome", &bytes)?),
        }))
    }

    async fn describe(&self, instance: Instance) -> Result<Details> {
        // A damaged row must still be shown, since that is how an operator finds out.
        let is_damaged = instance.detail.damaged.is_some();
        let ending =
            self.read_ending(&instance).await.or_else(|error| if is_damaged { Ok(None) } else { Err(error) })?;
        let input = if is_damaged { Payload::null() } else { self.read_input(&instance).await? };
        let (output, failure, reason) = match ending {
            Some(Reached::Suspended(suspension)) => (None, suspension.failure, Some(suspension.reason)),
            Some(Reached::Completed(Outcome::Succeeded(output))) => (Some(output), None, None),
            Some(Reached::Completed(Outcome::Failed(failure))) => (None, Some(failure), None),
            Some(Reached::Completed(Outcome::Cancelled(reason) | Outcome::Terminated(reason))) => (None, None, reason),
            None => {
                (None, None, instance.detail.commands.as_ref().and_then(|commands| commands.cancel.clone()?.reason))
            }
        };
        let (mut hosts, mut problems) = (Vec::new(), Vec::new());
        if !instance.status.is_completed() {
            hosts = self.live_hosts().await?;
            problems = self.read_sound(keys::shared(Kind::Activation).all()).await?;
        }
        let mut queues = Vec::new();
        for ticket in instance.tickets() {
            queues.extend(self.read_queue(&ticket.queue).await?.map(|queue| queue.info()));
        }
        let now = self.clock.now();
        let around =
            Surroundings { now, hosts: &hosts, problems: &problems, queues: &queues, reason: reason.as_deref() };
        Ok(Details {
            why: why(&instance, &around),
            summary: instance.summary(),
            input,
            output,
            failure,
            reason,
            holder: hosts.into_iter().find(|host| Some(host.owner) == instance.holder),
            unread_signals: instance.detail.inbox.unread_signals,
            waits: instance.detail.waits,
            needs_patch: instance.detail.needs_patch,
        })
    }
}
