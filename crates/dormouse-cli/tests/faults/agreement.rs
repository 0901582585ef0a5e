//! Random sequences of operations, which a database must answer exactly as the memory backend does.

use std::collections::BTreeMap;
use std::fmt::Debug;

use dormouse::store::*;
use dormouse::{Field, hours};
use fastrand::Rng;

use crate::rig::{Backend, Context, Site, Verdict, days, effort, ensure, millis, secs};

cases![random_operations_get_the_same_answers_as_from_memory];

/// They differ in case, accents, length and what SQL makes of them.
const IDS: [&str; 8] = ["a", "A", "ä", "a b", "a%", "o'x\\", "10", "9"];
const TEXTS: [&str; 8] = ["", "Boom", "boom", "bÖÖm", "böö", "50%_\\", "a\0b", "z'\""];
const NAMES: [&str; 3] = ["go", "Go", "gö"];
const WORKFLOWS: [(&str, u32); 3] = [("order", 1), ("order", 2), ("Order", 1)];

async fn random_operations_get_the_same_answers_as_from_memory(site: &Site) -> Verdict {
    let (mut accepted, mut all) = (0, 0);
    for seed in 0..6 * effort() {
        let clock = crate::stored::clock_after(0);
        let mut options = StoreOptions::default();
        options.clock = Some(clock.clone().into());
        // Polling wakes instances that have unread signals, at moments that differ between the two stores.
        options.detection_period = days(365);
        let url = match site.backend {
            Backend::Sqlite => format!("sqlite://{}?store=s{seed}", site.url),
            Backend::Postgres => url::Url::parse_with_params(&site.url, [("schema", format!("s{seed}"))])?.into(),
        };
        let mut memory = Player::new(Store::in_memory(options.clone())?, seed).await?;
        let mut database = Player::new(dormouse::open_with(&url, options).await?, seed).await?;
        let mut rng = Rng::with_seed(seed);
        for turn in 0..400 {
            clock.advance(rng.choice([millis(1), millis(1), secs(1), secs(70), hours(2)]).context("there are some")?);
            let (expected, found) = (memory.play().await?, database.play().await?);
            ensure!(found == expected, "seed {seed}, turn {turn}:\n  in memory {expected}\n  but here  {found}");
            (accepted, all) = (accepted + u32::from(found.contains(": Ok(")), all + 1);
        }
        database.store.close().await;
    }
    ensure!(accepted > all / 2, "only {accepted} of {all} operations were accepted");
    Ok(())
}

/// Makes the same requests as any other with its seed, for as long as it gets the same answers.
struct Player {
    store: Store,
    rng: Rng,
    owners: Vec<Owner>,
    locks: BTreeMap<InstanceId, Lock>,
}

impl Player {
    async fn new(store: Store, seed: u64) -> Verdict<Self> {
        let mut player = Self { store, rng: Rng::with_seed(seed), owners: Vec::new(), locks: BTreeMap::new() };
        for _ in 0..2 {
            let owner = player.register().await?;
            player.owners.push(owner);
        }
        Ok(player)
    }

    async fn register(&self) -> Result<Owner> {
        let offer = |(name, version)| Offer {
            workflow: WorkflowKey::new(name, version),
            address: Address::new("default", if version == 1 { "shop" } else { "Shop" }, name),
        };
        let mut registration = Registration::new(WORKFLOWS.map(offer).into(), drop);
        registration.lease = days(36_500);
        self.store.instances().register(registration).await
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())].clone()
    }

    fn sometimes<T>(&mut self, one_in: u8, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.rng.u8(..one_in) == 0).then(|| make(self))
    }

    fn time(&mut self) -> Timestamp {
        self.store.clock().now() + hours(self.rng.u64(..9)) - hours(self.rng.u64(..9))
    }

    fn payload(&mut self) -> Payload {
        let text = self.pick(&TEXTS).repeat(self.pick(&[1, 1, 100, 2000]));
        Payload::new(&text, self.store.limits()).expect("it is small")
    }

    fn bytes(&mut self) -> Bytes {
        vec![self.rng.u8(..); self.pick(&[0, 3, 40, 700])].into()
    }

    fn attribute(&mut self) -> (Name, AttributeValue) {
        let values = ["-1", "0", "2.5", "10", "9007199254740993", "true", "false", "b", "B", "ä", "", "2027-01-02"];
        let Ok(value) = self.pick(&values).parse();
        (self.pick(&NAMES).into(), value)
    }

    fn signal(&mut self) -> NewSignal {
        let mut signal = NewSignal::new(self.pick(&IDS), self.pick(&NAMES), self.payload());
        signal.key = self.sometimes(2, |it| it.pick(&NAMES).into());
        signal
    }

    fn filter(&mut self) -> Filter {
        use Comparison::*;
        let mut filter = Filter::default();
        filter.ids = self.sometimes(8, |it| vec![it.pick(&IDS).into(), it.pick(&IDS).into()]);
        filter.statuses = self.sometimes(4, |it| vec![it.pick(&[Status::Idle, Status::Failed]), Status::Executing]);
        filter.workflow = self.sometimes(6, |it| it.pick(&WORKFLOWS).0.into());
        filter.version = self.sometimes(8, |it| it.rng.u32(1..3));
        filter.application = self.sometimes(8, |it| it.pick(&["shop", "Shop"]).into());
        filter.parent = self.sometimes(12, |it| it.pick(&IDS).into());
        filter.step = self.sometimes(10, |it| it.pick(&NAMES).into());
        filter.error = self.sometimes(5, |it| it.pick(&TEXTS).into());
        filter.created_before = self.sometimes(8, Self::time);
        filter.updated_after = self.sometimes(8, Self::time);
        while let Some((name, value)) = self.sometimes(3, Self::attribute) {
            let comparison = self.pick(&[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]);
            filter.attributes.push(AttributeFilter::new(name, comparison, value));
        }
        filter
    }

    fn update(&mut self, inbox: &[Message]) -> Update {
        let (mut update, now) = (Update::default(), self.store.clock().now());
        update.records = (0..self.rng.u8(..3)).map(|_| (now, self.bytes())).collect();
        update.state = self.sometimes(4, Self::bytes);
        update.scopes.extend(self.sometimes(3, |it| (it.rng.u64(..3), it.sometimes(2, Self::bytes))));
        let (name, value) = self.attribute();
        update.attributes.push((name, (self.rng.u8(..4) > 0).then_some(value)));
        update.consumed = inbox.iter().filter(|_| self.rng.bool()).map(Message::id).collect();
        update.inbox_seen = inbox.last().map_or(0, |last| last.number + 1);
        update.signals.extend(self.sometimes(4, Self::signal));
        let topic = |it: &mut Self| Topic::event(it.pick(&NAMES), "key");
        update.subscriptions.extend(self.sometimes(3, |it| (topic(it), true)));
        let child = |it: &mut Self| NewChild::new(1, it.pick(&IDS), WorkflowKey::new("order", 1), it.payload());
        update.children.extend(self.sometimes(4, child));
        let (name, error) = (Name::from(self.pick(&NAMES)), self.pick(&TEXTS).to_owned());
        update.waits.listed.push(Wait::Retry {
            name: name.clone(),
            failures: 1,
            at: self.time(),
            error: error.clone(),
        });
        (update.waits.wake.at, update.waits.wake.signals) = (self.sometimes(2, Self::time), vec![name]);
        (update.waits.wake.children, update.waits.wake.events) = (self.rng.bool(), self.rng.bool());
        (update.idle, update.unlock, update.progressed) = (self.rng.bool(), self.rng.bool(), self.rng.bool());
        match self.rng.u8(..12) {
            0 => update.outcome = Some(Outcome::Succeeded(self.payload())),
            1 => update.outcome = Some(Outcome::Failed(Failure::new(error))),
            2 => update.suspend = Some(Suspension { reason: error.clone(), failure: Some(Failure::new(error)) }),
            _ => {}
        }
        update
    }

    /// Makes one request, and says what it was and how it was answered.
    async fn play(&mut self) -> Verdict<String> {
        let store = self.store.clone();
        let (instances, query, control) = (store.instances(), store.query(), store.control());
        let (request, id, seat) = (RequestId::new(store.clock().now()), self.pick(&IDS), self.rng.usize(..2));
        let owner = self.owners[seat].id();
        let say = |what: &str, answer: &dyn Debug| anonymous(&format!("{what} {id:?}: {answer:?}"));
        let said = match self.rng.u8(..30) {
            0..=3 => {
                let (workflow, version) = self.pick(&WORKFLOWS);
                let mut create = Create::new(request, id, workflow, self.payload());
                (create.version, create.attributes) = (self.sometimes(2, |_| version), [self.attribute()].into());
                say("create", &instances.create(create).await)
            }
            4 | 5 => say("signal", &instances.signal(SendSignal::new(request, self.signal())).await),
            6 => {
                let event = NewEvent::new(request, self.pick(&NAMES), "key", self.payload());
                say("publish", &instances.publish(event).await)
            }
            7 | 8 => {
                let loaded = instances.load(owner, &id.into()).await;
                self.locks.extend(loaded.iter().map(|loaded| (loaded.id.clone(), loaded.lock)));
                say("load", &loaded)
            }
            9..=11 => {
                let loaded = instances.try_load_runnable(Claim::new(owner, self.rng.usize(1..4))).await;
                self.locks.extend(loaded.iter().flatten().map(|loaded| (loaded.id.clone(), loaded.lock)));
                say("claim", &loaded)
            }
            12..=17 if !self.locks.is_empty() => {
                let (id, lock) = self.pick(&Vec::from_iter(self.locks.clone()));
                let inbox = instances.read_inbox(lock.uid, 0).await?;
                let saved = instances.save(Save::new(lock, self.update(&inbox))).await;
                if saved.is_err() {
                    self.locks.remove(&id);
                }
                say("save", &saved.map(|saved| (saved, inbox)))
            }
            18 | 19 => {
                use CommandKind::*;
                let command = Command::from(self.pick(&[Suspend, Resume, Resume, Cancel, Terminate]));
                let sent = control.send(request, id.into(), command.reason(self.pick(&TEXTS))).await;
                say("send", &sent.map(|ticket| ticket.id))
            }
            20 => {
                let mut applied = Vec::new();
                for fetched in control.fetch(&[owner]).await? {
                    let result = match self.rng.u8(..4) {
                        0 => control.report(fetched.lock, Err(AttemptError::new("away", "no answer"))).await,
                        _ => control.apply(fetched.lock).await,
                    };
                    applied.push((fetched.id, fetched.command, fetched.address, result));
                }
                say("dispatch", &control.errors(None, 100).await.map(|errors| (applied, errors)))
            }
            21 | 22 => say("delete", &control.delete(id.into()).await),
            23 if self.rng.u8(..4) == 0 => {
                let retired = instances.retire(owner, self.pick(&[Departure::Orderly, Departure::Died])).await;
                self.owners[seat] = self.register().await?;
                say("retire", &retired)
            }
            24 => {
                let history = query.history(id.into(), self.rng.u64(..4)).await;
                let scopes = match self.locks.get(&InstanceId::from(id)) {
                    Some(lock) => instances.load_scopes(lock.uid, 0..=9).await?,
                    None => Vec::new(),
                };
                say("history", &history.map(|history| (history, scopes)))
            }
            25 | 26 => {
                let (filter, mut pages, mut after) = (self.filter(), Vec::new(), None);
                while pages.is_empty() || after.is_some() {
                    let page = query.list(&filter, after, 3).await?;
                    after = page.next;
                    pages.push(page.instances);
                }
                say(&format!("list {filter:?}"), &Result::<_>::Ok(pages))
            }
            27 => {
                let (filter, fields) = (self.filter(), [self.pick(&Field::ALL), self.pick(&Field::ALL)]);
                say(&format!("count {filter:?} by {fields:?}"), &query.count(&filter, &fields).await)
            }
            28 => say("backlog", &query.backlog().await),
            _ => say("describe", &query.describe(id.into()).await),
        };
        while control.cascade().await? {}
        Ok(said)
    }
}

/// Leaves out what is random: uids and owners, which are 32 and 16 hex digits.
fn anonymous(text: &str) -> String {
    let words = text.split_inclusive(|character: char| !character.is_ascii_hexdigit());
    words.map(|word| if word.len() > 16 { "#" } else { word }).collect()
}
