//! Typed names. They let the compiler check that both ends agree on what is sent.

use std::fmt;
use std::marker::PhantomData;

use dormouse_store::{Name, Store, WorkflowKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value that can be stored: an input, an output, a step's result or a signal's data. It is kept as JSON.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored by a workflow",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, and make it own its data"
)]
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// A workflow's name and version, with the types of its input and output.
///
/// ```
/// use dormouse::Workflow;
///
/// const ORDER: Workflow<u32, String> = Workflow::new("order");
/// const ORDER_V2: Workflow<(u32, bool), String> = Workflow::versioned("order", 2);
/// let untyped = Workflow::<serde_json::Value, serde_json::Value>::named("order", None);
/// ```
pub struct Workflow<I, O> {
    pub(crate) name: Name,
    pub(crate) version: Option<u32>,
    pub(crate) needs_durable_store: bool,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O> Workflow<I, O> {
    /// Version 1 of a workflow.
    pub const fn new(name: &'static str) -> Self {
        Self::versioned(name, 1)
    }

    /// One version of a workflow. Versions run side by side, and an instance stays on the one that it started with.
    pub const fn versioned(name: &'static str, version: u32) -> Self {
        Self { name: Name::from_static(name), version: Some(version), needs_durable_store: false, types: PhantomData }
    }

    /// A workflow whose name is known only at run time.
    ///
    /// With no version, every start takes the highest that has been offered to the store, whichever client or schedule
    /// makes it. A [child](crate::Ctx::child) does not: it takes version 1, as registering does.
    pub fn named(name: impl Into<Name>, version: Option<u32>) -> Self {
        Self { name: name.into(), version, needs_durable_store: false, types: PhantomData }
    }

    /// Declares that it must not run on a store that forgets, such as the one in memory. A host that registers it
    /// there fails to start, and [`Registrar::add`](crate::host::Registrar::add) rejects it.
    #[must_use]
    pub const fn needs_durable_store(mut self) -> Self {
        self.needs_durable_store = true;
        self
    }

    /// The workflow's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Rejects a store that this workflow must not run on.
    pub(crate) fn check_store(&self, store: &Store) -> Result<(), String> {
        if self.needs_durable_store && !store.instances().is_durable() {
            return Err(format!("workflow `{}` needs a durable store; open a file or a database", self.key()));
        }
        Ok(())
    }

    pub(crate) fn key(&self) -> WorkflowKey {
        WorkflowKey::new(&self.name, self.version.unwrap_or(1))
    }
}

impl<I, O> Clone for Workflow<I, O> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), ..*self }
    }
}

impl<I, O> fmt::Debug for Workflow<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workflow").field(&self.name).field(&self.version).finish()
    }
}

macro_rules! typed_name {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        pub struct $type<T> {
            pub(crate) name: Name,
            data: PhantomData<fn(T) -> T>,
        }

        impl<T> $type<T> {
            /// Gives it a name.
            pub const fn new(name: &'static str) -> Self {
                Self { name: Name::from_static(name), data: PhantomData }
            }

            /// Gives it a name that is known only at run time.
            pub fn named(name: impl Into<Name>) -> Self {
                Self { name: name.into(), data: PhantomData }
            }
        }

        impl<T> Clone for $type<T> {
            fn clone(&self) -> Self {
                Self::named(&self.name)
            }
        }

        impl<T> fmt::Debug for $type<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.name).finish()
            }
        }
    };
}

typed_name! {
    /// A signal's name, with the type of its data.
    ///
    /// ```
    /// const APPROVAL: dormouse::Signal<bool> = dormouse::Signal::new("approval");
    /// ```
    Signal
}

typed_name! {
    /// An event's name, with the type of its data. An event is sent to a correlation key, and not to an instance.
    ///
    /// ```
    /// const PAID: dormouse::Event<u64> = dormouse::Event::new("paid");
    /// ```
    Event
}

typed_name! {
    /// The name of a compensate, abort or confirm handler, with the type of its argument. The name is stored, so the
    /// handler can run long after the code that named it has changed.
    ///
    /// ```
    /// const REFUND: dormouse::Handler<String> = dormouse::Handler::new("refund");
    /// ```
    Handler
}

typed_name! {
    /// The name of a [`Participant`](crate::Participant) in the work batch, with the type of its items.
    Batch
}
