//! Percent-encoding, for a URI and for a form.

use jaq_json::Val;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::fault::Result;
use crate::json::Inspect;

/// The most of one value in a URI or a header.
pub(super) const LONGEST_VALUE: usize = 64 << 10;

/// Percent-encodes all but the unreserved characters.
pub(super) fn encode(text: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encode(text.as_ref(), RESERVED).to_string()
}

/// `name=value` for a value, or for each item of a list.
pub(super) fn format_pairs(name: &str, value: &Val, to_bytes: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    let values = if let Val::Arr(items) = value { &items[..] } else { std::slice::from_ref(value) };
    let format_pair =
        |value: &Val| Ok(format!("{}={}", encode(to_bytes(name)?), encode(to_bytes(&value.plain(LONGEST_VALUE)?)?)));
    values.iter().map(format_pair).collect()
}
