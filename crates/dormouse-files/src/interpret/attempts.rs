//! `try`, with its retries.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use dormouse::{Timestamp, millis, secs};
use jaq_json::Val;
use uuid::Uuid;

use super::Frame;
use super::key_path::KeyPath;
use super::scopes::{Round, Step};
use crate::fault::{Fault, Result, is_same_type};
use crate::json::Inspect;
use crate::model::{Backoff, Flow, RetryPolicy, Try};
use crate::runtime::Stage;

const DEFAULT_DELAY: Duration = secs(1);
/// A longer `Retry-After` ends the retries. It is most likely a mistake, such as a Unix time.
const MAX_RETRY_AFTER: Duration = dormouse::days(1);

impl Frame {
    pub(super) async fn attempt(&mut self, attempt: &Arc<Try>) -> Step<Option<Flow>> {
        let input = self.input.clone();
        let tried = match &attempt.retry {
            None => self.list(&attempt.tasks, input.clone()).await,
            Some(policy) => self.retry(attempt, policy).await,
        };
        let (output, flow, then) = match tried {
            Ok((output, flow)) => (output, flow, None),
            Err(fault) => {
                // Retries that ran out are no reason to carry on as if all were well, unless the file says how.
                let is_handled = attempt.retry.is_none() || attempt.handler.is_some() || attempt.then.is_some();
                if !(is_handled && self.catches(attempt, &fault).await?) {
                    return Err(fault);
                }
                let (output, flow) = self.list(&attempt.handler.clone().unwrap_or_default(), input).await?;
                (output, flow, attempt.then)
            }
        };
        Ok((output, if flow == Flow::End { Some(flow) } else { then }))
    }

    async fn retry(&mut self, attempt: &Arc<Try>, policy: &Arc<RetryPolicy>) -> Step {
        let seed = match self.key_path.needs_seed() {
            true => Some(super::extend(Uuid::from_u64_pair(0, self.ctx.random().await?), self.ctx.id())),
            false => None,
        };
        let key_path = self.key_path.enter_retry(seed);
        let deadline = match self.optional_span(policy.total_limit.as_ref(), &self.input)? {
            Some(limit) => Some(self.ctx.now().await? + limit),
            None => None,
        };
        let (name, attempts) =
            (self.name().to_owned(), Attempts { attempt: attempt.clone(), policy: policy.clone(), key_path, deadline });
        self.in_loop(&name, self.input.clone(), Arc::new(attempts)).await
    }

    /// Whether the `catch` is for this error, which from here on is in its variable.
    async fn catches(&mut self, attempt: &Try, fault: &Fault) -> Result<bool> {
        let error = fault.to_value();
        let fits = |(key, wanted): (&str, &Val)| match (key, wanted.str()) {
            ("type", Some(wanted)) => is_same_type(wanted, &fault.0.kind),
            _ => error.field(key) == Some(wanted),
        };
        if !attempt.filter.fields().all(fits) {
            return Ok(false);
        }
        self.set_local(&attempt.variable, error);
        self.read_clock().await?;
        self.passes(&attempt.guard, &self.input)
    }
}

struct Attempts {
    attempt: Arc<Try>,
    policy: Arc<RetryPolicy>,
    key_path: KeyPath,
    deadline: Option<Timestamp>,
}

impl Round for Attempts {
    type Carried = ();

    async fn run(&self, frame: &mut Frame, input: Val, retries: usize, (): ()) -> Step<ControlFlow<Flow>> {
        frame.key_path = self.key_path;
        let timer = frame.timer("the attempt", frame.optional_span(self.policy.attempt_limit.as_ref(), &input)?);
        let fault = match timer.race(frame.list(&self.attempt.tasks, input.clone())).await {
            Ok((output, flow)) => return Ok((output, Break(flow))),
            Err(fault) => fault.at(frame.pointer()),
        };
        // The next attempt must not see this error in place of one that an outer `catch` has under that name.
        let mut judge = frame.clone();
        let Some(delay) = self.delay(&mut judge, &fault, retries).await? else { return Err(fault) };
        frame.report(Stage::Retrying(delay));
        frame.ctx.sleep(delay).named(format!("{} (retry)", frame.name())).await?;
        Ok((input, Continue(())))
    }
}

impl Attempts {
    /// How long until the next attempt, if there is to be one.
    async fn delay(&self, frame: &mut Frame, fault: &Fault, retries: usize) -> Result<Option<Duration>> {
        let (policy, input) = (&self.policy, &frame.input.clone());
        let retry_after = fault.0.retry_after.map_or(Duration::ZERO, secs);
        let is_spent = policy.retries.is_some_and(|most| retries as u64 >= most) || retry_after > MAX_RETRY_AFTER;
        if is_spent || !frame.catches(&self.attempt, fault).await? || !frame.passes(&policy.guard, input)? {
            return Ok(None);
        }
        let retries = u32::try_from(retries).unwrap_or(u32::MAX);
        let factor = match policy.backoff {
            Backoff::Constant => 1,
            Backoff::Linear => retries.saturating_add(1),
            Backoff::Exponential => 2u32.saturating_pow(retries),
        };
        let mut delay =
            frame.optional_span(policy.delay.as_ref(), input)?.unwrap_or(DEFAULT_DELAY).saturating_mul(factor);
        if let Some((from, to)) = &policy.jitter {
            let (from, to) = (frame.span(from, input)?, frame.span(to, input)?);
            let width = u64::try_from(from.abs_diff(to).as_millis()).unwrap_or(u64::MAX);
            let share = millis(frame.ctx.random().await? % width.max(1));
            delay = delay.saturating_add(from.min(to)).saturating_add(share);
        }
        delay = delay.max(retry_after);
        match self.deadline {
            Some(deadline) if frame.ctx.now().await? + delay > deadline => Ok(None),
            _ => Ok(Some(delay)),
        }
    }
}
