//! Shows a workflow file's tasks on stderr as they run.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use dormouse::secs;
use dormouse_files::{Progress, Stage};
use dormouse_forms::words;

/// A task in a loop is shown this many times, and from then on at most once a second.
const SHOWN_IN_FULL: u64 = 100;

/// A task's pointer, and what has happened to it.
type News = (String, std::mem::Discriminant<Stage<'static>>);

pub(crate) struct Narrator {
    root: String,
    /// How often each has come, and when it was last shown.
    tasks: Mutex<HashMap<News, (u64, Instant)>>,
}

impl Narrator {
    /// For the instance with this id, and its children.
    pub(crate) fn new(root: &str) -> Self {
        Self { root: root.into(), tasks: Mutex::default() }
    }

    pub(crate) fn tell(&self, progress: &Progress) {
        let (kind, news) = match progress.stage {
            Stage::Skipped => (Stage::Skipped, " is skipped".into()),
            Stage::Failed(error) => (Stage::Failed(""), format!(" failed: {}", dormouse::store::excerpt(error, 300))),
            Stage::Retrying(delay) => (Stage::Retrying(delay), format!(" tries again in {}", words::duration(delay))),
            _ => (Stage::Started, String::new()),
        };
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, shown_at) =
            tasks.entry((progress.pointer.into(), std::mem::discriminant(&kind))).or_insert((0, Instant::now()));
        *count += 1;
        if *count > SHOWN_IN_FULL && shown_at.elapsed() < secs(1) {
            return;
        }
        *shown_at = Instant::now();
        let times = if *count > 1 && news.is_empty() { format!(" ({count})") } else { String::new() };
        let child = if progress.instance == self.root { String::new() } else { format!("{}: ", progress.instance) };
        super::note(&format!("{}{child}{}{times}{news}", "  ".repeat(progress.depth), progress.task));
    }
}
