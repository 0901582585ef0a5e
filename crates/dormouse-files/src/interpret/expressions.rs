//! Evaluating templates, and the variables that their expressions see.

use std::sync::Arc;
use std::time::Duration;

use dormouse::Timestamp;
use jaq_core::ValT;
use jaq_json::Val;

use super::Frame;
use crate::effects::Secrets;
use crate::fault::{Result, Standard};
use crate::jq::Expression;
use crate::json::{Inspect, object, text};
use crate::model::{Guard, Schema, Shaping, Span, Template};
use crate::{read, schema};

const AMBIGUOUS_DURATION_PATCH: &str = "reject-ambiguous-duration";

fn moment(time: Timestamp) -> Val {
    let count = |micros_each| Val::from(time.as_micros().div_euclid(micros_each) as isize);
    let epoch = object([("seconds", count(1_000_000)), ("milliseconds", count(1000))]);
    object([("iso8601", text(time.to_string())), ("epoch", epoch)])
}

impl Frame {
    pub(crate) fn evaluate(&self, template: &Template, data: &Val) -> Result<Val> {
        self.fill(template, data, &mut None)
    }

    /// Only steps may call this, since a secret's value may differ on a replay.
    pub(crate) fn evaluate_with_secrets(&self, template: &Template, secrets: &mut Secrets) -> Result<Val> {
        self.fill(template, &self.input, &mut Some(secrets))
    }

    fn fill(&self, template: &Template, data: &Val, secrets: &mut Option<&mut Secrets>) -> Result<Val> {
        match template {
            Template::Literal(value) => Ok(value.clone()),
            Template::List(items) => items.iter().map(|item| self.fill(item, data, secrets)).collect(),
            Template::Map(entries) => {
                let entries = entries.iter().map(|(key, entry)| Ok((key.clone(), self.fill(entry, data, secrets)?)));
                entries.collect::<Result<_>>().map(Val::obj)
            }
            Template::Assignment(name, value) => {
                let value = self.fill(value, data, secrets)?.plain(self.run.runtime.limits.payload_bytes)?;
                Ok(text(format!("{name}={value}")))
            }
            Template::Expression(expression) => self.run_expression(expression, data, secrets.as_deref_mut()),
        }
    }

    fn run_expression(&self, expression: &Expression, data: &Val, secrets: Option<&mut Secrets>) -> Result<Val> {
        let secrets = secrets.filter(|_| expression.variables.iter().any(|name| name == "$secrets"));
        let value = |name: &String| match &secrets {
            Some(secrets) if name == "$secrets" => secrets.for_expression(&expression.source),
            _ => Ok(self.variable(name)),
        };
        let variables = expression.variables.iter().map(value).collect::<Result<Vec<_>>>()?;
        let failure = |cause: &str| Standard::Expression.fault(format_args!("{} failed: {cause}", expression.quoted()));
        match (expression.evaluate(data, &variables, self.now), secrets) {
            (result, None) => result.map_err(|cause| failure(&cause)),
            (Ok(value), Some(secrets)) => {
                secrets.record_expression(&expression.source, &value);
                Ok(value)
            }
            (Err(_), Some(_)) => Err(failure("the cause is left out, since it may show a secret")),
        }
    }

    fn variable(&self, name: &str) -> Val {
        match (name, &self.task) {
            ("$context", _) => self.context.clone(),
            ("$input", _) => self.input.clone(),
            ("$output", _) => self.output.clone(),
            ("$runtime", _) => {
                let version = text(env!("CARGO_PKG_VERSION"));
                object([("name", text("Dormouse")), ("version", version), ("metadata", object::<&str>([]))])
            }
            ("$workflow", _) => object([
                ("id", text(self.ctx.id().as_str())),
                ("definition", self.run.definition.source.clone()),
                ("input", self.run.input.clone()),
                ("startedAt", moment(self.run.started_at)),
            ]),
            ("$task", Some(task)) => object([
                ("name", text(&task.name)),
                ("reference", text(&task.pointer)),
                ("definition", task.source.clone()),
                ("input", self.raw_input.clone()),
                ("output", self.raw_output.clone()),
                ("startedAt", moment(self.started_at)),
            ]),
            _ => self
                .locals
                .iter()
                .rfind(|(local, _)| **local == *name)
                .map(|(_, value)| value.clone())
                .unwrap_or_default(),
        }
    }

    pub(super) fn set_local(&mut self, name: &Arc<str>, value: Val) {
        self.locals.retain(|(local, _)| local != name);
        self.locals.push((name.clone(), value));
    }

    /// A condition that is not there holds.
    pub(super) fn holds(&self, condition: Option<&Template>, data: &Val) -> Result<bool> {
        condition.map_or(Ok(true), |condition| Ok(self.evaluate(condition, data)?.as_bool()))
    }

    pub(super) fn passes(&self, guard: &Guard, data: &Val) -> Result<bool> {
        Ok(self.holds(guard.when.as_ref(), data)?
            && !(guard.except_when.is_some() && self.holds(guard.except_when.as_ref(), data)?))
    }

    pub(super) fn span(&self, span: &Span, data: &Val) -> Result<Duration> {
        match span {
            Span::Fixed(duration) => Ok(*duration),
            Span::Computed(template) => {
                let value = self.evaluate(template, data)?;
                read::parse_span(&value).or_else(|cause| {
                    // A history that has already used this ambiguous duration must replay with the same value.
                    let recorded =
                        read::parse_stored_duration(&value).filter(|_| !self.ctx.patch(AMBIGUOUS_DURATION_PATCH));
                    recorded.ok_or_else(|| Standard::Expression.fault(cause))
                })
            }
        }
    }

    pub(super) fn optional_span(&self, span: Option<&Span>, data: &Val) -> Result<Option<Duration>> {
        span.map(|span| self.span(span, data)).transpose()
    }

    /// An input is checked before it is transformed.
    pub(super) async fn shape_input(&self, shaping: &Shaping, data: Val) -> Result<Val> {
        self.check(shaping, &data, "input").await?;
        self.transform(shaping, data)
    }

    pub(super) async fn shape_output(&self, shaping: &Shaping, data: Val, what: &str) -> Result<Val> {
        let shaped = self.transform(shaping, data)?;
        self.check(shaping, &shaped, what).await?;
        Ok(shaped)
    }

    /// Applies an `output` and an `export`, and gives the output.
    pub(super) async fn conclude(&mut self, output: &Shaping, export: &Shaping, raw: Val) -> Result<Val> {
        self.raw_output = raw.clone();
        self.output = self.shape_output(output, raw, "output").await?;
        let exported = if export.template.is_some() { &self.output } else { &self.context };
        self.context = self.shape_output(export, exported.clone(), "context").await?;
        Ok(self.output.clone())
    }

    fn transform(&self, shaping: &Shaping, data: Val) -> Result<Val> {
        shaping.template.as_ref().map_or_else(|| Ok(data.clone()), |template| self.evaluate(template, &data))
    }

    async fn check(&self, shaping: &Shaping, value: &Val, what: &str) -> Result<()> {
        let limit = self.run.runtime.limits.payload_bytes;
        match &shaping.schema {
            None => Ok(()),
            Some(Schema::Inline(schema)) => schema::check(schema, value, what, limit),
            Some(Schema::External(endpoint)) => {
                let document = Box::pin(self.effect(&format!("{} ({what} schema)", self.name()), endpoint)).await?;
                let invalid = |(_, cause)| {
                    Standard::Configuration.fault(format_args!("the {what}'s schema is not valid: {cause}"))
                };
                schema::check(&schema::compile(&document).map_err(invalid)?, value, what, limit)
            }
        }
    }
}
