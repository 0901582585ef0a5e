//! One instance's changes, as server-sent events.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use dormouse::store::{Payload, Summary, Target};
use dormouse::{Filter, millis, minutes, secs};
use dormouse_forms::view::Instance;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::finding::read_history_page;
use super::parameters::Id;
use crate::web::problem::{InField, Problem, Result};
use crate::web::read_limiter::ReadOutput;
use crate::web::request::{Named, Query, header_text};
use crate::web::response_budget::{ReservedBody, create_body_channel};
use crate::web::{App, STREAMS};

const LOOK: Duration = millis(200);
/// With each this many streams open, all of them look less often, so that together they cost the store little.
const CROWD: usize = 16;
/// Why an instance waits can change with no write to it, as when its host dies.
const LOOKS_BETWEEN_FULL_ONES: u32 = 15;
/// A client then connects again, and so has its access checked again.
const LIFE: Duration = minutes(10);
/// A comment is sent after this much silence, so that proxies keep the connection open.
const KEEP_ALIVE_INTERVAL: Duration = secs(15);

/// It has no payloads, so that it stays small.
#[derive(Serialize)]
struct Standing {
    #[serde(flatten)]
    instance: Instance,
    why: String,
}

/// Follow an instance's changes.
///
/// A `history` event has a history entry, and an id to go on from with `Last-Event-ID`. An `instance` event has the
/// instance as a listing shows it, with `why`; changes in quick succession share one. The stream closes after `end` or
/// `deleted`, and otherwise after ten minutes.
#[utoipa::path(get, path = "/instances/{id}/events", tag = "instances", operation_id = "follow_instance",
    params(Id, ("history" = Option<bool>, Query, description = "With `false`, no `history` events are sent"),
        ("Last-Event-ID" = Option<String>, Header, description = "Leaves out the history up to this event")),
    responses((status = 200, description = "Server-sent events", body = String, content_type = "text/event-stream")))]
pub(super) async fn follow(
    State(app): State<App>,
    Named(id): Named,
    query: Query,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let last = header_text(&headers, "last-event-id").map(str::parse::<u64>).transpose().in_field("Last-Event-ID")?;
    let from = query.get("history")?.unwrap_or(true).then(|| last.map_or(0, |last| last.saturating_add(1)));
    let place = app.streams.clone().try_acquire_owned();
    let place = place.map_err(|_| Problem::busy(format!("{STREAMS} event streams are open already")))?;
    let state = read_state(&app, id.into()).await?;

    let (sender, body) = create_body_channel();
    tokio::spawn(async move {
        let mut follower = Follower { app: app.clone(), sender: sender.clone(), from, last_sent_at: Instant::now() };
        tokio::select! {
            () = follower.run(state) => {}
            () = sender.closed() => {}
            () = app.stop.cancelled() => {}
            () = tokio::time::sleep(LIFE) => {}
        }
        drop(place);
    });
    // The last header keeps nginx from holding events back.
    Ok(([("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")], body))
}

#[derive(Clone, PartialEq)]
struct InstanceState {
    summary: Summary,
    why: String,
}

/// The payloads that `describe` loads are dropped before the read's permit is.
async fn read_state(app: &App, target: Target) -> Result<InstanceState> {
    let read = || {
        let (client, target) = (app.client.clone(), target.clone());
        async move {
            let details = client.describe(target).await?;
            let loaded_bytes = details.input.stored_len() + details.output.as_ref().map_or(0, Payload::stored_len);
            let value = InstanceState { summary: details.summary, why: details.why };
            Ok(ReadOutput { value, body: Bytes::new(), loaded_bytes })
        }
    };
    Ok(app.read_limiter.run_read(&app.response_budget, ("state", target.id.as_str()), read).await?.0)
}

struct Follower {
    app: App,
    sender: mpsc::Sender<Bytes>,
    /// The position of the next history entry to send, if they are wanted.
    from: Option<u64>,
    last_sent_at: Instant,
}

/// Why a stream ends before its instance does.
enum StreamError {
    Problem(Problem),
    /// The client timed out or disconnected, possibly within an event, so nothing more may be sent.
    SendFailed,
}

impl<E: Into<Problem>> From<E> for StreamError {
    fn from(error: E) -> Self {
        Self::Problem(error.into())
    }
}

impl Follower {
    async fn run(&mut self, state: InstanceState) {
        let id = serde_json::json!({"id": state.summary.id});
        let _ = match self.follow(state).await {
            Ok(()) => self.send_event("end", &id).await,
            Err(StreamError::Problem(problem)) if problem.is_not_found() => self.send_event("deleted", &id).await,
            Err(StreamError::Problem(problem)) => self.send_event("problem", &problem).await,
            Err(StreamError::SendFailed) => return,
        };
    }

    async fn follow(&mut self, mut state: InstanceState) -> Result<(), StreamError> {
        let (target, mut sent_state) = (Target::from(&state.summary), None);
        loop {
            self.send_history(&target).await?;
            if sent_state.as_ref() != Some(&state) {
                let InstanceState { summary, why } = state.clone();
                self.send_event("instance", &Standing { instance: summary.into(), why }).await?;
            }
            if state.summary.status.is_completed() {
                return Ok(());
            }
            self.change_from(&state.summary).await?;
            (sent_state, state) = (Some(state), read_state(&self.app, target.clone()).await?);
        }
    }

    /// Reads a page at a time, so that a slow client holds only bytes that the response budget counts.
    async fn send_history(&mut self, target: &Target) -> Result<(), StreamError> {
        while let Some(from) = self.from {
            let read = || {
                let (client, target) = (self.app.client.clone(), target.clone());
                async move {
                    let (entries, next_position) = read_history_page(&client, target, from, usize::MAX).await?;
                    let (mut buffer, mut end_position) = (Vec::new(), from);
                    for (position, entry) in entries {
                        write_event(&mut buffer, "history", &entry, Some(position));
                        end_position = position + 1;
                    }
                    Ok(ReadOutput {
                        value: (end_position, next_position.is_some()),
                        body: buffer.into(),
                        loaded_bytes: 0,
                    })
                }
            };
            let key = ("history", target.id.as_str(), from);
            let ((end_position, has_more), body) =
                self.app.read_limiter.run_read(&self.app.response_budget, key, read).await?;
            if end_position > from {
                self.send_body(body).await?;
            }
            self.from = Some(end_position);
            if !has_more {
                break;
            }
        }
        Ok(())
    }

    /// A listing reads no payload, so it is cheap enough to ask for often.
    async fn change_from(&mut self, known: &Summary) -> Result<(), StreamError> {
        let filter = Filter::default().ids([&known.id]);
        for _ in 0..LOOKS_BETWEEN_FULL_ONES {
            if self.last_sent_at.elapsed() >= KEEP_ALIVE_INTERVAL {
                self.send_bytes(Bytes::from_static(b":\n\n")).await?;
            }
            let crowds = (STREAMS - self.app.streams.available_permits()) / CROWD;
            tokio::time::sleep(LOOK * (1 + crowds as u32)).await;
            if self.app.client.store().query().list(&filter, None, 1).await?.instances.first() != Some(known) {
                break;
            }
        }
        Ok(())
    }

    async fn send_event(&mut self, name: &str, data: &impl Serialize) -> Result<(), StreamError> {
        let mut buffer = Vec::new();
        write_event(&mut buffer, name, data, None);
        self.send_bytes(buffer.into()).await
    }

    async fn send_bytes(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        let reservation = self.app.response_budget.reserve_bytes(bytes.len()).await;
        self.send_body(reservation.attach_body(bytes)).await
    }

    async fn send_body(&mut self, body: ReservedBody) -> Result<(), StreamError> {
        let is_sent = body.send_chunks(&self.sender).await;
        self.last_sent_at = Instant::now();
        is_sent.then_some(()).ok_or(StreamError::SendFailed)
    }
}

/// The views are compact JSON, so `data` takes one line.
fn write_event(buffer: &mut Vec<u8>, name: &str, data: &impl Serialize, id: Option<u64>) {
    buffer.extend_from_slice(format!("event: {name}\ndata: ").as_bytes());
    serde_json::to_writer(&mut *buffer, data).expect("a view can be written as JSON");
    buffer.extend_from_slice(id.map_or_else(|| "\n\n".into(), |id| format!("\nid: {id}\n\n")).as_bytes());
}
