//! Taking in what the store says: where the instance stands, and its messages.

use dormouse_store::{FanoutStatus, Message, MessageBody, Outcome, Saved, Status};

use super::{Machine, Phase};
use crate::Error;
use crate::engine::Plan;

impl Machine {
    /// Takes in where the store says that the instance stands.
    pub(in crate::engine) fn hear(&mut self, standing: &Saved) {
        let (now, book) = (self.now(), &mut self.book);
        book.agenda.confirm_save(standing.at, now);
        // A creation can leave the update for the next save.
        if book.update.fenced_topics.is_empty() {
            book.agenda.events.confirm_save(book.agenda.horizon);
        }
        (book.open_children, book.children_counted_at) = (standing.open_children, standing.inbox_end);
        (book.must_sync, book.may_be_cancelling) = (false, false);
        if let Some(reported) = &mut book.reported {
            reported.is_idle &= standing.status == Status::Idle;
        }
        if book.update.records.is_empty() {
            book.is_urgent = false;
        }
        book.is_settled &= !standing.cancelling;
        if standing.cancelling && !book.is_cancelling {
            (book.is_cancelling, book.must_sync) = (true, true);
            self.board.cancelled.cancel();
            // A verdict stands, and its handlers go on.
            if matches!(self.phase, Phase::Running) {
                self.stop_code(Phase::Cancelling);
            }
        }
        if standing.status == Status::Suspended {
            self.drain();
        }
        self.book.agenda.inbox_end = self.book.agenda.inbox_end.max(standing.inbox_end);
        if !standing.slots.is_empty() {
            self.admit(&standing.slots);
        }
    }

    /// Has the next save ask the store where the instance stands.
    pub(in crate::engine) fn sync(&mut self) {
        self.book.must_sync = true;
    }

    /// Takes in news of the inbox: its new end, and maybe the messages themselves.
    pub(in crate::engine) fn mail(&mut self, inbox_end: u64, messages: Vec<Message>) {
        for message in messages {
            if message.number == self.book.agenda.seen && self.book.agenda.post.has_room() {
                self.receive(message);
            }
        }
        self.book.agenda.inbox_end = self.book.agenda.inbox_end.max(inbox_end);
        // Only the store knows how many children are left.
        if self.book.is_cancelling {
            (self.book.must_sync, self.book.is_settled) = (true, false);
        }
    }

    /// Takes in the page that [`Need::Inbox`](super::Need::Inbox) asked for.
    pub(in crate::engine) fn read_inbox(&mut self, page: Vec<Message>) {
        if page.is_empty() {
            self.book.agenda.seen = self.book.agenda.inbox_end;
        }
        page.into_iter().for_each(|message| self.receive(message));
    }

    /// Takes in the reply to [`Need::Fanout`](super::Need::Fanout).
    pub(in crate::engine) fn apply_fanout_status(&mut self, status: FanoutStatus) {
        let (now, agenda) = (self.now(), &mut self.book.agenda);
        agenda.inbox_end = agenda.inbox_end.max(status.inbox_end);
        agenda.events.apply_status(status.oldest_pending_at, now);
    }

    fn receive(&mut self, message: Message) {
        // Nothing can be matched with a wait unless the code has been replayed. It stays in the store.
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        self.book.is_settled = false;
        self.book.agenda.events.expire_status();
        if let Some(reported) = &mut self.book.reported {
            reported.is_idle &= !reported.waits.wake.by(&message.body);
        }
        let Some(message) = self.book.agenda.receive(message) else { return };
        self.book.update.consumed.push(message.id());
        let mut state = self.board.state();
        let (op, outcome) = match message.body {
            MessageBody::ChildEnded { token, outcome } => (token, outcome),
            MessageBody::ChildLost { id, outcome } => {
                let plan = Plan::Child(id);
                let Some(op) = self.book.open.iter().find(|op| state.ledger.ops[op].plan == plan) else { return };
                (*op, outcome)
            }
            _ => return,
        };
        if let Some(Plan::Child(id)) =
            state.ledger.ops.get(&op).map(|op| &op.plan).filter(|_| self.book.open.contains(&op))
        {
            self.book.may_be_cancelling |= matches!(outcome, Outcome::Cancelled(_));
            let answer = Error::unless_succeeded(id, outcome).into();
            self.book.end(&mut state, op, message.at, answer);
        }
    }
}
