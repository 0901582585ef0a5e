//! Typed, indexed values on an instance.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Limits, Name, Result, StoreError, Timestamp};

/// An instance's attributes, by name.
pub type Attributes = BTreeMap<Name, AttributeValue>;

/// The value of an attribute. It compares only with values of its own type; integers and floats are both numbers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum AttributeValue {
    /// Text, ordered by code point.
    Text(String),
    /// A whole number.
    Integer(i64),
    /// Any other finite number.
    Float(f64),
    /// True or false. False comes first.
    Boolean(bool),
    /// A time.
    Time(Timestamp),
}

impl AttributeValue {
    /// Refuses a name or value that cannot be stored.
    pub fn check(&self, name: &str, limits: &Limits) -> Result<()> {
        limits.check_name("an attribute's name", name)?;
        match self {
            Self::Text(text) => limits.check_text(&format!("the value of attribute `{name}`"), text),
            Self::Float(number) if !number.is_finite() => {
                Err(StoreError::Invalid(format!("attribute `{name}` is {number}; only finite numbers can be stored")))
            }
            _ => Ok(()),
        }
    }

    /// Reads the value of attribute `name` from JSON, in which a time is written `{"time": "2027-01-02T15:04:05Z"}`.
    pub fn from_json(name: &str, value: &serde_json::Value) -> Result<Self> {
        if value.is_u64() && !value.is_i64() {
            // Rounding it would match others.
            return Err(StoreError::Invalid(format!("{name:?} is too large a whole number; give it as text")));
        }
        let time = || Some(Self::Time(value.get("time")?.as_str()?.parse().ok()?));
        let forms = r#"is not text, a number, a boolean or {"time": "2027-01-02T15:04:05Z"}"#;
        None.or_else(|| value.as_str().map(Into::into))
            .or_else(|| value.as_bool().map(Into::into))
            .or_else(|| value.as_i64().map(Into::into))
            .or_else(|| value.as_f64().map(Into::into))
            .or_else(time)
            .ok_or_else(|| StoreError::Invalid(format!("{name:?} {forms}")))
    }

    /// The value as JSON. A time becomes RFC 3339 text.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Integer(number) => (*number).into(),
            Self::Float(number) => (*number).into(),
            Self::Boolean(truth) => (*truth).into(),
            Self::Time(time) => time.to_string().into(),
        }
    }

    /// A byte for the type, then bytes that sort as the values do. Backends compare these and know no types.
    pub(crate) fn sort_key(&self) -> Vec<u8> {
        let integer = |number: i64| (number as u64 ^ 1 << 63).to_be_bytes();
        let number = |nearest: f64, remainder: i64| {
            // Adding zero turns -0.0 into 0.0.
            let bits = (nearest + 0.0).to_bits();
            let sortable = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
            // A float is at most 512 away from the integer that it is nearest to.
            [&[2][..], &sortable.to_be_bytes(), &((remainder + 1024) as u16).to_be_bytes()].concat()
        };
        match self {
            Self::Text(text) => [&[1], text.as_bytes()].concat(),
            Self::Integer(whole) => number(*whole as f64, (i128::from(*whole) - *whole as f64 as i128) as i64),
            Self::Float(float) => number(*float, 0),
            Self::Boolean(truth) => vec![3, u8::from(*truth)],
            Self::Time(time) => [&[4][..], &integer(time.as_micros())].concat(),
        }
    }
}

/// Reads a value as a person types it: a number, a boolean or a time if it is written as one, and otherwise text.
/// Double quotes make it text, and so does a leading zero. A date with no time is midnight UTC.
impl FromStr for AttributeValue {
    type Err = std::convert::Infallible;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        if let Some(quoted) = typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            return Ok(quoted.into());
        }
        // JSON's grammar for numbers has no leading zeros, no `+` and no `NaN`.
        if typed.trim() == typed && typed.parse::<serde_json::Number>().is_ok() {
            let is_whole = !typed.contains(['.', 'e', 'E']);
            let number =
                if is_whole { typed.parse().map(Self::Integer).ok() } else { typed.parse().map(Self::Float).ok() };
            // A whole number too long for 64 bits is a reference, and rounding it would match others.
            return Ok(number.unwrap_or_else(|| typed.into()));
        }
        if let Ok(truth) = typed.to_ascii_lowercase().parse() {
            return Ok(Self::Boolean(truth));
        }
        let looks_like_a_date = typed.as_bytes().get(4) == Some(&b'-');
        // A civil time parses with a zone after it, and ignores the zone.
        let with_no_offset = || match typed.ends_with(']') {
            true => Some(typed.parse::<jiff::ZonedDateTime>().ok()?.timestamp()),
            false => jiff::tz::Offset::UTC.to_timestamp(typed.parse().ok()?).ok(),
        };
        let time = looks_like_a_date.then(|| typed.parse::<jiff::Timestamp>().ok().or_else(with_no_offset)).flatten();
        Ok(time.map_or_else(|| typed.into(), |time| Self::Time(time.into())))
    }
}

impl fmt::Display for AttributeValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Boolean(truth) => truth.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}

macro_rules! attribute_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for AttributeValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

attribute_from!(
    &str => Text, String => Text, &String => Text, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Float,
    bool => Boolean, Timestamp => Time, std::time::SystemTime => Time
);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::AttributeValue::{self, *};

    #[test]
    fn a_typed_value_gets_the_type_that_it_is_written_as() {
        let midnight = Time("2027-01-02T00:00:00Z".parse().unwrap());
        for (typed, value) in [
            ("12", Integer(12)),
            ("-0.5", Float(-0.5)),
            ("0", Integer(0)),
            ("TRUE", Boolean(true)),
            ("2027-01-02", midnight.clone()),
            ("2027-01-02T01:00[Europe/Berlin]", midnight.clone()),
            ("2027-01-02T01:00:00+01:00", midnight),
            ("\"12\"", "12".into()),
            ("01234", "01234".into()),
            ("01230101", "01230101".into()),
            ("+4930123", "+4930123".into()),
            ("NaN", "NaN".into()),
            ("123456789012345678901234", "123456789012345678901234".into()),
            ("", "".into()),
        ] {
            assert_eq!(typed.parse::<AttributeValue>().unwrap(), value, "{typed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn sort_keys_order_as_the_numbers_do(a: i64, gap in -2000..2000i64, x: f64, y: f64, small: i32) {
            let b = a.saturating_add(gap);
            prop_assert_eq!(Integer(a).sort_key().cmp(&Integer(b).sort_key()), a.cmp(&b));
            prop_assert_eq!(Some(Float(x).sort_key().cmp(&Float(y).sort_key())), x.partial_cmp(&y));
            let mixed = Integer(small.into()).sort_key().cmp(&Float(x).sort_key());
            prop_assert_eq!(Some(mixed), f64::from(small).partial_cmp(&x));
        }
    }
}
