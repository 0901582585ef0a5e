//! A random workflow, as code and as a model that knows nothing of the engine.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use dormouse::store::ManualClock;
use fastrand::Rng;
use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::rig::*;

#[derive(Debug, Clone)]
pub(super) enum Shape {
    Step,
    Sleep(u64),
    Signal,
    SignalWithin(u64),
    Sequence(Vec<Shape>),
    Join(Box<[Shape; 2]>),
    Select(Box<[Shape; 2]>),
    Unordered(Vec<Shape>),
    Buffered(Vec<Shape>),
    Scope(Box<Shape>),
    Repeat(usize, Box<Shape>),
}

/// What happened for the first time, as against in a replay.
pub(super) struct Journal {
    /// For each operation's path, the turn at which its result was taken, and that result.
    taken: Mutex<HashMap<String, (usize, String)>>,
    /// The path and idempotency key of each body that ran.
    pub(super) runs: Mutex<Vec<(String, String)>>,
    clock: ManualClock,
    rng: Mutex<Rng>,
}

impl Journal {
    pub(super) fn new(clock: ManualClock, rng: Rng) -> Self {
        Self { taken: Mutex::default(), runs: Mutex::default(), clock, rng: rng.into() }
    }

    fn took(&self, ctx: &Ctx, path: &str, result: String) -> String {
        if !ctx.is_replaying() {
            let mut taken = self.taken.lock();
            let turn = taken.len();
            assert!(taken.insert(path.into(), (turn, result.clone())).is_none(), "{path} was taken twice");
        }
        result
    }

    /// Takes a random while, on the scheduler and on the clock.
    async fn work(&self, path: String, key: String) -> String {
        self.runs.lock().push((path.clone(), key));
        let effort = self.rng.lock().u64(0..20);
        for _ in 0..effort {
            tokio::task::yield_now().await;
        }
        self.clock.advance(millis(effort));
        path
    }
}

/// Where a part of a workflow is.
#[derive(Clone)]
struct Site {
    path: String,
    /// The name of its operations. Only a `select!` changes it, so most are told apart by their occurrence alone.
    name: String,
    journal: Arc<Journal>,
}

impl Site {
    fn part(&self, number: usize) -> Self {
        Self { path: format!("{}.{number}", self.path), ..self.clone() }
    }

    fn branch(&self, number: usize) -> Self {
        let part = self.part(number);
        Self { name: part.path.clone(), ..part }
    }
}

fn list(parts: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(parts).join(" "))
}

impl Shape {
    pub(super) fn random(rng: &mut Rng, depth: u32) -> Self {
        let part = |rng: &mut Rng| {
            let depth = depth - rng.u32(1..=depth.min(2));
            Self::random(rng, depth)
        };
        let parts = |rng: &mut Rng| (0..rng.usize(2..=4)).map(|_| part(rng)).collect();
        match if depth == 0 { rng.u8(0..6) } else { rng.u8(6..14) } {
            0..3 => Self::Step,
            3 => Self::Sleep(rng.u64(0..40)),
            4 => Self::Signal,
            5 => Self::SignalWithin(rng.u64(0..40)),
            6 => Self::Sequence(parts(rng)),
            7 => Self::Join([part(rng), part(rng)].into()),
            8 | 9 => Self::Select([part(rng), part(rng)].into()),
            10 => Self::Unordered(parts(rng)),
            11 => Self::Buffered(parts(rng)),
            12 => Self::Scope(part(rng).into()),
            _ => Self::Repeat(rng.usize(1..=3), part(rng).into()),
        }
    }

    /// Ends in one more step, so that the result comes from a replay of all the rest.
    pub(super) async fn run(self, ctx: Ctx, journal: Arc<Journal>) -> Result<String> {
        let result = self.at(ctx.clone(), Site { path: "0".into(), name: "0".into(), journal }).await?;
        ctx.step("last", |_| async { Ok(()) }).await?;
        Ok(result)
    }

    fn at(self, ctx: Ctx, site: Site) -> BoxFuture<'static, Result<String>> {
        async move {
            let Site { path, name, journal } = site.clone();
            let all = |parts: Vec<Self>| {
                Vec::from_iter(
                    parts.into_iter().enumerate().map(|(number, part)| part.at(ctx.clone(), site.part(number))),
                )
            };
            let taken = match self {
                Self::Step => {
                    let body = move |step: dormouse::Step<Probe>| {
                        let site = site.clone();
                        async move { Ok(site.journal.work(site.path, step.idempotency_key()).await) }
                    };
                    ctx.step(name, body).await?
                }
                Self::Sleep(span) => ctx.sleep(millis(span)).named(name).await.map(|()| path.clone())?,
                Self::Signal => ctx.signal(Signal::<u32>::named(name)).await?.to_string(),
                Self::SignalWithin(span) => {
                    format!("{:?}", ctx.signal(Signal::<u32>::named(name)).timeout(millis(span)).await?)
                }
                Self::Scope(body) => ctx.scope(name, move |ctx| body.clone().at(ctx, site.part(0))).await?,
                Self::Repeat(rounds, body) => {
                    let round = move |ctx, mut done: Vec<String>| {
                        let round = body.clone().at(ctx, site.part(done.len()));
                        async move {
                            done.push(round.await?);
                            Ok(if done.len() < rounds { Continue(done) } else { Break(list(done)) })
                        }
                    };
                    ctx.repeat(name, Vec::new(), round).await?
                }
                Self::Sequence(parts) => return in_turns(all(parts), 1).await,
                Self::Buffered(parts) => return in_turns(all(parts), 2).await,
                Self::Unordered(parts) => {
                    return FuturesUnordered::from_iter(all(parts)).try_collect::<Vec<_>>().await.map(list);
                }
                Self::Join(parts) => {
                    let [left, right] = *parts;
                    let (left, right) = tokio::join!(left.at(ctx.clone(), site.part(0)), right.at(ctx, site.part(1)));
                    return Ok(list([left?, right?]));
                }
                Self::Select(parts) => {
                    let [left, right] = *parts;
                    return tokio::select! {
                        left = left.at(ctx.clone(), site.branch(0)) => left,
                        right = right.at(ctx, site.branch(1)) => right,
                    };
                }
            };
            Ok(journal.took(&ctx, &path, taken))
        }
        .boxed()
    }

    /// The result that follows from the order in which results were first taken.
    pub(super) fn expected(&self, journal: &Journal) -> Option<String> {
        self.end("0", &journal.taken.lock()).map(|(_, result)| result)
    }

    /// The turn at which this part ended, and its result, unless it never did.
    fn end(&self, path: &str, taken: &HashMap<String, (usize, String)>) -> Option<(usize, String)> {
        let part = |(number, part): (usize, &Self)| part.end(&format!("{path}.{number}"), taken);
        let all = |parts: &[Self]| parts.iter().enumerate().map(part).collect::<Option<Vec<_>>>();
        let together = |ends: Vec<(usize, String)>| {
            Some((ends.iter().map(|(turn, _)| *turn).max()?, list(ends.into_iter().map(|(_, result)| result))))
        };
        let turn = || taken.get(path).map(|(turn, _)| *turn);
        match self {
            Self::Step | Self::Sleep(_) => Some((turn()?, path.to_owned())),
            Self::Signal | Self::SignalWithin(_) => taken.get(path).cloned(),
            Self::Scope(body) => Some((turn()?, part((0, body))?.1)),
            Self::Repeat(rounds, body) => Some((turn()?, together(all(&vec![Self::clone(body); *rounds])?)?.1)),
            Self::Sequence(parts) => together(all(parts)?),
            Self::Join(parts) => together(all(&parts[..])?),
            Self::Select(parts) => parts.iter().enumerate().filter_map(part).min(),
            Self::Unordered(parts) | Self::Buffered(parts) => {
                let mut ends = all(parts)?;
                ends.sort();
                together(ends)
            }
        }
    }
}

async fn in_turns(parts: Vec<BoxFuture<'static, Result<String>>>, at_once: usize) -> Result<String> {
    let results: stream::BoxStream<_> = stream::iter(parts).buffer_unordered(at_once).boxed();
    results.try_collect::<Vec<_>>().await.map(list)
}
