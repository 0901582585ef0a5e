//! The name of a store's schema, and its place in SQL.

use std::fmt;

use dormouse_store::{Result, StoreError};

/// The schema of a store whose URL names none.
pub const DEFAULT_SCHEMA: &str = "dormouse";

/// The channel's name is longer, and must fit in PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 48;

/// The server's time, in microseconds.
pub(crate) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// Leaves the planner only index scans and nested loops, because its statistics may date from when the tables were
/// empty. A plan that needs something else anyway is given a huge cost, which must not set off the compiler.
pub(crate) const PLANNER_SETTINGS: [&str; 5] =
    ["enable_seqscan = off", "enable_bitmapscan = off", "enable_hashjoin = off", "enable_mergejoin = off", "jit = off"];

/// A name that is safe inside any kind of quotes. It prints as a quoted identifier.
#[derive(Debug, Clone)]
pub(crate) struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if is_plain && (1..=LONGEST_NAME).contains(&name.len()) && !name.starts_with("pg_") {
            return Ok(Self(name.to_owned()));
        }
        Err(StoreError::Invalid(format!(
            "{name:?} cannot name a schema; use 1 to {LONGEST_NAME} lower-case letters, digits and underscores, and \
             do not start with `pg_`"
        )))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// Where the store's hints are sent.
    pub(crate) fn channel(&self) -> String {
        format!("dormouse.{}", self.0)
    }

    /// Fills in the blanks of a `.sql` file.
    pub(crate) fn sql(&self, template: &str) -> String {
        template
            .replace("{schema}", &self.to_string())
            .replace("{name}", &self.0)
            .replace("{channel}", &self.channel())
            .replace("{now}", NOW)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_need_escaping_is_refused() {
        for name in ["", "a\"b", "a'b", "a$$b", "a b", "Orders", "é", "pg_temp", "{name}", &"a".repeat(49)] {
            assert!(matches!(Schema::new(name), Err(StoreError::Invalid(_))), "{name}");
        }
        assert_eq!(Schema::new("order").unwrap().to_string(), "\"order\"");
    }
}
