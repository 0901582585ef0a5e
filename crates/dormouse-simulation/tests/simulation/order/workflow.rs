//! Random plans, and the workflow that runs them.

use std::ops::ControlFlow::{Break, Continue};

use dormouse::{Received, Result, Signal, Timestamp, Topic, Workflow, millis, secs};
use futures::FutureExt;
use futures::future::{BoxFuture, select_all, try_join_all};
use serde::{Deserialize, Serialize};

use crate::world::{chance, one_of};

pub(super) const WORKFLOW: Workflow<Node, Output> = Workflow::new("race");
/// Sleeps for its input in milliseconds.
pub(super) const CHILD: Workflow<u64, ()> = Workflow::new("child");
pub(super) const SIGNAL_NAMES: [&str; 2] = ["signal-a", "signal-b"];
/// An event's key is the instance's id.
pub(super) const EVENT_NAMES: [&str; 2] = ["event-a", "event-b"];
pub(super) const FINISH: &str = "finish";

type Ctx = dormouse::Ctx<()>;

/// The path and the outcome of each leaf that won all of its races.
pub(super) type Output = Vec<(String, Outcome)>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Message(String, u32),
    Deadline,
    Result,
}

/// Durations are in milliseconds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Node {
    Wait(Wait),
    Sleep(u64),
    /// Counts from the simulation's start, so it can be in the past when it is recorded.
    SleepUntil(u64),
    Step(u64),
    Child(u64),
    Scope(Box<Node>),
    /// Reads the clock first.
    AfterNow(Box<Node>),
    Loop(usize, Box<Node>),
    Sequence(Vec<Node>),
    Race(Vec<Node>),
    Join(Vec<Node>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Wait {
    pub(super) names: Vec<String>,
    /// It accepts only data with this remainder modulo 2.
    pub(super) parity: Option<u32>,
    pub(super) timeout: Option<u64>,
}

impl Outcome {
    pub(super) fn get_kind(&self) -> &'static str {
        match self {
            Self::Message(..) => "message won",
            Self::Deadline => "deadline won",
            Self::Result => "result won",
        }
    }
}

impl Node {
    pub(super) fn generate(depth: u32) -> Self {
        let generate_inner = || Box::new(Self::generate(depth - 1));
        let generate_pair = || vec![*generate_inner(), *generate_inner()];
        match if depth == 0 { 10 } else { fastrand::u8(0..11) } {
            0..4 => Self::Race(generate_pair()),
            4 | 5 => Self::Scope(generate_inner()),
            6 => Self::Loop(2, generate_inner()),
            7 => Self::Sequence(generate_pair()),
            8 => Self::Join(generate_pair()),
            9 => Self::AfterNow(generate_inner()),
            _ => Self::generate_leaf(),
        }
    }

    fn generate_leaf() -> Self {
        let duration = fastrand::u64(..2000);
        match fastrand::u8(0..10) {
            0 | 1 => Self::Sleep(duration),
            2 => Self::SleepUntil(2 * duration),
            3 => Self::Step(duration / 2),
            4 => Self::Child(duration / 2),
            _ => {
                let names = fastrand::choose_multiple(SIGNAL_NAMES.into_iter().chain(EVENT_NAMES), one_of(&[1, 1, 2]));
                Self::Wait(Wait {
                    names: names.into_iter().map(Into::into).collect(),
                    parity: one_of(&[None, None, Some(0), Some(1)]),
                    timeout: chance(0.3).then_some(duration),
                })
            }
        }
    }
}

fn get_topic(ctx: &Ctx, name: &str) -> Topic {
    if SIGNAL_NAMES.contains(&name) { Topic::signal(name) } else { Topic::event(name, ctx.id().as_str()) }
}

pub(super) async fn run_workflow(ctx: Ctx, plan: Node) -> Result<Output> {
    let output = run_node(ctx.clone(), plan, "root".into()).await?;
    // Taking the remaining messages puts every message and its time in the history.
    ctx.signal(Signal::<()>::new(FINISH)).await?;
    let topics = Vec::from_iter(SIGNAL_NAMES.into_iter().chain(EVENT_NAMES).map(|name| get_topic(&ctx, name)));
    while ctx.listen::<u32>("remaining", topics.clone()).timeout(secs(0)).await?.is_some() {}
    Ok(output)
}

/// Every operation is named by its `path`, which has an index for each branch and iteration around it.
fn run_node(ctx: Ctx, node: Node, path: String) -> BoxFuture<'static, Result<Output>> {
    let run = async move {
        let start_all = |nodes: Vec<Node>| {
            let start = |(index, node)| run_node(ctx.clone(), node, format!("{path}.{index}"));
            Vec::from_iter(nodes.into_iter().enumerate().map(start))
        };
        let outcome = match node {
            Node::Wait(Wait { names, parity, timeout }) => {
                let wait = ctx
                    .listen(&path, names.iter().map(|name| get_topic(&ctx, name)))
                    .filter(move |message: &Received<u32>| parity.is_none_or(|parity| message.data % 2 == parity));
                let message = match timeout {
                    Some(timeout) => wait.timeout(millis(timeout)).await?,
                    None => Some(wait.await?),
                };
                message.map_or(Outcome::Deadline, |message| Outcome::Message(message.name.to_string(), message.data))
            }
            Node::Sleep(duration) => ctx.sleep(millis(duration)).named(&path).await.map(|()| Outcome::Deadline)?,
            Node::SleepUntil(offset) => {
                let deadline = Timestamp::from_micros(1_800_000_000_000_000) + millis(offset);
                ctx.sleep_until(deadline).named(&path).await.map(|()| Outcome::Deadline)?
            }
            Node::Step(duration) => {
                let body = move |_| tokio::time::sleep(millis(duration)).map(Ok);
                ctx.step(&path, body).await.map(|()| Outcome::Result)?
            }
            Node::Child(duration) => ctx.child(CHILD, duration).named(&path).await.map(|()| Outcome::Result)?,
            Node::Scope(inner) => {
                return ctx.scope(path.clone(), move |ctx| run_node(ctx, *inner.clone(), path.clone())).await;
            }
            Node::AfterNow(inner) => {
                ctx.now().named(&path).await?;
                return run_node(ctx, *inner, path).await;
            }
            Node::Loop(count, inner) => {
                let name = path.clone();
                let iterate = move |ctx, (index, output): (usize, Output)| {
                    let iteration = run_node(ctx, *inner.clone(), format!("{path}.{index}"));
                    async move {
                        let output = [output, iteration.await?].concat();
                        Ok(if index + 1 == count { Break(output) } else { Continue((index + 1, output)) })
                    }
                };
                return ctx.repeat(name, (0, Output::new()), iterate).await;
            }
            Node::Sequence(nodes) => {
                let mut output = Output::new();
                for branch in start_all(nodes) {
                    output.extend(branch.await?);
                }
                return Ok(output);
            }
            Node::Race(nodes) => return select_all(start_all(nodes)).await.0,
            Node::Join(nodes) => return Ok(try_join_all(start_all(nodes)).await?.concat()),
        };
        Ok(vec![(path, outcome)])
    };
    run.boxed()
}
