//! For the test kit: runs a replay in lockstep with a resident workflow, to find state that an unload would lose.
//!
//! A replay skips the bodies of finished scopes and loop iterations, so whatever they changed in shared memory is gone.
//! After each one finishes, a new replay is built and is given the same results as the resident. Every value that the
//! two then emit must match. What a step's closure has captured cannot be compared, so the replay's closure is the one
//! that runs: the test sees what would happen after an unload.

use std::collections::HashMap;
use std::sync::Arc;

use dormouse_store::{Outcome, Payload, excerpt, format};
use serde_json::Value;

use super::program::Program;
use super::record::{OpId, OpKey};
use super::{Answer, Board, Code, Entry, Halt, Intent, Kind, Ledger, Plan, Start, sandbox};
use crate::testing::Examiner;

/// Up to this many live operations, every finished scope gets a new replay.
const ALWAYS_REPLAYED_OPERATIONS: usize = 256;
/// Above that, each delivered result pays for replaying this many, which keeps the total cost linear.
const OPERATIONS_PER_RESULT: usize = 16;

pub(super) struct Lockstep {
    factory: Arc<Entry>,
    input: Payload,
    hooks: Arc<Examiner>,
    /// The newest is last. An older one is kept only while steps that it supplied are unfinished.
    replays: Vec<Replay>,
    /// Whether a scope or an iteration has finished since the newest replay was built. `None` before the first result.
    is_outdated: Option<bool>,
    results_since_replay: usize,
}

struct Replay {
    program: Program,
    board: Arc<Board>,
    /// The replay's id of each resident operation that began after the replay was built.
    op_ids: HashMap<OpId, OpId>,
    /// Concurrent steps may share a semaphore or a channel, so all of them must come from one program.
    supplies_steps: bool,
}

/// A value that workflow code has emitted.
#[derive(PartialEq)]
struct Output {
    subject: String,
    text: String,
    payload: Option<Payload>,
}

impl Lockstep {
    /// Has `program` compared with replays, if `code` runs under the test kit.
    pub(super) fn attach(mut program: Program, code: &Code, input: &Payload) -> Program {
        program.lockstep = code.registry.examiner.clone().map(|hooks| {
            let (factory, input) = (code.run.clone(), input.clone());
            Box::new(Self { factory, input, hooks, replays: Vec::new(), is_outdated: None, results_since_replay: 0 })
        });
        program
    }

    /// Does [`Program::offer`] on the resident and on the replays, and reports any difference to the test.
    pub(super) fn deliver_result(
        &mut self,
        resident: &mut Program,
        board: &Board,
        op: OpId,
        result: Answer,
    ) -> Result<bool, String> {
        // A step that a replay supplied reports its misuse of `ctx` there.
        if let Some(fault) = self.replays.iter().find_map(|replay| replay.board.state().fault.take()) {
            return Err(fault);
        }
        let prepared = self.update_replays(board);
        let started_at = board.store.clock().now();
        let is_taken = resident.offer(op, result.clone())?;
        let mut commands = std::mem::take(&mut board.state().intents);
        let ends_scope = |command: &Intent| match command {
            Intent::Drop(op) => board.state().ledger.ops.get(op).is_some_and(|op| is_scope(&op.key)),
            _ => matches!(command, Intent::End(..) | Intent::Round(..)),
        };
        if commands.iter().any(ends_scope) {
            self.is_outdated = Some(true);
        }
        let compare = |replay: &mut Replay| {
            let replay_op = replay.op_ids.get(&op).copied().unwrap_or(op);
            sandbox::silently(|| replay.program.offer(replay_op, result.clone())).map_err(describe_fault)?;
            let mut replay_commands = std::mem::take(&mut replay.board.state().intents);
            replay.match_operations(&mut commands, &mut replay_commands);
            // Deadlines count from the current time, so they are comparable only if the clock has not moved.
            let with_deadlines = board.store.clock().now() == started_at;
            compare_outputs(
                collect_outputs(resident, board, &commands, with_deadlines),
                collect_outputs(&replay.program, &replay.board, &replay_commands, with_deadlines),
            )
        };
        if let Err(difference) = prepared.and_then(|()| self.replays.iter_mut().try_for_each(compare)) {
            self.hooks.report_difference(&board.id, difference);
            self.replays.clear();
        }
        board.state().intents = commands;
        Ok(is_taken)
    }

    /// Builds a new replay if the newest is outdated, and lets it supply the steps once no other step is unfinished.
    fn update_replays(&mut self, board: &Board) -> Result<(), String> {
        let state = board.state();
        let ops = &state.ledger.ops;
        let has_finished_scope = || ops.values().any(|op| is_scope(&op.key) && (op.count > 0 || !op.is_open()));
        self.results_since_replay += 1;
        let is_due = *self.is_outdated.get_or_insert_with(has_finished_scope)
            && ops.len() <= ALWAYS_REPLAYED_OPERATIONS.max(self.results_since_replay * OPERATIONS_PER_RESULT);
        if !is_due && self.replays.last().is_none_or(|replay| replay.supplies_steps) {
            return Ok(());
        }
        let has_unfinished_step = ops.values().rev().any(|op| op.key.kind.has_attempts() && op.is_open());
        let stored_state = is_due.then(|| format::encode(&state.ledger));
        drop(state);
        if let Some(stored_state) = stored_state {
            (self.is_outdated, self.results_since_replay) = (Some(false), 0);
            self.replays.retain(|replay| replay.supplies_steps);
            let ledger = format::decode("the state", &stored_state).map_err(|error| error.to_string())?;
            self.replays.push(sandbox::silently(|| self.build_replay(board, ledger))?);
        }
        if !has_unfinished_step && let Some(newest) = self.replays.pop() {
            self.replays = vec![Replay { supplies_steps: true, ..newest }];
        }
        Ok(())
    }

    fn build_replay(&self, resident: &Board, ledger: Ledger) -> Result<Replay, String> {
        let board =
            Arc::new(Board::new(resident.id.clone(), resident.workflow.clone(), resident.store.clone(), ledger));
        board.state().is_lockstep_replay = true;
        let future = sandbox::run(|| (self.factory)(board.clone(), &self.input)).flatten().map_err(describe_fault)?;
        let mut program = Program::new(&board, future);
        program.catch_up().map_err(describe_halt)?;
        // The resident has begun these operations already. Their closures are dropped outside the lock.
        let commands = std::mem::take(&mut board.state().intents);
        drop(commands);
        Ok(Replay { program, board, op_ids: HashMap::new(), supplies_steps: false })
    }
}

impl Replay {
    /// Pairs the operations that both programs have just begun, and gives the resident this replay's step closures.
    fn match_operations(&mut self, resident_commands: &mut [Intent], replay_commands: &mut [Intent]) {
        let mut replay_starts = HashMap::new();
        for command in replay_commands {
            if let Intent::Start(op, key, _, start) = command {
                replay_starts.insert(key.clone(), (*op, start));
            }
        }
        // A scope begins before its members, so its id is known by the time they need it.
        for command in resident_commands {
            let Intent::Start(op, key, _, start) = command else { continue };
            let scope = self.op_ids.get(&key.scope).copied().unwrap_or(key.scope);
            let Some((replay_op, replay_start)) = replay_starts.remove(&OpKey { scope, ..key.clone() }) else {
                continue;
            };
            self.op_ids.insert(*op, replay_op);
            if self.supplies_steps && matches!(start, Start::Step(_)) {
                std::mem::swap(start, replay_start);
            }
        }
    }
}

fn is_scope(key: &OpKey) -> bool {
    matches!(key.kind, Kind::Scope | Kind::Repeat)
}

pub(super) fn describe_halt(halt: Halt) -> String {
    match halt {
        Halt::Fault(reason) => describe_fault(reason),
        Halt::UnknownPatch(patch) => format!("a replay did not ask for patch `{patch}`"),
    }
}

fn describe_fault(reason: String) -> String {
    format!("in a replay, {}", reason.split("; ").next().unwrap_or_default())
}

/// Everything that a program has emitted in response to one result, except for values that are random by design.
fn collect_outputs(program: &Program, board: &Board, commands: &[Intent], with_deadlines: bool) -> Vec<Output> {
    let mut outputs = Vec::new();
    let mut add = |subject: String, text: &str, payload: Option<&Payload>| {
        outputs.push(Output { subject, text: text.to_owned(), payload: payload.cloned() });
    };
    let describe_scope = |op| board.state().waiters.get(op).map_or("a scope".into(), |waiter| waiter.key.to_string());
    for command in commands {
        match command {
            Intent::Start(_, key, handlers, start) => {
                if let Some((name, argument)) = handlers.as_ref().and_then(|handlers| handlers.abort.as_ref()) {
                    add(format!("the abort handler of {key}"), &format!("`{name}` with "), Some(argument));
                }
                if let Start::Sleep(plan) | Start::Listen(plan, _) = start
                    && let Plan::Until(deadline) | Plan::RelativeDeadline(deadline) = plan
                    && with_deadlines
                {
                    add(format!("the deadline of {key}"), &deadline.to_string(), None);
                }
                let (text, payload) = match start {
                    Start::Send(signal) => (format!("sent to `{}` with ", signal.to), Some(&signal.data)),
                    Start::Publish(event) => (format!("published under `{}` with ", event.key), Some(&event.data)),
                    Start::Child(child, _) => ("started with ".into(), Some(&child.input)),
                    Start::Listen(_, wait) => (format!("a wait for {:?}", wait.topics), None),
                    _ => ("started".into(), None),
                };
                add(key.to_string(), &text, payload);
            }
            Intent::End(op, Answer::Value(result)) => {
                add(format!("the result of {}", describe_scope(op)), "", Some(result))
            }
            Intent::End(op, Answer::Error(error)) => {
                add(
                    format!("the result of {}", describe_scope(op)),
                    &format!("the error {:?}", error.failure.message),
                    None,
                );
            }
            Intent::Round(op, state) => add(format!("the state of {}", describe_scope(op)), "", Some(state)),
            Intent::Enqueue(name, item) => add(format!("an item for `{name}`"), "", Some(item)),
            Intent::Attribute(name, value) => {
                let text = value.as_ref().map_or("removed".into(), |value| value.to_json().to_string());
                add(format!("attribute `{name}`"), &text, None);
            }
            _ => {}
        }
    }
    match &program.verdict {
        Some(Outcome::Succeeded(output)) => add("the workflow's result".into(), "", Some(output)),
        Some(Outcome::Failed(failure)) => {
            add("the workflow's result".into(), &format!("the error {:?}", failure.message), None);
        }
        _ => {}
    }
    outputs
}

fn compare_outputs(resident: Vec<Output>, replay: Vec<Output>) -> Result<(), String> {
    if resident == replay {
        return Ok(());
    }
    // The order means nothing: `select!` polls its branches in random order.
    let mut unmatched = Vec::from_iter(replay.into_iter().map(Output::normalize));
    let mut resident = Vec::from_iter(resident.into_iter().map(Output::normalize));
    resident.retain(|output| {
        unmatched.iter().position(|other| other == output).map(|index| unmatched.remove(index)).is_none()
    });
    let Some((subject, _)) = resident.first().or(unmatched.first()) else { return Ok(()) };
    let [first_value, replay_value] = [&resident, &unmatched].map(|outputs| {
        outputs.iter().find(|(other, _)| other == subject).map_or("absent".into(), |(_, value)| excerpt(value, 256))
    });
    Err(format!(
        "{subject} was {first_value} in the first run, but {replay_value} in a replay, which skips finished scopes and \
         loop iterations and so loses what they changed in shared memory"
    ))
}

impl Output {
    /// Returns the subject, and the value as text that does not depend on the iteration order of a hash map or set.
    fn normalize(self) -> (String, String) {
        let json = self.payload.map(|payload| sort_json(payload.decode().unwrap_or_default()).to_string());
        (self.subject, self.text + &json.unwrap_or_default())
    }
}

fn sort_json(mut value: Value) -> Value {
    match &mut value {
        Value::Array(elements) => {
            elements.iter_mut().for_each(|element| *element = sort_json(element.take()));
            elements.sort_by_cached_key(Value::to_string);
        }
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| *field = sort_json(field.take()));
            fields.sort_keys();
        }
        _ => {}
    }
    value
}
