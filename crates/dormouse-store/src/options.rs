//! The settings of one handle to a store.

use std::time::Duration;

use crate::{Attributes, Clock, NewSignal, Result, StoreError};

/// How a store is opened and run. Change the fields of the default:
///
/// ```
/// let mut options = dormouse_store::StoreOptions::default();
/// options.limits.payload_bytes = 1 << 20;
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StoreOptions {
    /// Whether a store that does not exist is created. Default: yes.
    pub create: bool,
    /// Whether the schema of an older release is migrated. If not, such a store can only be read. Default: yes.
    pub migrate: bool,
    /// Whether a [`Registry`](crate::Registry) opens an unfinished copy, so that it can be copied to again. Default: no.
    pub unfinished: bool,
    /// How often the store looks for work that no wake-up hint announced. Default: 500 ms.
    pub detection_period: Duration,
    /// The most commands that one fetch returns. Default: 10.
    pub command_batch: usize,
    /// How long a fetched command stays locked. Default: 65 s.
    pub command_lock: Duration,
    /// The failed attempts after which a command moves to the error log. Default: 5.
    pub command_attempts: u32,
    /// What is refused as too large.
    pub limits: Limits,
    /// Replaces the backend's clock, for tests.
    pub clock: Option<Clock>,
    /// Runs the store's tasks here and not on a thread of its own, for tests that pause time. Code that blocks this
    /// runtime then holds up commits and leases.
    pub runtime: Option<tokio::runtime::Handle>,
    /// The name that this machine goes by. Default: its host name.
    pub machine: String,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            create: true,
            migrate: true,
            unfinished: false,
            detection_period: Duration::from_millis(500),
            command_batch: 10,
            command_lock: Duration::from_secs(65),
            command_attempts: 5,
            limits: Limits::default(),
            clock: None,
            runtime: None,
            machine: gethostname::gethostname().to_string_lossy().into_owned(),
        }
    }
}

impl StoreOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let zero = [
            ("detection_period", self.detection_period.is_zero()),
            ("command_batch", self.command_batch == 0),
            ("command_lock", self.command_lock.is_zero()),
            ("command_attempts", self.command_attempts == 0),
            ("limits.unread_signals", self.limits.unread_signals == 0),
        ];
        if let Some((name, _)) = zero.iter().find(|(_, is_zero)| *is_zero) {
            return Err(StoreError::Invalid(format!("the store option `{name}` must be more than zero")));
        }
        if self.limits.json_depth > Limits::DEEPEST_DECODABLE {
            let most = Limits::DEEPEST_DECODABLE;
            return Err(StoreError::Invalid(format!("the store option `limits.json_depth` can be at most {most}")));
        }
        self.limits.check_name("the machine's name", &self.machine)
    }
}

/// Sizes past which a request is refused, and how much history is kept.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limits {
    /// The JSON text of one input, output, step result or signal. Default: 16 MiB.
    pub payload_bytes: usize,
    /// How deep JSON may nest, up to 127. Default: 100.
    pub json_depth: usize,
    /// The length of an id, a name or a text attribute. Default: 256 bytes.
    pub name_bytes: usize,
    /// Attributes on one instance. Default: 64.
    pub attributes: usize,
    /// Unread signals and events in one instance's inbox. Default: 100,000.
    pub unread_signals: u64,
    /// How many of an instance's newest records stay readable as its history. Default: 10,000.
    pub history_records: u64,
    /// How many bytes of them, if that is fewer records. Default: 8 MiB.
    pub history_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload_bytes: 16 << 20,
            json_depth: 100,
            name_bytes: 256,
            attributes: 64,
            unread_signals: 100_000,
            history_records: 10_000,
            history_bytes: 8 << 20,
        }
    }
}

impl Limits {
    /// `serde_json` refuses anything deeper, to protect the stack.
    const DEEPEST_DECODABLE: usize = 127;

    /// Refuses an id or name that is empty, too long, or holds a control character. `what` names it in the error.
    pub fn check_name(&self, what: &str, name: &str) -> Result<()> {
        self.check_text(what, name)?;
        if name.is_empty() {
            return Err(StoreError::Invalid(format!("{what} is empty; give it at least one character")));
        }
        if name.chars().any(char::is_control) {
            return Err(StoreError::Invalid(format!("{what}, {name:?}, holds a control character; remove it")));
        }
        Ok(())
    }

    pub(crate) fn check_text(&self, what: &str, text: &str) -> Result<()> {
        if text.len() <= self.name_bytes {
            return Ok(());
        }
        Err(StoreError::OverLimit {
            what: format!("{what}, at {} bytes,", text.len()),
            limit: format!("{} bytes", self.name_bytes),
            setting: "name_bytes",
        })
    }

    /// Refuses an id or attributes that a new instance cannot have.
    pub fn check_instance(&self, id: &str, attributes: &Attributes) -> Result<()> {
        self.check_name("the instance's id", id)?;
        self.check_attribute_count(attributes.len())?;
        attributes.iter().try_for_each(|(name, value)| value.check(name, self))
    }

    /// Refuses a signal whose addressee, name, source or key is malformed.
    pub fn check_signal(&self, signal: &NewSignal) -> Result<()> {
        self.check_name("the instance's id", &signal.to)?;
        self.check_name("the signal's name", &signal.name)?;
        signal.source.iter().try_for_each(|source| self.check_name("the signal's source", source))?;
        signal.key.iter().try_for_each(|key| self.check_name("the signal's key", key))
    }

    /// Refuses more attributes than one instance may have.
    pub fn check_attribute_count(&self, count: usize) -> Result<()> {
        if count <= self.attributes {
            return Ok(());
        }
        Err(StoreError::OverLimit {
            what: format!("a set of {count} attributes"),
            limit: format!("{} an instance", self.attributes),
            setting: "attributes",
        })
    }

    /// The refusal of a payload that is too large.
    pub fn payload_too_large(&self) -> StoreError {
        let limit = match self.payload_bytes {
            bytes if bytes % (1 << 20) == 0 => format!("{} MiB", bytes >> 20),
            bytes => format!("{bytes} bytes"),
        };
        StoreError::OverLimit { what: "the payload".into(), limit, setting: "payload_bytes" }
    }
}
