//! `fork`, and the merge of what its branches export.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use jaq_json::Val;
use parking_lot::Mutex;

use super::Frame;
use super::change::is_identical;
use super::scopes::Step;
use crate::fault::Standard;
use crate::json::Inspect;
use crate::model::{Flow, Semantics, Tasks};

impl Frame {
    pub(super) async fn fork(&mut self, branches: &Tasks, competes: bool) -> Step {
        let start = |task| {
            let mut frame = self.clone();
            Box::pin(async move { (frame.task(task, frame.input.clone()).await, frame.context) })
        };
        let branches: Vec<_> = branches.list.iter().map(start).collect();
        if competes {
            let (step, context) = select_all(branches).await.0;
            self.context = context;
            return step;
        }
        let (before, conflict) = (self.context.clone(), Mutex::new(None));
        let merged = Mutex::new(&mut self.context);
        let finish = |(step, context): (Step, Val)| {
            let mut merged = merged.lock();
            let mut merger = Merger { path: Vec::new(), conflict: &mut conflict.lock() };
            **merged = merger.merge_value(Some(&before), Some(&merged), Some(&context)).unwrap_or_default();
            step
        };
        let steps = try_join_all(branches.into_iter().map(|branch| branch.map(&finish))).await;
        // An instance of 0.1.0 may have records from after a conflict.
        if let Some(path) = conflict.into_inner().filter(|_| self.run.definition.semantics != Semantics::V1) {
            let failure = steps.err().map(|fault| format!("; a branch also failed: {fault}")).unwrap_or_default();
            return Err(Standard::Runtime.fault(format_args!(
                "several branches export changes to `{path}`; give each branch a key of its own, or combine the \
                 branches' outputs in the fork's `export`{failure}"
            )));
        }
        let steps = steps?;
        let flow = if steps.iter().any(|(_, flow)| *flow == Flow::End) { Flow::End } else { Flow::Continue };
        Ok((steps.into_iter().map(|(output, _)| output).collect(), flow))
    }
}

/// A three-way merge of one branch's context. `None` is a key that is absent.
struct Merger<'a> {
    path: Vec<Val>,
    /// The jq path of the first conflict. The later branch's value is kept there.
    conflict: &'a mut Option<String>,
}

impl Merger<'_> {
    fn merge_value(&mut self, before: Option<&Val>, merged: Option<&Val>, after: Option<&Val>) -> Option<Val> {
        let is_same =
            |left: Option<&Val>, right| left.zip(right).is_some_and(|(a, b)| is_identical(a, b)) || left == right;
        match (before, merged, after) {
            _ if is_same(before, after) => return merged.cloned(),
            _ if is_same(before, merged) => {}
            (None | Some(Val::Null | Val::Obj(_)), Some(Val::Obj(fields)), Some(changed @ Val::Obj(_))) => {
                return Some(self.merge_maps(before.unwrap_or(&Val::Null), fields.clone(), changed));
            }
            _ if merged == after && !may_accumulate(before, after) => {}
            _ => drop(self.conflict.get_or_insert_with(|| format_path(&self.path))),
        }
        after.cloned()
    }

    fn merge_maps(&mut self, before: &Val, mut merged: Arc<jaq_json::Map>, after: &Val) -> Val {
        let (fields, mut absent_names) = (Arc::make_mut(&mut merged), HashSet::new());
        let removed_keys = before.fields().map(|(key, _)| key).filter(|key| after.field(key).is_none());
        for name in after.fields().map(|(key, _)| key).chain(removed_keys) {
            let key = crate::json::text(name);
            self.path.push(key.clone());
            match self.merge_value(before.field(name), fields.get(&key), after.field(name)) {
                Some(value) => drop(fields.insert(key, value)),
                None => drop(absent_names.insert(name)),
            }
            self.path.pop();
        }
        fields.retain(|key, _| !key.str().is_some_and(|name| absent_names.contains(name)));
        Val::Obj(merged)
    }
}

/// Whether two equal results may stand for two updates, as when each branch adds 1 or appends the same item.
fn may_accumulate(before: Option<&Val>, after: Option<&Val>) -> bool {
    match (before.and_then(Inspect::str), after.and_then(Inspect::str)) {
        (Some(before), Some(after)) => after.contains(before),
        _ => matches!(after, Some(Val::Num(_) | Val::Arr(_))),
    }
}

fn format_path(path: &[Val]) -> String {
    let format_key = |key: &Val| match key.str() {
        Some(name) if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => {
            format!(".{name}")
        }
        _ => format!("[{key}]"),
    };
    format!("$context{}", String::from_iter(path.iter().map(format_key)))
}
