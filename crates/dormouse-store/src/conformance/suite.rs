//! Runs tests as `cargo test` expects.

use std::panic::{AssertUnwindSafe, Location, resume_unwind};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use libtest_mimic::{Arguments, Trial};

use super::kit::Site;
use super::{Case, Fixture, Kit, TOPICS};
use crate::{Body, Store, StoreOptions};

/// A test that takes this long is stuck.
const DEADLINE: Duration = Duration::from_secs(180);

/// How a test ends, unless an assertion fails.
pub type Verdict<T = ()> = Result<T, Fault>;

/// An error that a test did not expect, with the line that met it.
#[derive(Debug)]
pub struct Fault(String);

impl<E: std::error::Error> From<E> for Fault {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("{}: {error}", Location::caller()))
    }
}

/// The tests of one binary. Use it in place of [`run`](super::run) to add a backend's own tests, or to run the kit
/// on several configurations.
#[derive(Debug, Default)]
#[must_use]
pub struct Suite(Vec<Trial>);

impl Suite {
    /// A suite with no tests.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the whole kit, with `prefix` before each test's name.
    pub fn conformance(self, prefix: &str, fixture: impl Fixture) -> Self {
        let fixture = Arc::new(fixture);
        cases().fold(self, |suite, (name, case)| {
            let fixture = fixture.clone();
            suite.test(&format!("{prefix}{name}"), move || in_a_new_place(fixture, case))
        })
    }

    pub(super) fn skipped(mut self, reason: &str) -> Self {
        eprintln!("the conformance tests are ignored: {reason}");
        self.0.extend(cases().map(|(name, _)| {
            let reason = reason.to_owned();
            Trial::test(name, move || Err(reason.into())).with_ignored_flag(true)
        }));
        self
    }

    /// Adds one test.
    pub fn test<F: Future<Output = Verdict>>(mut self, name: &str, test: impl FnOnce() -> F + Send + 'static) -> Self {
        self.0.push(Trial::test(name, move || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let verdict = runtime.block_on(async { tokio::time::timeout(DEADLINE, test()).await });
            verdict.map_err(|_| format!("it did not end within {DEADLINE:?}"))?.map_err(|Fault(fault)| fault.into())
        }));
        self
    }

    /// Adds a test that runs only when it is asked for, such as one that needs a server.
    pub fn ignored_test<F: Future<Output = Verdict>>(
        self,
        name: &str,
        test: impl FnOnce() -> F + Send + 'static,
    ) -> Self {
        let mut suite = self.test(name, test);
        let last = suite.0.pop();
        suite.0.extend(last.map(|trial| trial.with_ignored_flag(true)));
        suite
    }

    /// Runs the tests that the command line selects.
    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.0).exit_code()
    }
}

fn cases() -> impl Iterator<Item = (String, Case)> {
    TOPICS.iter().flat_map(|(topic, cases)| cases.iter().map(move |case| (format!("{topic}::{}", case.0), *case)))
}

impl<F: Fixture> Site for (Arc<F>, Arc<F::Place>) {
    fn open(&self, options: StoreOptions) -> BoxFuture<'_, crate::Result<Store>> {
        self.0.open(&self.1, options)
    }

    fn body(&self, statement: String) -> Option<Body> {
        self.0.body(statement)
    }

    fn query(&self, statement: String) -> BoxFuture<'_, crate::Result<Vec<String>>> {
        self.0.query(&self.1, statement)
    }
}

async fn in_a_new_place<F: Fixture>(fixture: Arc<F>, (_, test): Case) -> Verdict {
    let place = Arc::new(fixture.create().await?);
    let kit = Kit::new(Box::new((fixture.clone(), place.clone()))).await?;
    let verdict = AssertUnwindSafe(test(&kit)).catch_unwind().await;
    kit.close_all().await;
    let destroyed = fixture.destroy(Arc::into_inner(place).expect("the kit has let go of the place")).await;
    verdict.unwrap_or_else(|panic| resume_unwind(panic))?;
    Ok(destroyed?)
}
