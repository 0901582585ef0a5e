//! The pages of hosts and of commands.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::response::Html;
use dormouse::store::{ActivationProblem, CommandError, HostInfo, Name, QueuedCommand, WorkflowKey};
use dormouse_forms::words;

use super::{Frame, render};
use crate::web::App;
use crate::web::api::Progress;
use crate::web::problem::Result;

const ROWS: usize = 100;

#[derive(Template)]
#[template(path = "hosts.html")]
struct Hosts {
    frame: Frame,
    applications: Vec<Application>,
    hosts: Vec<HostInfo>,
    retention: Option<String>,
}

#[derive(Default)]
struct Application {
    site: Name,
    name: Name,
    workflows: Vec<WorkflowKey>,
    hosts: usize,
    problems: Vec<ActivationProblem>,
}

pub(super) async fn hosts(State(app): State<App>, frame: Frame) -> Result<Html<String>> {
    let (store, mut applications) = (app.client.store(), BTreeMap::<_, Application>::new());
    let hosts = app.client.hosts().await?;
    for offer in store.query().catalogue().await? {
        applications.entry((offer.address.site, offer.address.application)).or_default().workflows.push(offer.workflow);
    }
    for problem in store.query().activation_problems().await? {
        applications.entry((problem.site.clone(), problem.application.clone())).or_default().problems.push(problem);
    }
    let applications = applications.into_iter().map(|((site, name), application)| {
        let runs_it = |host: &&HostInfo| {
            host.offers.iter().any(|offer| (&offer.address.site, &offer.address.application) == (&site, &name))
        };
        Application { hosts: hosts.iter().filter(runs_it).count(), site, name, ..application }
    });
    let (applications, retention) = (applications.collect(), store.instances().retention().await?.map(words::duration));
    render(&Hosts { frame, applications, hosts, retention })
}

#[derive(Template)]
#[template(path = "commands.html")]
struct Commands {
    frame: Frame,
    jobs: Vec<Progress>,
    queue: Vec<QueuedCommand>,
    errors: Vec<CommandError>,
}

pub(super) async fn commands(State(app): State<App>, frame: Frame) -> Result<Html<String>> {
    let control = app.client.store().control();
    let (queue, errors) = (control.queue(None, ROWS).await?, control.errors(None, ROWS).await?);
    render(&Commands { frame, jobs: app.jobs.all(), queue, errors })
}
