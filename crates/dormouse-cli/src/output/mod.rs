//! Printing. Results go to stdout and all else to stderr, and no text reaches either without being escaped here.

mod escape;
mod narrator;
mod progress;
mod table;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::pin::pin;

use console::{Term, style};
use dormouse::store::Clock;
pub(crate) use dormouse_forms::words::instances;
use futures::{Stream, TryStreamExt};
pub(crate) use narrator::Narrator;
pub(crate) use progress::Progress;
use serde::Serialize;
use table::Screen;
pub(crate) use table::{Cell, Table};

use crate::error::{Error, Result};

/// A longer table is laid out in parts, so that its memory is bounded.
const TABLE_ROWS: usize = 1000;

/// Standard output.
pub(crate) struct Output {
    stdout: BufWriter<Stdout>,
    is_json: bool,
    screen: Screen,
}

impl Output {
    pub(crate) fn new(is_json: bool) -> Self {
        let width = io::stdout().is_terminal().then(|| Term::stdout().size().1);
        let screen = Screen { width, has_colour: console::colors_enabled(), clock: Clock::system() };
        Self { stdout: BufWriter::new(io::stdout()), is_json, screen }
    }

    /// Stored times come from the store's clock, which may not agree with this machine's.
    pub(crate) fn tell_time_by(&mut self, clock: &Clock) {
        self.screen.clock = clock.clone();
    }

    pub(crate) fn is_json(&self) -> bool {
        self.is_json
    }

    /// Whether a person is reading, and not a program.
    pub(crate) fn is_for_a_person(&self) -> bool {
        self.screen.width.is_some() && !self.is_json
    }

    /// Prints `value` under `--json`, and otherwise `sentence`.
    pub(crate) fn result(&mut self, value: &impl Serialize, sentence: &str) -> Result {
        if self.is_json { self.json(value) } else { self.write(&escape::line(sentence)) }
    }

    /// Prints a value as one line of JSON.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result {
        let json = serde_json::to_string(value).map_err(|error| Error::Write(error.into()))?;
        self.write(&escape::json(&json))
    }

    /// Prints an id in the form that `-` reads.
    pub(crate) fn id(&mut self, id: &str) -> Result {
        self.write(&escape::id(id))
    }

    /// The id of the instance that a command has made.
    pub(crate) fn new_id(&mut self, id: &str) -> Result {
        if self.is_json() { self.json(&serde_json::json!({"id": id})) } else { self.id(id) }
    }

    /// Prints text that this program wrote, such as a shell script.
    pub(crate) fn verbatim(&mut self, text: &[u8]) -> Result {
        self.stdout.write_all(text).map_err(Error::Write)
    }

    /// Prints each label beside its value, and leaves out the empty ones.
    pub(crate) fn record(&mut self, fields: Vec<(&str, Cell)>) -> Result {
        self.write(&table::record(fields, &self.screen))
    }

    /// Prints items as JSON Lines, or as the rows of a table. Returns how many there were.
    pub(crate) async fn listing<T: Serialize, E: Into<Error>>(
        &mut self,
        items: impl Stream<Item = Result<T, E>>,
        table: Table,
        row: impl Fn(T) -> Vec<Cell>,
    ) -> Result<usize> {
        let (mut items, mut rows, mut count) = (pin!(items.map_err(Into::into)), Vec::new(), 0);
        while let Some(item) = items.try_next().await? {
            if self.is_json {
                self.json(&item)?;
            } else {
                if rows.len() == TABLE_ROWS {
                    self.write(&table.part(std::mem::take(&mut rows), count == TABLE_ROWS, &self.screen))?;
                }
                rows.push(row(item));
            }
            count += 1;
        }
        match rows.len() {
            0 => {}
            all if all == count => self.write(&table.whole(rows, &self.screen))?,
            _ => self.write(&table.part(rows, false, &self.screen))?,
        }
        // So that a note which follows comes after it.
        self.flush()?;
        Ok(count)
    }

    /// Tells a person why nothing was printed. To a program, no lines say it well enough.
    pub(crate) fn nothing(&self, why: &str) {
        if self.is_for_a_person() {
            note(why);
        }
    }

    pub(crate) fn flush(&mut self) -> Result {
        self.stdout.flush().map_err(Error::Write)
    }

    fn write(&mut self, safe: &str) -> Result {
        writeln!(self.stdout, "{safe}").map_err(Error::Write)
    }
}

/// Says something on stderr.
pub(crate) fn note(message: &str) {
    to_stderr(format_args!("{}", escape::line(message)));
}

/// Says on stderr that something is amiss, though the command goes on.
pub(crate) fn warning(message: &str) {
    to_stderr(format_args!("{} {}", style("warning:").for_stderr().yellow().bold(), escape::line(message)));
}

/// Shows a mistake in a file, with its line.
pub(crate) fn problem(problem: &dormouse_files::Problem) {
    let label = if problem.is_warning { style("warning:").yellow() } else { style("error:").red() };
    to_stderr(format_args!("{} {}", label.for_stderr().bold(), escape::lines(&problem.to_string())));
}

/// Says on stderr why the command failed.
pub(crate) fn error(message: &str) {
    to_stderr(format_args!("{} {}", style("error:").for_stderr().red().bold(), escape::lines(message)));
}

/// Sends the log to stderr, at this level unless `DORMOUSE_LOG` gives another.
pub(crate) fn start_log(level: &str) {
    let filter = tracing_subscriber::EnvFilter::try_from_env("DORMOUSE_LOG").unwrap_or_else(|_| level.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(io::stderr);
    // A program that embeds the command may have a log of its own.
    let _ = log.with_ansi(io::stderr().is_terminal()).try_init();
}

fn to_stderr(safe: std::fmt::Arguments) {
    // If stderr is closed, there is nowhere to say so.
    let _ = io::stderr().write_all(format!("{safe}\n").as_bytes());
}
