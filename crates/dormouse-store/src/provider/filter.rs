//! Which instances a query is about.

use std::fmt;
use std::str::FromStr;

use crate::{AttributeValue, InstanceId, Name, Result, Status, StoreError, Timestamp};

/// Selects the instances that meet every condition given. The default selects all.
///
/// ```
/// use dormouse_store::{Filter, Status};
///
/// let stuck = Filter::default().workflow("order").status([Status::Suspended]).attribute("total>=100".parse()?);
/// # Ok::<(), dormouse_store::StoreError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Filter {
    /// One of these ids.
    pub ids: Option<Vec<InstanceId>>,
    /// One of these statuses.
    pub statuses: Option<Vec<Status>>,
    /// This workflow.
    pub workflow: Option<Name>,
    /// This version.
    pub version: Option<u32>,
    /// This site.
    pub site: Option<Name>,
    /// This application.
    pub application: Option<Name>,
    /// Held by this machine, now or last.
    pub machine: Option<Name>,
    /// Started by this instance.
    pub parent: Option<InstanceId>,
    /// At this step.
    pub step: Option<Name>,
    /// With this plain text in the start of its error. ASCII letters match in either case.
    pub error: Option<String>,
    /// Created at or after this time.
    pub created_after: Option<Timestamp>,
    /// Created before this time.
    pub created_before: Option<Timestamp>,
    /// Last changed at or after this time.
    pub updated_after: Option<Timestamp>,
    /// Last changed before this time.
    pub updated_before: Option<Timestamp>,
    /// With attributes that pass all of these.
    pub attributes: Vec<AttributeFilter>,
}

macro_rules! setters {
    ($($field:ident: $type:ty),*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $field: impl Into<$type>) -> Self {
            self.$field = Some($field.into());
            self
        }
    )*};
}

impl Filter {
    setters!(
        workflow: Name, site: Name, application: Name, machine: Name, parent: InstanceId, step: Name, error: String,
        created_after: Timestamp, created_before: Timestamp, updated_after: Timestamp, updated_before: Timestamp
    );

    /// Selects one version.
    #[must_use]
    pub fn version(mut self, version: u32) -> Self {
        self.version = Some(version);
        self
    }

    /// Selects these ids.
    #[must_use]
    pub fn ids(mut self, ids: impl IntoIterator<Item: Into<InstanceId>>) -> Self {
        self.ids = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Selects these statuses.
    #[must_use]
    pub fn status(mut self, statuses: impl IntoIterator<Item = Status>) -> Self {
        self.statuses = Some(statuses.into_iter().collect());
        self
    }

    /// Selects the instances that completed before `cutoff`, which are those that retention deletes. It replaces the
    /// statuses, `created_before` and `updated_before`.
    #[must_use]
    pub fn completed_before(self, cutoff: Timestamp) -> Self {
        // The creation time is implied, and unlike the time of the last change it is indexed.
        self.status(Status::COMPLETED).created_before(cutoff).updated_before(cutoff)
    }

    /// Adds a condition on an attribute.
    #[must_use]
    pub fn attribute(mut self, condition: AttributeFilter) -> Self {
        self.attributes.push(condition);
        self
    }
}

/// A condition on an attribute. An instance passes only if it has the attribute, with a value of the same type.
#[derive(Debug, Clone, PartialEq)]
pub struct AttributeFilter {
    /// The attribute.
    pub name: Name,
    /// How its value is compared.
    pub comparison: Comparison,
    /// What it is compared with.
    pub value: AttributeValue,
}

impl AttributeFilter {
    /// A condition from its parts.
    pub fn new(name: impl Into<Name>, comparison: Comparison, value: impl Into<AttributeValue>) -> Self {
        Self { name: name.into(), comparison, value: value.into() }
    }
}

/// Reads a condition such as `total>=100`. The value is read as [`AttributeValue`] reads it.
impl FromStr for AttributeFilter {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) = text.split_at(text.find(['=', '!', '<', '>']).unwrap_or(text.len()));
        let split = Comparison::SIGNS.into_iter().find_map(|(sign, found)| Some((found, rest.strip_prefix(sign)?)));
        match split {
            Some((comparison, value)) if !name.trim().is_empty() && !value.starts_with(['=', '<', '>']) => {
                let Ok(value) = value.trim().parse::<AttributeValue>();
                Ok(Self::new(name.trim(), comparison, value))
            }
            _ => Err(StoreError::Invalid(format!(
                "`{text}` is not a condition such as `total>=100`; write a name, one of = != < <= > >=, and a value"
            ))),
        }
    }
}

/// How two values are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// Longer signs come first, so that `<=` is not read as `<`.
    const SIGNS: [(&str, Self); 7] = [
        ("!=", Self::NotEqual),
        ("<=", Self::LessOrEqual),
        (">=", Self::GreaterOrEqual),
        ("==", Self::Equal),
        ("=", Self::Equal),
        ("<", Self::Less),
        (">", Self::Greater),
    ];
}

/// What a count can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The status.
    Status,
    /// The workflow's name.
    Workflow,
    /// The workflow's version.
    Version,
    /// The site.
    Site,
    /// The application.
    Application,
    /// The machine that holds it, or held it last.
    Machine,
    /// The parent's id.
    Parent,
    /// The current step.
    Step,
    /// The start of the latest error.
    Error,
}

impl Field {
    /// Every field.
    pub const ALL: [Self; 9] = [
        Self::Status,
        Self::Workflow,
        Self::Version,
        Self::Site,
        Self::Application,
        Self::Machine,
        Self::Parent,
        Self::Step,
        Self::Error,
    ];

    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        ["status", "workflow", "version", "site", "application", "machine", "parent", "step", "error"][self as usize]
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads a name in any letter case.
impl FromStr for Field {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self> {
        Name::choose(text, "a field to group by", Self::ALL.map(|field| (field.as_str(), field)))
    }
}
