//! `/metrics`: what this process has recorded, and gauges that are read from the store at each scrape.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use dormouse::store::{Name, QueueInfo};
use dormouse::{Client, ClientError, Field, Filter, Status, secs};
use futures::TryStreamExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::App;

/// From a synced commit on a fast disk to a step that takes an hour.
const SECONDS: [f64; 19] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
    3600.0,
];

/// The process's Prometheus recorder, for [`Web::metrics`](super::Web::metrics).
///
/// An application that has a recorder for the `metrics` crate already gets Dormouse's metrics there, and needs none.
#[derive(Debug, Clone)]
pub struct Metrics(Arc<PrometheusHandle>);

/// A process can have only one recorder.
#[derive(Debug, thiserror::Error)]
#[error("this process already has a metrics recorder")]
#[non_exhaustive]
pub struct MetricsError;

impl Metrics {
    /// Installs it. Do so within a Tokio runtime, and before a store is opened.
    pub fn install() -> Result<Self, MetricsError> {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS).expect("there are buckets");
        let handle = Arc::new(builder.install_recorder().map_err(|_| MetricsError)?);
        dormouse::store::metrics::describe();
        let upkeep = handle.clone();
        // Samples pile up until they are put in their buckets, whether or not anybody scrapes.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(secs(2)).await;
                upkeep.run_upkeep();
            }
        });
        Ok(Self(handle))
    }
}

/// A gauge's name and help, and its values with the label that tells them apart.
struct Gauge(&'static str, &'static str, Vec<(Option<(&'static str, Name)>, f64)>);

impl Gauge {
    fn single(name: &'static str, help: &'static str, value: usize) -> Self {
        Self(name, help, vec![(None, value as f64)])
    }

    fn each(
        name: &'static str,
        help: &'static str,
        label: &'static str,
        values: impl Iterator<Item = (Name, f64)>,
    ) -> Self {
        Self(name, help, values.map(|(text, value)| (Some((label, text)), value)).collect())
    }
}

pub(super) async fn scrape(State(app): State<App>) -> impl IntoResponse {
    // The process's own figures matter most when the store is away. Prometheus waits ten seconds by default.
    let gauges = tokio::time::timeout(secs(5), read(&app.client)).await.ok().and_then(Result::ok);
    let up = Gauge::single("dormouse_store_up", "Whether the store could be read.", gauges.is_some().into());
    // A new recorder each time, so that a label goes when its workflow or queue does.
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        for Gauge(name, help, values) in gauges.into_iter().flatten().chain([up]) {
            metrics::describe_gauge!(name, help);
            for (label, value) in values {
                let labels = Vec::from_iter(label.map(|(key, text)| (key, text.to_string())));
                metrics::gauge!(name, &labels).set(value);
            }
        }
    });
    let recorded = app.metrics.as_ref().map(|metrics| metrics.0.render()).unwrap_or_default();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorded + &recorder.handle().render())
}

async fn read(client: &Client) -> Result<Vec<Gauge>, ClientError> {
    let (query, now) = (client.store().query(), client.store().clock().now());
    let (catalogue, backlog) = (query.catalogue().await?, query.backlog().await?);
    // Idle and completed instances are left out, since there may be millions to count.
    let busy = Filter::default().status([Status::Executing, Status::Suspended]);
    let groups = client.count_by(&busy, &[Field::Workflow, Field::Status]).await?;

    let mut workflows = BTreeSet::from_iter(catalogue.into_iter().map(|offer| offer.workflow.name));
    workflows.extend(groups.iter().filter_map(|group| group.values[0].as_ref().map(Name::from)));
    workflows.extend(backlog.keys().cloned());
    let by_workflow = |name, help, value: &(dyn Fn(&Name) -> f64 + Sync)| {
        Gauge::each(name, help, "workflow", workflows.iter().map(|workflow| (workflow.clone(), value(workflow))))
    };
    let count = |workflow: &Name, status: Status| {
        let key = [Some(workflow.to_string()), Some(status.to_string())];
        groups.iter().find(|group| group.values == key).map_or(0.0, |group| group.count as f64)
    };
    let queued = client.command_queue().try_fold(0, async |count, _| Ok(count + 1)).await?;
    let failed = client.command_errors().try_fold(0, async |count, _| Ok(count + 1)).await?;
    let hosts = client.hosts().await?.iter().filter(|host| host.activation.is_none()).count();
    let failing = query.activation_problems().await?.len();
    let queues: Vec<_> = client.step_queues().list().try_collect().await?;
    let by_queue = |name, help, value: fn(&QueueInfo) -> u64| {
        Gauge::each(name, help, "queue", queues.iter().map(|queue| (queue.name.clone(), value(queue) as f64)))
    };
    Ok(vec![
        by_queue("dormouse_step_queue_waiting", "Steps that wait for a slot.", |queue| queue.waiting),
        by_queue("dormouse_step_queue_running", "Steps that have a slot.", |queue| queue.running),
        by_workflow("dormouse_suspended_instances", "Instances that wait for an operator.", &|workflow| {
            count(workflow, Status::Suspended)
        }),
        by_workflow("dormouse_executing_instances", "Instances that run, or are ready to.", &|workflow| {
            count(workflow, Status::Executing)
        }),
        by_workflow("dormouse_oldest_runnable_seconds", "How long ready work has waited for a host.", &|workflow| {
            backlog.get(workflow).map_or(0.0, |since| now.since(*since).as_secs_f64())
        }),
        Gauge::single("dormouse_command_queue_depth", "Commands that wait to be carried out.", queued),
        Gauge::single("dormouse_command_errors", "Commands in the error log.", failed),
        Gauge::single("dormouse_hosts", "Live hosts.", hosts),
        Gauge::single("dormouse_failing_applications", "Applications whose hosts fail to start.", failing),
    ])
}
