//! What is wrong with a file, and where.

use std::fmt;
use std::path::{Path, PathBuf};

/// How much of a long line is shown on each side of the place.
const SURROUNDINGS: usize = 70;

/// A line and a column, both from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub(crate) usize, pub(crate) usize);

impl Position {
    pub(crate) const START: Self = Self(1, 1);
}

/// The problems of one text, as they are found.
#[derive(Default)]
pub(crate) struct Findings(Vec<(Position, bool, String)>);

impl Findings {
    pub(crate) fn error(&mut self, at: Position, message: impl Into<String>) {
        self.0.push((at, false, message.into()));
    }

    pub(crate) fn warning(&mut self, at: Position, message: impl Into<String>) {
        self.0.push((at, true, message.into()));
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.0.iter().any(|(_, is_warning, _)| !is_warning)
    }

    /// In the file's order. What an alias repeats is told once.
    pub(crate) fn into_problems(mut self, path: &Path, text: &str) -> Vec<Problem> {
        self.0.sort();
        self.0.dedup();
        let lines: Vec<_> = text.lines().collect();
        let left_out = self.0.split_off(self.0.len().min(Problem::MOST));
        let rest = left_out.first().map(|(at, ..)| {
            let are_warnings = left_out.iter().all(|(_, is_warning, _)| *is_warning);
            (*at, are_warnings, format!("{} more problems, from here on, are not listed", left_out.len()))
        });
        let problem = |(Position(line, column), is_warning, message): (Position, bool, String)| {
            let (hidden, source) = (column.saturating_sub(SURROUNDINGS + 1), lines.get(line - 1).unwrap_or(&""));
            // One character for one, so that the caret lines up and nothing drives the terminal.
            let shown =
                source.chars().skip(hidden).take(2 * SURROUNDINGS).map(|c| if c.is_control() { ' ' } else { c });
            let (path, source_line, caret) = (path.to_owned(), shown.collect(), column - hidden);
            let message = message.replace(char::is_control, " ");
            Problem { path, line, column, message, is_warning, source_line, caret }
        };
        self.0.into_iter().chain(rest).map(problem).collect()
    }
}

/// A mistake in a file, or something in it that deserves a warning. It prints with the line that it is about.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub path: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// The column, from 1.
    pub column: usize,
    /// What is wrong, and what to do.
    pub message: String,
    /// Whether the file runs all the same.
    pub is_warning: bool,
    /// The line's text, or of a long line the part around the column.
    pub source_line: String,
    #[serde(skip)]
    caret: usize,
}

impl Problem {
    /// The most that are listed for one file.
    const MOST: usize = 500;

    /// An error that is about the whole file.
    pub(crate) fn of_file(path: &Path, message: impl Into<String>) -> Self {
        let (path, message) = (path.to_owned(), message.into());
        Self { path, line: 1, column: 1, message, is_warning: false, source_line: String::new(), caret: 1 }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, line, column, message, source_line, caret, .. } = self;
        write!(f, "{}:{line}:{column}: {message}", path.display())?;
        if source_line.is_empty() {
            return Ok(());
        }
        write!(f, "\n{line:>5} | {source_line}\n{:>5} | {:>caret$}", "", "^")
    }
}

/// A file that cannot be used, with everything that was found in it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", Vec::from_iter(problems.iter().map(Problem::to_string)).join("\n"))]
#[non_exhaustive]
pub struct InvalidFile {
    /// Its errors and warnings, in the file's order.
    pub problems: Vec<Problem>,
}

impl From<Problem> for InvalidFile {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

/// "; did you mean `x`?", or else a list of what there is.
pub(crate) fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let (typed, known) = (typed.chars().take(64).collect::<String>().to_lowercase(), Vec::from_iter(known));
    let distance = |name: &str| strsim::damerau_levenshtein(&typed, &name.to_lowercase());
    match known.iter().take(256).map(|name| (distance(name), name)).min() {
        Some((distance, name)) if distance <= typed.len().div_ceil(3) => format!("; did you mean `{name}`?"),
        Some(_) => format!("; use one of: {}", known[..known.len().min(LISTED)].join(", ")),
        None => String::new(),
    }
}
