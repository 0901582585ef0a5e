//! What identifies one execution of a task, and so makes its idempotency key.
//!
//! It is the tasks and loop iterations around it, but not the attempts of a `try`. A retry may skip what an earlier
//! attempt has finished, so inside one an iteration's index does not identify it.

use std::collections::HashMap;

use dormouse::Step;
use jaq_json::Val;
use uuid::Uuid;

use crate::json::Inspect;
use crate::model::Semantics;

#[derive(Clone, Copy)]
pub(crate) struct KeyPath {
    semantics: Semantics,
    /// In [`Semantics::V1`] there is none outside a retry, and the step's own key is used.
    digest: Option<Uuid>,
    is_in_retry: bool,
    includes_request: bool,
}

impl KeyPath {
    pub(super) fn new(semantics: Semantics) -> Self {
        let is_v1 = semantics == Semantics::V1;
        Self { semantics, digest: (!is_v1).then(Uuid::nil), is_in_retry: false, includes_request: is_v1 }
    }

    pub(super) fn extend(self, part: &str) -> Self {
        Self { digest: self.digest.map(|digest| Uuid::new_v5(&digest, part.as_bytes())), ..self }
    }

    /// Whether [`KeyPath::enter_retry`] needs a recorded random seed.
    pub(super) fn needs_seed(self) -> bool {
        self.digest.is_none()
    }

    pub(super) fn enter_retry(self, seed: Option<Uuid>) -> Self {
        Self { digest: self.digest.or(seed), is_in_retry: true, ..self }
    }

    fn identifies_by_data(self) -> bool {
        self.is_in_retry && self.semantics != Semantics::V1
    }

    /// Returns a label for each item of a `for`: its JSON, and the number of equal items before it. It is empty if the
    /// index is enough.
    pub(super) fn label_items(self, items: &[Val]) -> Vec<String> {
        let mut counts = HashMap::new();
        let label_item = |item: &Val| {
            let digest = compute_digest(item);
            format!("{digest} {}", counts.entry(digest).and_modify(|count| *count += 1).or_insert(0_usize))
        };
        if self.identifies_by_data() { items.iter().map(label_item).collect() } else { Vec::new() }
    }

    /// For the iteration of a `listen` that handles `event`. Each attempt receives other events.
    pub(super) fn enter_event(self, index: usize, event: &Val) -> Self {
        let path = self.extend(&index.to_string());
        if self.identifies_by_data() { path.extend(&compute_digest(event).to_string()) } else { path }
    }

    /// For a task of a list in which a `then` leads back. Such a loop has no items, so only their requests tell the
    /// iterations of two attempts apart.
    pub(super) fn enter_pass(self, index: usize, is_in_cycle: bool) -> Self {
        if !is_in_cycle && self.semantics != Semantics::V1 {
            return self;
        }
        Self { includes_request: self.includes_request || self.is_in_retry, ..self.extend(&index.to_string()) }
    }

    pub(crate) fn derive_key(self, step: &Step<()>, get_request_parts: impl FnOnce() -> Vec<Vec<u8>>) -> String {
        let Some(digest) = self.digest else { return step.idempotency_key() };
        let parts = if self.includes_request { get_request_parts() } else { Vec::new() };
        let label = parts.iter().fold(digest, |digest, part| Uuid::new_v5(&digest, part)).to_string();
        if self.semantics == Semantics::V1 { label } else { step.derive_idempotency_key(&label) }
    }
}

/// It does not depend on the order of a map's keys.
fn compute_digest(value: &Val) -> Uuid {
    let combine = |seed: &[u8], digests: Vec<Uuid>| {
        let seed = Uuid::new_v5(&Uuid::nil(), seed);
        digests.iter().fold(seed, |digest, next| Uuid::new_v5(&digest, next.as_bytes()))
    };
    match value {
        Val::Arr(items) => combine(b"[", items.iter().map(compute_digest).collect()),
        Val::Obj(_) => {
            let mut fields =
                Vec::from_iter(value.fields().map(|(key, field)| Uuid::new_v5(&compute_digest(field), key.as_bytes())));
            fields.sort_unstable();
            combine(b"{", fields)
        }
        scalar => combine(scalar.to_string().as_bytes(), Vec::new()),
    }
}
