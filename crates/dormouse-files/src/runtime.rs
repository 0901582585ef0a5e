//! What one host gives all of its workflows.

use std::path::PathBuf;
use std::sync::Weak;
use std::time::Duration;

use dormouse::store::Limits;

use crate::effects::{Clients, Documents};
use crate::library::Library;

pub(crate) type Observer = Box<dyn Fn(&Progress) + Send + Sync>;

pub(crate) struct Runtime {
    /// What the paths of documents are relative to.
    pub(crate) folder: PathBuf,
    pub(crate) allows_shell: bool,
    pub(crate) limits: Limits,
    pub(crate) observer: Option<Observer>,
    pub(crate) clients: Clients,
    pub(crate) documents: Documents,
    /// Weak, since the library holds the workflows, and they hold this.
    pub(crate) library: Weak<Library>,
}

/// News of a task, for [`Run::on_progress`](crate::Run::on_progress). A replay gives none.
#[derive(Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The instance, which may be a child of the one that is run.
    pub instance: &'a str,
    /// The task's name.
    pub task: &'a str,
    /// Its place in the file, as a JSON pointer.
    pub pointer: &'a str,
    /// 1 for a task at the top of the file, 2 for one inside that, and so on.
    pub depth: usize,
    /// What has happened.
    pub stage: Stage<'a>,
}

/// What has happened to a task.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Stage<'a> {
    /// It begins.
    Started,
    /// Its `if` is false.
    Skipped,
    /// It has raised this error, which may yet be caught.
    Failed(&'a str),
    /// It is a `try`, and tries again after this long.
    Retrying(Duration),
}
