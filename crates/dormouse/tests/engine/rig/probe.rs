//! The application of the tests' workflows: a list of what has happened, which can be waited on.

use dormouse::ctx::StepCall;
use tokio::sync::watch;

use super::Ctx;

#[derive(Clone, Default)]
pub(crate) struct Probe(watch::Sender<Vec<String>>);

impl Probe {
    pub(crate) fn note(&self, note: impl Into<String>) {
        self.0.send_modify(|notes| notes.push(note.into()));
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    pub(crate) fn count(&self, note: &str) -> usize {
        self.0.borrow().iter().filter(|other| *other == note).count()
    }

    pub(crate) async fn sees(&self, note: &str) {
        self.sees_times(note, 1).await;
    }

    pub(crate) async fn sees_times(&self, note: &str, times: usize) {
        let has_them = |notes: &Vec<String>| notes.iter().filter(|other| *other == note).count() >= times;
        self.0.subscribe().wait_for(has_them).await.expect("the probe keeps the channel open");
    }

    /// Lets the [`gated`] steps of this name end.
    pub(crate) fn open(&self, name: &str) {
        self.note(format!("open {name}"));
    }

    /// Notes `name`, and waits until that is opened. If it is dropped first it notes `NAME stopped`.
    pub(crate) async fn pass(&self, name: &str) {
        struct Stopped<'a>(&'a Probe, Option<String>);
        impl Drop for Stopped<'_> {
            fn drop(&mut self) {
                self.1.take().into_iter().for_each(|note| self.0.note(note));
            }
        }
        let mut stopped = Stopped(self, Some(format!("{name} stopped")));
        self.note(name);
        self.sees(&format!("open {name}")).await;
        stopped.1 = None;
    }
}

/// A step that notes its name. It gives its attempt's number.
pub(crate) fn noted(ctx: &Ctx, name: &str) -> StepCall<u64> {
    ctx.step(name, |step| async move {
        step.app().note(step.name());
        Ok(step.attempt())
    })
}

/// A step that [passes](Probe::pass) the gate of its name. It gives its attempt's number.
pub(crate) fn gated(ctx: &Ctx, name: &str) -> StepCall<u64> {
    ctx.step(name, |step| async move {
        step.app().pass(step.name()).await;
        Ok(step.attempt())
    })
}
