//! JSON values. They share their parts, so passing a large one along costs nothing.

use jaq_json::{Num, Val};
use serde_json::value::RawValue;

/// How deep a value may nest.
pub(crate) const DEEPEST: usize = 100;
/// Reading an integer takes time by the square of its length. No expression is long enough to hold a longer one.
const MOST_DIGITS: usize = 16 << 10;
/// Up to here, every integer is a distinct `f64`.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// Why a value cannot be written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unwritable {
    #[error("is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("is nested deeper than the limit of {DEEPEST} levels")]
    TooDeep,
    #[error("holds a number that is infinite or not a number")]
    NotFinite,
}

pub(crate) fn text(text: impl Into<String>) -> Val {
    Val::utf8_str(text.into().into_bytes())
}

pub(crate) fn object<K: Into<String>>(fields: impl IntoIterator<Item = (K, Val)>) -> Val {
    Val::obj(fields.into_iter().map(|(key, value)| (text(key), value)).collect())
}

/// A float with no fraction is an integer, as it is in jq.
pub(crate) fn number(float: f64) -> Val {
    if float.fract() == 0.0 && float.abs() < EXACT_FLOATS { Val::from(float as isize) } else { Val::from(float) }
}

/// A key as a part of a JSON pointer.
pub(crate) fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

pub(crate) fn unescape(part: &str) -> String {
    part.replace("~1", "/").replace("~0", "~")
}

/// Ways to look into a value.
pub(crate) trait Inspect {
    fn str(&self) -> Option<&str>;
    fn field(&self, key: &str) -> Option<&Val>;
    fn items(&self) -> &[Val];
    fn fields(&self) -> impl Iterator<Item = (&str, &Val)>;
    fn kind(&self) -> &'static str;
    /// Text as it is, nothing for `null`, and anything else as JSON.
    fn plain(&self, limit: usize) -> Result<String, Unwritable>;
}

impl Inspect for Val {
    fn str(&self) -> Option<&str> {
        if let Val::TStr(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    fn field(&self, key: &str) -> Option<&Val> {
        if let Val::Obj(fields) = self { fields.get(&text(key)) } else { None }
    }

    fn items(&self) -> &[Val] {
        if let Val::Arr(items) = self { items } else { &[] }
    }

    fn fields(&self) -> impl Iterator<Item = (&str, &Val)> {
        let fields = if let Val::Obj(fields) = self { Some(fields.iter()) } else { None };
        fields.into_iter().flatten().filter_map(|(key, value)| Some((key.str()?, value)))
    }

    fn kind(&self) -> &'static str {
        match self {
            Val::Null => "null",
            Val::Bool(_) => "a boolean",
            Val::Num(_) => "a number",
            Val::TStr(_) | Val::BStr(_) => "text",
            Val::Arr(_) => "a list",
            Val::Obj(_) => "a map",
        }
    }

    fn plain(&self, limit: usize) -> Result<String, Unwritable> {
        match self {
            Val::Null => Ok(String::new()),
            Val::TStr(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
            _ => write(self, limit),
        }
    }
}

/// Reads JSON, and keeps every digit and the order of keys.
pub(crate) fn parse(json: &str) -> Result<Val, String> {
    // jaq's reader takes more than JSON, and recurses without a limit.
    serde_json::from_str::<&RawValue>(json).map_err(|error| error.to_string())?;
    let (depth, digits) = measure(json);
    if depth > DEEPEST {
        return Err(format!("it {}", Unwritable::TooDeep));
    }
    if digits > MOST_DIGITS {
        return Err(format!("it has a number longer than the limit of {MOST_DIGITS} digits"));
    }
    jaq_json::read::parse_single(json.as_bytes()).map_err(|error| error.to_string())
}

/// How deep JSON text nests.
pub(crate) fn depth(json: &str) -> usize {
    measure(json).0
}

/// The depth, and the most digits in a row outside of quotes.
fn measure(json: &str) -> (usize, usize) {
    let (mut depth, mut digits, mut most, mut is_quoted, mut bytes) = (0usize, 0, (0, 0), false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b'[' | b'{' if !is_quoted => depth += 1,
            b']' | b'}' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        digits = if byte.is_ascii_digit() && !is_quoted { digits + 1 } else { 0 };
        most = (depth.max(most.0), digits.max(most.1));
    }
    most
}

/// Writes compact JSON. It stops at `limit` bytes, since shared parts let a small value stand for a vast text.
pub(crate) fn write(value: &Val, limit: usize) -> Result<String, Unwritable> {
    let mut json = Vec::new();
    append(&mut json, value, limit, 0)?;
    Ok(String::from_utf8(json).expect("only text was written"))
}

pub(crate) fn raw(value: &Val, limit: usize) -> Result<Box<RawValue>, Unwritable> {
    RawValue::from_string(write(value, limit)?).map_err(|_| Unwritable::NotFinite)
}

fn append(json: &mut Vec<u8>, value: &Val, limit: usize, depth: usize) -> Result<(), Unwritable> {
    match value {
        Val::Arr(_) | Val::Obj(_) if depth == DEEPEST => return Err(Unwritable::TooDeep),
        Val::Num(Num::Float(float)) if !float.is_finite() => return Err(Unwritable::NotFinite),
        // jq's literals are looser than JSON's numbers.
        Val::Num(Num::Dec(digits)) if serde_json::from_str::<&RawValue>(digits).is_err() => {
            return append(json, &Val::Num(Num::from_dec_str(digits)), limit, depth);
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => json.extend(value.to_string().bytes()),
        Val::TStr(bytes) | Val::BStr(bytes) if json.len() + bytes.len() > limit => {
            return Err(Unwritable::TooLarge(limit));
        }
        Val::TStr(bytes) | Val::BStr(bytes) => {
            serde_json::to_writer(&mut *json, &String::from_utf8_lossy(bytes)).expect("a `Vec` takes any text");
        }
        Val::Arr(items) => {
            json.push(b'[');
            for (place, item) in items.iter().enumerate() {
                json.extend((place > 0).then_some(b','));
                append(json, item, limit, depth + 1)?;
            }
            json.push(b']');
        }
        Val::Obj(fields) => {
            json.push(b'{');
            for (place, (key, field)) in fields.iter().enumerate() {
                json.extend((place > 0).then_some(b','));
                append(json, key, limit, depth + 1)?;
                json.push(b':');
                append(json, field, limit, depth + 1)?;
            }
            json.push(b'}');
        }
    }
    if json.len() > limit { Err(Unwritable::TooLarge(limit)) } else { Ok(()) }
}
