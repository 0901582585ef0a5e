//! Secrets: reading those that a file declares, and keeping them out of what comes back.
//!
//! An error is always masked. In data only a long secret is, since a short one can match an ordinary value by chance.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::Val;
use regex::Regex;

use crate::fault::{Result, Standard};
use crate::json::{self, Inspect};

pub(super) const PREFIX: &str = "DORMOUSE_SECRET_";
pub(super) const MASK: &str = "***";
/// The fewest characters of a secret that is masked in data.
pub(super) const MIN_MASKED_LENGTH: usize = 16;
/// What an expression makes of a secret counts as one too, unless it is so short that it would match by chance.
const SHORTEST_DERIVED: usize = 8;
/// So does a number in a secret that is a map, where a shorter one is more likely a port.
const SHORTEST_NUMBER: usize = 6;

pub(crate) struct Secrets {
    /// A secret that is a JSON object is a map, and any other is text.
    declared: Vec<(String, Option<Val>)>,
    hidden: Vec<HiddenValue>,
}

/// A secret, a field of one, or a value that was made from one.
struct HiddenValue {
    /// The secret's name, followed by the path of the field.
    path: String,
    /// The value, and then the encodings in which it is likely to be echoed.
    forms: [String; 5],
    is_sent: bool,
}

/// The task has sent a short secret with this name, and its result has the same text as a whole token.
pub(super) struct ReturnedSecret(pub(super) String);

fn variable(name: &str) -> String {
    format!("{PREFIX}{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether the expression `source` has `key` in a path.
fn has_key(source: &str, key: &str) -> bool {
    source.match_indices(key).any(|(index, _)| {
        source[..index].ends_with(['.', '"']) && !source[index + key.len()..].starts_with(is_word_character)
    })
}

/// Whether `text` ends with a word, and not with an escape sequence such as `%3D`, `\n` or a terminal's colour.
fn ends_with_word(text: &str) -> bool {
    const MAX_ESCAPE_LENGTH: usize = 32;
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(%(25)?[[:xdigit:]]{2}|\\[nrt]|\\u[[:xdigit:]]{4}|\x1b\[[0-9;]*m)$").expect("the pattern is valid")
    });
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_ESCAPE_LENGTH))..];
    text.ends_with(is_word_character) && !ESCAPE.is_match(end)
}

/// Whether `token` is in `text`, and is not part of a longer word there.
fn has_token(text: &str, token: &str) -> bool {
    text.match_indices(token).any(|(index, _)| {
        let continues_word = token.starts_with(is_word_character) && ends_with_word(&text[..index]);
        let is_continued =
            token.ends_with(is_word_character) && text[index + token.len()..].starts_with(is_word_character);
        !continues_word && !is_continued
    })
}

fn is_long(form: &str) -> bool {
    form.chars().nth(MIN_MASKED_LENGTH - 1).is_some()
}

/// Longest first, so that a secret which contains another is masked whole.
fn sort_forms<'a>(forms: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut forms = Vec::from_iter(forms.map(String::as_str));
    forms.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
    forms.dedup();
    forms
}

fn replace_forms(text: &str, forms: &[&str]) -> String {
    forms.iter().fold(text.to_owned(), |text, form| text.replace(form, MASK))
}

impl Secrets {
    pub(super) fn read(names: &[String]) -> Self {
        let mut secrets = Self { declared: Vec::new(), hidden: Vec::new() };
        for name in names {
            let text =
                [variable(name).to_uppercase(), variable(name)].into_iter().find_map(|name| std::env::var(name).ok());
            let value = text.map(|text| {
                secrets.hide(name, &text, false);
                let map = json::parse(&text).ok().filter(|value| matches!(value, Val::Obj(_)));
                map.inspect(|map| secrets.hide_fields(name, map)).unwrap_or_else(|| json::text(text))
            });
            secrets.declared.push((name.clone(), value));
        }
        secrets
    }

    fn hide_fields(&mut self, path: &str, value: &Val) {
        match value {
            Val::Num(number) if number.to_string().len() >= SHORTEST_NUMBER => {
                self.hide(path, &number.to_string(), false)
            }
            _ => value.str().into_iter().for_each(|text| self.hide(path, text, false)),
        }
        for (key, field) in value.fields().filter(|(key, _)| *key != "username") {
            self.hide_fields(&format!("{path}.{key}"), field);
        }
        value.items().iter().for_each(|item| self.hide_fields(path, item));
    }

    fn hide(&mut self, path: &str, secret: &str, is_sent: bool) {
        let (secret, quoted) = (secret.trim(), serde_json::Value::from(secret.trim()).to_string());
        let escaped = &quoted[1..quoted.len() - 1];
        let forms = [
            secret.into(),
            escaped.into(),
            escaped.replace('/', "\\/"),
            BASE64_STANDARD.encode(secret),
            super::url_encoding::encode(secret),
        ];
        self.hidden.extend((!secret.is_empty()).then(|| HiddenValue { path: path.into(), forms, is_sent }));
    }

    /// Records that the task sends `text`, which was made from the secret `name`.
    pub(super) fn record_derived(&mut self, name: &str, text: &str) {
        self.hide(name, text, true);
    }

    /// Records that the task sends `text`, and returns the path of a secret that it contains.
    pub(super) fn record_sent(&mut self, text: &str) -> Option<String> {
        // A short value can be part of a long one by chance. That is not so for a map and its fields.
        let long_forms =
            self.hidden.iter().flat_map(|hidden| &hidden.forms).filter(|form| is_long(form) && !form.starts_with('{'));
        let (remainder, mut path) = (replace_forms(text, &sort_forms(long_forms)), None);
        let is_in_text = |form: &String| if is_long(form) { text.contains(form) } else { has_token(&remainder, form) };
        for hidden in self.hidden.iter_mut().filter(|hidden| hidden.forms.iter().any(is_in_text)) {
            hidden.is_sent = true;
            path.get_or_insert_with(|| hidden.path.clone());
        }
        path
    }

    /// Records that the task sends `value`, which the expression `source` has made from `$secrets`.
    pub(crate) fn record_expression(&mut self, source: &str, value: &Val) {
        let mut path = self.record_sent(&value.plain(usize::MAX).unwrap_or_default());
        // The expression may have encoded a secret in a way that the receiver reverses.
        for hidden in &mut self.hidden {
            if hidden.path.rsplit('.').next().is_some_and(|key| has_key(source, key)) {
                hidden.is_sent = true;
                path.get_or_insert_with(|| hidden.path.clone());
            }
        }
        if let Some(text) = value.str().filter(|text| text.len() >= SHORTEST_DERIVED && !self.is_username(text)) {
            self.record_derived(path.as_deref().unwrap_or("$secrets"), text);
        }
    }

    pub(super) fn clear_sent(&mut self) {
        self.hidden.iter_mut().for_each(|hidden| hidden.is_sent = false);
    }

    /// Whether this is the `username` of a secret, which is none itself.
    fn is_username(&self, text: &str) -> bool {
        self.declared
            .iter()
            .any(|(_, value)| value.as_ref().and_then(|value| value.field("username")?.str()) == Some(text))
    }

    pub(super) fn get(&self, name: &str) -> Result<Val> {
        let value = self.declared.iter().find(|(declared, _)| declared == name).and_then(|(_, value)| value.clone());
        value.ok_or_else(|| {
            let variable = variable(name).to_uppercase();
            Standard::Authorization
                .fault(format_args!("the secret `{name}` is not set; give the host the variable {variable}"))
        })
    }

    /// `$secrets`. Those that the expression names must be set.
    pub(crate) fn for_expression(&self, source: &str) -> Result<Val> {
        let required = self.declared.iter().filter(|(name, value)| value.is_some() || has_key(source, name));
        Ok(json::object(required.map(|(name, _)| Ok((name, self.get(name)?))).collect::<Result<Vec<_>>>()?))
    }

    /// Masks every secret in an error's text.
    pub(super) fn mask(&self, text: &str) -> String {
        replace_forms(text, &sort_forms(self.hidden.iter().flat_map(|hidden| &hidden.forms)))
    }

    /// Whether a header of the task's own request contains a secret that the task has sent.
    pub(super) fn has_sent_secret(&self, text: &str) -> bool {
        self.hidden
            .iter()
            .filter(|hidden| hidden.is_sent)
            .flat_map(|hidden| &hidden.forms)
            .any(|form| text.contains(form))
    }

    /// Masks the long secrets in data, and rejects data that has a short one which the task has sent.
    pub(super) fn redact_value(&self, value: Val) -> Result<Val, ReturnedSecret> {
        if self.hidden.is_empty() { Ok(value) } else { self.build_redactor().redact_value(&value) }
    }

    /// The same for bytes.
    pub(super) fn redact_bytes(&self, bytes: &[u8]) -> Result<Vec<u8>, ReturnedSecret> {
        self.build_redactor().redact_bytes(bytes)
    }

    fn build_redactor(&self) -> Redactor<'_> {
        let long_forms = sort_forms(self.hidden.iter().flat_map(|hidden| &hidden.forms).filter(|form| is_long(form)));
        Redactor { long_forms, sent: self.hidden.iter().filter(|hidden| hidden.is_sent).collect() }
    }
}

struct Redactor<'a> {
    long_forms: Vec<&'a str>,
    sent: Vec<&'a HiddenValue>,
}

impl Redactor<'_> {
    fn redact_text(&self, text: &str) -> Result<String, ReturnedSecret> {
        let text = replace_forms(text, &self.long_forms);
        match self.sent.iter().find(|hidden| hidden.forms.iter().any(|form| has_token(&text, form))) {
            Some(hidden) => Err(ReturnedSecret(hidden.path.clone())),
            None => Ok(text),
        }
    }

    fn redact_bytes(&self, bytes: &[u8]) -> Result<Vec<u8>, ReturnedSecret> {
        let mut redacted = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            redacted.extend([self.redact_text(chunk.valid())?.as_bytes(), chunk.invalid()].concat());
        }
        Ok(redacted)
    }

    fn redact_value(&self, value: &Val) -> Result<Val, ReturnedSecret> {
        match value {
            Val::TStr(text) => self.redact_bytes(text).map(Val::utf8_str),
            Val::Num(number) if self.long_forms.contains(&&*number.to_string()) => Ok(json::text(MASK)),
            Val::Num(number) => self.redact_text(&number.to_string()).map(|_| value.clone()),
            Val::Arr(items) => items.iter().map(|item| self.redact_value(item)).collect(),
            Val::Obj(_) => {
                let fields = value.fields().map(|(key, field)| Ok((self.redact_text(key)?, self.redact_value(field)?)));
                fields.collect::<Result<Vec<_>, _>>().map(json::object)
            }
            _ => Ok(value.clone()),
        }
    }
}
