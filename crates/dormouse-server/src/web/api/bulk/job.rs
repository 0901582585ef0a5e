//! The bulk commands that this process is carrying out, and the latest that have ended.

use std::collections::VecDeque;
use std::time::Duration;

use axum::http::StatusCode;
use dormouse::client::{Action, Effect};
use dormouse::{Client, ClientError, Rate, Timestamp};
use dormouse_forms::bulk::{Report, Selection};
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use crate::web::App;
use crate::web::problem::{Problem, Result};

const RUNNING: usize = 8;
const KEPT: usize = 64;
/// The refusals that are told one by one.
const TOLD: usize = 10;

/// How far a bulk command has come.
#[derive(Clone, Serialize, ToSchema)]
pub(in crate::web) struct Progress {
    pub(in crate::web) id: String,
    /// `running`, `finished`, `stopped` or `failed`.
    pub(in crate::web) state: &'static str,
    pub(in crate::web) started_at: Timestamp,
    /// How many instances were selected when it began.
    pub(in crate::web) total: u64,
    #[serde(flatten)]
    pub(in crate::web) report: Report,
    /// The first few refusals, in words.
    refusals: Vec<String>,
    /// Why it failed.
    pub(in crate::web) error: Option<String>,
}

impl Progress {
    pub(in crate::web) fn is_running(&self) -> bool {
        self.state == "running"
    }

    /// Counts one instance's result.
    fn add(&mut self, result: &Result<Option<Effect>, ClientError>) {
        let goes_on = self.report.add(result);
        let Err(error) = result else { return };
        self.refusals.extend((self.refusals.len() < TOLD).then(|| dormouse::store::excerpt(&error.to_string(), 500)));
        self.error = self.error.take().or_else(|| (!goes_on).then(|| error.to_string()));
    }
}

#[derive(Clone)]
pub(super) struct Job {
    progress: watch::Sender<Progress>,
    pub(super) stop: CancellationToken,
}

impl Job {
    /// Its progress once it has ended, or after `wait`.
    pub(super) async fn progress_after(&self, wait: Option<Duration>) -> Progress {
        let mut progress = self.progress.subscribe();
        let ended = async { progress.wait_for(|progress| !progress.is_running()).await.is_ok() };
        let _ = tokio::time::timeout(wait.unwrap_or_default(), ended).await;
        self.progress.borrow().clone()
    }

    async fn run(self, client: Client, action: Action, selection: Selection, rate: Option<Rate>) {
        let targets = selection.targets(&client, rate).take_until(self.stop.clone().cancelled_owned()).boxed();
        let report = |result| {
            self.progress.send_modify(|progress| progress.add(&result));
            if self.progress.borrow().error.is_some() {
                self.stop.cancel();
            }
        };
        let ended = selection.apply_action(&client, &action, targets, report).await;
        self.progress.send_modify(|progress| {
            progress.error = progress.error.take().or(ended.err().map(|error| error.to_string()));
            progress.state = match (&progress.error, self.stop.is_cancelled()) {
                (Some(_), _) => "failed",
                (None, true) => "stopped",
                (None, false) => "finished",
            };
            let Progress { state, total, report: Report { command, done, queued, skipped, refused, .. }, .. } =
                &progress;
            tracing::info!(command, total, done, queued, skipped, refused, "a bulk command has {state}");
        });
    }
}

/// Newest first.
#[derive(Default)]
pub(in crate::web) struct Jobs(Mutex<VecDeque<Job>>);

impl Jobs {
    pub(super) fn begin(
        &self,
        app: &App,
        action: Action,
        selection: Selection,
        rate: Option<Rate>,
        total: u64,
    ) -> Result<Job> {
        let (mut jobs, is_running) = (self.0.lock(), |job: &Job| job.progress.borrow().is_running());
        if jobs.iter().filter(|job| is_running(job)).count() == RUNNING {
            return Err(Problem::busy(format!("{RUNNING} bulk commands are under way already")));
        }
        if let Some(oldest) = jobs.iter().rposition(|job| !is_running(job)).filter(|_| jobs.len() == KEPT) {
            jobs.remove(oldest);
        }
        let progress = watch::Sender::new(Progress {
            id: uuid::Uuid::now_v7().to_string(),
            state: "running",
            started_at: app.client.store().clock().now(),
            total,
            report: Report::new(&action),
            refusals: Vec::new(),
            error: None,
        });
        let job = Job { progress, stop: app.stop.child_token() };
        tokio::spawn(job.clone().run(app.client.clone(), action, selection, rate));
        jobs.push_front(job.clone());
        Ok(job)
    }

    pub(super) fn find(&self, id: &str) -> Result<Job> {
        self.0.lock().iter().find(|job| job.progress.borrow().id == id).cloned().ok_or_else(|| {
            let detail = format!("no bulk command has this id; a service remembers its latest {KEPT}, until it stops");
            Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
        })
    }

    pub(in crate::web) fn all(&self) -> Vec<Progress> {
        self.0.lock().iter().map(|job| job.progress.borrow().clone()).collect()
    }
}
