//! A workflow that has been read and checked.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jaq_json::Val;
use serde::{Deserialize, Serialize};

use crate::jq::Expression;

/// The rules that a definition was stored under. An old version differs only where its instances' records depend on it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Semantics {
    /// Release 0.1.0.
    V1 = 1,
    #[default]
    V2 = 2,
}

impl Semantics {
    pub(crate) const CURRENT: Self = Self::V2;
}

pub(crate) struct Definition {
    pub(crate) semantics: Semantics,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) version: semver::Version,
    /// The whole file.
    pub(crate) source: Val,
    pub(crate) input: Shaping,
    pub(crate) output: Shaping,
    pub(crate) timeout: Option<Span>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) functions: HashMap<String, Arc<Task>>,
    pub(crate) secrets: Vec<String>,
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) has_shell_tasks: bool,
    /// Whether an expression outside the tasks reads the time, or any reads when the instance started.
    pub(crate) uses_clock: bool,
}

/// Data that may hold expressions.
#[derive(Clone)]
pub(crate) enum Template {
    Literal(Val),
    Expression(Arc<Expression>),
    List(Vec<Template>),
    Map(Vec<(Val, Template)>),
    /// The text `NAME=VALUE`.
    Assignment(String, Box<Template>),
}

impl Default for Template {
    fn default() -> Self {
        Self::Literal(Val::Null)
    }
}

/// An `input`, `output` or `export`.
#[derive(Default)]
pub(crate) struct Shaping {
    pub(crate) schema: Option<Schema>,
    pub(crate) template: Option<Template>,
}

pub(crate) enum Schema {
    Inline(Box<jsonschema::Validator>),
    External(Arc<Endpoint>),
}

#[derive(Clone)]
pub(crate) enum Span {
    Fixed(Duration),
    Computed(Template),
}

#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) list: Vec<Arc<Task>>,
    /// If a `then` leads back, the indexes of the tasks that may run more than once.
    pub(crate) cycle: Option<RangeInclusive<usize>>,
}

pub(crate) struct Task {
    pub(crate) name: String,
    /// Where it is in the file, as a JSON pointer.
    pub(crate) pointer: String,
    pub(crate) source: Val,
    pub(crate) condition: Option<Template>,
    pub(crate) input: Shaping,
    pub(crate) output: Shaping,
    pub(crate) export: Shaping,
    pub(crate) timeout: Option<Span>,
    pub(crate) then: Flow,
    /// Whether its own expressions may read the time, which must then be recorded.
    pub(crate) uses_clock: bool,
    pub(crate) action: Action,
}

/// Where to go after a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Flow {
    #[default]
    Continue,
    Exit,
    End,
    /// To the task at this place in the same list.
    Task(usize),
}

pub(crate) enum Action {
    Do(Arc<Tasks>),
    Set(Template),
    /// The default case, which has no condition, is last.
    Switch(Vec<(Option<Template>, Flow)>),
    For(Arc<For>),
    Fork {
        branches: Arc<Tasks>,
        competes: bool,
    },
    Try(Arc<Try>),
    Raise(Arc<Raise>),
    Wait(Span),
    Listen(Arc<Listen>),
    /// The event's attributes.
    Emit(Template),
    Http(Arc<HttpCall>),
    OpenApi(Arc<OpenApiCall>),
    Function {
        name: String,
        arguments: Option<Template>,
    },
    Shell(Arc<Shell>),
    Workflow(Arc<Subflow>),
}

pub(crate) struct For {
    pub(crate) items: Template,
    pub(crate) names: LoopNames,
    pub(crate) condition: Option<Template>,
    pub(crate) tasks: Arc<Tasks>,
}

/// The variables of a loop, each with its `$`. An index that has no variable has the empty name.
pub(crate) struct LoopNames {
    pub(crate) item: Arc<str>,
    pub(crate) index: Arc<str>,
}

/// A `when` and an `exceptWhen`.
#[derive(Default)]
pub(crate) struct Guard {
    pub(crate) when: Option<Template>,
    pub(crate) except_when: Option<Template>,
}

pub(crate) struct Try {
    pub(crate) tasks: Arc<Tasks>,
    /// The fields that an error must have, to be caught.
    pub(crate) filter: Val,
    pub(crate) variable: Arc<str>,
    pub(crate) guard: Guard,
    pub(crate) retry: Option<Arc<RetryPolicy>>,
    pub(crate) handler: Option<Arc<Tasks>>,
    pub(crate) then: Option<Flow>,
}

#[derive(Default)]
pub(crate) struct RetryPolicy {
    pub(crate) guard: Guard,
    pub(crate) delay: Option<Span>,
    pub(crate) backoff: Backoff,
    pub(crate) jitter: Option<(Span, Span)>,
    pub(crate) retries: Option<u64>,
    pub(crate) attempt_limit: Option<Span>,
    pub(crate) total_limit: Option<Span>,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Backoff {
    #[default]
    Constant,
    Linear,
    Exponential,
}

/// An error's fields.
#[derive(Default)]
pub(crate) struct Raise(pub(crate) Template);

#[derive(Default)]
pub(crate) struct Endpoint {
    /// A literal is a URI template. The result of an expression is used as it is.
    pub(crate) uri: Template,
    pub(crate) authentication: Option<Arc<Authentication>>,
}

pub(crate) struct Authentication {
    pub(crate) scheme: Scheme,
    pub(crate) credentials: Credentials,
}

#[derive(Clone, Copy)]
pub(crate) enum Scheme {
    Basic,
    Bearer,
}

pub(crate) enum Credentials {
    /// A map of `username` and `password`, or of `token`.
    Inline(Template),
    Secret(String),
}

pub(crate) struct HttpCall {
    pub(crate) method: Template,
    pub(crate) endpoint: Endpoint,
    pub(crate) headers: Template,
    pub(crate) query: Template,
    pub(crate) body: Option<Template>,
    pub(crate) reply: Reply,
}

pub(crate) struct OpenApiCall {
    pub(crate) document: Endpoint,
    pub(crate) operation: Template,
    pub(crate) parameters: Template,
    pub(crate) authentication: Option<Arc<Authentication>>,
    pub(crate) reply: Reply,
}

/// What a call makes of its response.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reply {
    pub(crate) form: ReplyForm,
    pub(crate) redirects: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum ReplyForm {
    #[default]
    Content,
    Raw,
    Response,
}

pub(crate) struct Shell {
    pub(crate) command: String,
    pub(crate) arguments: Template,
    pub(crate) environment: Template,
    pub(crate) stdin: Option<Template>,
    pub(crate) is_awaited: bool,
    pub(crate) returns: Returns,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Returns {
    #[default]
    Stdout,
    Stderr,
    Code,
    All,
    None,
}

pub(crate) struct Subflow {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// `None` for the latest.
    pub(crate) version: Option<semver::Version>,
    pub(crate) input: Option<Template>,
    pub(crate) is_awaited: bool,
    pub(crate) returns: Returns,
}

pub(crate) struct Listen {
    pub(crate) strategy: Strategy,
    pub(crate) until: Option<Until>,
    pub(crate) reads_envelope: bool,
    pub(crate) each: Option<Each>,
}

#[derive(Default)]
pub(crate) struct Strategy {
    pub(crate) filters: Vec<EventFilter>,
    /// Whether each filter needs an event of its own, or one event for any will do.
    pub(crate) needs_all: bool,
}

pub(crate) enum Until {
    Condition(Template),
    Events(Strategy),
}

pub(crate) struct Each {
    pub(crate) names: LoopNames,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) output: Shaping,
    pub(crate) export: Shaping,
}

#[derive(Default)]
pub(crate) struct EventFilter {
    /// The event's type, if only one will do.
    pub(crate) name: Option<Template>,
    pub(crate) attributes: Vec<(String, Matcher)>,
    pub(crate) correlations: Vec<Correlation>,
}

pub(crate) enum Matcher {
    Pattern(String, regex::Regex),
    Value(Template),
}

pub(crate) struct Correlation {
    pub(crate) name: String,
    pub(crate) from: Template,
    pub(crate) expect: Option<Template>,
}

/// One reason to start an instance, from `schedule`.
pub(crate) enum Trigger {
    Cron(String),
    Every(Duration),
    After(Duration),
    Event { name: String, reads_envelope: bool },
}
