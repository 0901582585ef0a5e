//! Lays JSON out for reading. It works on the text, so that numbers keep their digits and keys their order.

use dormouse::store::Payload;

#[derive(Clone)]
pub(super) struct Highlighted {
    /// Each with its class, which is empty for punctuation and white space.
    pub(super) pieces: Vec<(&'static str, String)>,
    /// Whether the end is left out.
    pub(super) is_cut: bool,
    /// The size of the whole JSON text.
    pub(super) json_bytes: usize,
}

impl Highlighted {
    /// Shows about `most` bytes.
    pub(super) fn new(payload: &Payload, most: usize) -> Self {
        match payload.to_json() {
            Ok(json) => Self::of(json.get(), most),
            Err(damage) => Self { pieces: vec![("", damage.to_string())], is_cut: false, json_bytes: 0 },
        }
    }

    fn of(json: &str, most: usize) -> Self {
        let (mut rest, mut pieces, mut depth, mut room) = (json.trim_ascii(), Vec::<(_, String)>::new(), 0, most);
        let line = |depth| format!("\n{}", "  ".repeat(depth));
        while let Some(first) = rest.bytes().next().filter(|_| room > 0) {
            let (token, after) = rest.split_at(token_length(rest));
            rest = after.trim_ascii_start();
            let (class, mut text) = match first {
                b'{' | b'[' if rest.starts_with(['}', ']']) => {
                    let (close, after) = rest.split_at(1);
                    rest = after.trim_ascii_start();
                    ("", format!("{token}{close}"))
                }
                b'{' | b'[' => {
                    depth += 1;
                    ("", format!("{token}{}", line(depth)))
                }
                b'}' | b']' => {
                    depth -= 1;
                    ("", line(depth) + token)
                }
                b',' => ("", format!(",{}", line(depth))),
                b':' => ("", ": ".into()),
                b'"' if rest.starts_with(':') => ("key", token.into()),
                b'"' => ("text", token.into()),
                _ => ("literal", token.into()),
            };
            if text.len() > room && !class.is_empty() {
                text.truncate(text.floor_char_boundary(room));
                // A new string, since `text` has the capacity of the whole token.
                pieces.push((class, format!("{text}…")));
                return Self { pieces, is_cut: true, json_bytes: json.len() };
            }
            room = room.saturating_sub(text.len());
            pieces.push((class, text));
        }
        Self { pieces, is_cut: !rest.is_empty(), json_bytes: json.len() }
    }
}

fn token_length(json: &str) -> usize {
    let mut is_escaped = false;
    let ends_text = |byte: u8| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    };
    match json.as_bytes()[0] {
        b'"' => json.bytes().skip(1).position(ends_text).map_or(json.len(), |index| index + 2),
        b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
        _ => {
            json.find(|next: char| matches!(next, ',' | '}' | ']') || next.is_ascii_whitespace()).unwrap_or(json.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(json: &str, most: usize) -> (String, bool) {
        let Highlighted { pieces, is_cut, .. } = Highlighted::of(json, most);
        (pieces.into_iter().map(|(_, text)| text).collect(), is_cut)
    }

    #[test]
    fn json_is_indented_with_its_digits_and_its_order_kept() {
        let json = r#"{"z \"{":[18446744073709551615 ,1.10,{ }],"a":"\\"}"#;
        let laid_out = "{\n  \"z \\\"{\": [\n    18446744073709551615,\n    1.10,\n    {}\n  ],\n  \"a\": \"\\\\\"\n}";
        assert_eq!(shown(json, 1000), (laid_out.into(), false));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shown("\"ééé\"", 4), ("\"é…".into(), true));
    }
}
