//! `dormouse hosts`.

use std::collections::BTreeSet;

use dormouse::store::WorkflowKey;
use futures::stream;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::{self, Cell, Table};
use crate::view::{ActivationProblem, Host};

/// List the live hosts, and warn of applications whose hosts fail to start
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse hosts
  dormouse hosts --problems --json")]
pub(crate) struct Hosts {
    /// List the applications whose hosts fail to start, instead
    #[arg(long)]
    problems: bool,
}

impl Hosts {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let client = context.client().await?;
        let problems = client.store().query().activation_problems().await?.into_iter().map(ActivationProblem::from);
        if self.problems {
            let table = Table::new(["application", "site", "machine", "last tried", "message"]);
            if context.output.listing(stream::iter(problems.map(Ok::<_, Error>)), table, problem_row).await? == 0 {
                context.output.nothing("no application fails to start");
            }
            return Ok(());
        }

        let hosts = client.hosts().await?.into_iter().map(|host| Ok::<_, Error>(Host::from(host)));
        let table = Table::new(["machine", "pid", "application", "generic", "started", "workflows"]);
        if context.output.listing(stream::iter(hosts), table, host_row).await? == 0 {
            context.output.nothing("no host is running");
        }
        // On stderr, so that each line of the listing is a host.
        for ActivationProblem { site, application, machine, message, .. } in problems {
            output::warning(&format!("application `{site}/{application}` fails to start on {machine}: {message}"));
        }
        Ok(())
    }
}

fn host_row(host: Host) -> Vec<Cell> {
    let offers = host.offers.iter();
    vec![
        Cell::text(host.machine),
        Cell::text(host.pid),
        Cell::list(BTreeSet::from_iter(offers.clone().map(|offer| &offer.application))),
        Cell::text(if host.generic { "yes" } else { "no" }),
        Cell::Age(host.started_at),
        Cell::list(BTreeSet::from_iter(offers.map(|offer| WorkflowKey::new(&offer.workflow, offer.version)))),
    ]
}

fn problem_row(problem: ActivationProblem) -> Vec<Cell> {
    vec![
        Cell::text(problem.application),
        Cell::text(problem.site),
        Cell::text(problem.machine),
        Cell::Age(problem.at),
        Cell::text(problem.message),
    ]
}
