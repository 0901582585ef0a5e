//! The first page: what needs attention, what has been happening, and how many of each there are.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::response::Html;
use dormouse::store::{ActivationProblem, Group, Name};
use dormouse::{Status, Timestamp, secs};

use super::chart::{Chart, RANGES, Range};
use super::frame::brief;
use super::{Frame, render};
use crate::web::App;
use crate::web::problem::{InField, Result};
use crate::web::request::Query;

const STUCK_GROUPS: usize = 12;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    ranges: &'static [Range],
    range: &'static Range,
    chart: Option<Chart>,
    /// When the counts were taken, once they have been.
    counted_at: Option<Timestamp>,
    all: Tally,
    workflows: Vec<Tally>,
    stuck: Vec<Stuck>,
    more_stuck: usize,
    problems: Vec<ActivationProblem>,
    /// The workflows whose ready instances no host takes, and for how long.
    neglected: Vec<(Name, String)>,
    has_command_errors: bool,
    seal: Option<String>,
}

/// How many instances of a workflow have each status.
#[derive(Default)]
struct Tally {
    workflow: String,
    counts: [u64; Status::ALL.len()],
}

struct Share {
    status: Status,
    count: u64,
    url: String,
    left: f64,
    width: f64,
}

impl Tally {
    fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    fn shares(&self, frame: &Frame) -> [Share; Status::ALL.len()] {
        let mut before = 0;
        let percent = |count| count as f64 * 100.0 / self.total().max(1) as f64;
        Status::ALL.map(|status| {
            let (count, left) = (self.counts[status as usize], percent(before));
            before += count;
            let url = frame.list(&[("workflow", &self.workflow), ("status", status.as_str())]);
            Share { status, count, url, left, width: percent(count) }
        })
    }
}

/// Suspended instances with one cause.
struct Stuck {
    count: u64,
    workflow: String,
    step: Option<String>,
    error: Option<String>,
    list_url: String,
    resume_url: String,
    /// The `group` of a bulk command, as JSON.
    group: String,
}

impl Stuck {
    fn new(frame: &Frame, group: &Group) -> Self {
        let [workflow, step, error] = [0, 1, 2].map(|index| group.values[index].clone());
        let workflow = workflow.unwrap_or_default();
        let query = Query::default().with("status", Some("suspended")).with("workflow", Some(&workflow));
        let narrow = query.with("step", step.as_deref()).with("error", error.as_deref());
        Self {
            list_url: frame.url("/instances") + &narrow.encode(),
            resume_url: frame.api("/bulk") + &query.encode(),
            group: serde_json::json!({"step": step, "error": error}).to_string(),
            count: group.count,
            workflow,
            step,
            error,
        }
    }
}

pub(super) async fn page(State(app): State<App>, frame: Frame) -> Result<Html<String>> {
    let (client, query) = (&app.client, app.client.store().query());
    let ranges = RANGES.iter().map(|range| (range.name, range));
    let range = Name::choose(frame.query.text("range").unwrap_or("24h"), "a range", ranges).in_field("range")?;
    let (groups, stuck, series) =
        tokio::try_join!(app.census.by_workflow(client), app.census.stuck(client), app.census.series(client, range))?;

    let (mut all, mut workflows) = (Tally::default(), BTreeMap::<String, Tally>::new());
    workflows.extend(query.catalogue().await?.iter().map(|offer| (offer.workflow.name.to_string(), Tally::default())));
    for Group { values, count } in groups.iter().flat_map(|(groups, _)| groups.iter()) {
        let status: Status = values[1].as_deref().unwrap_or_default().parse()?;
        workflows.entry(values[0].clone().unwrap_or_default()).or_default().counts[status as usize] = *count;
        all.counts[status as usize] += count;
    }
    let mut workflows = Vec::from_iter(workflows.into_iter().map(|(workflow, tally)| Tally { workflow, ..tally }));
    workflows.sort_by_key(|tally| std::cmp::Reverse(tally.total()));

    let stuck = stuck.map(|(groups, _)| groups).unwrap_or_default();
    let waits = query.backlog().await?.into_iter().map(|(workflow, since)| (workflow, frame.now.since(since)));
    render(&Overview {
        ranges: &RANGES,
        range,
        chart: series.map(|(series, _)| series.chart(&frame)),
        counted_at: groups.map(|(_, at)| at),
        all,
        workflows,
        stuck: stuck.iter().take(STUCK_GROUPS).map(|group| Stuck::new(&frame, group)).collect(),
        more_stuck: stuck.len().saturating_sub(STUCK_GROUPS),
        problems: query.activation_problems().await?,
        neglected: waits.filter(|(_, wait)| *wait > secs(10)).map(|(workflow, wait)| (workflow, brief(wait))).collect(),
        has_command_errors: !client.store().control().errors(None, 1).await?.is_empty(),
        seal: client.store().seal_notice().await?,
        frame,
    })
}
