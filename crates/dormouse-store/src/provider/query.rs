//! The query provider: finding instances and explaining them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;

use crate::backend::Key;
use crate::{
    ActivationProblem, Address, Attributes, Failure, Field, Filter, HostInfo, InstanceId, Name, Offer, Outcome,
    Payload, Record, Result, Status, StoreError, Target, Timestamp, Uid, Waits, WorkflowKey,
};

/// Reads a store. It takes no lock and holds up no writer.
#[async_trait]
pub trait QueryProvider: Send + Sync {
    /// Up to `limit` matching instances, newest first. While rows come and go, each lasting one is on exactly one page.
    async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Page>;

    /// Counts matching instances: one group in all, or one for each combination of `group_by`, largest first.
    async fn count(&self, filter: &Filter, group_by: &[Field]) -> Result<Vec<Group>>;

    /// Counts matching instances, but no further than `most`, so that it is quick however many there are.
    async fn count_up_to(&self, filter: &Filter, most: usize) -> Result<usize>;

    /// For each workflow with an instance that is ready and that no host has taken: since when the oldest has been.
    async fn backlog(&self) -> Result<BTreeMap<Name, Timestamp>>;

    /// One instance in full, with why it is not moving.
    async fn describe(&self, target: Target) -> Result<Details>;

    /// Waits for an instance to get somewhere, and says where it stands.
    async fn wait(&self, target: Target, until: Until) -> Result<Reached>;

    /// A page of an instance's records, oldest first, from number `from` on. It is empty only at the end.
    async fn history(&self, target: Target, from: u64) -> Result<Vec<Record>>;

    /// What an instance's next load would get, read without its lock.
    async fn peek(&self, target: Target) -> Result<crate::Contents>;

    /// A page of the schedules in order of name, after the one named `after`. It is empty only at the end.
    async fn schedules(&self, after: Option<&Name>, limit: usize) -> Result<Vec<crate::ScheduleInfo>>;

    /// One schedule.
    async fn schedule(&self, name: &Name) -> Result<crate::ScheduleInfo>;

    /// A page of the step queues in order of name, after the one named `after`. It is empty only at the end.
    async fn step_queues(&self, after: Option<&Name>, limit: usize) -> Result<Vec<crate::QueueInfo>>;

    /// When the store itself next has something to do for instances: a schedule to fire, a step queue with room, or an
    /// event to pass on. The time is in the past if that is overdue.
    async fn next_chore(&self) -> Result<Option<Timestamp>>;

    /// The live hosts.
    async fn hosts(&self) -> Result<Vec<HostInfo>>;

    /// The applications whose hosts do not start.
    async fn activation_problems(&self) -> Result<Vec<ActivationProblem>>;

    /// The definition of a workflow that is data.
    async fn definition(&self, workflow: &WorkflowKey) -> Result<Option<Payload>>;

    /// The workflows and addresses of the instances that nobody holds, and that are runnable or have a timer.
    async fn waiting(&self) -> Result<Vec<Offer>>;

    /// Every workflow that has been offered.
    async fn catalogue(&self) -> Result<Vec<Offer>>;
}

/// An instance, as a listing shows it.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// Its id.
    pub id: InstanceId,
    /// Its uid.
    pub uid: Uid,
    /// Its workflow.
    pub workflow: WorkflowKey,
    /// Where its code lives. Empty for a child whose workflow nobody has offered.
    pub address: Address,
    /// Its status.
    pub status: Status,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
    /// Its attributes.
    pub attributes: Attributes,
    /// The instance that started it.
    pub parent: Option<InstanceId>,
    /// The machine that holds it, or held it last.
    pub machine: Option<Name>,
    /// The step, sleep, signal or child that it is at.
    pub step: Option<Name>,
    /// The start of its latest error.
    pub error: Option<String>,
}

impl From<&Summary> for Target {
    fn from(instance: &Summary) -> Self {
        Self { id: instance.id.clone(), uid: Some(instance.uid) }
    }
}

/// One instance in full.
#[derive(Debug, Clone, PartialEq)]
pub struct Details {
    /// What a listing shows.
    pub summary: Summary,
    /// Its input.
    pub input: Payload,
    /// Its output, if it succeeded.
    pub output: Option<Payload>,
    /// The error that failed or suspended it.
    pub failure: Option<Failure>,
    /// Why it was suspended, cancelled or terminated.
    pub reason: Option<String>,
    /// The live host that holds it.
    pub holder: Option<HostInfo>,
    /// What it waits for.
    pub waits: Waits,
    /// The patch that a host's code must know to take it up, since one that did not has left it.
    pub needs_patch: Option<crate::Name>,
    /// How many signals it has yet to take.
    pub unread_signals: u64,
    /// Why it is not moving, in a sentence or two.
    pub why: String,
}

/// What [`QueryProvider::wait`] waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Its end.
    Completed,
    /// Its end, or a suspension.
    Stopped,
}

/// Where a wait found its instance.
#[derive(Debug, Clone, PartialEq)]
pub enum Reached {
    /// It has ended.
    Completed(Outcome),
    /// It is suspended.
    Suspended(crate::Suspension),
}

/// A page of a listing.
#[derive(Debug, Clone, PartialEq)]
pub struct Page {
    /// The instances, newest first.
    pub instances: Vec<Summary>,
    /// Where the next page begins, if there is one.
    pub next: Option<Cursor>,
}

/// A place in a listing. It prints as, and parses from, opaque text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor(pub(crate) Key);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0.0)
    }
}

impl FromStr for Cursor {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let number = u64::from_str_radix(text, 16)
            .map_err(|_| StoreError::Invalid("the cursor is malformed; pass the one that the last page gave".into()))?;
        Ok(Self(Key(number as i64)))
    }
}

/// One row of a grouped count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// The value of each field that was grouped by, as text. `None` where the instances have none.
    pub values: Vec<Option<String>>,
    /// How many instances have those values.
    pub count: u64,
}
