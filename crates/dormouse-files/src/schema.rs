//! JSON Schema.

use dormouse::store::excerpt;
use jaq_json::Val;
use jsonschema::Validator;

use crate::fault::{Result, Standard};
use crate::json;

const LISTED_ERRORS: usize = 5;
const MESSAGE_BYTES: usize = 300;

fn convert(value: &Val, limit: usize) -> Result<serde_json::Value, String> {
    let json = json::write(value, limit).map_err(|cause| format!("it {cause}"))?;
    serde_json::from_str(&json).map_err(|error| error.to_string())
}

/// An error comes with the path of the part that it is about.
pub(crate) fn compile(schema: &Val) -> Result<Validator, (Vec<String>, String)> {
    let schema = convert(schema, usize::MAX).map_err(|cause| (Vec::new(), cause))?;
    jsonschema::validator_for(&schema).map_err(|error| {
        let path = error.instance_path().as_str().split('/').skip(1).map(json::unescape);
        match error.kind() {
            jsonschema::error::ValidationErrorKind::Referencing(_) => {
                (Vec::new(), format!("a `$ref` must lead to a part of it, and others are not supported ({error})"))
            }
            _ => (path.collect(), excerpt(&error.to_string(), MESSAGE_BYTES)),
        }
    })
}

pub(crate) fn check(schema: &Validator, value: &Val, what: &str, limit: usize) -> Result<()> {
    let refusal = |cause| Standard::Validation.fault(format_args!("the {what} does not fit its schema: {cause}"));
    let value = convert(value, limit).map_err(refusal)?;
    if schema.is_valid(&value) {
        return Ok(());
    }
    let describe = |error: jsonschema::ValidationError| match error.instance_path().as_str() {
        "" => excerpt(&error.masked().to_string(), MESSAGE_BYTES),
        path => excerpt(&format!("at {path}, {}", error.masked()), MESSAGE_BYTES),
    };
    Err(refusal(Vec::from_iter(schema.iter_errors(&value).take(LISTED_ERRORS).map(describe)).join("; ")))
}
