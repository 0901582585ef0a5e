//! Making a machine, for a new instance or from a stored one's records.

use std::sync::Arc;

use dormouse_store::format::NEWER_FORMAT_PATCH;
use dormouse_store::{
    Attributes, Contents, Create, InstanceId, Loaded, Payload, Store, StoreError, Timestamp, WorkflowKey,
};

use super::{Book, Machine, Phase};
use crate::engine::program::Program;
use crate::engine::{Board, Code, Halt, Ledger, Record, sandbox};

impl Machine {
    /// A machine for an instance that is about to be created. It fails if the input does not fit.
    pub(crate) fn fresh(store: &Store, request: &Create, workflow: WorkflowKey, code: &Code) -> Result<Self, String> {
        let mut machine = Self::new(store, request.id.clone(), workflow, &request.attributes, Ledger::default(), code);
        machine.book.agenda.horizon = Timestamp::MIN;
        machine.program = Some(machine.compile(code, &request.input)?);
        machine.start_code();
        Ok(machine)
    }

    /// A machine for a stored instance, replayed up to where it was.
    pub(in crate::engine) fn restore(store: &Store, loaded: Loaded, code: &Code) -> Self {
        let stored = loaded.contents.and_then(|contents| Ok((Ledger::load(&contents)?, contents.input)));
        let (ledger, input) =
            stored.map_or_else(|damage| (Ledger::default(), Err(damage)), |(ledger, input)| (ledger, Ok(input)));
        let mut machine = Self::new(store, loaded.id, loaded.workflow, &loaded.attributes, ledger, code);
        if !loaded.standing.has_unread {
            machine.book.agenda.seen = loaded.standing.inbox_end;
        }
        machine.take_up_ledger();
        machine.hear(&loaded.standing);
        // A cancel needs only the records, so it works when the code is broken.
        let input = input.map_err(|error| match error {
            StoreError::NewerFormat(_) => machine.halt(Halt::UnknownPatch(NEWER_FORMAT_PATCH.into())),
            damage => machine.halt(Halt::Fault(damage.to_string())),
        });
        if let (Ok(input), Phase::Running) = (input, &machine.phase) {
            match machine.compile(code, &input) {
                Ok(program) => {
                    machine.program = Some(program);
                    machine.start_code();
                }
                Err(reason) => machine.halt(Halt::Fault(reason)),
            }
        }
        machine
    }

    /// Takes up what needs no replay: a verdict, and items that were kept.
    fn take_up_ledger(&mut self) {
        let (now, mut state) = (self.now(), self.board.state());
        self.phase = state.ledger.verdict.clone().map_or(Phase::Running, Phase::Ending);
        if !state.ledger.kept.is_empty() {
            self.book.items = state.ledger.kept.clone();
            self.book.record(&mut state, now, Record::Kept(Vec::new()));
        }
    }

    /// Replays a stored instance, and keeps nothing of it.
    pub(crate) fn dry_run(
        store: &Store,
        id: InstanceId,
        workflow: WorkflowKey,
        contents: &Contents,
        code: &Code,
    ) -> Result<(), Halt> {
        let ledger = Ledger::load(contents).map_err(|damage| Halt::Fault(damage.to_string()))?;
        if ledger.verdict.is_some() {
            return Ok(());
        }
        let machine = Self::new(store, id, workflow, &Attributes::new(), ledger, code);
        sandbox::silently(|| machine.compile(code, &contents.input).map_err(Halt::Fault)?.catch_up())
    }

    pub(super) fn new(
        store: &Store,
        id: InstanceId,
        workflow: WorkflowKey,
        attributes: &Attributes,
        ledger: Ledger,
        code: &Code,
    ) -> Self {
        let book = Box::new(Book {
            registry: code.registry.clone(),
            attributes: attributes.keys().cloned().collect(),
            ..Book::default()
        });
        Self {
            board: Arc::new(Board::new(id, workflow, store.clone(), ledger)),
            program: None,
            phase: Phase::Running,
            book,
        }
    }

    pub(super) fn compile(&self, code: &Code, input: &Payload) -> Result<Program, String> {
        let program = Program::new(&self.board, sandbox::run(|| (code.run)(self.board.clone(), input))??);
        #[cfg(feature = "testing")]
        let program = crate::engine::lockstep::Lockstep::attach(program, code, input);
        Ok(program)
    }

    fn start_code(&mut self) {
        let caught_up = self.program.as_mut().map_or(Ok(()), Program::catch_up);
        if let Err(halt) = caught_up.and_then(|()| self.end_round(None).map_err(Halt::Fault)) {
            self.halt(halt);
        }
    }
}
