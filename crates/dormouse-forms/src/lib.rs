//! What the `dormouse` command, the HTTP API and the dashboard share, so that all three read the same text and give the
//! same answers. Programs that use Dormouse need only the `dormouse` crate.
//!
//! ```
//! use dormouse::{Status, Timestamp};
//! use dormouse_forms::input::Filters;
//!
//! let mut filters = Filters::default();
//! filters.set("status", "Suspended,failed")?;
//! assert_eq!(filters.resolve(Timestamp::default()).statuses, Some(vec![Status::Suspended, Status::Failed]));
//! # Ok::<(), String>(())
//! ```

pub mod bulk;
pub mod input;
pub mod retention;
pub mod view;
pub mod words;
