//! Keeps what workflows log under the target `captured`, with the spans around it.

use std::io;

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Lines;

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.lock().push(String::from_utf8_lossy(line).trim_end().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Also prints whatever `RUST_LOG` asks for.
pub(crate) fn capture() {
    let is_kept = filter_fn(|item| item.target() == "captured" || item.is_span() && *item.level() <= Level::INFO);
    let kept = fmt::layer().with_writer(|| Lines).with_ansi(false).without_time().with_filter(is_kept);
    let printed = fmt::layer().with_writer(io::stderr).with_filter(EnvFilter::from_default_env());
    tracing_subscriber::registry().with(kept).with(printed).init();
}

pub(crate) fn lines_with(text: &str) -> Vec<String> {
    LINES.lock().iter().filter(|line| line.contains(text)).cloned().collect()
}
