//! Where the access tokens come from: the environment, or a file that only this user can read.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dormouse_server::Token;

use crate::error::{Error, Result};
use crate::output;

pub(super) const TOKEN: &str = "DORMOUSE_TOKEN";
pub(super) const READ_TOKEN: &str = "DORMOUSE_READ_TOKEN";
/// A shorter token could be guessed.
const SOUND_LENGTH: usize = 16;

pub(super) fn from_environment(name: &str) -> Result<Option<Token>> {
    let Some(secret) = std::env::var_os(name) else { return Ok(None) };
    let token = Token::new(&secret.to_string_lossy()).map_err(|cause| Error::Usage(format!("{name}: {cause}")))?;
    if secret.len() < SOUND_LENGTH {
        tracing::warn!("{name} could be guessed; give it at least {SOUND_LENGTH} random characters");
    }
    Ok(Some(token))
}

/// The token in the file, which is made if there is none. It says how to log in at `address`.
pub(super) fn kept(file: &Path, mut address: SocketAddr) -> Result<Token> {
    let path = std::path::absolute(file).unwrap_or_else(|_| file.into());
    let refusal = |cause: &dyn std::fmt::Display| {
        Error::Usage(format!("cannot keep the token in {}: {cause}; or set {TOKEN}, or --token-file", path.display()))
    };
    let secret = kept_secret(&path).map_err(|cause| refusal(&cause))?;
    let token = Token::new(&secret).map_err(|cause| refusal(&cause))?;
    tracing::info!("the token is in {}", path.display());
    // Anywhere but on a terminal, stderr is a log.
    if io::stderr().is_terminal() {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let secret = String::from_iter(form_urlencoded::byte_serialize(secret.as_bytes()));
        output::note(&format!("log in at http://{address}/login?token={secret}"));
    }
    Ok(token)
}

fn kept_secret(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        // It is private from the start, and appears whole. Of two services that start together, one wins.
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        writeln!(draft, "{}", faster_hex::hex_string(&random))?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
    }
    let file = File::open(path)?;
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "other users have access to it; run `chmod 600` on it, or delete it for a new token",
        ));
    }
    Ok(io::read_to_string(file.take(4096))?.trim_start_matches('\u{feff}').trim().into())
}
