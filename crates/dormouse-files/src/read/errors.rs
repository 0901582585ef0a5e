//! `raise`, `try` and retry policies.

use std::sync::Arc;

use jaq_json::Val;

use super::Reader;
use super::tasks::Siblings;
use crate::json::{self, Inspect};
use crate::model::{Action, Backoff, Guard, Raise, RetryPolicy, Template, Try};
use crate::yaml::Node;

const ERROR_KEYS: [&str; 5] = ["type", "status", "title", "detail", "instance"];
const BACKOFFS: [(&str, Backoff); 3] =
    [("constant", Backoff::Constant), ("linear", Backoff::Linear), ("exponential", Backoff::Exponential)];

/// Whether `source` has the path `.FIELD` on its own, before any pipe could give `.` another meaning.
fn reads_input_field(source: &str, field: &str) -> bool {
    let (start, path) = (source.split('|').next().unwrap_or_default(), format!(".{field}"));
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    start.match_indices(&path).any(|(index, _)| {
        !start[..index].ends_with(|c| is_word(c) || "])?\"".contains(c))
            && !start[index + path.len()..].starts_with(is_word)
    })
}

impl Reader {
    pub(super) fn raise(&mut self, node: &Node) -> Option<Action> {
        self.map(node, "`raise`", &["error"])?;
        let error = self.required(node, "error")?;
        match error.value.str() {
            Some(_) => self.component(error, "errors", |components| &components.errors).map(Action::Raise),
            None => Some(Action::Raise(self.error_definition(error))),
        }
    }

    pub(super) fn error_definition(&mut self, node: &Node) -> Arc<Raise> {
        if self.error_fields(node, &ERROR_KEYS).is_none() {
            return Arc::default();
        }
        self.required(node, "type");
        self.required(node, "status");
        Arc::new(Raise(self.template(node)))
    }

    fn error_fields(&mut self, node: &Node, keys: &[&str]) -> Option<()> {
        self.map(node, "an error", keys)?;
        for field in node.children.iter().filter(|field| keys.contains(&&*field.key)) {
            match &*field.key {
                "status" => drop(self.count(field)),
                _ => drop(self.text(field)),
            }
        }
        Some(())
    }

    pub(super) fn attempt(
        &mut self,
        task: &Node,
        node: &Node,
        pointer: &str,
        siblings: &mut Siblings,
    ) -> Option<Action> {
        let tasks = self.tasks(node, &format!("{pointer}/try"), false);
        let catch = self.required(task, "catch")?;
        self.map(catch, "`catch`", &["errors", "as", "when", "exceptWhen", "retry", "do", "then"])?;
        let filter = catch.get("errors").and_then(|errors| self.error_filter(errors)).unwrap_or_default();
        let variable = self.variable_name(catch.get("as"), "$error");
        let (guard, retry, handler) = self.with_locals(&[&variable], |reader| {
            let retry = catch.get("retry").and_then(|retry| match retry.value.str() {
                Some(_) => reader.component(retry, "retries", |components| &components.retries),
                None => Some(reader.retry_policy(retry)),
            });
            let handler = catch.get("do").map(|tasks| reader.tasks(tasks, &format!("{pointer}/catch/do"), false));
            (reader.guard(catch), retry, handler)
        });
        let then = catch.get("then").and_then(|then| self.flow(then, siblings));
        Some(Action::Try(Arc::new(Try { tasks, filter, variable, guard, retry, handler, then })))
    }

    fn error_filter(&mut self, node: &Node) -> Option<Val> {
        self.map(node, "`errors`", &["with"])?;
        let filter = node.get("with")?;
        // Up to DSL 1.0.3, the schema spells a filter's `detail` as `details`.
        let alias = (self.dsl_patch <= 3).then_some("details");
        self.error_fields(filter, &Vec::from_iter(ERROR_KEYS.into_iter().chain(alias)))?;
        if let (Some(_), Some(details)) = (filter.get("detail"), filter.get("details")) {
            self.findings.error(details.key_at, "`details` is another spelling of `detail`; remove one of them");
        }
        for field in
            filter.children.iter().filter(|field| field.value.str().and_then(super::expressions::enclosed).is_some())
        {
            self.error(field, "an expression in an error filter is not supported; use `when`");
        }
        let rename = |(key, value): (&str, &Val)| (key.replace("details", "detail"), value.clone());
        Some(json::object(filter.value.fields().map(rename)))
    }

    fn guard(&mut self, node: &Node) -> Guard {
        let [when, except_when] = ["when", "exceptWhen"].map(|key| node.get(key).map(|node| self.expression(node)));
        for (key, condition) in [("when", &when), ("exceptWhen", &except_when)] {
            if let Some(Template::Expression(expression)) = condition
                && let Some(field) = ERROR_KEYS.iter().find(|field| reads_input_field(&expression.source, field))
                && let Some(node) = node.get(key)
            {
                let warning = format!(
                    "`.{field}` is a field of the task's input here; write `$error.{field}` (or the name in `as`) for \
                     the error's, or `$input.{field}` to keep this meaning"
                );
                self.findings.warning(node.at, warning);
            }
        }
        Guard { when, except_when }
    }

    pub(super) fn retry_policy(&mut self, node: &Node) -> Arc<RetryPolicy> {
        if self.map(node, "a retry policy", &["delay", "backoff", "limit", "jitter", "when", "exceptWhen"]).is_none() {
            return Arc::default();
        }
        let limit = node.get("limit").filter(|limit| self.map(limit, "`limit`", &["attempt", "duration"]).is_some());
        let attempt = limit.and_then(|limit| limit.get("attempt"));
        let attempt = attempt.filter(|attempt| self.map(attempt, "`attempt`", &["count", "duration"]).is_some());
        let jitter = node.get("jitter").and_then(|jitter| {
            self.map(jitter, "`jitter`", &["from", "to"])?;
            let [from, to] = ["from", "to"].map(|key| self.required(jitter, key).and_then(|span| self.span(span)));
            from.zip(to)
        });
        Arc::new(RetryPolicy {
            guard: self.guard(node),
            delay: node.get("delay").and_then(|delay| self.span(delay)),
            backoff: node.get("backoff").and_then(|backoff| self.backoff(backoff)).unwrap_or_default(),
            jitter,
            retries: attempt.and_then(|attempt| self.count(attempt.get("count")?)),
            attempt_limit: attempt.and_then(|attempt| self.span(attempt.get("duration")?)),
            total_limit: limit.and_then(|limit| self.span(limit.get("duration")?)),
        })
    }

    fn backoff(&mut self, node: &Node) -> Option<Backoff> {
        let names = BACKOFFS.map(|(name, _)| name);
        self.map(node, "`backoff`", &names)?;
        let chosen = self.one_of(node, &names)?;
        if !matches!(chosen.value, Val::Null | Val::Obj(_)) || !chosen.children.is_empty() {
            self.error(chosen, format!("settings of a backoff are not supported; write `{}: {{}}`", chosen.key));
        }
        BACKOFFS.iter().find(|(name, _)| **name == *chosen.key).map(|(_, backoff)| *backoff)
    }
}
