//! Tells of a steering command's refusals, and decides how it ends.

use std::ops::ControlFlow;

use dormouse::ClientError;
use dormouse::client::{Action, Effect};
use dormouse_forms::bulk::{Report, Selection};

use crate::error::{Error, Result};
use crate::output::{Progress, instances};

/// The refusals that a terminal is told one by one. A log gets them all.
const SHOWN: u64 = 10;

pub(super) struct Tally {
    pub(super) report: Report,
    /// With one instance there is nothing to sum up, and its refusal is the command's error.
    is_single: bool,
    stopped_by: Option<Error>,
}

impl Tally {
    pub(super) fn new(action: &Action, selection: &Selection) -> Self {
        Self { report: Report::new(action), is_single: selection.only_id().is_some(), stopped_by: None }
    }

    /// Counts one instance's result, and says whether to go on.
    pub(super) fn add(&mut self, result: Result<Option<Effect>, ClientError>, progress: &Progress) -> ControlFlow<()> {
        let goes_on = self.report.add(&result);
        let Err(error) = result else { return ControlFlow::Continue(()) };
        if !goes_on || self.is_single {
            self.stop(error.into());
            return ControlFlow::Break(());
        }
        if self.report.refused <= SHOWN || !progress.is_visible() {
            progress.warn(&error.to_string());
        }
        ControlFlow::Continue(())
    }

    /// Notes why the command ended early. The first reason stands.
    pub(super) fn stop(&mut self, reason: Error) {
        self.stopped_by.get_or_insert(reason);
    }

    /// An error, unless every instance was reached and none was refused.
    pub(super) fn verdict(self) -> Result {
        let (refused, total) = (self.report.refused, instances(self.report.reached()));
        let causes =
            Vec::from_iter(self.report.causes.iter().map(|(cause, count)| format!("{count} {}", cause.words())));
        match self.stopped_by {
            Some(reason) => Err(reason),
            None if refused == 0 => Ok(()),
            None => Err(Error::NotDone(format!("{refused} of {total} refused: {}", causes.join(", ")))),
        }
    }
}
