//! Instances, their history, and counts of them.

use std::collections::BTreeMap;

use dormouse::store::{self, Name};
use dormouse::{Client, ClientError, Field, Filter, InstanceId, Status, StoreError, Timestamp};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use utoipa::ToSchema;

use super::{Host, Json, json};

/// An instance, as a listing shows it.
#[derive(Debug, Serialize, ToSchema)]
pub struct Instance {
    /// The id that it was started with.
    #[schema(value_type = String)]
    pub id: InstanceId,
    /// Its workflow's name.
    #[schema(value_type = String)]
    pub workflow: Name,
    /// Its workflow's version.
    pub version: u32,
    /// `executing`, `idle`, `suspended`, `succeeded`, `failed`, `cancelled` or `terminated`.
    #[schema(value_type = String)]
    pub status: Status,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
    /// What it can be found by.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub attributes: BTreeMap<Name, serde_json::Value>,
    /// The group of its application.
    #[schema(value_type = String)]
    pub site: Name,
    /// The application that runs it.
    #[schema(value_type = String)]
    pub application: Name,
    /// The machine that holds it, or held it last.
    #[schema(value_type = Option<String>)]
    pub machine: Option<Name>,
    /// The instance that started it.
    #[schema(value_type = Option<String>)]
    pub parent: Option<InstanceId>,
    /// The step, sleep, signal or child that it is at.
    #[schema(value_type = Option<String>)]
    pub step: Option<Name>,
    /// Of its latest error, which may be one that a retry is waiting on. A listing has only the start of it.
    pub last_error: Option<String>,
    /// Unlike the id, this is never used again.
    pub uid: String,
}

impl From<store::Summary> for Instance {
    fn from(instance: store::Summary) -> Self {
        Self {
            id: instance.id,
            workflow: instance.workflow.name,
            version: instance.workflow.version,
            status: instance.status,
            created_at: instance.created_at,
            updated_at: instance.updated_at,
            attributes: instance.attributes.into_iter().map(|(name, value)| (name, value.to_json())).collect(),
            site: instance.address.site,
            application: instance.address.application,
            machine: instance.machine,
            parent: instance.parent,
            step: instance.step,
            last_error: instance.error,
            uid: instance.uid.to_string(),
        }
    }
}

/// One instance in full.
#[derive(Debug, Serialize, ToSchema)]
pub struct Details {
    /// What a listing shows.
    #[serde(flatten)]
    pub instance: Instance,
    /// What it was started with.
    #[schema(value_type = Value)]
    pub input: Json,
    /// What it returned, if it succeeded.
    #[schema(value_type = Option<Value>)]
    pub output: Option<Json>,
    /// The error that failed or suspended it.
    pub error: Option<Failure>,
    /// Why it was suspended, cancelled or terminated.
    pub reason: Option<String>,
    /// The live host that holds it.
    pub holder: Option<Host>,
    /// How many signals it has yet to take.
    pub unread_signals: u64,
    /// Its compensation and confirmation handlers.
    pub handlers: Handlers,
    /// Why it is not moving, in a sentence or two.
    pub why: String,
}

impl TryFrom<store::Details> for Details {
    type Error = StoreError;

    fn try_from(details: store::Details) -> Result<Self, StoreError> {
        Ok(Self {
            instance: details.summary.into(),
            input: json(&details.input)?,
            output: details.output.as_ref().map(json).transpose()?,
            error: details.failure.map(Failure::try_from).transpose()?,
            reason: details.reason,
            holder: details.holder.map(Host::from),
            unread_signals: details.unread_signals,
            handlers: Handlers { open: details.waits.handlers.open, done: details.waits.handlers.done },
            why: details.why,
        })
    }
}

/// How many of an instance's handlers are in each state.
#[derive(Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Handlers {
    /// Those that may still have to run.
    pub open: u64,
    /// Those that have been settled.
    pub done: u64,
}

/// The error that failed or suspended an instance.
#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    /// What went wrong.
    pub message: String,
    /// Where.
    #[schema(value_type = Option<String>)]
    pub step: Option<Name>,
    /// What the workflow attached to the error.
    #[schema(value_type = Option<Value>)]
    pub data: Option<Json>,
}

impl TryFrom<store::Failure> for Failure {
    type Error = StoreError;

    fn try_from(failure: store::Failure) -> Result<Self, StoreError> {
        Ok(Self { data: failure.data.as_ref().map(json).transpose()?, message: failure.message, step: failure.step })
    }
}

/// One line of an instance's history.
#[derive(Debug, Serialize, ToSchema)]
pub struct HistoryEntry {
    /// When it happened.
    pub at: Timestamp,
    /// What it is about, such as `workflow`, `step`, `signal`, `child` or `command`.
    pub kind: &'static str,
    /// That thing's name.
    #[schema(value_type = String)]
    pub name: Name,
    /// What happened to it, such as `begun`, `succeeded` or `failed`.
    pub event: &'static str,
    /// A number that the entries of one operation share.
    pub operation: Option<u64>,
    /// More about it, such as an error or a reason.
    pub detail: Option<String>,
    /// The result, or the value that a loop carries.
    #[schema(value_type = Option<Value>)]
    pub data: Option<Json>,
}

impl TryFrom<dormouse::client::HistoryEntry> for HistoryEntry {
    type Error = StoreError;

    fn try_from(entry: dormouse::client::HistoryEntry) -> Result<Self, StoreError> {
        let dormouse::client::HistoryEntry { at, kind, name, event, operation, detail, data, .. } = entry;
        Ok(Self { at, kind, name, event, operation, detail, data: data.as_ref().map(json).transpose()? })
    }
}

/// How many instances match, in all and in groups.
#[derive(Debug, Serialize, ToSchema)]
pub struct Count {
    /// How many instances match.
    pub count: u64,
    /// The largest groups first. Each has a key for each field of `group_by`, and `count`.
    #[schema(value_type = Vec<Object>)]
    pub groups: Vec<Group>,
}

impl Count {
    /// Counts them. A field that is given twice is taken once.
    pub async fn take(client: &Client, filter: &Filter, group_by: &[Field]) -> Result<Self, ClientError> {
        let mut fields = Vec::new();
        for field in group_by {
            fields.extend((!fields.contains(field)).then_some(*field));
        }
        let groups = client.count_by(filter, &fields).await?;
        let count = groups.iter().map(|group| group.count).sum();
        let named =
            |it: store::Group| Group { values: fields.iter().copied().zip(it.values).collect(), count: it.count };
        Ok(Self { count, groups: groups.into_iter().filter(|_| !fields.is_empty()).map(named).collect() })
    }
}

/// One row of a grouped count: a key for each field, and `count`.
#[derive(Debug)]
pub struct Group {
    /// Each field, with the value that these instances have.
    pub values: Vec<(Field, Option<String>)>,
    /// How many they are.
    pub count: u64,
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for (field, value) in &self.values {
            match (field, value.as_deref().map(str::parse::<u32>)) {
                (Field::Version, Some(Ok(version))) => object.serialize_entry(field.as_str(), &version)?,
                _ => object.serialize_entry(field.as_str(), value)?,
            }
        }
        object.serialize_entry("count", &self.count)?;
        object.end()
    }
}
