//! PostgreSQL's password file. Errors never quote its lines.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_SIZE: u64 = 1 << 20;

/// Returns the password on the first matching line, or the reason why there is none.
pub(crate) fn read_password(
    path: &Path,
    host_names: &[String],
    port: u16,
    database: &str,
    user: &str,
) -> Result<Vec<u8>, String> {
    let describe = |problem: &str| format!("the password file {} {problem}", path.display());
    let bytes = read_text_file(path).map_err(|error| describe(&format!("cannot be read: {error}")))?;
    #[cfg(unix)]
    if !fs::metadata(path).is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 == 0) {
        return Err(describe("is ignored because other users have access to it; set its mode to 600"));
    }
    let host_names = Vec::from_iter(host_names.iter().map(String::as_str));
    find_password(&bytes, [&host_names, &[&port.to_string()], &[database], &[user]])
        .ok_or_else(|| describe("has no password for this host, port, database and user"))
}

/// Reads a small configuration file, without its UTF-8 byte-order mark.
pub(crate) fn read_text_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(io::Error::other("it is encoded in UTF-16; save it as UTF-8"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// `expected` has the accepted values of the host, the port, the database and the user.
fn find_password(text: &[u8], expected: [&[&str]; 4]) -> Option<Vec<u8>> {
    let mut lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.starts_with(b"#"));
    let password = lines.find_map(|mut line| {
        for values in expected {
            let is_wildcard = line.starts_with(b"*:");
            let (field, remainder) = split_field(line);
            line = remainder.filter(|_| is_wildcard || values.iter().any(|value| value.as_bytes() == field))?;
        }
        Some(split_field(line).0)
    });
    password.filter(|password| !password.is_empty())
}

/// Returns the unescaped text before the first colon, and the text after that colon if there is one.
fn split_field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match line {
            [] => return (field, None),
            [b':', remainder @ ..] => return (field, Some(remainder)),
            [b'\\', byte, remainder @ ..] | [byte, remainder @ ..] => {
                field.push(*byte);
                line = remainder;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_for_user(text: &str, user: &str) -> Option<String> {
        let password = find_password(text.as_bytes(), [&["db"], &["5432"], &["shop"], &[user]]);
        password.map(|password| String::from_utf8(password).unwrap())
    }

    #[test]
    fn the_first_complete_matching_line_gives_the_password() {
        let text = "#*:*:*:*:comment\r\ndb:5432:shop:short\r\n\r\ndb:5432:shop:bob:his\r\ndb:*:*:ann:a\\:b\\\\c\r\n*:*:*:*:any";
        assert_eq!(find_for_user(text, "ann").unwrap(), r"a:b\c");
        assert_eq!(find_for_user(text, "short").unwrap(), "any");
        assert_eq!(find_for_user("db:5433:shop:bob:his", "bob"), None);
    }

    #[test]
    fn a_password_ends_at_a_colon_and_an_escaped_asterisk_is_literal() {
        assert_eq!(find_for_user("*:*:*:*:first:second", "ann").unwrap(), "first");
        assert_eq!(find_for_user("*:*:*:\\*:literal", "ann"), None);
        assert_eq!(find_for_user("*:*:*:\\*:literal", "*").unwrap(), "literal");
    }
}
