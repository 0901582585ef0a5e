//! The two seals of a copy. They share the copy's number, by which a second attempt knows the first one's target.

use crate::backend::Seal;
use crate::model::nonce;

const MOVED: &str = "moved";
const UNFINISHED: &str = "unfinished";

impl Seal {
    /// The seal of a copy's source.
    pub(super) fn moved(copy: &str, successor: &str) -> Self {
        let notice = format!(
            "this store is sealed, because it was copied to {successor}; use that one, or if it never ran anything, \
             undo the seal with `dormouse unseal`"
        );
        Self { mark: format!("{MOVED} {copy}"), notice }
    }

    /// The seal of its target. Each attempt has its own, so that an earlier one that still runs can write no more.
    pub(super) fn unfinished(copy: &str, source: &str) -> Self {
        let notice = format!(
            "this store is an unfinished copy of {source}, and cannot be used; wait for that copy, or if it was cut \
             off, run it again"
        );
        Self { mark: format!("{UNFINISHED} {copy} {:016x}", nonce()), notice }
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.mark.starts_with(UNFINISHED)
    }

    pub(super) fn copy(&self) -> &str {
        self.mark.split(' ').nth(1).unwrap_or_default()
    }
}
