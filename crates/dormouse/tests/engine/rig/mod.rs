//! What the tests share. Each starts with `use crate::rig::*`.

mod bed;
mod clock;
mod line;
pub(crate) mod logs;
mod place;
mod probe;
mod tables;

pub(crate) use bed::{Bed, IT, eventually};
pub(crate) use clock::advance_until;
pub(crate) use dormouse::{
    Client, ClientError, Error, ErrorKind, Filter, Handle, Host, Result, Retry, Signal, Status, StoreError, Workflow,
    days, hours, millis, minutes, secs,
};
pub(crate) use line::Line;
pub(crate) use place::{Kind, Place};
pub(crate) use probe::{Probe, gated, noted};
pub(crate) use tables::{Tables, note};

pub(crate) type Verdict<T = ()> = anyhow::Result<T>;
pub(crate) type Ctx = dormouse::Ctx<Probe>;

pub(crate) const GO: Signal<u32> = Signal::new("go");

/// The workflow of the tests that need only one.
pub(crate) const fn flow<O>() -> Workflow<(), O> {
    Workflow::new("flow")
}

#[track_caller]
pub(crate) fn assert_says(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} does not say all of {parts:?}");
}

/// The error of something that must fail.
#[track_caller]
pub(crate) fn refusal<T, E>(result: Result<T, E>) -> E {
    let Err(error) = result else { panic!("it was not refused") };
    error
}

/// Waits for an instance to be suspended, and gives the reason.
pub(crate) async fn suspension<O: dormouse::Data>(instance: &Handle<O>) -> Verdict<String> {
    match instance.result().await {
        Err(ClientError::Suspended { reason, .. }) => Ok(reason),
        other => anyhow::bail!("it was not suspended, but ended with {:?}", other.map(drop)),
    }
}
