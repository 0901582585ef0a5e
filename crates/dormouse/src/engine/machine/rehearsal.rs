//! For the test kit: replaying a running instance beside itself, to see whether its code does the same again.

use std::sync::Arc;

use dormouse_store::{Attributes, Outcome, Payload, Update, excerpt, format};

use super::{Machine, Phase};
use crate::engine::ledger::Ledger;
use crate::engine::lockstep::describe_halt;
use crate::engine::program::Program;
use crate::engine::{Code, Halt, Intent, sandbox};
use crate::testing::Examiner;

impl Machine {
    pub(in crate::engine) fn examiner(&self) -> Option<Arc<Examiner>> {
        self.book.registry.examiner.clone()
    }

    pub(crate) fn live_operations(&self) -> usize {
        self.board.state().ledger.ops.len()
    }

    pub(crate) fn has_returned(&self) -> bool {
        self.returned().is_some()
    }

    fn returned(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Ending(outcome @ (Outcome::Succeeded(_) | Outcome::Failed(_))) => Some(outcome),
            _ => None,
        }
    }

    /// How many records an update has. An ending counts as one, and so does a transaction that comes with none.
    pub(crate) fn progress_in(&self, update: &Update) -> usize {
        (update.records.len() + usize::from(update.outcome.is_some())).max(self.has_sql().into())
    }

    /// The operation that began last, in words.
    pub(crate) fn whereabouts(&self) -> String {
        let state = self.board.state();
        state.ledger.ops.values().next_back().map_or("at its start".into(), |op| match op.is_open() {
            true => format!("{} had begun", op.key),
            false => format!("{} had ended", op.key),
        })
    }

    /// Replays the records so far. The error says how that differs from the run that made them.
    pub(crate) fn rehearse(&self, code: &Code, input: &Payload) -> Result<(), String> {
        // Code that was stopped has not been followed to where the records end.
        if !(matches!(self.phase, Phase::Running) || self.has_returned()) {
            return Ok(());
        }
        let (board, stored) = (&self.board, format::encode(&self.board.state().ledger));
        let ledger: Ledger = format::decode("the state", &stored).map_err(|damage| damage.to_string())?;
        let twin = Self::new(&board.store, board.id.clone(), board.workflow.clone(), &Attributes::new(), ledger, code);
        let replay = || {
            let mut program = twin.compile(code, input).map_err(Halt::Fault)?;
            program.catch_up().map(|()| program)
        };
        let program: Program = sandbox::silently(replay).map_err(describe_halt)?;
        let state = twin.board.state();
        for intent in &state.intents {
            if let Intent::Start(op, key, ..) = intent
                && !state.ledger.ops.contains_key(op)
            {
                return Err(format!("a replay made {key}, which the first run did not"));
            }
        }
        let [first, again] = [self.returned(), program.verdict.as_ref()].map(in_words);
        if first == again {
            return Ok(());
        }
        Err(format!("the first run {}, but a replay {}", excerpt(&first, 256), excerpt(&again, 256)))
    }
}

fn in_words(verdict: Option<&Outcome>) -> String {
    match verdict {
        Some(Outcome::Succeeded(output)) => {
            // The order of a map's keys means nothing.
            let mut output: serde_json::Value = output.decode().unwrap_or_default();
            output.sort_all_objects();
            format!("returned {output}")
        }
        Some(Outcome::Failed(failure)) => format!("failed with {:?}", failure.message),
        _ => "went on".into(),
    }
}
