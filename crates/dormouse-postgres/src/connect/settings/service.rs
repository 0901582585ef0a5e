//! Reads a section of the connection service file. Errors never quote its lines, which may contain a password.

use std::path::Path;

use super::names::{find_name, suggest_name};
use crate::passfile::read_text_file;

/// Returns the parameters of the first section named `service` in order, or `None` if there is no such section.
pub(super) fn read_service(path: &Path, service: &str) -> Result<Option<Vec<(&'static str, String)>>, String> {
    let bytes =
        read_text_file(path).map_err(|error| format!("the service file {} cannot be read: {error}", path.display()))?;
    let header = format!("[{service}]");
    let mut lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(header.as_bytes())) {
        return Ok(None);
    }
    let section = lines.take_while(|(line, _)| !line.starts_with(b"["));
    let settings = section.filter(|(line, _)| !line.is_empty() && !line.starts_with(b"#"));
    let parameters = settings.map(|(line, line_number)| {
        parse_line(line)
            .map_err(|problem| format!("line {line_number} of the service file {} {problem}", path.display()))
    });
    parameters.collect::<Result<_, _>>().map(Some)
}

fn parse_line(line: &[u8]) -> Result<(&'static str, String), String> {
    let line = str::from_utf8(line).ok().filter(|line| !line.contains(['\0', '\r']));
    let line = line.ok_or("is not UTF-8 text with LF or CRLF line endings")?;
    if line.starts_with("ldap") {
        return Err("is an LDAP lookup, which is not supported".into());
    }
    let (name, value) = line.split_once('=').ok_or("is not of the form name=value")?;
    match find_name(name) {
        Some(name @ ("service" | "servicefile" | "schema" | "reply_timeout")) => {
            Err(format!("sets `{name}`, which is not allowed there; set it in the URL"))
        }
        Some(name) => Ok((name, value.to_owned())),
        None if find_name(name.trim()).is_some() => Err("has a space before `=`; write name=value".into()),
        None => Err(format!("has an unknown parameter; {}correct it or remove it", suggest_name(name))),
    }
}
