//! The subcommands. Each is a struct of arguments, with its help as doc comments, and a `run`.

mod completions;
mod copy;
mod count;
mod history;
mod host;
mod hosts;
mod list;
mod publish;
mod queue;
mod repair;
mod retention;
mod run;
mod schedule;
#[cfg(unix)]
mod serve;
mod show;
mod signal;
mod start;
mod steer;
mod steps;
mod validate;
mod wait;

use dormouse::store::CommandKind;

use self::steer::Steer;
use crate::context::Context;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Subcommand {
    Start(start::Start),
    Signal(signal::Signal),
    Publish(publish::Publish),
    Wait(wait::Wait),
    List(list::List),
    Count(count::Count),
    Show(show::Show),
    History(history::History),

    /// Stop instances until they are resumed, once their running steps have ended
    #[command(after_help = "\
Examples:
  dormouse suspend order-17 --reason 'fraud check'
  dormouse suspend --workflow payout --status executing,idle --yes")]
    Suspend(Steer),

    /// Let suspended instances go on, with a fresh budget for a step that ran out of attempts
    #[command(after_help = "\
Examples:
  dormouse resume order-17 order-18
  dormouse list --status suspended --step charge --ids | dormouse resume -
  dormouse resume --status suspended --error 'gateway' --rate 50/s --yes")]
    Resume(Steer),

    /// Tell instances and their children to stop; each ends when its host has wound it down
    #[command(after_help = "\
Examples:
  dormouse cancel order-17 --reason 'the customer asked'
  dormouse cancel --attr customer=hatter --status executing,idle --dry-run")]
    Cancel(Steer),

    /// End instances and their children at once, running none of their code
    #[command(after_help = "\
Examples:
  dormouse terminate order-17 --reason 'a duplicate'
  dormouse terminate --status suspended --updated-before 30d --yes")]
    Terminate(Steer),

    /// Delete instances at once, with their history; their children go on
    #[command(after_help = "\
Examples:
  dormouse delete order-17
  dormouse delete --status completed --updated-before 2027-01-01 --yes")]
    Delete(Steer),

    #[command(subcommand)]
    Schedule(schedule::Schedule),
    #[command(subcommand)]
    Steps(steps::Steps),
    Resolve(repair::Resolve),
    Fork(repair::Fork),
    Backup(copy::Backup),
    Copy(copy::Copy),
    Unseal(copy::Unseal),
    Queue(queue::Queue),
    Errors(queue::Errors),
    Hosts(hosts::Hosts),
    Retention(retention::Retention),
    Run(run::Run),
    Validate(validate::Validate),
    Host(host::Host),
    #[cfg(unix)]
    Serve(serve::Serve),
    Completions(completions::Completions),
}

impl Subcommand {
    pub(crate) async fn run(self, context: &mut Context) -> Result {
        match self {
            Self::Start(start) => start.run(context).await,
            Self::Signal(signal) => signal.run(context).await,
            Self::Wait(wait) => wait.run(context).await,
            Self::List(list) => list.run(context).await,
            Self::Count(count) => count.run(context).await,
            Self::Show(show) => show.run(context).await,
            Self::History(history) => history.run(context).await,
            Self::Suspend(steer) => steer.run(Some(CommandKind::Suspend), "suspended", context).await,
            Self::Resume(steer) => steer.run(Some(CommandKind::Resume), "resumed", context).await,
            Self::Cancel(steer) => steer.run(Some(CommandKind::Cancel), "cancelling", context).await,
            Self::Terminate(steer) => steer.run(Some(CommandKind::Terminate), "terminated", context).await,
            Self::Delete(steer) => steer.run(None, "deleted", context).await,
            Self::Publish(publish) => publish.run(context).await,
            Self::Schedule(schedule) => schedule.run(context).await,
            Self::Steps(steps) => steps.run(context).await,
            Self::Resolve(resolve) => resolve.run(context).await,
            Self::Fork(fork) => fork.run(context).await,
            Self::Backup(backup) => backup.run(context).await,
            Self::Copy(copy) => copy.run(context).await,
            Self::Unseal(unseal) => unseal.run(context).await,
            Self::Queue(queue) => queue.run(context).await,
            Self::Errors(errors) => errors.run(context).await,
            Self::Hosts(hosts) => hosts.run(context).await,
            Self::Retention(retention) => retention.run(context).await,
            Self::Run(run) => run.run(context).await,
            Self::Validate(validate) => validate.run(context),
            Self::Host(host) => host.run(context).await,
            #[cfg(unix)]
            Self::Serve(serve) => serve.run(context).await,
            Self::Completions(completions) => completions.run(context),
        }
    }
}
