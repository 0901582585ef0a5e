//! Durable workflows from YAML or JSON files in the Open Workflow Specification 1.0.
//!
//! This is an interpreter on the public API of [`dormouse`]. The `dormouse` command is the usual way to use it, and the
//! manual's page on workflow files describes the language.
//!
//! - [`WorkflowFile`] reads and checks a file.
//! - [`Run`] runs one instance of it.
//! - [`Folder`] hosts a folder of files, and follows their changes.

mod effects;
mod fault;
mod file;
mod folder;
mod follower;
mod interpret;
mod jq;
mod json;
mod library;
mod model;
mod problem;
mod read;
mod run;
mod runtime;
mod scan;
mod schedules;
mod schema;
mod stored;
mod yaml;

pub use file::WorkflowFile;
pub use folder::{Folder, FolderHost, Following};
pub use problem::{InvalidFile, Problem};
pub use run::{Run, Running};
pub use runtime::{Progress, Stage};
pub use yaml::yaml_to_json;

/// Why a folder cannot be hosted, or a file cannot be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder cannot be read.
    #[error("cannot read the folder {}: {cause}", path.display())]
    Folder {
        /// The folder.
        path: std::path::PathBuf,
        /// Why not.
        #[source]
        cause: std::io::Error,
    },
    /// The id belongs to an instance of something else.
    #[error("instance `{id}` exists, and belongs to workflow `{workflow}`, not to this file; choose another id")]
    Taken {
        /// The id.
        id: dormouse::InstanceId,
        /// That instance's workflow.
        workflow: String,
    },
    /// The instance started with a definition that this build cannot run.
    #[error("instance `{id}` started with a definition that this version of Dormouse cannot run: {cause}")]
    Unreadable {
        /// The instance.
        id: dormouse::InstanceId,
        /// What is wrong with it.
        cause: String,
    },
    /// The store refused.
    #[error(transparent)]
    Client(#[from] dormouse::ClientError),
}
