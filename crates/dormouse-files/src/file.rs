//! Reading one workflow file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::{Definition, Semantics};
use crate::problem::{Findings, InvalidFile, Problem};
use crate::yaml;
use crate::{jq, read};

/// The most that a file may hold.
const LARGEST: usize = 1 << 20;

/// A workflow file that has been read and checked.
///
/// ```
/// use dormouse_files::WorkflowFile;
///
/// let text = "document: {dsl: 1.0.0, namespace: docs, name: nap, version: 1.0.0}\ndo:\n  - nap: {wiat: PT1S}";
/// let invalid = WorkflowFile::parse("nap.yaml", text.as_bytes()).unwrap_err();
/// assert!(invalid.to_string().contains("nap.yaml:3:11: unknown key `wiat` in task `nap`; did you mean `wait`?"));
/// ```
#[derive(Clone)]
pub struct WorkflowFile {
    path: PathBuf,
    pub(crate) definition: Arc<Definition>,
    warnings: Vec<Problem>,
}

impl WorkflowFile {
    /// Reads and checks a YAML or JSON file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InvalidFile> {
        Self::parse(&path, &contents(path.as_ref())?)
    }

    /// Checks a file's contents. `path` names it in problems, and its folder is where its documents are looked for.
    pub fn parse(path: impl AsRef<Path>, contents: &[u8]) -> Result<Self, InvalidFile> {
        let path = path.as_ref();
        if contents.len() > LARGEST {
            let cause = format!("the file is larger than the limit of {} MiB", LARGEST >> 20);
            return Err(Problem::of_file(path, cause).into());
        }
        let text = yaml::decode(contents).map_err(|cause| Problem::of_file(path, cause))?;
        let mut findings = Findings::default();
        let definition = jq::on_deep_stack(|| {
            read::definition(&yaml::parse(&text, &mut findings)?, &mut findings, Semantics::CURRENT)
        });
        let problems = findings.into_problems(path, &text);
        match definition {
            Some(definition) => Ok(Self { path: path.into(), definition: Arc::new(definition), warnings: problems }),
            None => Err(InvalidFile { problems }),
        }
    }

    /// Where it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its `document.name`, which is the name that the workflow is started by.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// What in it deserves a look, though it runs.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

impl std::fmt::Debug for WorkflowFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WorkflowFile").field("path", &self.path).field("name", &self.name()).finish_non_exhaustive()
    }
}

/// A file's bytes, up to one past the limit.
pub(crate) fn contents(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| Problem::of_file(path, format!("cannot read the file: {error}")))
}
