//! A definition in the store: `{"semantics": N, "source": FILE}`, where `FILE` is the text of the file as JSON, so that a change
//! of comments or layout makes no new version. Release 0.1.0 stored that JSON alone; it has no key `semantics`.

use std::path::Path;

use jaq_json::Val;
use serde_json::value::RawValue;

use crate::json::{self, Inspect};
use crate::model::{Definition, Semantics};
use crate::problem::Findings;
use crate::yaml::Node;
use crate::{jq, read};

pub(crate) fn encode_definition(definition: &Definition) -> Box<RawValue> {
    let source = json::write(&definition.source, usize::MAX).expect("a file is within the limits of JSON");
    // As text, since a file may already be nested as deep as the store allows.
    let fields = [("semantics", Val::from(definition.semantics as usize)), ("source", json::text(source))];
    json::raw(&json::object(fields), usize::MAX).expect("a number and a string are JSON")
}

pub(crate) fn decode_definition(json: &str) -> Result<Definition, String> {
    let stored = json::parse(json)?;
    let (semantics, source) = match stored.field("semantics") {
        None => (Semantics::V1, stored),
        Some(version) if *version == Val::from(Semantics::V2 as usize) => {
            (Semantics::V2, json::parse(stored.field("source").and_then(Inspect::str).unwrap_or_default())?)
        }
        Some(version) => return Err(format!("it has semantics version {version}; upgrade Dormouse")),
    };
    let mut findings = Findings::default();
    let definition = jq::on_deep_stack(|| read::definition(&Node::of(&source), &mut findings, semantics));
    let first_error = || findings.into_problems(Path::new(""), "").into_iter().find(|problem| !problem.is_warning);
    definition.ok_or_else(|| first_error().map(|problem| problem.message).unwrap_or_default())
}
