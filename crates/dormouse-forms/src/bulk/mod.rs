//! One command for many instances: which they are, what is sent to them, and what became of it.

mod report;
mod selection;

use dormouse::StoreError;
use dormouse::client::Action;
use dormouse::store::{Command, CommandKind};
pub use report::{Cause, Report};
pub use selection::{Selection, StuckAt};

/// With no `kind` it is a delete, which does not go through the queue and leaves no history.
pub fn action(
    kind: Option<CommandKind>,
    sender: String,
    reason: Option<String>,
    only_queue: bool,
) -> Result<Action, StoreError> {
    let Some(mut command) = kind.map(Command::from) else { return Ok(Action::Delete) };
    (command.sender, command.reason) = (Some(sender), reason);
    command.check()?;
    Ok(if only_queue { Action::Queue(command) } else { Action::Command(command) })
}
