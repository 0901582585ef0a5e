//! An instance's records, for people to read.

use dormouse_store::{Name, Note, Payload, RecordBody, Repair, Summary, Target, Timestamp, format};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Client, ClientError, Listing, paged};
use crate::engine::{Answer, Event, Kind, Plan, Record};

/// The position of an instance's end, after any record's but those that tell of its forks.
const LAST: u64 = 1 << 52;

/// One line of an instance's history.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its place in the history, for [`Client::history_from`]. Places rise, with gaps.
    pub position: u64,
    /// When it happened.
    pub at: Timestamp,
    /// What it is about: `workflow`, `step`, `sleep`, `signal`, `event`, `listen`, `send`, `publish`, `child`, `scope`, `repeat`, `now`, `random`,
    /// `transaction`, `handlers` (which an operation has opened), `compensate`, `abort`, `confirm`, `settle`, `verdict`,
    /// `item`, `patch` or `command`.
    pub kind: &'static str,
    /// That thing's name.
    pub name: Name,
    /// What happened to it, in a word such as `begun`, `succeeded` or `failed`.
    pub event: &'static str,
    /// A number that the entries of one operation share.
    pub operation: Option<u64>,
    /// More about it, such as an error or a reason.
    pub detail: Option<String>,
    /// The result, or the value that a loop carries.
    pub data: Option<Payload>,
}

impl Client {
    /// An instance's history, oldest first. Of a long one, the newest records are kept.
    pub fn history(&self, instance: impl Into<Target>) -> Listing<HistoryEntry> {
        self.history_from(instance, 0)
    }

    /// The entries of its history whose position is `from` or more.
    pub fn history_from(&self, instance: impl Into<Target>, from: u64) -> Listing<HistoryEntry> {
        let (client, target) = (self.clone(), instance.into());
        let entries = async move {
            let summary = client.describe(target).await?.summary;
            let (workflow, target) = (summary.workflow.name.clone(), Target::from(&summary));
            let records = paged((from % LAST).saturating_sub(1), move |from| {
                let (store, target) = (client.store.clone(), target.clone());
                async move {
                    let page = store.query().history(target, from).await?;
                    let next = page.last().map(|last| last.number + 1);
                    Ok((page, next))
                }
            });
            let middle = records.try_filter_map(move |record| {
                let is_past_the_end = matches!(record.body, RecordBody::Note(Note::ForkedInto(..)));
                let position = record.number + 1 + if is_past_the_end { LAST } else { 0 };
                std::future::ready(Ok(entry(&workflow, record).map(|entry| HistoryEntry { position, ..entry })))
            });
            // A host times its first records before the commit that creates their instance.
            let created_at = summary.created_at;
            let middle = middle.map_ok(move |entry| HistoryEntry { at: entry.at.max(created_at), ..entry });
            let (first, mut last) = ends(summary);
            let rest = middle.map(Some).chain(stream::iter([None])).flat_map(move |next| {
                let is_past_the_end =
                    next.as_ref().is_none_or(|next| next.as_ref().is_ok_and(|next| next.position > LAST));
                stream::iter(last.take_if(|_| is_past_the_end).map(Ok).into_iter().chain(next))
            });
            let all = stream::iter([Ok(first)]).chain(rest);
            Ok::<_, ClientError>(all.try_filter(move |entry| std::future::ready(entry.position >= from)))
        };
        entries.try_flatten_stream().boxed()
    }
}

fn line(at: Timestamp, kind: &'static str, name: impl Into<Name>, event: &'static str) -> HistoryEntry {
    HistoryEntry { position: 0, at, kind, name: name.into(), event, operation: None, detail: None, data: None }
}

/// The start and the end are in the instance's row, and take no records.
fn ends(instance: Summary) -> (HistoryEntry, Option<HistoryEntry>) {
    let name = &instance.workflow.name;
    let end = HistoryEntry {
        position: LAST,
        detail: instance.error,
        ..line(instance.updated_at, "workflow", name, instance.status.as_str())
    };
    (line(instance.created_at, "workflow", name, "started"), instance.status.is_completed().then_some(end))
}

fn entry(workflow: &Name, record: dormouse_store::Record) -> Option<HistoryEntry> {
    let at = record.at;
    let (entry, detail) = match record.body {
        RecordBody::Runtime(bytes) => match format::decode("the record", &bytes) {
            Ok(record) => return operation_entry(at, record),
            Err(damage) => (line(at, "workflow", workflow, "damaged"), Some(damage.to_string())),
        },
        RecordBody::Note(Note::Command(command)) => {
            (line(at, "command", command.kind.to_string(), "applied"), signed(None, command.sender, command.reason))
        }
        RecordBody::Note(Note::Resolved(Repair { step, reason, sender })) => {
            (line(at, "command", "resolve", "applied"), signed(Some(format!("of `{step}`")), sender, reason))
        }
        RecordBody::Note(Note::ForkedFrom(source, Repair { step, reason, sender })) => (
            line(at, "command", "fork", "applied"),
            signed(Some(format!("from `{source}` at `{step}`")), sender, reason),
        ),
        RecordBody::Note(Note::ForkedInto(fork, Repair { step, reason, sender })) => {
            (line(at, "command", "fork", "forked"), signed(Some(format!("into `{fork}` at `{step}`")), sender, reason))
        }
        RecordBody::Note(Note::Suspended { reason }) => (line(at, "workflow", workflow, "suspended"), Some(reason)),
        RecordBody::Note(Note::HostDied) => {
            (line(at, "workflow", workflow, "interrupted"), Some("its host died".into()))
        }
        RecordBody::Note(Note::Undelivered { name, cause, .. }) => (line(at, "send", name, "undelivered"), Some(cause)),
        RecordBody::Note(_) => return None,
    };
    Some(HistoryEntry { detail, ..entry })
}

/// "WHAT by SENDER: REASON", or as much of it as is known.
fn signed(what: Option<String>, sender: Option<String>, reason: Option<String>) -> Option<String> {
    let parts = what.into_iter().chain(sender.map(|sender| format!("by {sender}")));
    let head = parts.reduce(|what, sender| format!("{what} {sender}"));
    head.into_iter().chain(reason).reduce(|head, reason| format!("{head}: {reason}"))
}

fn operation_entry(at: Timestamp, record: Record) -> Option<HistoryEntry> {
    let (op, kind, name, (event, detail, data)) = match record {
        Record::Taken(_) | Record::Heard(..) | Record::Settle { .. } | Record::Cleared { .. } => return None,
        // The command's own line tells these.
        Record::Resolved(_) | Record::HandedOver { .. } => return None,
        Record::Owed { op, name, duties } => {
            let undo = duties.undo.map(|(kind, handler)| format!("{} with `{handler}`", kind.as_str()));
            let confirm = duties.confirm.map(|handler| format!("confirm with `{handler}`"));
            let detail = undo.into_iter().chain(confirm).reduce(|undo, confirm| format!("{undo}, or {confirm}"));
            return Some(HistoryEntry { operation: Some(op), detail, ..line(at, "handlers", name, "opened") });
        }
        Record::TimerRestarted(op, deadline) => {
            let detail = Some(format!("until {deadline:.3}, because the clock stepped"));
            return Some(HistoryEntry { operation: Some(op), detail, ..line(at, "timer", "", "restarted") });
        }
        Record::Verdict(outcome) => return Some(line(at, "verdict", outcome.status().as_str(), "reached")),
        Record::Queued(participant) => return Some(line(at, "item", participant, "queued")),
        Record::Kept(items) => return items.first().map(|(participant, _)| line(at, "item", participant, "kept")),
        Record::Patch { name, answer, .. } => {
            return Some(line(at, "patch", name, if answer { "applied" } else { "skipped" }));
        }
        // These end as they begin, so one line tells it.
        Record::Begun { key, .. }
            if matches!(key.kind, Kind::Now | Kind::Random | Kind::Send | Kind::Publish | Kind::Settle) =>
        {
            return None;
        }
        Record::Begun { op, key, plan, .. } => {
            let detail = match plan {
                Plan::Until(until) | Plan::RelativeDeadline(until) => Some(format!("until {until:.3}")),
                Plan::Child(id) => Some(id.to_string()),
                Plan::None | Plan::AtMostOnce | Plan::ConfirmEachRound => None,
            };
            (op, key.kind, key.name, ("begun", detail, None))
        }
        Record::Event { op, kind, name, event } => (op, kind, name, describe(kind, event)),
    };
    Some(HistoryEntry { operation: Some(op), detail, data, ..line(at, kind.as_str(), name, event) })
}

fn describe(kind: Kind, event: Event) -> (&'static str, Option<String>, Option<Payload>) {
    match event {
        Event::Attempt => ("retried", None, None),
        Event::Queued { queue, .. } => ("queued", Some(format!("in `{queue}`")), None),
        Event::Admitted => ("admitted", None, None),
        Event::Withdrawn => ("postponed", None, None),
        Event::Failed { error, retry_at: Some(at) } => {
            ("failed", Some(format!("{error} (next attempt at {at:.3})")), None)
        }
        Event::Failed { error, retry_at: None } => ("failed", Some(error), None),
        Event::Round(carried) => ("continued", None, Some(carried)),
        Event::Dropped => ("dropped", None, None),
        Event::Ended(Answer::Error(error)) => ("failed", Some(error.failure.message), error.failure.data),
        Event::Ended(Answer::Value(data)) if kind.is_wait() => ("received", None, Some(data)),
        Event::Ended(Answer::Value(data)) => ("succeeded", None, Some(data)),
        Event::Ended(Answer::Elapsed) if kind.is_wait() => ("timed out", None, None),
        Event::Ended(Answer::Elapsed) if kind == Kind::Send => ("sent", None, None),
        Event::Ended(Answer::Elapsed) if kind == Kind::Publish => ("published", None, None),
        Event::Ended(Answer::Elapsed) if kind == Kind::Settle => ("asked", None, None),
        Event::Ended(Answer::Elapsed) => ("elapsed", None, None),
    }
}
