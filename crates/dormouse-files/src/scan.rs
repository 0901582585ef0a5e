//! The workflow files in a folder, and how they change.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dormouse::{millis, secs};

use crate::file::{self, WorkflowFile};
use crate::problem::Problem;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// A file that changed more lately may be half written, and half a workflow is often a valid one.
const SETTLED: Duration = millis(100);
/// A file can change again within the grain of its file system's clock, so for this long its time proves nothing.
const CLOCK_GRAIN: Duration = secs(3);

#[derive(Default)]
pub(crate) struct Scanner {
    entries: BTreeMap<PathBuf, Entry>,
    has_scanned: bool,
}

#[derive(Default)]
struct Entry {
    /// Its time and size, once those can be trusted to show the next change.
    stamp: Option<(SystemTime, u64)>,
    contents: Option<Result<Vec<u8>, Problem>>,
    /// Its last sound version.
    file: Option<WorkflowFile>,
    is_broken: bool,
    was_missing: bool,
}

/// What one look at the folder found that the last did not.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) has_changed: bool,
    pub(crate) problems: Vec<Problem>,
}

fn is_workflow_file(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

impl Scanner {
    /// It blocks.
    pub(crate) fn scan(&mut self, folder: &Path) -> io::Result<News> {
        let (mut news, mut present) = (News::default(), BTreeMap::new());
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            if let Some(metadata) =
                is_workflow_file(&path).then(|| path.metadata().ok()).flatten().filter(|found| found.is_file())
            {
                present.insert(path, (metadata.modified()?, metadata.len()));
            }
        }
        // Some editors save by removing the file first, so it must be missed twice.
        self.entries.retain(|path, entry| {
            let is_missing = !present.contains_key(path);
            let is_gone = std::mem::replace(&mut entry.was_missing, is_missing) && is_missing;
            news.has_changed |= is_gone;
            !is_gone
        });
        for (path, stamp) in present {
            let age = stamp.0.elapsed().unwrap_or(Duration::MAX);
            if age >= SETTLED || !self.has_scanned {
                let entry = self.entries.entry(path.clone()).or_default();
                if entry.stamp != Some(stamp) {
                    entry.stamp = (age > CLOCK_GRAIN).then_some(stamp);
                    entry.read(&path, &mut news);
                }
            }
        }
        self.has_scanned = true;
        if news.has_changed {
            news.problems.extend(self.choose().1);
        }
        Ok(news)
    }

    pub(crate) fn files(&self) -> Vec<WorkflowFile> {
        self.choose().0
    }

    pub(crate) fn broken(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|(_, entry)| entry.is_broken).map(|(path, _)| path.as_path())
    }

    /// Files may share a name if they are versions of one workflow. Otherwise the first by path has it.
    fn choose(&self) -> (Vec<WorkflowFile>, Vec<Problem>) {
        let (mut chosen, mut clashes) = (HashMap::<&str, Vec<&WorkflowFile>>::new(), Vec::new());
        for file in self.entries.values().filter_map(|entry| entry.file.as_ref()) {
            let (namesakes, new) = (chosen.entry(file.name()).or_default(), &file.definition);
            let clashes_with = |other: &&&WorkflowFile| {
                other.definition.version == new.version || other.definition.namespace != new.namespace
            };
            match namesakes.iter().find(clashes_with) {
                None => namesakes.push(file),
                Some(other) => {
                    let cause = format!(
                        "{} defines `{}` already; give this file another name or version",
                        other.path().display(),
                        new.name
                    );
                    clashes.push(Problem::of_file(file.path(), cause));
                }
            }
        }
        let mut files: Vec<_> = chosen.into_values().flatten().cloned().collect();
        files.sort_by(|a, b| a.path().cmp(b.path()));
        (files, clashes)
    }
}

impl Entry {
    fn read(&mut self, path: &Path, news: &mut News) {
        let contents = file::contents(path);
        self.stamp = self.stamp.filter(|_| contents.is_ok());
        if self.contents.replace(contents.clone()).as_ref() == Some(&contents) {
            return;
        }
        let parsed = contents.map_err(Into::into).and_then(|contents| WorkflowFile::parse(path, &contents));
        (self.is_broken, news.has_changed) = (parsed.is_err(), true);
        match parsed {
            Ok(file) => news.problems.extend_from_slice(self.file.insert(file).warnings()),
            Err(invalid) => news.problems.extend(invalid.problems),
        }
    }
}
