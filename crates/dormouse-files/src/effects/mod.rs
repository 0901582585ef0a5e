//! What touches the world. Each effect is the body of a step.

mod body;
mod clients;
mod documents;
mod http;
mod openapi;
mod request;
mod response;
mod secrets;
mod shell;
mod url_encoding;

use std::sync::Arc;

pub(crate) use clients::Clients;
pub(crate) use documents::Documents;
use dormouse::{Error, Step};
use jaq_json::Val;
pub(crate) use secrets::Secrets;
use secrets::{MIN_MASKED_LENGTH, ReturnedSecret};
use serde_json::value::RawValue;

use crate::fault::{Fault, Standard};
use crate::interpret::Frame;
use crate::json;
use crate::model::{Semantics, Template};
use crate::runtime::Runtime;

pub(crate) trait Effect: Send + Sync + 'static {
    fn perform(&self, call: &mut Call) -> impl Future<Output = Result<Val, Setback>> + Send;
}

pub(crate) enum Setback {
    /// The file may catch it.
    Fault(Fault),
    /// Only an operator can mend it, so the instance is suspended, and the step runs again when that is resumed.
    Obstacle(String),
}

impl<F: Into<Fault>> From<F> for Setback {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl From<ReturnedSecret> for Setback {
    fn from(ReturnedSecret(name): ReturnedSecret) -> Self {
        Self::Obstacle(format!(
            "the task has run, but its result contains the secret `{name}`, which is too short to tell from data; give \
             the result with `dormouse resolve`, or use a secret of {MIN_MASKED_LENGTH} characters or more and resume \
             the instance, which runs the task again with the same idempotency key"
        ))
    }
}

/// One run of an effect.
pub(crate) struct Call {
    frame: Frame,
    secrets: Secrets,
    step: Arc<Step<()>>,
}

impl Call {
    pub(crate) fn runtime(&self) -> &Runtime {
        &self.frame.run.runtime
    }

    fn evaluate(&mut self, template: &Template) -> Result<Val, Fault> {
        self.frame.evaluate_with_secrets(template, &mut self.secrets)
    }

    fn get_idempotency_key(&self, get_request_parts: impl FnOnce() -> Vec<Vec<u8>>) -> String {
        self.frame.key_path.derive_key(&self.step, get_request_parts)
    }

    fn get_semantics(&self) -> Semantics {
        self.frame.run.definition.semantics
    }
}

/// Everything that an effect gives passes through here, and so loses its secrets before it is stored.
pub(crate) async fn run<E: Effect>(effect: Arc<E>, frame: Frame, step: Step<()>) -> dormouse::Result<Box<RawValue>> {
    let step = Arc::new(step);
    let mut call = Call { secrets: Secrets::read(&frame.run.definition.secrets), frame, step: step.clone() };
    let result = tokio::select! {
        biased;
        () = step.cancelled() => return Err(Error::permanent("the instance was cancelled")),
        result = effect.perform(&mut call) => result,
    };
    let store = |output| {
        let stored = json::raw(&call.secrets.redact_value(output)?, call.runtime().limits.payload_bytes);
        stored.map_err(|cause| Standard::Runtime.fault(format_args!("the result {cause}")).into())
    };
    result.and_then(store).map_err(|setback| match setback {
        Setback::Obstacle(cause) => Error::new(cause),
        Setback::Fault(mut fault) => {
            fault.0.detail = fault.0.detail.take().map(|detail| call.secrets.mask(&detail));
            Error::permanent(fault.to_string()).with_data(&fault)
        }
    })
}
