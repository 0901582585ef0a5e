//! How the host reaches a resident instance. News of one kind merges, so a mailbox stays small.

use dormouse_store::{CommandLock, Message};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

/// Further messages are read from the store.
const HELD_MESSAGES: usize = 64;

#[derive(Default)]
pub(crate) struct Mailbox {
    news: Mutex<News>,
    bell: Notify,
    /// Drops the instance at once, with its step bodies, and saves nothing. It is also set once the instance has left.
    pub(crate) evicted: CancellationToken,
}

#[derive(Default)]
pub(super) struct News {
    pub(super) inbox_end: Option<u64>,
    pub(super) messages: Vec<Message>,
    pub(super) is_steered: bool,
    pub(super) must_unload: bool,
    /// An instance has one command at a time. The sender hears once it is applied.
    pub(super) command: Option<(CommandLock, oneshot::Sender<()>)>,
}

impl Mailbox {
    pub(crate) fn mail(&self, inbox_end: u64, message: Option<Message>) {
        self.post(|news| {
            news.inbox_end = news.inbox_end.max(Some(inbox_end));
            news.messages.extend(message.filter(|_| news.messages.len() < HELD_MESSAGES));
        });
    }

    pub(crate) fn steer(&self) {
        self.post(|news| news.is_steered = true);
    }

    pub(crate) fn unload(&self) {
        self.post(|news| news.must_unload = true);
    }

    pub(crate) fn command(&self, lock: CommandLock) -> oneshot::Receiver<()> {
        let (applied, receiver) = oneshot::channel();
        self.post(|news| news.command = Some((lock, applied)));
        receiver
    }

    /// Returns a command that could not be applied yet.
    pub(super) fn put_back(&self, command: (CommandLock, oneshot::Sender<()>)) {
        self.post(|news| news.command = news.command.take().or(Some(command)));
    }

    fn post(&self, change: impl FnOnce(&mut News)) {
        change(&mut self.news.lock());
        self.ring();
    }

    pub(super) fn ring(&self) {
        self.bell.notify_one();
    }

    pub(super) async fn rung(&self) {
        self.bell.notified().await;
    }

    pub(super) fn take(&self) -> News {
        std::mem::take(&mut self.news.lock())
    }
}
