//! A value, stored as its difference from one that a replay has anyway.
//!
//! Most tasks pass most of their data on untouched. Stored whole, a loop that carried a long list would write it once
//! for each of its items.

use jaq_json::{Rc, Val};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::{self, Inspect, Unwritable};

/// Up to this size a value is stored whole, which reads better in a history.
const SMALL: usize = 512;
/// How many levels of maps are compared.
const LEVELS: usize = 6;
/// What is wrapped around a deeper value would take it past the store's limit, so it is stored as text.
const DEEPEST_UNQUOTED: usize = json::DEEPEST - 3 * LEVELS - 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    #[default]
    Unchanged,
    Value(Box<RawValue>),
    Quoted(String),
    /// A list, with more items at its end.
    Appended(Box<Change>),
    /// A map with these entries changed, or added at its end.
    Updated(Vec<(String, Change)>),
    /// A map of just these entries.
    Rebuilt(Vec<(String, Change)>),
}

/// Whether two values are known to be one, without looking inside them.
pub(super) fn is_identical(one: &Val, other: &Val) -> bool {
    match (one, other) {
        (Val::Arr(one), Val::Arr(other)) => Rc::ptr_eq(one, other),
        (Val::Obj(one), Val::Obj(other)) => Rc::ptr_eq(one, other),
        (Val::TStr(one), Val::TStr(other)) => std::ptr::eq(&one[..], &other[..]) || one == other,
        (Val::Num(a), Val::Num(b)) => std::mem::discriminant(a) == std::mem::discriminant(b) && a == b,
        _ => one == other,
    }
}

impl Change {
    /// `room` is the bytes that it may take, and goes down by those that it does.
    pub(super) fn between(old: &Val, new: &Val, room: &mut usize) -> Result<Self, Unwritable> {
        Self::within(old, new, room, LEVELS)
    }

    fn within(old: &Val, new: &Val, room: &mut usize, levels: usize) -> Result<Self, Unwritable> {
        if is_identical(old, new) {
            return Ok(Self::Unchanged);
        }
        if let Ok(small) = json::write(new, SMALL) {
            return Self::whole(small, room);
        }
        match (old, new) {
            (Val::Arr(old), Val::Arr(new))
                if (1..=new.len()).contains(&old.len()) && old.iter().zip(&**new).all(|(a, b)| is_identical(a, b)) =>
            {
                let added = json::write(&new[old.len()..].iter().cloned().collect(), *room)?;
                Ok(Self::Appended(Box::new(Self::whole(added, room)?)))
            }
            (Val::Obj(old), Val::Obj(new)) if levels > 0 && new.keys().any(|key| old.contains_key(key)) => {
                let keeps_all = old.len() <= new.len() && old.keys().zip(new.keys()).all(|(a, b)| a == b);
                let mut entries = Vec::new();
                for (place, (key, field)) in new.iter().enumerate() {
                    let before = if keeps_all { old.get_index(place).map(|(_, field)| field) } else { old.get(key) };
                    if !(keeps_all && before.is_some_and(|before| is_identical(before, field))) {
                        let key = key.plain(*room)?;
                        *room = room.checked_sub(key.len() + 24).ok_or(Unwritable::TooLarge(*room))?;
                        entries.push((key, Self::within(before.unwrap_or(&Val::Null), field, room, levels - 1)?));
                    }
                }
                Ok(if keeps_all { Self::Updated(entries) } else { Self::Rebuilt(entries) })
            }
            _ => Self::whole(json::write(new, *room)?, room),
        }
    }

    fn whole(json: String, room: &mut usize) -> Result<Self, Unwritable> {
        *room = room.checked_sub(json.len()).ok_or(Unwritable::TooLarge(*room))?;
        if json::depth(&json) > DEEPEST_UNQUOTED {
            return Ok(Self::Quoted(json));
        }
        RawValue::from_string(json).map(Self::Value).map_err(|_| Unwritable::NotFinite)
    }

    pub(super) fn is_unchanged(&self) -> bool {
        matches!(self, Self::Unchanged)
    }

    /// About what it takes in the store.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Unchanged => 0,
            Self::Value(json) => json.get().len(),
            Self::Quoted(json) => json.len(),
            Self::Appended(items) => items.bytes(),
            Self::Updated(entries) | Self::Rebuilt(entries) => {
                entries.iter().map(|(key, change)| key.len() + 16 + change.bytes()).sum()
            }
        }
    }

    pub(super) fn apply(&self, old: &Val) -> Val {
        let parse = |json| json::parse(json).expect("it was written as JSON within the limits");
        let field =
            |(key, change): &(String, Self)| (json::text(key), change.apply(old.field(key).unwrap_or(&Val::Null)));
        match self {
            Self::Unchanged => old.clone(),
            Self::Value(json) => parse(json.get()),
            Self::Quoted(json) => parse(json),
            Self::Appended(added) => old.items().iter().chain(added.apply(&Val::Null).items()).cloned().collect(),
            Self::Updated(entries) => {
                let mut fields =
                    if let Val::Obj(fields) = old { jaq_json::Map::clone(fields) } else { Default::default() };
                fields.extend(entries.iter().map(field));
                Val::obj(fields)
            }
            Self::Rebuilt(entries) => Val::obj(entries.iter().map(field).collect()),
        }
    }
}
