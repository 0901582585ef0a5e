//! Why a command did not do its job, and the exit code that says so.

use std::io;
use std::process::ExitCode;

use dormouse::{ClientError, StoreError};
use dormouse_forms::input::Mistake;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}", .0.to_string().trim_start_matches("error: ").trim_end())]
    Arguments(clap::Error),

    /// Wrong usage that the parser cannot see, or an invalid file or input.
    #[error("{0}")]
    Usage(String),

    /// Some or all of what was asked for is not done.
    #[error("{0}")]
    NotDone(String),

    #[error("{0}")]
    TimedOut(String),

    #[error("{0}")]
    Interrupted(String),

    #[error(transparent)]
    Client(#[from] ClientError),

    #[error("cannot write the result: {0}")]
    Write(#[source] io::Error),

    #[error("cannot start the async runtime: {0}")]
    Runtime(#[source] io::Error),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Client(error.into())
    }
}

impl From<Mistake> for Error {
    fn from(Mistake { field, cause }: Mistake) -> Self {
        Self::Usage(format!("--{}: {cause}", field.replace('_', "-")))
    }
}

impl From<dormouse_files::Error> for Error {
    fn from(error: dormouse_files::Error) -> Self {
        match error {
            dormouse_files::Error::Client(error) => error.into(),
            dormouse_files::Error::Folder { .. } => Self::Usage(error.to_string()),
            _ => Self::NotDone(error.to_string()),
        }
    }
}

impl Error {
    /// Whether the reader has merely seen enough, as `head` does.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Write(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            // A full inbox is no fault of the signal that finds it so.
            Self::Client(ClientError::Store(StoreError::OverLimit { setting: "unread_signals", .. })) => 1,
            Self::Client(ClientError::Store(StoreError::Invalid(_) | StoreError::OverLimit { .. })) => 2,
            Self::Arguments(_) | Self::Usage(_) => 2,
            Self::TimedOut(_) => 3,
            Self::Interrupted(_) => 130,
            Self::NotDone(_) | Self::Client(_) | Self::Write(_) | Self::Runtime(_) => 1,
        })
    }
}
