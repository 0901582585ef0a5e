//! How jaq's library takes metered values apart, and makes them.

use std::fmt;

use jaq_core::val::Range;
use jaq_json::Val;

use super::meter;
use super::value::{ENTRY_BYTES, HEADER_BYTES, ITEM_BYTES, LONGEST_LIST, Metered, allocate_text, too_long};
use crate::json;

impl jaq_std::ValT for Metered {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        let Val::Arr(items) = &self.value else { return Err(self) };
        meter::steps(items.len());
        Ok(items.iter().cloned().map(self.parts()).collect())
    }

    fn is_int(&self) -> bool {
        self.value.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        self.value.as_isize()
    }

    fn as_f64(&self) -> Option<f64> {
        self.value.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.value.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.value.as_bytes().inspect(|text| meter::steps(text.len() / 32))
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        meter::allocate(ENTRY_BYTES);
        Self::new(self.value.as_sub_str(part))
    }

    fn from_utf8_bytes(text: impl AsRef<[u8]> + Send + 'static) -> Self {
        allocate_text(text.as_ref().len(), text.as_ref().len());
        Self::new(Val::from_utf8_bytes(text))
    }
}

impl FromIterator<Self> for Metered {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        let (mut list, mut wraps) = (Vec::new(), 0);
        meter::allocate(HEADER_BYTES);
        for item in items {
            if list.len() == LONGEST_LIST {
                too_long();
            }
            meter::allocate(ITEM_BYTES);
            wraps = wraps.max(item.wraps());
            list.push(item.value);
        }
        Self::wrapped(Val::Arr(list.into()), wraps + 1)
    }
}

macro_rules! from {
    ($($type:ty => $make:expr),*) => {
        $(impl From<$type> for Metered {
            fn from(plain: $type) -> Self {
                Self::new($make(plain))
            }
        })*
    };
}

from!(bool => Val::from, isize => Val::from, usize => Val::from, f64 => json::number);

impl From<String> for Metered {
    fn from(text: String) -> Self {
        allocate_text(text.len(), text.len());
        Self::new(json::text(text))
    }
}

impl From<Range<Self>> for Metered {
    fn from(range: Range<Self>) -> Self {
        Self::new(Val::from(range.start.map(|start| start.value)..range.end.map(|end| end.value)))
    }
}

impl fmt::Display for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_json())
    }
}
