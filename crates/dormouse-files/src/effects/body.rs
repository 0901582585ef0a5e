//! Media types and charsets, and a request's body in them.

use encoding_rs::{Encoding, WINDOWS_1252};
use jaq_json::Val;
use mime::Mime;
use reqwest::header::{self, HeaderMap};

use super::url_encoding::format_pairs;
use crate::fault::{Result, Standard};
use crate::json::{self, Inspect};

pub(super) const FORM: &str = "application/x-www-form-urlencoded";

pub(super) fn get_media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(super) fn get_charset(headers: &HeaderMap) -> Option<String> {
    let content_type: Mime = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Some(content_type.get_param(mime::CHARSET)?.as_str().to_ascii_lowercase())
}

fn is_standard_json(media_type: &str) -> bool {
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

/// Whether it is the type of one JSON value, such as `application/json`, `text/x-json` or `application/x-amz-json-1.1`.
pub(super) fn is_json(media_type: &str) -> bool {
    let has_word = |words: &[&str]| media_type.split(['/', '+', '-', '.']).any(|word| words.contains(&word));
    is_standard_json(media_type) || has_word(&["json", "jsonrequest"]) && !has_word(&["seq", "stream", "lines"])
}

/// Writes `value` as `media_type`, in `charset` or else in UTF-8.
pub(super) fn encode_body(value: &Val, media_type: &str, charset: Option<&str>, limit: usize) -> Result<Vec<u8>> {
    let to_bytes = |text: &str| charset.map_or_else(|| Ok(text.into()), |charset| encode_text(text, charset));
    match value {
        Val::Obj(_) if media_type == FORM => format_form(value, to_bytes).map(String::into_bytes),
        _ if is_standard_json(media_type) => to_bytes(&json::write(value, limit)?),
        Val::Obj(_) | Val::Arr(_) if !is_json(media_type) && !media_type.starts_with("text/") => {
            let cause = format!("sending {} as {media_type} is not supported; make the body text", value.kind());
            Err(Standard::Configuration.fault(cause))
        }
        // Under another JSON type, text is taken for JSON that has been written already.
        _ => to_bytes(&value.plain(limit)?),
    }
}

fn format_form(form: &Val, to_bytes: impl Fn(&str) -> Result<Vec<u8>>) -> Result<String> {
    let pairs = form.fields().map(|(name, value)| format_pairs(name, value, &to_bytes));
    Ok(pairs.collect::<Result<Vec<_>>>()?.concat().join("&"))
}

fn encode_text(text: &str, charset: &str) -> Result<Vec<u8>> {
    let encoding = Encoding::for_label(charset.as_bytes()).filter(|encoding| encoding.output_encoding() == *encoding);
    let encoding = encoding.ok_or_else(|| {
        Standard::Configuration.fault(format_args!("sending the charset `{charset}` is not supported; use UTF-8"))
    })?;
    // The library takes ASCII and ISO-8859-1 for Windows-1252, which has more characters.
    let max_character = match () {
        () if encoding != WINDOWS_1252 || charset.contains("1252") => char::MAX,
        () if charset.contains("ascii") => '\x7f',
        () => '\u{ff}',
    };
    match encoding.encode(text) {
        (bytes, _, false) if text.chars().all(|character| character <= max_character) => Ok(bytes.into()),
        _ => Err(Standard::Expression
            .fault(format_args!("the body has a character that the charset `{charset}` lacks; use UTF-8"))),
    }
}
