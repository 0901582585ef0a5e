//! The values that jq works on: jaq's own, behind a meter, and closer to jq where the two differ.

use std::cell::Cell;

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Error, Exn, ValT, ValX};
use jaq_json::{Num, Rc, Val};

use super::meter::{self, Breach};
use crate::json::{self, DEEPEST, Inspect, Unwritable};

pub(super) const LONGEST_TEXT: usize = 32 << 20;
pub(super) const LONGEST_LIST: usize = 4 << 20;
/// About what an item of a list, an entry of a map, and the header of either take.
pub(super) const ITEM_BYTES: usize = 24;
pub(super) const ENTRY_BYTES: usize = 56;
pub(super) const HEADER_BYTES: usize = 96;

#[derive(Clone)]
pub(super) struct Metered {
    pub(super) value: Val,
    /// At least how many levels this evaluation has wrapped around anything in it. Dropping a value recurses.
    wraps: u16,
}

pub(super) type Outcome = jaq_core::ValR<Metered>;
type Updates<'a> = BoxIter<'a, jaq_json::ValX<'static>>;

pub(super) fn error(message: impl ToString) -> Error<Metered> {
    Error::str(message)
}

pub(super) fn allocate_text(bytes: usize, whole: usize) {
    if whole > LONGEST_TEXT {
        meter::stop(Breach::Value(Unwritable::TooLarge(LONGEST_TEXT).to_string()));
    }
    meter::allocate(ENTRY_BYTES + bytes);
}

pub(super) fn len(value: &Val) -> usize {
    match value {
        Val::Arr(items) => items.len(),
        Val::Obj(fields) => fields.len(),
        Val::TStr(text) | Val::BStr(text) => text.len(),
        _ => 0,
    }
}

/// What a copy of a value's top level takes.
pub(super) fn bytes(value: &Val) -> usize {
    len(value)
        * if let Val::Arr(_) = value {
            ITEM_BYTES
        } else if let Val::Obj(_) = value {
            ENTRY_BYTES
        } else {
            1
        }
}

/// Charges for the copy that changing a shared value takes.
pub(super) fn unshare(value: &Val) {
    let is_shared = match value {
        Val::Arr(items) => Rc::strong_count(items) > 1,
        Val::Obj(fields) => Rc::strong_count(fields) > 1,
        Val::TStr(text) => !text.is_unique(),
        _ => false,
    };
    meter::allocate(if is_shared { bytes(value) } else { 0 });
}

impl Metered {
    pub(super) fn new(value: Val) -> Self {
        Self { value, wraps: 0 }
    }

    pub(super) fn wrapped(value: Val, mut wraps: u16) -> Self {
        if usize::from(wraps) > 2 * DEEPEST {
            wraps = meter::walk(&value);
            if usize::from(wraps) > DEEPEST {
                meter::stop(Breach::Value(Unwritable::TooDeep.to_string()));
            }
        }
        if matches!(&value, Val::Arr(items) if items.len() > LONGEST_LIST) {
            too_long();
        }
        Self { wraps: if matches!(value, Val::Arr(_) | Val::Obj(_)) { wraps } else { 0 }, value }
    }

    pub(super) fn wraps(&self) -> u16 {
        self.wraps
    }

    pub(super) fn to_json(&self) -> String {
        let json = json::write(&self.value, LONGEST_TEXT);
        let json = json.unwrap_or_else(|cause| meter::stop(Breach::Value(cause.to_string())));
        meter::steps(json.len() / 32);
        allocate_text(json.len(), json.len());
        json
    }

    /// What makes the parts of this value.
    pub(super) fn parts(&self) -> impl Fn(Val) -> Self + use<> {
        let wraps = self.wraps.saturating_sub(1);
        move |part| Self::wrapped(part, wraps)
    }

    /// Runs one of jaq's updates, whose callback works on plain values. `what` describes it for an error.
    fn update<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        what: impl FnOnce() -> String,
        change: impl Fn(Self) -> I,
        update: impl for<'u> FnOnce(Val, &'u dyn Fn(Val) -> Updates<'u>) -> jaq_json::ValX<'static>,
    ) -> ValX<'a, Self> {
        unshare(&self.value);
        let (kind, part, wraps, thrown) = (self.value.kind(), self.parts(), Cell::new(self.wraps), Cell::new(None));
        let unwrap = |changed: ValX<'a, Self>| match changed {
            Ok(changed) => {
                meter::allocate(ITEM_BYTES);
                wraps.set(wraps.get().max(changed.wraps + 1));
                Ok(changed.value)
            }
            Err(exception) => {
                thrown.set(Some(exception));
                Err(Exn::from(Error::new(Val::Null)))
            }
        };
        match update(self.value, &|old| Box::new(change(part(old)).map(&unwrap))) {
            Ok(value) => Ok(Self::wrapped(value, wraps.get())),
            Err(_) => {
                Err(thrown.take().unwrap_or_else(|| error(format_args!("cannot update {} {kind}", what())).into()))
            }
        }
    }
}

pub(super) fn too_long() -> ! {
    meter::stop(Breach::Value(format!("is a list of more than the limit of {LONGEST_LIST} items")))
}

/// A short value, or else its kind, for an error.
pub(super) fn describe(value: &Val) -> String {
    json::write(value, 80).unwrap_or_else(|_| value.kind().into())
}

/// Hashing or comparing an index goes through all of it.
fn as_index(index: &Metered) -> Val {
    meter::walk(&index.value);
    match &index.value {
        Val::Num(Num::Float(_) | Num::Dec(_)) => {
            jaq_std::ValT::as_f64(&index.value).map_or(Val::Null, |n| json::number(n.floor()))
        }
        other => other.clone(),
    }
}

impl ValT for Metered {
    fn from_num(digits: &str) -> Outcome {
        Val::from_num(digits).map(Self::new).map_err(error)
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> Outcome {
        let (mut fields, mut wraps) = (jaq_json::Map::default(), 0);
        meter::allocate(HEADER_BYTES);
        for (key, field) in entries {
            if !matches!(key.value, Val::TStr(_)) {
                return Err(error(format_args!("the key of a map must be text, not {}", key.value.kind())));
            }
            meter::allocate(ENTRY_BYTES);
            wraps = wraps.max(field.wraps);
            fields.insert(as_index(&key), field.value);
        }
        Ok(Self::wrapped(Val::obj(fields), wraps + 1))
    }

    fn key_values(self) -> BoxIter<'static, jaq_core::ValR<(Self, Self), Self>> {
        let part = self.parts();
        let entry = move |key, value: &Val| {
            meter::step();
            Ok((Self::new(key), part(value.clone())))
        };
        match self.value {
            Val::Arr(items) => Box::new((0..items.len()).map(move |place| entry(place.into(), &items[place]))),
            Val::Obj(fields) => Box::new(
                (0..).map_while(move |place| fields.get_index(place).map(|(key, field)| entry(key.clone(), field))),
            ),
            other => box_once(Err(error(format_args!("cannot iterate over {}", other.kind())))),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = Outcome>> {
        Box::new(self.key_values().map(|entry| entry.map(|(_, value)| value)))
    }

    fn index(self, index: &Self) -> Outcome {
        let (kind, part, index) = (self.value.kind(), self.parts(), as_index(index));
        let refusal = || error(format_args!("cannot index {kind} with {}", describe(&index)));
        match &index {
            Val::Arr(_) => meter::steps(
                len(&self.value).saturating_mul(json::write(&index, LONGEST_TEXT).map_or(1, |json| json.len())),
            ),
            Val::Obj(_) => return Err(refusal()),
            _ => {}
        }
        self.value.index(&index).map(part).map_err(|_| refusal())
    }

    fn range(self, range: Range<&Self>) -> Outcome {
        let (kind, start, end) = (self.value.kind(), range.start.map(as_index), range.end.map(as_index));
        match &self.value {
            Val::Null => return Ok(self),
            Val::TStr(text) => meter::steps(text.len() / 256),
            _ => {}
        }
        let slice = self.value.range(start.as_ref()..end.as_ref());
        let slice = slice.map_err(|_| error(format_args!("cannot take that slice of {kind}")))?;
        meter::allocate(HEADER_BYTES + slice.items().len() * ITEM_BYTES);
        Ok(Self::wrapped(slice, self.wraps))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.update(|| "the items of".into(), change, |value, change| value.map_values(opt, change))
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        mut self,
        index: &Self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let index = as_index(index);
        // jq makes what is missing on the way, unless the update is a deletion.
        let is_missing = match (&self.value, &index) {
            (Val::Null, Val::TStr(_)) => true,
            (Val::Null | Val::Arr(_), Val::Num(Num::Int(place))) => *place >= len(&self.value) as isize,
            (Val::Obj(_), Val::TStr(_)) => false,
            (Val::Obj(_), _) => return opt.fail(self, |_| error("the key of a map must be text").into()),
            _ => false,
        };
        if !is_missing {
            let what = || format!("{} of", describe(&index));
            return self.update(what, change, |value, change| value.map_index(&index, opt, change));
        }
        let Some(new) = change(Self::new(Val::Null)).next().transpose()? else { return Ok(self) };
        let Val::Num(Num::Int(place)) = index else { return Ok(Self::from_map([(Self::new(index), new)])?) };
        let gap = std::iter::repeat_n(Self::new(Val::Null), place.unsigned_abs() - len(&self.value));
        self = (self + gap.chain([new]).collect())?;
        Ok(self)
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let (start, end) = (range.start.map(as_index), range.end.map(as_index));
        let update = |old| change(old).map(|new| new.inspect(|new| meter::allocate(bytes(&new.value))));
        meter::steps(len(&self.value) / 16);
        self.update(
            || "that slice of".into(),
            update,
            |value, change| value.map_range(start.as_ref()..end.as_ref(), opt, change),
        )
    }

    fn as_bool(&self) -> bool {
        self.value.as_bool()
    }

    fn into_string(self) -> Self {
        if let Val::TStr(_) = self.value { self } else { Self::new(json::text(self.to_json())) }
    }
}
