//! The pages of schedules and of step queues.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::{Html, IntoResponse};
use dormouse::store::Offer;
use dormouse_forms::view::{Schedule, StepQueue};

use super::{Frame, render};
use crate::web::App;
use crate::web::api::{self, Page};
use crate::web::problem::Result;
use crate::web::read_limiter::LoadedBytes;

#[derive(Template)]
#[template(path = "schedules.html")]
struct Schedules {
    frame: Frame,
    schedules: Vec<Schedule>,
    next: Option<String>,
    offers: Vec<Offer>,
}

pub(super) async fn schedules(State(app): State<App>, frame: Frame) -> Result<impl IntoResponse> {
    let Page { items: schedules, next_cursor: next } = api::schedules(State(app.clone()), frame.query.clone()).await?.0;
    let offers = app.client.store().query().catalogue().await?;
    let loaded_bytes = LoadedBytes(schedules.iter().map(|schedule| schedule.input.get().len()).sum());
    Ok((Extension(loaded_bytes), render(&Schedules { frame, schedules, next, offers })?))
}

#[derive(Template)]
#[template(path = "step_queues.html")]
struct StepQueues {
    frame: Frame,
    queues: Vec<StepQueue>,
    next: Option<String>,
}

pub(super) async fn step_queues(State(app): State<App>, frame: Frame) -> Result<Html<String>> {
    let Page { items: queues, next_cursor: next } = api::step_queues(State(app), frame.query.clone()).await?.0;
    render(&StepQueues { frame, queues, next })
}
