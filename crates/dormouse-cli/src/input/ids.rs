//! Instance ids from a pipe, one a line.

use std::io::{BufReader, Read};

use dormouse::InstanceId;
use dormouse::store::Limits;

use super::decoded;
use crate::error::{Error, Result};

/// Far more than any id needs. It keeps a wrong file with no line breaks from being read whole.
const LINE_BYTES: usize = 64 << 10;

/// Reads to the end before anything is done, so that a wrong file changes nothing.
pub(crate) fn read_ids(source: impl Read, limits: &Limits) -> Result<Vec<InstanceId>> {
    let (mut ids, mut line, mut number, mut previous) = (Vec::new(), Vec::new(), 1, 0);
    for byte in BufReader::new(decoded(source)).bytes().chain([Ok(b'\n')]) {
        let refusal = |cause| Error::Usage(format!("cannot read an id from line {number} of stdin: {cause}"));
        let byte = byte.map_err(|error| refusal(error.to_string()))?;
        match (std::mem::replace(&mut previous, byte), byte) {
            (b'\r', b'\n') => {}
            (_, b'\r' | b'\n') => {
                ids.extend(id(&line, limits).map_err(refusal)?);
                line.clear();
                number += 1;
            }
            _ if line.len() == LINE_BYTES => return Err(refusal("it is far too long; give one id a line".into())),
            _ => line.push(byte),
        }
    }
    Ok(ids)
}

/// The id on a line, unless it is blank. `list --ids` writes an unusual id as a JSON string.
fn id(line: &[u8], limits: &Limits) -> Result<Option<InstanceId>, String> {
    let line = str::from_utf8(line).map_err(|error| format!("{error}; save it as UTF-8"))?;
    // Files that are joined with `cat` have a byte-order mark in the middle.
    let id: InstanceId = match line.trim_start_matches('\u{feff}').trim() {
        "" => return Ok(None),
        quoted if quoted.starts_with('"') => {
            serde_json::from_str(quoted).map_err(|_| "it starts with a quote, but is not one JSON string")?
        }
        plain => plain.into(),
    };
    limits.check_name("the id", &id).map_err(|error| error.to_string())?;
    Ok(Some(id))
}
