//! An application's own SQL, run in the same transaction as a save.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::{Payload, Saved, Update};

/// Some bodies to run in order, in one transaction of their own.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Work {
    /// The bodies. There is at least one.
    pub bodies: Vec<Body>,
    /// How long they may take together. Past that, nothing is committed.
    pub limit: Duration,
}

impl Work {
    /// Work from its parts.
    pub fn new(bodies: Vec<Body>, limit: Duration) -> Self {
        Self { bodies, limit }
    }

    /// Each body in the form `T`, or the refusal if one has no such form. `database` names the caller in that.
    pub fn written_as<T: Send + Sync + 'static>(&self, database: &str) -> Result<Vec<Arc<T>>, WorkError> {
        let form = |body: &Body| body.forms.iter().find_map(|form| form.clone().downcast().ok());
        let refusal =
            || WorkError::Unsupported(format!("the store is on {database}, and the SQL is not written for that"));
        self.bodies.iter().map(form).collect::<Option<_>>().ok_or_else(refusal)
    }
}

/// A piece of an application's code, in a form for each database that it is written for. Each backend defines its
/// form, and picks it out by type.
#[derive(Debug, Clone, Default)]
pub struct Body {
    forms: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Body {
    /// A body in one form.
    pub fn new(form: impl Any + Send + Sync) -> Self {
        Self { forms: vec![Arc::new(form)] }
    }

    /// Adds the forms of another.
    #[must_use]
    pub fn or(mut self, other: Self) -> Self {
        self.forms.extend(other.forms);
        self
    }
}

/// Why work was not committed. The save that went with it was not made either.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkError {
    /// A body returned this, which only its author understands.
    #[error("its body failed")]
    Failed(Box<dyn Any + Send>),
    /// A body panicked with this.
    #[error("its body panicked")]
    Panicked(Box<dyn Any + Send>),
    /// It ran past its limit.
    #[error("it ran past its limit of {0:?}, and was rolled back")]
    TimedOut(Duration),
    /// A body tried to end the transaction itself.
    #[error("its body tried to commit or roll back, which only the engine may do; return a result or an error instead")]
    Escaped,
    /// The database would not commit it.
    #[error("the database would not commit it: {0}")]
    Refused(String),
    /// This store cannot run it.
    #[error("{0}")]
    Unsupported(String),
}

/// Adds to a save what depends on the last body's result. It may be called more than once, each time on a fresh copy.
pub type Amend = Arc<dyn Fn(&mut Update, &Payload) + Send + Sync>;

/// The reply to work that was committed.
#[derive(Debug, Clone)]
pub struct Worked {
    /// What the last body returned.
    pub output: Payload,
    /// The reply to the save.
    pub saved: Saved,
}
