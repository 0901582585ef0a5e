//! The specification's errors.

use std::fmt;

use dormouse::store::excerpt;
use jaq_json::Val;
use serde::{Deserialize, Serialize};

use crate::json;

const STANDARD_HOSTS: [&str; 2] = ["serverlessworkflow.io", "open-workflow-specification.org"];
const DETAIL_BYTES: usize = 16 << 10;

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// The standard types of error.
#[derive(Clone, Copy)]
pub(crate) enum Standard {
    Configuration,
    Validation,
    Expression,
    Authorization,
    Timeout,
    Communication,
    Runtime,
}

impl Standard {
    pub(crate) fn fault(self, detail: impl fmt::Display) -> Fault {
        let (name, status) = match self {
            Self::Configuration => ("Configuration", 400),
            Self::Validation => ("Validation", 400),
            Self::Expression => ("Expression", 400),
            Self::Authorization => ("Authorization", 403),
            Self::Timeout => ("Timeout", 408),
            Self::Communication => ("Communication", 500),
            Self::Runtime => ("Runtime", 500),
        };
        Fault(Box::new(Details {
            kind: format!("https://{}/spec/1.0.0/errors/{}", STANDARD_HOSTS[1], name.to_lowercase()),
            status,
            title: Some(format!("{name} Error")),
            detail: Some(excerpt(&detail.to_string(), DETAIL_BYTES)),
            instance: None,
            retry_after: None,
        }))
    }
}

/// An error that a task raises, as RFC 7807 has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Fault(pub(crate) Box<Details>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Details {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
    /// A JSON pointer to the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<String>,
    /// The seconds that a response's `Retry-After` asks for.
    #[serde(rename = "retryAfter", skip_serializing_if = "Option::is_none")]
    pub(crate) retry_after: Option<u64>,
}

impl Fault {
    pub(crate) fn with_status(mut self, status: u16) -> Self {
        self.0.status = status.into();
        self
    }

    /// Says where it arose, unless that is known.
    pub(crate) fn at(mut self, pointer: &str) -> Self {
        self.0.instance.get_or_insert_with(|| pointer.into());
        self
    }

    pub(crate) fn to_value(&self) -> Val {
        serde_json::to_string(self).ok().and_then(|text| json::parse(&text).ok()).unwrap_or_default()
    }
}

/// Whether two types are the same. The specification has spelt its own in several ways over the years.
pub(crate) fn is_same_type(one: &str, other: &str) -> bool {
    fn standard(uri: &str) -> Option<&str> {
        let (host, path) = uri.split_once("://")?.1.split_once('/')?;
        let (folder, name) = path.trim_end_matches('/').rsplit_once('/')?;
        (STANDARD_HOSTS.contains(&host) && folder.split('/').any(|part| part == "errors")).then_some(name)
    }
    one == other || standard(one).is_some_and(|name| standard(other) == Some(name))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, status, title, detail, instance, .. } = &*self.0;
        write!(f, "{} ({status})", title.as_ref().unwrap_or(kind))?;
        instance.iter().try_for_each(|instance| write!(f, " at {instance}"))?;
        detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

/// An operation of the engine's failed, which has no type of its own.
impl From<dormouse::Error> for Fault {
    fn from(error: dormouse::Error) -> Self {
        error.data().unwrap_or_else(|| Standard::Runtime.fault(error))
    }
}

impl From<json::Unwritable> for Fault {
    fn from(cause: json::Unwritable) -> Self {
        Standard::Expression.fault(format_args!("a value {cause}"))
    }
}
