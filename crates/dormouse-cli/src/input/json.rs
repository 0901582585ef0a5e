//! JSON from an argument or a file. It is checked but not converted, so every digit is kept.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use dormouse::store::Limits;

use super::{STDIN, decoded};
use crate::error::{Error, Result};
use crate::view::Json;

pub(crate) fn parse_json(typed: &str) -> Result<Json, String> {
    serde_json::from_str(typed).map_err(|error| {
        format!("it is not JSON: {error}; put text in double quotes, and the whole in single quotes for the shell")
    })
}

/// Reads one value, in JSON or YAML, from a file, or with `-` from stdin. It reads no further than a payload may be long.
pub(crate) fn read_json(path: &Path, limits: &Limits) -> Result<Json> {
    let is_stdin = path == Path::new(STDIN);
    let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
    let refusal = |cause: &dyn std::fmt::Display| Error::Usage(format!("cannot read JSON from {name}: {cause}"));

    let source: Box<dyn Read> = match is_stdin {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(|error| refusal(&error))?),
    };
    let mut bytes = Vec::new();
    decoded(source).take(limits.payload_bytes as u64 + 1).read_to_end(&mut bytes).map_err(|error| refusal(&error))?;
    if bytes.len() > limits.payload_bytes {
        return Err(refusal(&limits.payload_too_large()));
    }
    let text = str::from_utf8(&bytes).map_err(|error| refusal(&format_args!("{error}; save it as UTF-8")))?;
    serde_json::from_str(text).or_else(|error| {
        // Broken JSON is often sound YAML that means something else, so what sets out as JSON is held to it.
        let is_named_yaml =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        if !is_named_yaml && ["//", "/*"].iter().any(|comment| text.trim_start().starts_with(comment)) {
            return Err(refusal(&format_args!("{error}; JSON has no comments, so remove this one")));
        }
        if !is_named_yaml && text.trim_start().starts_with(['{', '[', '"']) {
            return Err(refusal(&error));
        }
        match dormouse_files::yaml_to_json(name.as_ref(), text) {
            Ok(json) if is_named_yaml || json.get().starts_with(['{', '[']) => Ok(json),
            Err(invalid) if is_named_yaml || text.contains(':') => Err(Error::Usage(invalid.to_string())),
            _ => Err(refusal(&error)),
        }
    })
}
