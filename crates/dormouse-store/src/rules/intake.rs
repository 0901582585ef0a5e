//! Taking rows from the intake table. Each is applied and deleted in one commit, or stays with the reason why not.

use serde_json::value::RawValue;

use super::{Draft, create, inbox};
use crate::backend::{IntakeHead, IntakeOptions, IntakeRow, IntakeSummary};
use crate::{
    AttributeValue, Attributes, Create, Limits, NewSignal, Offer, Payload, RequestId, Result, SendSignal, StoreError,
    TraceContext, Uid, excerpt,
};

/// Takes those of the `listed` rows that have one of `instance_hashes`, and returns how many it took.
pub(crate) fn take(draft: &mut Draft, listed: &[IntakeSummary], instance_hashes: &[i64], catalogue: &[Offer]) -> usize {
    let head = IntakeHead {
        rows: listed.len(),
        last_number: listed.last().map_or(0, |row| row.number),
        instance_hashes: instance_hashes.to_vec(),
        field_bytes: draft.options.limits.payload_bytes.saturating_add(1),
    };
    let rows = draft.intake(head);
    for row in rows {
        let refusal = apply(draft, row, catalogue).err();
        draft.settle_intake(row.number, refusal.map(|refusal| excerpt(&refusal.to_string(), 1024)));
    }
    rows.len()
}

fn apply(draft: &mut Draft, row: &IntakeRow, catalogue: &[Offer]) -> Result<()> {
    let (limits, request) = (&draft.options.limits, RequestId::new(draft.now));
    let mut texts = [None; IntakeRow::COLUMNS.len()];
    for ((text, field), column) in texts.iter_mut().zip(&row.fields).zip(IntakeRow::COLUMNS) {
        if field.as_ref().is_some_and(|field| field.len() > limits.payload_bytes) {
            return Err(invalid(column, limits.payload_too_large()));
        }
        *text =
            field.as_deref().map(str::from_utf8).transpose().map_err(|_| invalid(column, "it is not UTF-8 text"))?;
    }
    let [instance, workflow, version, input, attributes, signal, data, key, options] = texts;
    let instance = instance.ok_or_else(|| invalid("instance", "it is null; give the instance's id"))?;
    let stray = [("workflow", workflow, [version, input, attributes]), ("signal", signal, [data, key, None])];
    if let Some((column, ..)) = stray.iter().find(|(_, main, rest)| main.is_none() && rest.iter().any(Option::is_some))
    {
        return Err(invalid(column, "it is null, but a column that goes with it is set"));
    }
    let options = options.map(parse_options).transpose()?.unwrap_or_default();
    check_options(&options, workflow.is_some(), signal.is_some(), key.is_some())?;

    let start = workflow.map(|workflow| {
        let mut start = Create::new(request, instance, workflow, payload("input", input, limits)?);
        start.version =
            version.map(str::parse).transpose().map_err(|_| invalid("version", "it is not a whole number"))?;
        start.attributes = attributes.map(parse_attributes).transpose()?.unwrap_or_default();
        start.or_attach = options.or_attach;
        let trace = options.traceparent.as_deref().and_then(TraceContext::parse);
        start.trace = trace.map(|trace| trace.with_state(options.tracestate.as_deref().unwrap_or_default()).into());
        options.idempotency_key.iter().try_for_each(|key| start.set_idempotency_key(key))?;
        Ok((create::resolve(catalogue, &start)?.clone(), start))
    });
    match (start.transpose()?, signal) {
        (None, None) => {
            Err(StoreError::Invalid("set `workflow` to start an instance, or `signal` to signal one".into()))
        }
        (Some((offer, start)), None) => create::create(draft, &start, &offer).map(drop),
        (start, Some(name)) => {
            let mut signal = SendSignal::new(request, NewSignal::new(instance, name, payload("data", data, limits)?));
            let (offer, start) = start.unzip();
            (signal.signal.key, signal.or_create) = (key.map(Into::into), start);
            signal.uid = options.uid.as_deref().map(parse_uid).transpose()?;
            signal.signal.source = options.source.map(Into::into);
            options.idempotency_key.into_iter().for_each(|key| signal.signal.set_idempotency_key(key));
            // The row goes in the same commit, so it cannot come again.
            match (inbox::deliver(draft, &signal, offer.as_ref(), None), signal.uid) {
                (Err(StoreError::NotFound(id)), Some(uid)) => Err(invalid(
                    "options",
                    format_args!("instance `{id}` with uid {uid} has been deleted, or never existed"),
                )),
                (result, _) => result.map(drop),
            }
        }
    }
}

fn parse_options(json: &str) -> Result<IntakeOptions> {
    // Through a map, because a derived struct would also accept an array.
    let object: serde_json::Map<_, _> = parse("options", json)?;
    serde_json::from_value(object.into()).map_err(|cause| invalid("options", cause))
}

/// Rejects an option that would have no effect on its row.
fn check_options(options: &IntakeOptions, has_workflow: bool, has_signal: bool, has_key: bool) -> Result<()> {
    let IntakeOptions { or_attach, idempotency_key, uid, source, traceparent, tracestate } = options;
    let violations = [
        (*or_attach && !has_workflow, "`or_attach` requires `workflow`"),
        (idempotency_key.is_some() && has_key, "`idempotency_key` requires `key` to be null"),
        (uid.is_some() && has_workflow, "`uid` requires `workflow` to be null, since a new instance gets a new uid"),
        (source.is_some() && !has_signal, "`source` requires `signal`"),
        (traceparent.is_some() && !has_workflow, "`traceparent` requires `workflow`"),
        (tracestate.is_some() && traceparent.is_none(), "`tracestate` requires `traceparent`"),
    ];
    violations.iter().find(|(is_violated, _)| *is_violated).map_or(Ok(()), |(_, rule)| Err(invalid("options", rule)))
}

fn parse_uid(text: &str) -> Result<Uid> {
    let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
    let error = || invalid("options", format_args!("`uid` is {text:?}; it must be 32 hexadecimal digits"));
    number.map(|number| Uid::from_bytes(number.to_be_bytes())).ok_or_else(error)
}

fn invalid(column: &str, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Invalid(format!("column `{column}`: {cause}"))
}

fn parse<'a, T: serde::Deserialize<'a>>(column: &str, json: &'a str) -> Result<T> {
    serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|cause| invalid(column, format_args!("its JSON is not valid: {cause}")))
}

fn payload(column: &str, json: Option<&str>, limits: &Limits) -> Result<Payload> {
    let Some(json) = json else { return Ok(Payload::null()) };
    Payload::new_deliverable(parse::<&RawValue>(column, json)?, limits).map_err(|cause| invalid(column, cause))
}

fn parse_attributes(json: &str) -> Result<Attributes> {
    let attribute = |(name, value): (String, serde_json::Value)| {
        let typed = AttributeValue::from_json(&name, &value).map_err(|cause| invalid("attributes", cause))?;
        Ok((name.into(), typed))
    };
    parse::<serde_json::Map<_, _>>("attributes", json)?.into_iter().map(attribute).collect()
}
