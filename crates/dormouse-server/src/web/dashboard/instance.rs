//! One instance: why it is not moving, what it has done, and what can be done to it.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use dormouse::store::{AttributeValue, Details, Payload, Target, Wait};
use dormouse::{ClientError, Filter, Status, StoreError};
use futures::TryStreamExt;

use super::frame::brief;
use super::highlight::Highlighted;
use super::timeline::{History, Timeline};
use super::{Frame, render};
use crate::web::App;
use crate::web::problem::Result;
use crate::web::read_limiter::LoadedBytes;
use crate::web::request::Named;

const PAYLOAD_BYTES: usize = 32 << 10;
const CHILDREN: usize = 1000;

#[derive(Template)]
#[template(path = "instance.html")]
struct Instance {
    frame: Frame,
    details: Details,
    payloads: Vec<(&'static str, Highlighted)>,
    timeline: Timeline,
    /// Whether its history has lost its start.
    is_trimmed: bool,
    /// Why the rest of it cannot be read.
    damage: Option<String>,
    children: usize,
}

impl Instance {
    fn api(&self, rest: &str) -> String {
        self.frame.api_of("/instances", &self.details.summary.id, rest)
    }

    fn why(&self) -> String {
        let why = dormouse::store::excerpt(&self.details.why, 4000);
        why.strip_prefix("it ").map_or_else(|| why.clone(), |rest| format!("It {rest}"))
    }

    fn is_suspended(&self) -> bool {
        self.details.summary.status == Status::Suspended
    }

    /// The step that its error came from, or nothing.
    fn blamed(&self) -> &str {
        self.details.failure.as_ref().and_then(|failure| failure.step.as_deref()).unwrap_or_default()
    }

    /// The step that could be answered by hand.
    fn resolvable(&self) -> Option<&str> {
        let is_step = |wait: &&Wait| {
            matches!(wait, Wait::Step { .. } | Wait::Retry { .. } | Wait::Slot { .. } | Wait::Handler { .. })
        };
        let unfinished = self.details.waits.listed.iter().find(is_step).map(|wait| wait.name().as_str());
        Some(self.blamed()).filter(|step| !step.is_empty()).or(unfinished).filter(|_| self.is_suspended())
    }

    fn awaited_signal(&self) -> &str {
        self.details.waits.wake.signals.first().map_or("", |name| name)
    }

    fn age(&self) -> String {
        let summary = &self.details.summary;
        brief(if summary.status.is_completed() { summary.updated_at } else { self.frame.now }.since(summary.created_at))
    }

    /// The list of the instances whose attribute has this value.
    fn alike(&self, name: &str, value: &AttributeValue) -> String {
        let is_plain =
            value.to_string().trim().parse().as_ref() == Ok(value) && !value.to_string().starts_with(['=', '<', '>']);
        let quote = if matches!(value, AttributeValue::Text(_)) && !is_plain { "\"" } else { "" };
        self.frame.list_by("attr", &format!("{name}={quote}{value}{quote}"))
    }

    fn children(&self) -> String {
        self.frame.number(self.children) + if self.children == CHILDREN { "+" } else { "" }
    }
}

pub(super) async fn page(State(app): State<App>, Named(id): Named, frame: Frame) -> Result<impl IntoResponse> {
    let details = app.client.describe(&id).await?;
    let target = Target::from(&details.summary);
    let (mut entries, mut history) = (app.client.history(target.clone()), History::default());
    // A damaged history must not take away the buttons that get rid of the instance.
    let damage = loop {
        match entries.try_next().await {
            Ok(Some(entry)) => history.add_entry(entry),
            Ok(None) => break None,
            Err(ClientError::Store(damage @ (StoreError::Damaged(_) | StoreError::NewerFormat(_)))) => {
                break Some(damage.to_string());
            }
            Err(error) => return Err(error.into()),
        }
    };
    // A gap at the start may also be records that make no entry.
    let is_trimmed = history.entries.get(1).is_some_and(|first| first.position > 1)
        && app.client.store().query().history(target, 0).await?.first().is_some_and(|first| first.number > 0);
    let children = app.client.store().query().count_up_to(&Filter::default().parent(&id), CHILDREN).await?;
    let error_data = details.failure.as_ref().and_then(|failure| failure.data.as_ref());
    let payloads: [(_, Option<&Payload>); 3] =
        [("Input", Some(&details.input)), ("Output", details.output.as_ref()), ("Error data", error_data)];
    let payloads =
        payloads.into_iter().filter_map(|(name, payload)| Some((name, Highlighted::new(payload?, PAYLOAD_BYTES))));
    let (payloads, history_bytes) = (Vec::from_iter(payloads), history.loaded_bytes);
    let timeline = Timeline::new(&frame, &details, history)?;
    let results = timeline.rows.iter().flat_map(|row| &row.entries).filter_map(|entry| entry.data.as_ref());
    let decoded_bytes: usize = payloads.iter().map(|(_, it)| it).chain(results).map(|it| it.json_bytes).sum();
    let page = render(&Instance { frame, details, payloads, timeline, is_trimmed, damage, children })?;
    Ok((Extension(LoadedBytes(history_bytes + decoded_bytes)), page))
}

/// Where the search box leads.
pub(super) async fn find(frame: Frame) -> Redirect {
    match frame.parameter("id").trim() {
        "" => Redirect::to(&frame.url("/instances")),
        id => Redirect::to(&frame.instance(id)),
    }
}
