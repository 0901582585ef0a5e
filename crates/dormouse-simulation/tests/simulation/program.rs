//! The code that the hosts run: one workflow that follows a [`Plan`], and its handlers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::Poll;

use dormouse::host::HostBuilder;
use dormouse::{Error, Event, Handler, Host, Result, Retry, Signal, StepQueue, Store, Workflow, millis, secs};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use crate::commons;
use crate::plan::{Order, Plan, StepPlan};
use crate::process::Process;
use crate::witness::{Body, Run};
use crate::world::{LEASE, chance, one_of, span};

/// An attribute that the code changes whenever it gets further.
pub(crate) const MARK: &str = "mark";
pub(crate) const SIGNAL: &str = "go";
/// What a child sends its parent, which never reads it.
pub(crate) const REPORT: Signal<u64> = Signal::new("report");
/// The error of a step that is meant to fail.
pub(crate) const FLAKE: &str = "a planned failure";
/// What a fork's id adds to the name of its source.
pub(crate) const FORK: &str = "+fork";
/// From this build on, the code has a patch, and the workflow a second version.
pub(crate) const NEW_BUILD: u32 = 2;

/// The numbers of the runs whose results the code used.
pub(crate) type Used = Vec<u64>;

type Ctx = dormouse::Ctx<Arc<Process>>;
type Step = dormouse::Step<Arc<Process>>;

/// Which of a finished step's handlers must run, as far as the plan alone can tell.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// The one that goes with how the workflow ends.
    Verdict,
    /// It is compensated, with the others of the scope at this path.
    Undone(String),
    Either,
}

pub(crate) const fn order(version: u32) -> Workflow<Order, (String, Used)> {
    Workflow::versioned("order", version)
}

pub(crate) fn host(process: &Arc<Process>, store: &Store, build: u32) -> HostBuilder<Arc<Process>> {
    let mut host = Host::builder(store, process.clone())
        .application("shop")
        .lease(LEASE)
        .max_residents(one_of(&[2, 100, 100]))
        .unload_after(one_of(&[millis(0), millis(100), secs(5)]))
        .handler_retry(Retry::forever().delay(millis(50)).max_delay(millis(200)));
    for version in 1..=build.min(NEW_BUILD) {
        let queue = process.world.commons.queue();
        host = host.register(order(version), move |ctx, order| follow(ctx, order, build, queue.clone()));
    }
    for duty in ["compensate", "confirm", "abort"] {
        host = host.handler(Handler::new(duty), move |step, argument| settle(step, duty, argument));
    }
    commons::register(&process.world, host)
}

/// A fork has its source's input, and so goes by its id.
pub(crate) fn name_of(id: &str, name: &str) -> String {
    if id.ends_with(FORK) { id } else { name }.to_owned()
}

async fn follow(ctx: Ctx, order: Order, build: u32, queue: StepQueue) -> Result<(String, Used)> {
    if let Some((parent, data)) = order.reports_to {
        ctx.send(parent, REPORT, data).await?;
    }
    let name = name_of(ctx.id(), &order.name);
    let site = Site { name, build, queue, path: "0".into(), signal: SIGNAL.into(), fate: Fate::Verdict };
    let used = site.follow(ctx, order.plan).await?;
    if order.fails { Err(Error::permanent(FLAKE)) } else { Ok((order.name, used)) }
}

/// The data of the signal that the child of this name sends its parent.
pub(crate) fn report_of(child: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(child)
}

/// A place in an instance's plan.
#[derive(Clone)]
struct Site {
    name: String,
    build: u32,
    queue: StepQueue,
    path: String,
    signal: String,
    fate: Fate,
}

impl Site {
    fn part(&self, number: usize) -> Self {
        Self { path: format!("{}.{number}", self.path), ..self.clone() }
    }

    fn follow(self, ctx: Ctx, plan: Plan) -> BoxFuture<'static, Result<Used>> {
        async move {
            let used = self.carry_out(&ctx, plan).await;
            ctx.set_attribute(MARK, fastrand::i64(..));
            used
        }
        .boxed()
    }

    async fn carry_out(self, ctx: &Ctx, plan: Plan) -> Result<Used> {
        let signal = || ctx.signal(Signal::<u64>::named(&self.signal));
        let event = || ctx.event(Event::<u64>::named(&self.signal), commons::key_of(&self.name));
        let part = |(number, plan)| self.part(number).follow(ctx.clone(), plan);
        match plan {
            Plan::Step(plan) => return Ok(self.step(ctx, plan).await),
            Plan::Patched(plan) if self.build >= NEW_BUILD && ctx.patch("extra") => {
                return Ok(self.step(ctx, plan).await);
            }
            Plan::Patched(_) => {}
            Plan::Settled { step, confirms } => {
                let used = Self { fate: Fate::Either, ..self.clone() }.step(ctx, step).await;
                if confirms { ctx.confirm(&self.path) } else { ctx.compensate(&self.path) }.await?;
                return Ok(used);
            }
            Plan::Sleep(span) => ctx.sleep(millis(span)).named(&self.path).await?,
            Plan::Signal { timeout: None } => drop(signal().await?),
            Plan::Signal { timeout: Some(span) } => drop(signal().timeout(millis(span)).await?),
            Plan::Event { timeout: None } => drop(event().await?),
            Plan::Event { timeout: Some(span) } => drop(event().timeout(millis(span)).await?),
            // Two sides of a race must not make operations of one name.
            Plan::Publish if self.signal != SIGNAL => {}
            Plan::Publish => ctx.publish(commons::NEWS, &self.name, 0).await?,
            Plan::Sequence(parts) => {
                let mut used = Used::new();
                for numbered in parts.into_iter().enumerate() {
                    used.extend(part(numbered).await?);
                }
                return Ok(used);
            }
            Plan::Join(parts) => {
                let results = join_all(parts.into_iter().enumerate().map(part)).await;
                return Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat());
            }
            Plan::Race(sides) => return self.race(ctx, *sides).await,
            Plan::Repeat { rounds, confirms, body } => return self.repeat(ctx, rounds, confirms, *body).await,
            Plan::Abandoned(body) => {
                let inside = Self { fate: Fate::Undone(self.path.clone()), ..self.part(0) };
                let fail = move |ctx| inside.clone().follow(ctx, *body.clone()).map(|_| Err(Error::permanent(FLAKE)));
                let failed: Result<()> = ctx.scope(&self.path, fail).await;
                assert_eq!(failed.map_err(|error| error.to_string()), Err(FLAKE.into()));
            }
            Plan::Child { fails, is_detached, plan } => self.child(ctx, *plan, fails, is_detached).await,
        }
        Ok(Used::new())
    }

    /// An at-most-once step may end in an error, which the workflow passes over.
    async fn step(&self, ctx: &Ctx, plan: StepPlan) -> Used {
        let (name, fate) = (self.name.clone(), plan.has_handlers.then(|| self.fate.clone()));
        let body = move |step: Step| {
            let (name, body) = (
                name.clone(),
                Body::Step { at_most_once: plan.at_most_once, is_queued: plan.is_queued, fate: fate.clone() },
            );
            async move {
                let span = if plan.hangs && step.attempt() == 1 { 60_000 } else { plan.millis };
                let number = work(&step, &name, body, span).await;
                if step.attempt() <= plan.failures { Err(Error::new(FLAKE)) } else { Ok((name, number)) }
            }
        };
        let mut step = ctx.step(&self.path, body).retry(Retry::attempts(3).delay(millis(100)));
        if plan.is_queued {
            step = step.queue(self.queue.clone());
        }
        if plan.hangs {
            step = step.timeout(millis(plan.millis + 50));
        }
        if plan.at_most_once {
            step = step.at_most_once();
        }
        if plan.has_handlers {
            step = step.compensate(Handler::new("compensate")).confirm(Handler::new("confirm"));
            step = step.on_abort(Handler::new("abort"), (self.name.clone(), 0));
        }
        step.await.map(|(_, number)| vec![number]).unwrap_or_default()
    }

    /// It polls in random order as `select!` does, but by the seed.
    async fn race(&self, ctx: &Ctx, sides: [Plan; 2]) -> Result<Used> {
        let side = |(number, plan): (usize, Plan)| {
            let site = Self { signal: format!("{}{number}", self.signal), fate: Fate::Either, ..self.part(number) };
            // A side that could end in its first poll would win by chance, and not by a record.
            let (ctx, name) = (ctx.clone(), site.path.clone());
            async move {
                let used = site.follow(ctx.clone(), plan).await;
                ctx.now().named(name).await.and(used)
            }
            .boxed()
        };
        let mut sides = Vec::from_iter(sides.into_iter().enumerate().map(side));
        std::future::poll_fn(|cx| {
            let first = fastrand::usize(..2);
            let mut polls = [first, 1 - first].into_iter().map(|side| sides[side].poll_unpin(cx));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    async fn repeat(&self, ctx: &Ctx, rounds: usize, confirms: bool, body: Plan) -> Result<Used> {
        let site = if confirms { Self { fate: Fate::Either, ..self.clone() } } else { self.clone() };
        let round = move |ctx, (done, mut used): (usize, Used)| {
            let round = site.part(done).follow(ctx, body.clone());
            async move {
                used.extend(round.await?);
                Ok(if done + 1 < rounds { Continue((done + 1, used)) } else { Break(used) })
            }
        };
        let repeat = ctx.repeat(&self.path, (0, Used::new()), round);
        if confirms { repeat.confirm_each_round().await } else { repeat.await }
    }

    async fn child(&self, ctx: &Ctx, plan: Plan, fails: bool, is_detached: bool) {
        let name = format!("{}/{}", self.name, self.path);
        let reports_to = Some((ctx.id().to_string(), report_of(&name)));
        let child = ctx.child(order(1), Order { name: name.clone(), plan, fails, reports_to, is_detached });
        let child = child.named(&self.path);
        if let Ok((answerer, _)) = if is_detached { child.detached().await } else { child.await } {
            assert_eq!(answerer.replace(FORK, ""), name.replace(FORK, ""), "a parent got another child's result");
        }
    }
}

async fn settle(step: Step, duty: &'static str, (name, argument): (String, u64)) -> Result<()> {
    let body = Body::Handler { duty, of: step.original_key().unwrap_or_default(), argument };
    work(&step, &name_of(step.instance(), &name), body, span(millis(200)).as_millis() as u64).await;
    if chance(0.1) { Err(Error::new(FLAKE)) } else { Ok(()) }
}

/// Acts on the outside world, which the witness sees. Gives this run's number.
async fn work(step: &Step, name: &str, body: Body, span: u64) -> u64 {
    let (process, world) = (step.app(), &step.app().world);
    process.turn().await;
    let number = world.witness().number();
    world.log(format_args!("{process} runs {} of {name}, attempt {}, as {number}", step.name(), step.attempt()));
    let _slot =
        matches!(body, Body::Step { is_queued: true, .. }).then(|| commons::Slot::take(process, step.instance()));
    let run = Run { number, path: step.name().into(), key: step.idempotency_key(), attempt: step.attempt(), body };
    let seen = world.witness().run(name, run);
    world.check(seen);
    // Half of all bodies stop early when they are told of a cancel.
    let heeds = chance(0.5);
    tokio::select! {
        biased;
        () = step.cancelled(), if heeds => {}
        () = tokio::time::sleep(millis(span)), if span > 0 => {}
        () = std::future::ready(()), if span == 0 => {}
    }
    process.turn().await;
    number
}
