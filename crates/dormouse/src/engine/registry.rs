//! A host's handlers and participants, by name.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use dormouse_store::{Body, Bytes, InstanceId, Limits, Name, Payload, StoreError, format};

use super::debts::Debt;
use super::sandbox::panic_message;
use super::{Job, Ledger};
use crate::{Error, Participant, Retry};

/// Makes a handler's job from its stored argument.
pub(crate) type HandlerCode = Box<dyn Fn(&Payload) -> Result<Job, StoreError> + Send + Sync>;

pub(crate) struct RegisteredHandler {
    pub(crate) code: HandlerCode,
    /// Decodes a stored argument without running any of the handler's code.
    pub(crate) check_argument: fn(&Payload) -> Result<(), StoreError>,
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) handlers: HashMap<Name, RegisteredHandler>,
    pub(crate) handler_retry: Retry,
    #[cfg(feature = "testing")]
    pub(crate) examiner: Option<std::sync::Arc<crate::testing::Examiner>>,
    pub(crate) handler_queues: HashMap<Name, crate::StepQueue>,
    pub(crate) participants: HashMap<Name, Box<dyn AnyParticipant>>,
}

impl Registry {
    pub(super) fn handler(&self, name: &Name) -> Result<&HandlerCode, String> {
        self.find_handler(name).map(|handler| &handler.code)
    }

    fn find_handler(&self, name: &Name) -> Result<&RegisteredHandler, String> {
        self.handlers
            .get(name)
            .ok_or_else(|| format!("handler `{name}` is not registered; add it with `HostBuilder::handler`"))
    }

    fn check_handler_argument(&self, name: &Name, argument: &Payload) -> Result<(), String> {
        let handler = self.find_handler(name)?;
        call("handler", name, || (handler.check_argument)(argument))
    }

    /// Whether every handler that these stored debts name is registered, and can decode its argument.
    pub(crate) fn check_debts(&self, page: &[(u64, Bytes)]) -> Result<(), String> {
        page.iter().try_for_each(|(_, debt)| {
            let Debt { duties, argument, .. } =
                format::decode("a handler's record", debt).map_err(|damage| damage.to_string())?;
            let mut names = duties.undo.iter().map(|(_, name)| name).chain(&duties.confirm);
            names.try_for_each(|name| self.check_handler_argument(name, &argument))
        })
    }

    /// The same check for what an instance's own state holds: the handlers that its unfinished operations began with,
    /// and the items of a work batch that could not be committed.
    pub(crate) fn check_state(&self, state: &Ledger) -> Result<(), String> {
        // Once the outcome is decided, every handler that will still run is among the debts.
        let unfinished = state.ops.values().filter(|op| op.is_open() && state.verdict.is_none());
        for handlers in unfinished.filter_map(|op| op.handlers.as_ref()) {
            handlers.names().try_for_each(|name| self.find_handler(name).map(drop))?;
            handlers.abort.iter().try_for_each(|(name, argument)| self.check_handler_argument(name, argument))?;
        }
        state.kept.iter().try_for_each(|(name, item)| {
            let participant = self.participant(name)?;
            call("participant", name, || participant.check_item(item))
        })
    }

    pub(super) fn participant(&self, name: &Name) -> Result<&dyn AnyParticipant, String> {
        let missing = || format!("participant `{name}` is not registered; add it with `HostBuilder::participant`");
        self.participants.get(name).map(|participant| &**participant).ok_or_else(missing)
    }
}

/// Runs a registered piece of code, which may not fit what is stored for it, or may panic.
pub(super) fn call<T>(what: &str, name: &Name, code: impl FnOnce() -> Result<T, StoreError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(result) => result.map_err(|cause| format!("{what} `{name}` cannot take what is stored for it: {cause}")),
        Err(panic) => Err(format!("{what} `{name}` panicked: {}", panic_message(&*panic))),
    }
}

/// A [`Participant`] of any item.
pub(crate) trait AnyParticipant: Send + Sync {
    /// Decodes a stored item without running any of the participant's code.
    fn check_item(&self, item: &Payload) -> Result<(), StoreError>;

    fn write(&self, instance: &InstanceId, items: &[(Name, Payload)], limits: &Limits) -> Result<Body, StoreError>;

    fn completed(
        &self,
        instance: &InstanceId,
        items: &[(Name, Payload)],
        result: Result<(), &Error>,
    ) -> Result<(), StoreError>;
}

fn decode<T: crate::Data>(items: &[(Name, Payload)]) -> Result<Vec<T>, StoreError> {
    items.iter().map(|(_, item)| item.decode()).collect()
}

impl<P: Participant> AnyParticipant for P {
    fn check_item(&self, item: &Payload) -> Result<(), StoreError> {
        item.decode::<P::Item>().map(drop)
    }

    fn write(&self, instance: &InstanceId, items: &[(Name, Payload)], limits: &Limits) -> Result<Body, StoreError> {
        Ok(Participant::write(self, instance, decode(items)?).build(limits))
    }

    fn completed(
        &self,
        instance: &InstanceId,
        items: &[(Name, Payload)],
        result: Result<(), &Error>,
    ) -> Result<(), StoreError> {
        decode(items).map(|items| Participant::completed(self, instance, items, result))
    }
}
