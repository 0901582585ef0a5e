//! The values that the three providers share.

mod attribute;
mod decodable;
mod duration;
mod event;
mod finite;
mod identity;
mod message;
mod outcome;
mod payload;
mod rate;
mod record;
mod status;
mod timestamp;
mod trace;
mod trigger;
mod wait;

pub use attribute::{AttributeValue, Attributes};
pub use duration::{parse_duration, print_duration};
pub use event::{EventId, Published, Received, Topic};
pub(crate) use identity::nonce;
pub use identity::{Address, InstanceId, Name, Offer, OwnerId, RequestId, Uid, WorkflowKey};
pub use message::{Message, MessageBody, MessageId};
pub use outcome::{Failure, Outcome, Suspension, excerpt};
pub use payload::Payload;
pub use rate::Rate;
pub use record::{Note, Record, RecordBody};
pub use status::Status;
pub use timestamp::Timestamp;
pub use trace::TraceContext;
pub(crate) use trigger::Series;
pub use trigger::Trigger;
pub use wait::{Handlers, Wait, Waits, Wake};
