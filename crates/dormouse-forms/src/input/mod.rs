//! Reading what a person types, on a command line or in a request. An error is a sentence for that person.

mod filters;
mod moment;
mod schedule;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use dormouse::store::{AttributeFilter, AttributeValue, Attributes, Comparison, Limits, Name};
pub use filters::{Criterion, Filters};
pub use moment::Moment;
pub use schedule::NewSchedule;

/// What is wrong with one of several values.
#[derive(Debug)]
pub struct Mistake {
    /// Its name in a request. The command's option has `-` for `_`.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

impl Mistake {
    fn of<E: Display>(field: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self { field: field.into(), cause: cause.to_string() }
    }
}

/// Reads the field `attributes` of a request.
pub fn attributes(given: BTreeMap<String, serde_json::Value>, limits: &Limits) -> Result<Attributes, Mistake> {
    limits.check_attribute_count(given.len()).map_err(Mistake::of("attributes"))?;
    let read = |(name, value): (String, _)| {
        let value =
            AttributeValue::from_json(&name, &value).and_then(|value| value.check(&name, limits).map(|()| value));
        Ok((name.as_str().into(), value.map_err(Mistake::of(&format!("attributes.{name}")))?))
    };
    given.into_iter().map(read).collect()
}

/// Reads `name=value` as a filter is read, so that the words which set an attribute also find it.
pub fn attribute(typed: &str) -> Result<(Name, AttributeValue), &'static str> {
    match typed.parse() {
        Ok(AttributeFilter { name, comparison: Comparison::Equal, value }) => Ok((name, value)),
        _ => Err("write a name, = and a value, such as customer=hatter"),
    }
}

/// Reads how long completed instances are kept. `off` gives `None`, which is for ever.
pub fn retention(typed: &str) -> Result<Option<Duration>, String> {
    if typed.trim().eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    match dormouse::parse_duration(typed).map_err(|cause| format!("{cause}; or write `off`"))? {
        // To many programs zero means no limit.
        Duration::ZERO => Err("that would delete every completed instance; write `off` to keep them for ever".into()),
        period => Ok(Some(period)),
    }
}

/// A limit, or `off` for none.
#[derive(Debug, Clone)]
pub struct OrOff<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let limit = (!typed.trim().eq_ignore_ascii_case("off")).then(|| typed.trim().parse());
        limit.transpose().map(Self).map_err(|cause| format!("{cause}; or write `off` for no limit"))
    }
}
