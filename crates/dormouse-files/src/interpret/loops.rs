//! Lists of tasks, and `for`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use jaq_json::Val;

use super::Frame;
use super::scopes::{Round, Step};
use crate::fault::Standard;
use crate::json::Inspect;
use crate::model::{Flow, For, Tasks};

impl Frame {
    /// Ends with `Continue` if it ran off the list's end, and otherwise with `Exit` or `End`.
    pub(super) async fn list(&mut self, tasks: &Arc<Tasks>, data: Val) -> Step {
        if tasks.cycle.is_some() {
            return Box::pin(self.in_loop("(loop)", data, tasks.clone())).await;
        }
        let (data, next) = tasks.run(self, data, 0, 0).await?;
        Ok((data, next.break_value().expect("no `then` of this list leads back")))
    }

    pub(super) async fn for_each(&mut self, each: &Arc<For>) -> Step {
        let items = self.evaluate(&each.items, &self.input)?;
        if !matches!(items, Val::Arr(_)) {
            return Err(
                Standard::Expression.fault(format_args!("`for.in` must give a list, but gave {}", items.kind()))
            );
        }
        let name = self.name().to_owned();
        let labels = self.key_path.label_items(items.items());
        self.in_loop(&name, self.input.clone(), Arc::new(Iteration { each: each.clone(), items, labels })).await
    }
}

/// A round goes down the list until a `then` leads back, and carries the place that it leads to.
impl Round for Tasks {
    type Carried = usize;

    async fn run(
        &self,
        frame: &mut Frame,
        mut data: Val,
        number: usize,
        mut place: usize,
    ) -> Step<ControlFlow<Flow, usize>> {
        let key_path = frame.key_path;
        while let Some(task) = self.list.get(place) {
            if let Some(cycle) = &self.cycle {
                frame.key_path = key_path.enter_pass(number, cycle.contains(&place));
            }
            let flow;
            (data, flow) = frame.task(task, data).await?;
            place = match flow {
                Flow::Continue => place + 1,
                Flow::Task(next) if next > place => next,
                Flow::Task(earlier) => return Ok((data, Continue(earlier))),
                Flow::Exit | Flow::End => return Ok((data, Break(flow))),
            };
        }
        Ok((data, Break(Flow::Continue)))
    }
}

struct Iteration {
    each: Arc<For>,
    /// A replay works these out again, so they are never stored.
    items: Val,
    /// What identifies each item in idempotency keys, unless its index does.
    labels: Vec<String>,
}

impl Round for Iteration {
    type Carried = ();

    async fn run(&self, frame: &mut Frame, data: Val, index: usize, (): ()) -> Step<ControlFlow<Flow>> {
        let For { names, condition, tasks, .. } = &*self.each;
        let Some(item) = self.items.items().get(index) else { return Ok((data, Break(Flow::Continue))) };
        frame.key_path = frame.key_path.extend(&self.labels.get(index).cloned().unwrap_or_else(|| index.to_string()));
        frame.set_local(&names.item, item.clone());
        frame.set_local(&names.index, index.into());
        if condition.is_some() {
            frame.read_clock().await?;
        }
        if !frame.holds(condition.as_ref(), &data)? {
            return Ok((data, Break(Flow::Continue)));
        }
        let (data, flow) = frame.list(tasks, data).await?;
        Ok((data, if flow == Flow::Continue { Continue(()) } else { Break(flow) }))
    }
}
