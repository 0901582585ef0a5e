//! Makes stored text harmless to print. Anyone who can start a workflow chooses some of that text.

use std::borrow::Cow;

/// Whether a character can drive a terminal, break a line, or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}'
        )
}

fn replace(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => safe.push_str(&spell(character)),
            false => safe.push(character),
        }
    }
    safe.into()
}

/// The text on one line, with unsafe characters spelt out, as in `\n` and `\u{1b}`.
pub(super) fn line(text: &str) -> Cow<'_, str> {
    replace(text, |character| character.escape_default().to_string())
}

/// The same, but line breaks are kept.
pub(super) fn lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(line)).join("\n")
}

/// The same JSON value. It must be compact, so that every unsafe character is inside a string.
pub(super) fn json(json: &str) -> Cow<'_, str> {
    replace(json, |character| format!("\\u{:04x}", u32::from(character)))
}

/// An id on a line of its own. One that is unsafe, or that would not be read back as it is, becomes a JSON string.
pub(super) fn id(id: &str) -> Cow<'_, str> {
    match id.contains(is_unsafe) || id.starts_with('"') || id.trim() != id {
        true => json(&serde_json::Value::from(id).to_string()).into_owned().into(),
        false => id.into(),
    }
}
