//! `listen` and `emit`. A `listen` takes both signals and published events, whose key is the event's `subject`.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use dormouse::{Event, Received};
use jaq_json::Val;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::Frame;
use super::filters::{Match, Place, Wanted, strategy};
use super::scopes::{Round, Step};
use crate::fault::{Result, Standard};
use crate::json::{self, Inspect, object, text};
use crate::model::{Definition, Flow, Listen, Strategy, Template, Trigger, Until};

/// The key of an event that has no `subject`.
pub(super) const NO_KEY: &str = "*";
/// The most of a correlation's value that is compared.
pub(super) const LONGEST_VALUE: usize = 64 << 10;

pub(super) type Message = Received<Box<RawValue>>;

pub(super) fn envelope(message: &Message) -> Option<Val> {
    let Received { name, key, source, at, data, .. } = message;
    let id = Uuid::new_v5(&Uuid::nil(), format!("{name:?} {key:?} {source:?} {at}").as_bytes());
    let attributes = [
        ("specversion", Some(text("1.0"))),
        ("id", Some(text(id.to_string()))),
        ("source", source.as_deref().map(text)),
        ("type", Some(text(name.as_str()))),
        ("subject", key.as_deref().filter(|key| *key != NO_KEY).map(text)),
        ("time", Some(text(at.to_string()))),
        ("data", Some(json::parse(data.get()).ok()?)),
    ];
    Some(object(attributes.into_iter().filter_map(|(name, value)| Some((name, value?)))))
}

fn read(envelope: Val, whole: bool) -> Val {
    if whole { envelope } else { envelope.field("data").cloned().unwrap_or_default() }
}

/// The input of an instance that the file's `schedule.on` started: a list of the one event.
pub(super) fn triggering(definition: &Definition, id: &str, input: &Val) -> Option<Val> {
    let (schedule, _) = id.rsplit_once('@')?;
    let mut triggers = definition.triggers.iter().enumerate();
    let (_, trigger) = triggers.find(|(place, _)| crate::schedules::name(&definition.name, *place) == schedule)?;
    let Trigger::Event { reads_envelope, .. } = trigger else { return None };
    let message = serde_json::from_str(&json::write(input, usize::MAX).ok()?).ok()?;
    Some([read(envelope(&message)?, *reads_envelope)].into_iter().collect())
}

impl Frame {
    pub(super) async fn emit(&self, attributes: &Template) -> Result<Val> {
        let Definition { namespace, name, version, .. } = &*self.run.definition;
        let (now, random) = (self.ctx.now().await?, self.ctx.random().await?);
        let defaults = [
            ("specversion", text("1.0")),
            ("id", text(super::extend(Uuid::from_u64_pair(0, random), self.ctx.id()).to_string())),
            ("source", text(format!("/{namespace}/{name}/{version}"))),
            ("time", text(now.to_string())),
        ];
        let given = self.evaluate(attributes, &self.input)?;
        let given =
            given.fields().filter(|(_, value)| !matches!(value, Val::Null)).map(|(key, value)| (key, value.clone()));
        let event = object(defaults.into_iter().chain(given));
        let key = event.field("subject").map_or(Ok(NO_KEY.into()), |subject| self.event_name("subject", subject))?;
        let [name, source] = ["type", "source"].map(|key| self.event_name(key, event.field(key).unwrap_or(&Val::Null)));
        let data = json::raw(event.field("data").unwrap_or(&Val::Null), self.run.runtime.limits.payload_bytes)?;
        self.ctx.publish(Event::named(name?), key, data).source(source?).await?;
        Ok(event)
    }

    /// The engine would suspend the instance for a bad name, though here the fault is the data's.
    pub(super) fn event_name(&self, attribute: &str, value: &Val) -> Result<String> {
        let name = value.plain(LONGEST_VALUE)?;
        let checked = self.run.runtime.limits.check_name(&format!("the event's `{attribute}`"), &name);
        checked.map(|()| name).map_err(|cause| Standard::Expression.fault(cause))
    }

    pub(super) async fn listen(&mut self, listen: &Arc<Listen>) -> Step {
        let (name, none) = (self.name().to_owned(), Val::from_iter([]));
        self.in_loop(&name, none, Arc::new(Listener(listen.clone()))).await
    }
}

struct Listener(Arc<Listen>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Heard {
    /// The filters of an `all` that have had their event.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) met: Vec<Place>,
    /// What each correlation with no `expect` saw first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) correlated: BTreeMap<String, String>,
    count: usize,
}

/// Each round takes one event. The loop's data is the list of those so far.
impl Round for Listener {
    type Carried = Heard;

    async fn run(
        &self,
        frame: &mut Frame,
        events: Val,
        number: usize,
        mut heard: Heard,
    ) -> Step<ControlFlow<Flow, Heard>> {
        let listen = &self.0;
        let wanted = Arc::new(Wanted::new(listen, frame.clone(), &heard)?);
        let judge = wanted.clone();
        let wait =
            frame.ctx.listen(frame.name(), wanted.topics()).filter(move |message| judge.matches(message).is_some());
        let message: Message = wait.await?;
        let lost = || Standard::Runtime.fault("an event that was taken no longer passes its filter");
        let Match { place: place @ (is_until, _), envelope, values } = wanted.matches(&message).ok_or_else(lost)?;
        heard.correlated.extend(values);
        let Strategy { filters, needs_all } = strategy(listen, is_until).ok_or_else(lost)?;
        heard.met.extend(needs_all.then_some(place));
        let is_met = !needs_all || heard.met.iter().filter(|(side, _)| *side == is_until).count() == filters.len();
        if is_until {
            return Ok((events, if is_met { Break(Flow::Continue) } else { Continue(heard) }));
        }

        frame.key_path = frame.key_path.enter_event(number, &envelope);
        frame.read_clock().await?;
        let (mut item, mut flow) = (read(envelope, listen.reads_envelope), Flow::Continue);
        if let Some(each) = &listen.each {
            frame.set_local(&each.names.item, item.clone());
            frame.set_local(&each.names.index, heard.count.into());
            (item, flow) = frame.list(&each.tasks, item).await?;
            item = frame.conclude(&each.output, &each.export, item).await?;
        }
        heard.count += 1;
        // One that never ends has no output to gather, and would outgrow the limit by trying.
        let events = match &listen.until {
            Some(Until::Condition(until)) if is_false(until) && flow == Flow::Continue => events,
            _ => events.items().iter().cloned().chain([item]).collect(),
        };
        let is_over = match &listen.until {
            None => is_met,
            Some(Until::Condition(until)) => frame.holds(Some(until), &events)?,
            Some(Until::Events(_)) => false,
        };
        Ok((events, if is_over || flow != Flow::Continue { Break(flow) } else { Continue(heard) }))
    }
}

fn is_false(condition: &Template) -> bool {
    match condition {
        Template::Expression(expression) => expression.source == "false",
        other => matches!(other, Template::Literal(Val::Bool(false))),
    }
}
