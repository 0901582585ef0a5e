//! Which signals and events a `listen` takes.

use std::sync::Arc;

use dormouse::Topic;
use jaq_core::ValT;
use jaq_json::Val;

use super::Frame;
use super::events::{Heard, LONGEST_VALUE, Message, NO_KEY, envelope};
use crate::fault::{Result, Standard};
use crate::json::Inspect;
use crate::model::{Correlation, EventFilter, Listen, Matcher, Strategy, Template, Until};

/// Whether a filter is one of `until`'s, and its place among them.
pub(super) type Place = (bool, usize);

/// A filter that is still open, with its expressions on the task's input worked out.
struct Open {
    place: Place,
    name: Option<String>,
    expected: Vec<Option<String>>,
}

/// What one wait is for.
pub(super) struct Wanted {
    listen: Arc<Listen>,
    frame: Frame,
    open: Vec<Open>,
}

pub(super) struct Match {
    pub(super) place: Place,
    pub(super) envelope: Val,
    /// What each correlation saw.
    pub(super) values: Vec<(String, String)>,
}

pub(super) fn strategy(listen: &Listen, is_until: bool) -> Option<&Strategy> {
    match &listen.until {
        _ if !is_until => Some(&listen.strategy),
        Some(Until::Events(strategy)) => Some(strategy),
        _ => None,
    }
}

impl Wanted {
    pub(super) fn new(listen: &Arc<Listen>, frame: Frame, heard: &Heard) -> Result<Self> {
        let expected = |correlation: &Correlation| match &correlation.expect {
            Some(expect) => match frame.evaluate(expect, &frame.input)? {
                Val::Null => {
                    Err(Standard::Expression.fault(format_args!("correlation `{}` expects null", correlation.name)))
                }
                value => Ok(Some(value.plain(LONGEST_VALUE)?)),
            },
            None => Ok(heard.correlated.get(&correlation.name).cloned()),
        };
        let mut open = Vec::new();
        // `until` comes first, or `any: []` would take its events too.
        for is_until in [true, false] {
            let filters = strategy(listen, is_until).into_iter().flat_map(|strategy| &strategy.filters);
            for (index, filter) in filters.enumerate().filter(|(index, _)| !heard.met.contains(&(is_until, *index))) {
                let name =
                    filter.name.as_ref().map(|name| frame.event_name("type", &frame.evaluate(name, &frame.input)?));
                let expected = filter.correlations.iter().map(expected).collect::<Result<_>>()?;
                open.push(Open { place: (is_until, index), name: name.transpose()?, expected });
            }
        }
        Ok(Self { listen: listen.clone(), frame, open })
    }

    fn filter(&self, (is_until, index): Place) -> &EventFilter {
        &strategy(&self.listen, is_until).expect("an open filter has a strategy").filters[index]
    }

    /// With a key to wait under, the store passes the instance only what may be for it.
    pub(super) fn topics(&self) -> Vec<Topic> {
        let mut topics = Vec::new();
        for open in &self.open {
            let subject = self.filter(open.place).attributes.iter().find_map(|(key, matcher)| match matcher {
                Matcher::Value(subject) if key == "subject" => self.frame.evaluate(subject, &self.frame.input).ok(),
                _ => None,
            });
            let subject = subject.filter(|subject| matches!(subject, Val::TStr(_) | Val::Num(_)));
            let keys: Vec<_> = match subject.and_then(|subject| subject.plain(LONGEST_VALUE).ok()) {
                Some(subject) => vec![subject],
                None => open.expected.iter().flatten().flat_map(|key| [key.clone(), NO_KEY.into()]).collect(),
            };
            let is_name = |key: &&String| self.frame.run.runtime.limits.check_name("a key", key).is_ok();
            match &open.name {
                None => topics.extend([Topic::AnySignal, Topic::AnyEvent]),
                Some(name) if keys.is_empty() => topics.extend([Topic::signal(name), Topic::event_with_any_key(name)]),
                Some(name) => {
                    topics.push(Topic::signal(name));
                    topics.extend(keys.iter().filter(is_name).map(|key| Topic::event(name, key)));
                }
            }
        }
        let mut seen = std::collections::HashSet::new();
        topics.retain(|topic| seen.insert(topic.clone()));
        topics
    }

    /// The first filter that a message passes. An expression that fails on it rejects it, since anyone may send anything.
    pub(super) fn matches(&self, message: &Message) -> Option<Match> {
        let (event, frame) = (envelope(message)?, Frame { now: message.at, ..self.frame.clone() });
        self.open.iter().filter(|open| open.name.as_ref().is_none_or(|name| **name == *message.name)).find_map(|open| {
            let filter = self.filter(open.place);
            let fits =
                |(key, matcher): &(String, Matcher)| fits(&frame, matcher, event.field(key).unwrap_or(&Val::Null));
            filter.attributes.iter().all(fits).then_some(())?;
            let mut values = Vec::new();
            for (correlation, expected) in filter.correlations.iter().zip(&open.expected) {
                // Files look in the envelope or in its data, and whoever publishes by key need not repeat it in either.
                let found = [Some(&event), event.field("data")].into_iter().flatten().find_map(|source| {
                    // The envelope's `id` is made up on arrival, so `.id` can only mean the data's.
                    let is_telling = |value: &Val| !matches!(value, Val::Null) && Some(value) != event.field("id");
                    frame.evaluate(&correlation.from, source).ok().filter(is_telling)
                });
                let value = match (found.as_ref().or(event.field("subject")), &message.key) {
                    (Some(value), _) => value.plain(LONGEST_VALUE).ok()?,
                    // A signal names its instance, which is correlation enough.
                    (None, None) => continue,
                    (None, Some(_)) => return None,
                };
                expected.as_ref().is_none_or(|expected| *expected == value).then_some(())?;
                values.push((correlation.name.clone(), value));
            }
            Some(Match { place: open.place, envelope: event.clone(), values })
        })
    }
}

fn fits(frame: &Frame, matcher: &Matcher, actual: &Val) -> bool {
    let template = match matcher {
        Matcher::Pattern(text, pattern) => {
            return actual.str().is_some_and(|actual| actual == text || pattern.is_match(actual));
        }
        Matcher::Value(template) => template,
    };
    if let Template::Expression(_) = template
        && let Ok(verdict @ Val::Bool(_)) = frame.evaluate(template, actual)
    {
        return verdict.as_bool();
    }
    // Anything but a test of the attribute is the value that it must have, worked out from the task's input.
    frame.evaluate(template, &frame.input).is_ok_and(|wanted| match (template, &wanted, actual) {
        (Template::Expression(_), Val::Null | Val::Bool(_), _) => false,
        (_, Val::Num(number), Val::TStr(_)) => actual.str() == Some(&number.to_string()),
        _ => includes(actual, &wanted),
    })
}

/// A map may have more keys than are asked for.
fn includes(actual: &Val, wanted: &Val) -> bool {
    match (actual, wanted) {
        (Val::Obj(_), Val::Obj(_)) => {
            wanted.fields().all(|(key, wanted)| includes(actual.field(key).unwrap_or(&Val::Null), wanted))
        }
        _ => actual == wanted,
    }
}
