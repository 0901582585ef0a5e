//! One task, from its `if` to its `then`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dormouse::ctx::Sleep;
use dormouse::store::{excerpt, print_duration};
use dormouse::{Retry, Workflow};
use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use jaq_json::Val;
use jaq_std::ValT;
use serde_json::value::RawValue;

use super::Frame;
use super::scopes::Step;
use crate::effects::{self, Effect};
use crate::fault::{Details, Fault, Result, Standard};
use crate::json::{self, Inspect};
use crate::model::{Action, Flow, Raise, Returns, Subflow, Task};
use crate::runtime::Stage;

/// Polling a task takes stack for each one around it. Only functions that call functions can get this deep.
const DEEPEST: usize = 40;

/// A time limit that has yet to begin.
pub(super) struct Timer(Option<(Sleep, Fault)>);

impl Timer {
    /// When the time is up, `work` is dropped, which stops its steps and cancels its children.
    pub(super) async fn race<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some((sleep, fault)) = self.0 else { return work.await };
        match select(pin!(work), sleep).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(fault),
        }
    }
}

impl Frame {
    pub(super) fn timer(&self, what: &str, limit: Option<Duration>) -> Timer {
        Timer(limit.map(|limit| {
            let fault = Standard::Timeout.fault(format_args!("{what} did not finish within {}", print_duration(limit)));
            (self.ctx.sleep(limit).named(format!("{} (timeout)", self.name())), fault)
        }))
    }

    pub(super) fn task<'a>(&'a mut self, task: &'a Arc<Task>, data: Val) -> BoxFuture<'a, Step> {
        Box::pin(async move {
            let mut inner = Frame {
                task: Some(task.clone()),
                depth: self.depth + 1,
                raw_input: data.clone(),
                input: data.clone(),
                raw_output: Val::Null,
                output: Val::Null,
                key_path: self.key_path.extend(&task.pointer),
                ..self.clone()
            };
            if inner.depth > DEEPEST {
                let cause = format!("tasks and functions are nested deeper than the limit of {DEEPEST}; use a loop");
                return Err(Standard::Runtime.fault(cause).at(&task.pointer));
            }
            if task.condition.is_some() {
                inner.read_clock().await?;
                inner.started_at = inner.now;
                if !inner.holds(task.condition.as_ref(), &data).map_err(|fault| fault.at(&task.pointer))? {
                    inner.report(Stage::Skipped);
                    return Ok((data, Flow::Continue));
                }
            }
            inner.report(Stage::Started);
            self.in_scope(&task.name, inner).await
        })
    }

    /// Runs this frame's task, inside its scope.
    pub(super) fn perform(&mut self) -> BoxFuture<'_, Step> {
        Box::pin(async move {
            let task = self.task.clone().expect("only a task's frame gets a scope");
            let step = async {
                self.read_clock().await?;
                self.started_at = self.now;
                self.input = self.shape_input(&task.input, self.raw_input.clone()).await?;
                let limit = self.optional_span(task.timeout.as_ref(), &self.input)?;
                let (output, flow) = self.timer("the task", limit).race(self.act(&task)).await?;
                if task.output.template.is_some() || task.export.template.is_some() {
                    self.read_clock().await?;
                }
                let output = self.conclude(&task.output, &task.export, output).await?;
                Ok((output, flow.unwrap_or(task.then)))
            };
            let step: Step = step.await.map_err(|fault: Fault| fault.at(&task.pointer));
            if let Some(fault) = step.as_ref().err().filter(|fault| fault.0.instance.as_ref() == Some(&task.pointer)) {
                self.report(Stage::Failed(&fault.to_string()));
            }
            step
        })
    }

    /// Gives the raw output, and a flow if that is to replace the task's `then`.
    fn act<'a>(&'a mut self, task: &'a Task) -> BoxFuture<'a, Step<Option<Flow>>> {
        // Of the ways in which inner tasks can end, only `end` reaches further out.
        let nested = |step: Step| step.map(|(output, flow)| (output, (flow == Flow::End).then_some(flow)));
        let plain = |output: Result<Val>| output.map(|output| (output, None));
        let (input, name) = (self.input.clone(), &task.name);
        match &task.action {
            Action::Do(tasks) => self.list(tasks, input).map(nested).boxed(),
            Action::For(each) => self.for_each(each).map(nested).boxed(),
            Action::Fork { branches, competes } => self.fork(branches, *competes).map(nested).boxed(),
            Action::Listen(listen) => self.listen(listen).map(nested).boxed(),
            Action::Try(attempt) => self.attempt(attempt).boxed(),
            Action::Emit(event) => self.emit(event).map(plain).boxed(),
            Action::Http(call) => self.effect(name, call).map(plain).boxed(),
            Action::OpenApi(call) => self.effect(name, call).map(plain).boxed(),
            Action::Shell(shell) => self.effect(name, shell).map(plain).boxed(),
            Action::Workflow(subflow) => self.subflow(subflow).map(plain).boxed(),
            Action::Set(data) => Box::pin(async move { plain(self.evaluate(data, &input)) }),
            Action::Raise(error) => Box::pin(async move { Err(self.raise(error)?) }),
            Action::Wait(span) => Box::pin(async move {
                self.ctx.sleep(self.span(span, &input)?).named(name).await?;
                plain(Ok(input))
            }),
            Action::Switch(cases) => Box::pin(async move {
                for (condition, flow) in cases {
                    if self.holds(condition.as_ref(), &input)? {
                        return Ok((input, Some(*flow)));
                    }
                }
                plain(Ok(input))
            }),
            Action::Function { name, arguments } => Box::pin(async move {
                let function = self.run.definition.functions[name].clone();
                let input =
                    arguments.as_ref().map_or(Ok(input.clone()), |arguments| self.evaluate(arguments, &input))?;
                nested(self.task(&function, input).await)
            }),
        }
    }

    /// Runs something that touches the world as a step, so that it is not done again once it has ended.
    pub(super) async fn effect<E: Effect>(&self, name: &str, effect: &Arc<E>) -> Result<Val> {
        let (frame, effect) = (self.clone(), effect.clone());
        let step = self.ctx.step(name, move |step| effects::run(effect.clone(), frame.clone(), step));
        // What the file can catch is permanent. Anything else needs an operator, so it suspends at once.
        decode(&step.retry(Retry::attempts(1)).await?)
    }

    pub(crate) fn has_timeout(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.timeout.is_some())
    }

    fn raise(&self, error: &Raise) -> Result<Fault> {
        let fields = self.evaluate(&error.0, &self.input)?;
        let text = |key| {
            let text = fields.field(key).filter(|field| !matches!(field, Val::Null)).map(|field| field.plain(1 << 20));
            text.transpose().map(|text| text.map(|text| excerpt(&text, 64 << 10)))
        };
        Ok(Fault(Box::new(Details {
            kind: text("type")?.ok_or_else(|| Standard::Expression.fault("the error's `type` is null"))?,
            status: fields.field("status").and_then(Val::as_isize).unwrap_or_default() as i64,
            title: text("title")?,
            detail: text("detail")?,
            instance: text("instance")?,
            retry_after: None,
        })))
    }

    async fn subflow(&self, subflow: &Arc<Subflow>) -> Result<Val> {
        let input = subflow.input.as_ref().map_or(Ok(self.input.clone()), |input| self.evaluate(input, &self.input))?;
        let input = json::raw(&input, self.run.runtime.limits.payload_bytes)?;
        let version = self.effect(&format!("{} (version)", self.name()), subflow).await?;
        let version = version.as_isize().and_then(|version| version.try_into().ok());
        let child =
            self.ctx.child(Workflow::<_, Box<RawValue>>::named(&subflow.name, version), input).named(self.name());
        if !subflow.is_awaited {
            child.spawn().await?;
            return Ok(self.input.clone());
        }
        let output = child.await.map_err(|error| {
            let mut fault = Fault::from(error);
            // The child's pointer leads into another file.
            let place = fault.0.instance.take().map(|pointer| format!("in workflow `{}` at {pointer}", subflow.name));
            fault.0.detail = fault.0.detail.take().or(place);
            fault
        })?;
        if subflow.returns == Returns::None { Ok(Val::Null) } else { decode(&output) }
    }
}

fn decode(json: &impl AsRef<RawValue>) -> Result<Val> {
    json::parse(json.as_ref().get())
        .map_err(|cause| Standard::Runtime.fault(format_args!("the result cannot be read: {cause}")))
}
