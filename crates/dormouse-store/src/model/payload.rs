//! A user's value, as it is stored.

use std::borrow::Cow;
use std::{fmt, io};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{decodable, finite};
use crate::format::damaged;
use crate::{Limits, Result, StoreError};

const PLAIN: u8 = 1;
const LZ4: u8 = 2;
/// A byte of a block stands for at most this many.
const LZ4_BEST_RATIO: usize = 255;
/// Shorter JSON seldom shrinks enough to pay for the work.
const COMPRESS_FROM: usize = 1024;
/// Workflow files do not parse a number with more consecutive digits.
const MAX_NUMBER_DIGITS: usize = 16 << 10;

/// An input, output, step result or signal's data: a format byte, then JSON text, compressed when it is large.
///
/// ```
/// use dormouse_store::{Limits, Payload};
///
/// let payload = Payload::new(&("a\0b", u64::MAX), &Limits::default())?;
/// assert_eq!(payload.decode::<(String, u64)>()?, ("a\0b".to_owned(), u64::MAX));
/// # Ok::<(), dormouse_store::StoreError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload(Bytes);

impl Payload {
    /// Encodes a value, unless it is past `limits` or holds a number that JSON cannot carry.
    pub fn new<T: Serialize + ?Sized>(value: &T, limits: &Limits) -> Result<Self> {
        Self::encode(value, limits, |_, _| Ok(()))
    }

    /// [`Payload::new`], for a value that other code will decode: an input, or the data of a signal or an event. It also
    /// rejects raw JSON that is well formed but cannot be decoded, such as an unpaired surrogate or `1e999`.
    pub fn new_deliverable<T: Serialize + ?Sized>(value: &T, limits: &Limits) -> Result<Self> {
        Self::encode(value, limits, |json, shape| match shape.max_digits {
            ..=MAX_NUMBER_DIGITS => decodable::check_json(json),
            digit_count => Err(StoreError::Invalid(format!(
                "a number in the JSON has {digit_count} digits, and the limit is {MAX_NUMBER_DIGITS}; write it as a string"
            ))),
        })
    }

    fn encode<T: Serialize + ?Sized>(
        value: &T,
        limits: &Limits,
        check_json: impl FnOnce(&[u8], &Shape) -> Result<()>,
    ) -> Result<Self> {
        let mut writer = Bounded { bytes: Vec::with_capacity(64), room: limits.payload_bytes };
        writer.bytes.push(PLAIN);
        serde_json::to_writer(&mut writer, value).map_err(|error| match error.is_io() {
            true => limits.payload_too_large(),
            false => StoreError::Invalid(format!("the value cannot be written as JSON: {error}")),
        })?;
        let json = &writer.bytes[1..];
        let shape = Shape::of(json);
        if shape.depth > limits.json_depth {
            return Err(StoreError::OverLimit {
                what: format!("the payload's nesting, at {} levels,", shape.depth),
                limit: format!("{} levels", limits.json_depth),
                setting: "json_depth",
            });
        }
        // NaN and the infinities are written as `null`.
        if shape.has_null {
            finite::check(value)?;
        }
        check_json(json, &shape)?;
        if json.len() >= COMPRESS_FROM {
            let compressed = lz4_flex::block::compress_prepend_size(json);
            if compressed.len() < json.len() / 8 * 7 {
                return Ok(Self([&[LZ4], compressed.as_slice()].concat().into()));
            }
        }
        Ok(Self(writer.bytes.into()))
    }

    /// JSON's `null`, which is also how `()` is written.
    pub fn null() -> Self {
        Self(Bytes::from_static(b"\x01null"))
    }

    /// Decodes the value. The error is [`StoreError::Invalid`] if it is not a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.text()?).map_err(|error| StoreError::Invalid(error.to_string()))
    }

    /// The JSON text, with every digit of its numbers.
    pub fn to_json(&self) -> Result<Box<RawValue>> {
        self.decode()
    }

    /// The bytes that it takes in the store.
    pub fn stored_len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn text(&self) -> Result<Cow<'_, [u8]>> {
        match self.0.split_first() {
            Some((&PLAIN, json)) => Ok(json.into()),
            Some((&LZ4, compressed)) => decompress(compressed).map(Cow::from),
            Some(_) => Err(crate::StoreError::NewerFormat("a payload".into())),
            None => Err(damaged("a payload", "it is empty")),
        }
    }
}

fn decompress(stored: &[u8]) -> Result<Vec<u8>> {
    let (size, block) = lz4_flex::block::uncompressed_size(stored).map_err(|error| damaged("a payload", error))?;
    // The size is allocated before anything is read.
    if size / LZ4_BEST_RATIO > block.len() {
        return Err(damaged("a payload", format_args!("{} bytes cannot hold {size}", block.len())));
    }
    lz4_flex::block::decompress(block, size).map_err(|error| damaged("a payload", error))
}

/// Shows only the size, since payloads hold users' data.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.0.len())
    }
}

/// Stops at the limit, so that a huge value is refused before it is all written.
struct Bounded {
    bytes: Vec<u8>,
    room: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(more.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.extend_from_slice(more);
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Read from the text, not while serializing, because raw JSON passes through a serializer unseen.
#[derive(Default)]
struct Shape {
    depth: usize,
    has_null: bool,
    /// The longest run of digits outside strings.
    max_digits: usize,
}

impl Shape {
    fn of(json: &[u8]) -> Self {
        let (mut shape, mut depth, mut bytes) = (Self::default(), 0, json.iter());
        while let Some(byte) = bytes.next() {
            match byte {
                b'[' | b'{' => {
                    depth += 1;
                    shape.depth = shape.depth.max(depth);
                }
                b']' | b'}' => depth -= 1,
                b'n' => shape.has_null = true,
                b'0'..=b'9' => {
                    let following = bytes.as_slice().iter().take_while(|byte| byte.is_ascii_digit()).count();
                    shape.max_digits = shape.max_digits.max(following + 1);
                    bytes = bytes.as_slice()[following..].iter();
                }
                b'"' => {
                    while memchr::memchr2(b'"', b'\\', bytes.as_slice()).and_then(|at| bytes.nth(at)) == Some(&b'\\') {
                        bytes.next();
                    }
                }
                _ => {}
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn refusal<T: Serialize>(value: &T) -> String {
        Payload::new(value, &Limits::default()).unwrap_err().to_string()
    }

    #[test]
    fn the_size_limit_counts_the_json_text_even_if_it_compresses_well() {
        let fits = "x".repeat((16 << 20) - 2);
        let payload = Payload::new(&fits, &Limits::default()).unwrap();
        assert!(payload.stored_len() < 1 << 20);
        assert_eq!(payload.decode::<String>().unwrap(), fits);
        assert!(refusal(&(fits + "x")).contains("16 MiB"));
    }

    #[test]
    fn nesting_is_limited_and_brackets_in_text_do_not_count() {
        let nested = |depth| RawValue::from_string("[".repeat(depth) + r#""\"[[\\""# + &"]".repeat(depth)).unwrap();
        Payload::new(&nested(100), &Limits::default()).unwrap().decode::<serde_json::Value>().unwrap();
        assert!(refusal(&nested(101)).contains("100 levels"));
        assert!(refusal(&nested(1_000_000)).contains("100 levels"));
    }

    #[test]
    fn numbers_that_json_would_turn_into_null_are_refused() {
        assert!(refusal(&f64::NAN).contains("NaN"));
        assert!(refusal(&BTreeMap::from([("a", vec![Some(f32::INFINITY)])])).contains("inf"));
        Payload::new(&(None::<f64>, 1.5, u128::MAX), &Limits::default()).unwrap();
    }
}
