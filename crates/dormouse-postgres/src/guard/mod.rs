//! Keeps an application's SQL inside the transaction that the store began for it.
//!
//! [`relay_messages`] stops a body's COMMIT or ROLLBACK before it is sent. A cursor lets the server check too: it makes
//! COMMIT fail until the store has closed it, and it is gone if the transaction has ended.

mod filter;
mod lexer;

use std::time::Duration;

pub(crate) use self::filter::relay_messages;
use crate::primary::ServerId;
use crate::schema::Schema;
use crate::statements::format_timeout;
use crate::writer::{BEGIN, SILENCE, allow_silence};

/// Ends the query that begins a transaction. All SQL from there to [`CLOSE_CURSOR`] is the body's.
const BODY_MARKER: &str = "/* dormouse_body */";
/// Allows the commit. It fails with SQLSTATE 34000 if the transaction has ended.
pub(crate) const CLOSE_CURSOR: &str = "CLOSE dormouse_guard;";

/// Returns the query that begins a guarded transaction on the primary, in which each statement may take `timeout`.
pub(crate) fn build_begin_query(schema: &Schema, timeout: Duration, superseded: &[ServerId]) -> String {
    let superseded = Vec::from_iter(superseded.iter().map(|server| server.0.to_string())).join(",");
    // An error closes the connection, so that no pool keeps one that is read-only or is to the wrong server.
    format!(
        "{BEGIN}SET LOCAL exit_on_error = on;SELECT {schema}.check_primary('{{{superseded}}}');\
         DECLARE dormouse_guard CURSOR WITH HOLD FOR SELECT {schema}.refuse_commit();\
         SET LOCAL exit_on_error = off;{}{}{BODY_MARKER}",
        allow_silence(timeout.saturating_add(SILENCE)),
        format_timeout("statement_timeout", timeout.saturating_add(Duration::from_millis(1))),
    )
}
