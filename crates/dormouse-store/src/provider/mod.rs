//! The three contracts of a store, and their requests and replies.

mod control;
mod fanout;
mod filter;
mod instances;
mod owner;
mod precondition;
mod publish;
mod query;
mod repair;
mod save;
mod schedule;
mod selection;
mod step_queue;
mod work;

pub use control::*;
pub use fanout::*;
pub use filter::*;
pub use instances::*;
pub use owner::*;
pub use precondition::*;
pub use publish::*;
pub use query::*;
pub use repair::*;
pub use save::*;
pub use schedule::*;
pub use step_queue::*;
pub use work::*;
