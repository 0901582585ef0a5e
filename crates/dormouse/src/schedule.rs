//! A schedule, as code declares it.

use dormouse_store::{
    AttributeValue, Limits, Missed, Name, Overlap, Payload, Received, ScheduleSpec, StoreError, Trigger,
};

use crate::{Data, Event, Workflow};

/// Starts a workflow at the times of a [`Trigger`]. Each firing starts exactly one instance, however many hosts run.
///
/// Give it to [`HostBuilder::schedule`](crate::host::HostBuilder::schedule), or to
/// [`Client::schedules`](crate::Client::schedules).
///
/// ```
/// # use dormouse::{Ctx, Host, Missed, Result, Schedule, Trigger, Workflow};
/// const REPORT: Workflow<String, ()> = Workflow::new("report");
/// # async fn report(_: Ctx<()>, _: String) -> Result<()> { Ok(()) }
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let store = dormouse::open("memory://").await?;
/// let at_night = Trigger::cron("30 2 * * *", "Europe/Berlin")?;
/// let nightly = Schedule::new("nightly", at_night, REPORT, "sales".to_owned()).missed(Missed::All);
/// let host = Host::builder(&store, ()).register(REPORT, report).schedule(nightly).start().await?;
/// assert_eq!(host.client().schedules().get("nightly").await?.upcoming().take(3).count(), 3);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a schedule does nothing until it is given to a host or a client"]
pub struct Schedule {
    spec: Result<ScheduleSpec, StoreError>,
}

impl Schedule {
    /// A schedule that starts `workflow` with the same input each time.
    pub fn new<I: Data, O>(name: impl Into<Name>, trigger: Trigger, workflow: Workflow<I, O>, input: I) -> Self {
        // The store's own limits are applied when it is set.
        let mut unlimited = Limits::default();
        (unlimited.payload_bytes, unlimited.json_depth) = (usize::MAX, usize::MAX);
        let spec = Payload::new(&input, &unlimited).map(|input| ScheduleSpec::new(name, trigger, workflow.name, input));
        Self { spec }.with(|spec| spec.version = workflow.version)
    }

    /// A schedule that starts `workflow` for each event of a name, with the event as its input.
    pub fn on_event<T, O>(name: impl Into<Name>, event: Event<T>, workflow: Workflow<Received<T>, O>) -> Self {
        Self::new(name, Trigger::Event(event.name), Workflow::<(), O>::named(workflow.name, workflow.version), ())
    }

    fn with(mut self, change: impl FnOnce(&mut ScheduleSpec)) -> Self {
        self.spec.iter_mut().next().map(change);
        self
    }

    /// Sets what a firing does while the last instance is still open. By default it starts nothing.
    pub fn overlap(self, overlap: Overlap) -> Self {
        self.with(|spec| spec.overlap = overlap)
    }

    /// Sets what becomes of the firings that come while no host or service runs. By default the latest is made up for.
    pub fn missed(self, missed: Missed) -> Self {
        self.with(|spec| spec.missed = missed)
    }

    /// Gives each instance an attribute. Each has the attribute `schedule` in any case.
    pub fn attribute(self, name: impl Into<Name>, value: impl Into<AttributeValue>) -> Self {
        self.with(|spec| drop(spec.attributes.insert(name.into(), value.into())))
    }

    pub(crate) fn into_spec(self, limits: &Limits) -> Result<ScheduleSpec, StoreError> {
        let mut spec = self.spec?;
        spec.input = Payload::new_deliverable(&spec.input.to_json()?, limits)?;
        Ok(spec)
    }
}
