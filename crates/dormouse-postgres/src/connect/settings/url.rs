//! Parses a connection URL with libpq's grammar, which differs from the URL standard: it has a list of hosts, and `+`
//! and `#` are ordinary characters.
//!
//! No error quotes the URL, because a password that was not escaped can end up in any part of it.

use percent_encoding::percent_decode_str;

use super::names::{find_name, is_quotable, suggest_name};

const ESCAPE_ADVICE: &str = "write any of `@ / ? & = %` in a name or password with percent escapes, as in %40 for `@`";

/// Returns the parameters in order. A later one replaces an earlier one with the same name.
pub(super) fn parse_url(url: &str) -> Result<Vec<(&'static str, String)>, String> {
    let is_scheme = |scheme: &str| ["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let Some((_, text)) = url.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        return Err("the URL does not start with postgres://".into());
    };
    let (credentials, text) = match text[..text.find('/').unwrap_or(text.len())].rfind('@') {
        Some(index) => (&text[..index], &text[index + 1..]),
        None => ("", text),
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    // In `host?password=a@b`, libpq takes `b` for the host. In `ann:1/a@host`, it takes `a@host` for the database.
    if database.contains('@') || credentials.split_once('?').is_some_and(|(_, suffix)| suffix.contains('=')) {
        return Err(format!("the URL has `@` after the host; {ESCAPE_ADVICE}"));
    }
    if database.contains('=') {
        return Err("`dbname` in the URL contains `=`; start the parameters with `?`, or write `=` as %3D".into());
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let components = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let mut parameters = Vec::new();
    for (name, value) in components.into_iter().filter(|(_, value)| !value.is_empty()) {
        parameters.push((name, decode_value(name, value)?));
    }
    let mut may_be_password = query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = parse_pair(pair, may_be_password)?;
        may_be_password |= name.ends_with("password");
        parameters.push((name, value));
    }
    Ok(parameters)
}

fn split_port(text: &str) -> Result<(&str, &str), String> {
    let Some(text) = text.strip_prefix('[') else { return Ok(text.split_once(':').unwrap_or((text, ""))) };
    match text.split_once(']') {
        Some((address, suffix)) if !address.is_empty() && (suffix.is_empty() || suffix.starts_with(':')) => {
            Ok((address, suffix.strip_prefix(':').unwrap_or(suffix)))
        }
        _ => Err("the URL has an invalid IPv6 `host`; write it as in [::1]:5432".into()),
    }
}

fn parse_pair(pair: &str, may_be_password: bool) -> Result<(&'static str, String), String> {
    let Some((name, value)) = pair.split_once('=') else {
        return Err(format!("the URL has a parameter without `=`; {ESCAPE_ADVICE}"));
    };
    let name = percent_decode_str(name).decode_utf8_lossy();
    match (&*name, value) {
        ("ssl", "true") | ("requiressl", "1") => return Ok(("sslmode", "require".into())),
        ("requiressl", "0") => return Ok(("sslmode", "prefer".into())),
        _ => {}
    }
    let Some(name) = find_name(&name) else {
        let suggestion = suggest_name(&name);
        return Err(if may_be_password || !is_quotable(&name) {
            format!("the URL has an unknown parameter, which may be part of a password; {suggestion}{ESCAPE_ADVICE}")
        } else {
            format!("the URL has the unknown parameter `{name}`; {suggestion}correct it or remove it")
        });
    };
    // libpq rejects a second `=` in any value. In these two it is common, and does not indicate a missing `&`.
    if value.contains('=') && !matches!(name, "password" | "options") {
        return Err(format!("`{name}` in the URL contains `=`; separate parameters with `&`, or write `=` as %3D"));
    }
    Ok((name, decode_value(name, value)?))
}

fn decode_value(name: &str, text: &str) -> Result<String, String> {
    let is_escape = |suffix: &str| suffix.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(value) if text.split('%').skip(1).all(is_escape) && !value.contains('\0') => Ok(value.into_owned()),
        _ => Err(format!("`{name}` in the URL has an invalid percent escape; write `%` itself as %25")),
    }
}
