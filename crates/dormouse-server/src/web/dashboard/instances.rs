//! The list of instances, with the command line's filters in its URL.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Html;
use dormouse::store::{Name, Summary};
use dormouse::{Client, Filter, millis};
use dormouse_forms::input::{Criterion, Filters};

use super::census::are_few;
use super::{Frame, render};
use crate::web::App;
use crate::web::problem::{Problem, Result};
use crate::web::request::Query;

const ROWS: usize = 50;
/// Matches are counted up to this many.
const COUNTED: usize = 10_000;
/// The filters that are always in view.
const MAIN: [&str; 4] = ["status", "workflow", "error", "attr"];

#[derive(Template)]
#[template(path = "instances.html")]
struct Instances {
    frame: Frame,
    workflows: BTreeSet<Name>,
    found: Found,
    /// What is wrong with the filters.
    problem: Option<Problem>,
}

#[derive(Default)]
struct Found {
    rows: Vec<Summary>,
    next: Option<String>,
    /// How many match, in words.
    total: String,
    typo: Option<String>,
}

impl Instances {
    fn statuses(&self) -> Vec<(&'static str, bool)> {
        let chosen = Vec::from_iter(self.frame.query.all("status").flat_map(|words| words.split(',')));
        let is_chosen = |word: &str| chosen.iter().any(|chosen| chosen.trim().eq_ignore_ascii_case(word));
        Filters::statuses().map(|(word, _)| (word, is_chosen(word))).collect()
    }

    fn others(&self) -> impl Iterator<Item = Criterion> {
        Filters::CRITERIA.into_iter().filter(|criterion| !MAIN.contains(&criterion.name))
    }

    fn uses_others(&self) -> bool {
        self.others().any(|criterion| self.frame.query.text(criterion.name).is_some())
    }

    fn filters(&self) -> Query {
        self.frame.query.with("cursor", None)
    }
}

pub(super) async fn page(State(app): State<App>, frame: Frame) -> Result<(StatusCode, Html<String>)> {
    let catalogue = app.client.store().query().catalogue().await?;
    let workflows = catalogue.into_iter().map(|offer| offer.workflow.name).collect();
    let (status, found, problem) = match find(&app.client, &frame).await {
        Ok(found) => (StatusCode::OK, found, None),
        // The form stays, with what was typed.
        Err(problem) if problem.field.is_some() => (StatusCode::BAD_REQUEST, Found::default(), Some(problem)),
        Err(problem) => return Err(problem),
    };
    Ok((status, render(&Instances { frame, workflows, found, problem })?))
}

async fn find(client: &Client, frame: &Frame) -> Result<Found> {
    let known = Filters::CRITERIA.map(|criterion| criterion.name);
    if let Some((name, _)) = frame.query.0.iter().find(|(name, _)| name != "cursor" && !known.contains(&name.as_str()))
    {
        return Err(Problem::invalid(name, format!("{}there is no such filter", Name::suggest(name, known))));
    }
    let (filters, cursor) = (frame.query.filters()?, frame.query.get("cursor")?);
    let filter = filters.resolve(frame.now);
    let page = client.store().query().list(&filter, cursor, ROWS).await?;
    let total = match (cursor, page.next) {
        (None, None) => frame.number(page.instances.len()),
        _ => match count(client, &filter).await? {
            Some(COUNTED) => format!("{}+", frame.number(COUNTED)),
            Some(count) => frame.number(count),
            None => format!("{ROWS}+"),
        },
    };
    let typo = if page.instances.is_empty() { filters.typo(client).await? } else { None };
    Ok(Found { rows: page.instances, next: page.next.map(|next| next.to_string()), total, typo })
}

/// `None` if a large store would have to be read through for it.
async fn count(client: &Client, filter: &Filter) -> Result<Option<usize>> {
    let count = client.store().query().count_up_to(filter, COUNTED);
    match are_few(client, &Filter::default()).await? {
        true => Ok(Some(count.await?)),
        false => Ok(tokio::time::timeout(millis(30), count).await.ok().transpose()?),
    }
}
