//! Reading what a person types, and the files and pipes that they name.

mod filters;
mod ids;
mod json;
mod names;
mod values;

use std::io::Read;

pub(crate) use filters::Filters;
pub(crate) use ids::read_ids;
pub(crate) use json::{parse_json, read_json};
pub(crate) use names::OneOf;
pub(crate) use values::{Attributes, Data, Input};

/// Stands for standard input, in place of a path or of ids.
pub(crate) const STDIN: &str = "-";

/// Takes off a byte-order mark, and turns the UTF-16 that one announces into UTF-8. Other bytes pass unchanged.
fn decoded(source: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}
