//! Copies a host's output to the service's log.

use std::fs::File;
use std::io;
use std::path::Path;

use dormouse::store::Name;
use rustix::fs::{CWD, Mode};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

/// A longer line is logged in pieces.
const LINE_BYTES: u64 = 16 << 10;

/// Makes a pipe in `folder`, and returns the end for the host's stdout and stderr with the future that logs it.
///
/// The host's end is open for reading too. Otherwise, were the service killed, a `println!` in a step that is draining
/// would panic on the broken pipe and suspend its instance.
pub(super) fn capture(folder: &Path, application: Name) -> io::Result<(File, impl Future<Output = ()> + use<>)> {
    let path = folder.join("output");
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
    let hosts_end = File::options().read(true).write(true).open(&path)?;
    let mut output = BufReader::new(pipe::OpenOptions::new().open_receiver(&path)?);
    let log = async move {
        let mut line = Vec::new();
        while (&mut output).take(LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
            let text = String::from_utf8_lossy(&line);
            let text = text.trim_end().replace(|letter: char| letter.is_control() && letter != '\t', "\u{fffd}");
            tracing::info!(target: "host", "[{application}] {text}");
            line.clear();
        }
    };
    Ok((hosts_end, log))
}
