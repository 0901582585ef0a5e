//! The interpreter: a workflow, in terms of the engine's durable operations.
//!
//! It is ordinary workflow code, so it does no I/O and must do the same on a replay. Each task is a scope under its
//! own name. What touches the world is a step, and is in [`crate::effects`].

mod attempts;
mod change;
mod events;
mod expressions;
mod filters;
mod fork;
mod key_path;
mod loops;
mod scopes;
mod tasks;

use std::sync::Arc;

use dormouse::{Ctx, Error, Timestamp};
use jaq_json::Val;
use serde_json::value::RawValue;
use uuid::Uuid;

use self::key_path::KeyPath;
use crate::fault::{Result, Standard};
use crate::json;
use crate::model::{Definition, Task};
use crate::runtime::{Progress, Runtime, Stage};

/// What all of one instance's frames share.
pub(crate) struct Run {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) definition: Arc<Definition>,
    input: Val,
    started_at: Timestamp,
}

/// The place in a workflow that is being run, with all that its expressions can see.
#[derive(Clone)]
pub(crate) struct Frame {
    ctx: Ctx<()>,
    pub(crate) run: Arc<Run>,
    task: Option<Arc<Task>>,
    /// How many tasks are around this place.
    depth: usize,
    locals: Vec<(Arc<str>, Val)>,
    context: Val,
    raw_input: Val,
    pub(crate) input: Val,
    raw_output: Val,
    output: Val,
    started_at: Timestamp,
    /// The time as last recorded.
    now: Timestamp,
    pub(crate) key_path: KeyPath,
}

fn extend(trail: Uuid, step: &str) -> Uuid {
    Uuid::new_v5(&trail, step.as_bytes())
}

/// The code of every file's workflow.
pub(crate) async fn workflow(
    ctx: Ctx<()>,
    runtime: Arc<Runtime>,
    definition: Arc<Definition>,
    input: Box<RawValue>,
) -> dormouse::Result<Box<RawValue>> {
    let started_at = if definition.uses_clock { ctx.now().await? } else { Timestamp::default() };
    let limit = runtime.limits.payload_bytes;
    let output = async {
        let input = json::parse(input.get())
            .map_err(|cause| Standard::Validation.fault(format_args!("the input cannot be read: {cause}")))?;
        let input = events::triggering(&definition, ctx.id(), &input).unwrap_or(input);
        let key_path = KeyPath::new(definition.semantics);
        let mut frame = Frame {
            run: Arc::new(Run { runtime, definition, input, started_at }),
            ctx,
            task: None,
            depth: 0,
            locals: Vec::new(),
            context: json::object::<&str>([]),
            raw_input: Val::Null,
            input: Val::Null,
            raw_output: Val::Null,
            output: Val::Null,
            started_at,
            now: started_at,
            key_path,
        };
        let output = frame.whole().await?;
        json::raw(&output, limit).map_err(|cause| Standard::Runtime.fault(format_args!("the output {cause}")))
    };
    output.await.map_err(|fault| {
        let fault = fault.at("/");
        let pointer = fault.0.instance.as_deref().unwrap_or_default();
        let task = json::unescape(pointer.rsplit('/').next().unwrap_or_default());
        Error::permanent(fault.to_string()).with_data(&fault).with_step(task)
    })
}

impl Frame {
    async fn whole(&mut self) -> Result<Val> {
        let (definition, input) = (self.run.definition.clone(), self.run.input.clone());
        self.input = self.shape_input(&definition.input, input).await.map_err(|fault| fault.at("/input"))?;
        if let Val::Obj(_) = self.input {
            self.context = self.input.clone();
        }
        let limit = self.optional_span(definition.timeout.as_ref(), &self.input)?;
        let (timer, input) = (self.timer("the workflow", limit), self.input.clone());
        let (output, _) = timer.race(self.list(&definition.tasks, input)).await?;
        self.read_clock().await?;
        self.shape_output(&definition.output, output, "output").await.map_err(|fault| fault.at("/output"))
    }

    pub(crate) fn name(&self) -> &str {
        self.task.as_ref().map_or(&self.run.definition.name, |task| &task.name)
    }

    fn pointer(&self) -> &str {
        self.task.as_ref().map_or("/", |task| &task.pointer)
    }

    /// Brings `now` up to date, if an expression here could tell.
    async fn read_clock(&mut self) -> Result<()> {
        if self.task.as_ref().map_or(self.run.definition.uses_clock, |task| task.uses_clock) {
            self.now = self.ctx.now().await?;
        }
        Ok(())
    }

    fn report(&self, stage: Stage) {
        if let Some(observer) = self.run.runtime.observer.as_ref().filter(|_| !self.ctx.is_replaying()) {
            observer(&Progress {
                instance: self.ctx.id(),
                task: self.name(),
                pointer: self.pointer(),
                depth: self.depth,
                stage,
            });
        }
    }
}
