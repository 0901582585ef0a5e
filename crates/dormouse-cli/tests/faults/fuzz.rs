//! Seeded mutations of sound input for each parser and decoder. None may panic, hang, or ask for much memory.
//! `DORMOUSE_EFFORT=100` tries a hundred times as many.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dormouse::managed::{ToHost, ToService};
use dormouse::store::*;
use dormouse_files::WorkflowFile;
use dormouse_forms::input::{self, Filters};
use fastrand::Rng;

use crate::rig::{Client, Context, Site, TryStreamExt, Verdict, days, effort, ensure, in_repository};
use crate::stored::programs::Era;
use crate::stored::{self, INSTANCES};

cases![
    no_typed_text_breaks_a_parser,
    no_workflow_file_breaks_its_reader,
    no_stored_bytes_break_a_decoder,
    no_state_or_record_breaks_a_host,
    a_damaged_length_is_not_allocated,
];

const SPLINTERS: &[&[u8]] = &[
    b"\0",
    b"-",
    b"0",
    b"9999999999999999999999",
    b"18446744073709551615",
    b"9223372036854775807",
    b"4294967295",
    b"9999",
    b"1e308",
    b"NaN",
    b".000000001",
    b"\"",
    b"\\",
    b"/",
    b"*",
    b"#",
    b"\r\n",
    b"[[[[",
    "\u{feff}".as_bytes(),
    "İß😀".as_bytes(),
    // The largest lengths that a varint holds in 32 and 64 bits.
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

fn mutate(rng: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let span = start..bytes.len().min(start + rng.usize(..4));
        let new = match rng.u8(..7) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => vec![rng.u8(..12); span.len()],
            3 => bytes[span.clone()].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect(),
            4 => sound[rng.usize(..=sound.len())..].iter().take(rng.usize(..40)).copied().collect(),
            _ => SPLINTERS[rng.usize(..SPLINTERS.len())].to_vec(),
        };
        bytes.splice(span, new);
    }
    bytes
}

/// `read` says whether it accepted its input, as it must every sample.
fn fuzz(what: &str, rounds: u64, samples: &[impl AsRef<[u8]>], read: impl Fn(&[u8]) -> bool) -> Verdict {
    ensure!(!samples.is_empty() && samples.iter().all(|it| read(it.as_ref())), "a sample of {what} is not sound");
    for seed in 0..rounds * effort() {
        let bytes = mutate(&mut Rng::with_seed(seed), samples[seed as usize % samples.len()].as_ref());
        let verdict = catch_unwind(AssertUnwindSafe(|| read(&bytes)));
        ensure!(verdict.is_ok(), "{what} panicked at seed {seed}, on \"{}\"", bytes.escape_ascii());
    }
    Ok(())
}

fn fuzz_text(what: &str, rounds: u64, samples: &[&str], read: impl Fn(&str) -> bool) -> Verdict {
    fuzz(what, rounds, samples, |bytes| read(&String::from_utf8_lossy(bytes)))
}

async fn no_typed_text_breaks_a_parser(site: &Site) -> Verdict {
    let durations = ["90s", "2h 30m", "1.5h", "P3DT5M", "2 weeks"];
    let times = ["2027-01-02T15:04:05.123Z", "1999-12-31T23:59:59+02:00", "9999-01-01T00:00:00Z"];
    fuzz_text("a duration", 5000, &durations, |text| parse_duration(text).is_ok() & input::retention(text).is_ok())?;
    fuzz_text("a time", 5000, &times, |text| {
        text.parse::<Timestamp>().inspect(|time| assert_eq!(time.to_string().parse().ok(), Some(*time))).is_ok()
    })?;
    fuzz_text("a rate", 5000, &["50/s", "0.5/m", "100/15m", "7"], |text| {
        let rate = text.parse::<Rate>().inspect(|rate| assert!(!rate.gap().is_zero()));
        rate.inspect(|rate| assert_eq!(rate.to_string().parse().ok(), Some(*rate))).is_ok()
    })?;
    fuzz_text("a cursor", 1000, &["00ff00ff00ff00ff"], |text| text.parse::<Cursor>().is_ok())?;
    let traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    fuzz_text("a trace's header", 5000, &[traceparent], |text| TraceContext::parse(text).is_some())?;
    fuzz_text("a field", 1000, &["status", "Step"], |text| text.parse::<Field>().is_ok())?;
    fuzz_text("an attribute", 5000, &["a=1.5", "zip=01234", "b=\"x\"", "c=2027-01-02"], |text| {
        input::attribute(text).inspect(|(_, value)| drop(value.to_json())).is_ok()
    })?;
    let filters =
        ["status idle,Completed", "version 2", "attr total>=100", "created-after 3d", "updated-before 2027-01-02"];
    fuzz_text("a filter", 10_000, &filters, |text| {
        let (name, typed) = text.split_once(' ').unwrap_or(("attr", text));
        Filters::default().set(&name.replace('-', "_"), typed).is_ok()
    })?;
    fuzz_text("a moment", 5000, &["3d", "2027-01-02", times[0]], |text| {
        text.parse::<input::Moment>().map(|moment| moment.resolve(Timestamp::default())).is_ok()
    })?;
    let crons = ["30 2 * * MON-FRI|Europe/Berlin", "*/15 0 1,13 L * ?|UTC", "@daily|Asia/Tehran", "0 0 * * 5#2|UTC"];
    fuzz_text("a cron expression", 2000, &crons, |text| {
        let (expression, zone) = text.split_once('|').unwrap_or((text, "UTC"));
        Trigger::cron(expression, zone).is_ok()
    })?;
    fuzz_text("JSON", 10_000, &[r#"{"a":[1.5e3,null,{"b\"\\":"[{\u0000"}],"c":18446744073709551615}"#], |text| {
        let Ok(json) = serde_json::from_str::<&serde_json::value::RawValue>(text) else { return false };
        let payload = Payload::new(json, &Limits::default());
        payload.inspect(|payload| assert_eq!(payload.to_json().expect("it was JSON").get(), json.get())).is_ok()
    })?;
    let (example, path) =
        (std::fs::read_to_string(in_repository("examples/service/dormouse.toml"))?, site.path("x.toml"));
    let example = &example[example.find("store =").context("the example names a store")?..];
    fuzz_text("a configuration", 2000, &[example], |text| dormouse_server::Config::parse(text, &path).is_ok())
}

async fn no_workflow_file_breaks_its_reader(_: &Site) -> Verdict {
    let examples = std::fs::read_dir(in_repository("examples/flows"))?;
    let mut examples = examples.map(|file| std::fs::read(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    examples.sort();
    fuzz("a workflow file", 600, &examples, |bytes| {
        WorkflowFile::parse("it.yaml", bytes).map_err(|it| it.to_string()).is_ok()
    })?;
    fuzz_text("YAML", 5000, &["a: &x [1, 0x1f, yes, 1e3]\nb: {c: *x, d: '7'}\ne: |\n  text\n"], |text| {
        dormouse_files::yaml_to_json("it.yaml".as_ref(), text).map_err(|invalid| invalid.to_string()).is_ok()
    })
}

fn fuzz_stored<T>(what: &str, samples: &[T], then: impl Fn(T)) -> Verdict
where
    T: serde::Serialize + serde::de::DeserializeOwned,
{
    let samples = Vec::from_iter(samples.iter().map(format::encode));
    fuzz(what, 5000, &samples, |bytes| format::decode(what, bytes).map(&then).is_ok())
}

async fn no_stored_bytes_break_a_decoder(site: &Site) -> Verdict {
    stored::write(site).await?;
    let store = site.open_on(&stored::clock_after(0)).await?;
    let client = Client::new(&store);
    let (mut inputs, mut waits, mut messages, mut attributes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (id, ..) in INSTANCES {
        let details = client.describe(*id).await?;
        messages.extend(store.instances().read_inbox(details.summary.uid, 0).await?);
        attributes.push(details.summary.attributes);
        inputs.push(details.input);
        waits.push(details.waits);
    }
    fuzz_stored("a payload", &inputs, |payload| drop(payload.to_json()))?;
    fuzz_stored("waits", &waits, |waits| drop(format!("{waits:?}")))?;
    fuzz_stored("a message", &messages, |message| drop(message.received().map(|it| it.to_payload())))?;
    fuzz_stored("attributes", &attributes, |all| all.values().for_each(|value| drop(value.to_json())))?;
    fuzz_stored("a command", &client.command_queue().try_collect::<Vec<_>>().await?, drop)?;
    let schedules: Vec<_> = client.schedules().list().try_collect().await?;
    fuzz_stored("a schedule", &schedules, |schedule| schedule.upcoming().take(2).for_each(drop))?;
    fuzz("a message between the service and a host", 20_000, &[[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]], |bytes| {
        format::decode::<ToHost>("it", bytes).is_ok() | format::decode::<ToService>("it", bytes).is_ok()
    })
}

/// The store keeps these bytes unread, so they reach the engine's decoders under a sound checksum.
async fn no_state_or_record_breaks_a_host(site: &Site) -> Verdict {
    stored::write(site).await?;
    let (sound, mut samples) = (site.open_on(&stored::clock_after(0)).await?, Vec::new());
    for (id, ..) in INSTANCES.iter().filter(|(_, _, status, _)| *status == Status::Idle) {
        samples.push(sound.query().peek((*id).into()).await?);
    }
    ensure!(samples.iter().any(|contents| contents.state.is_some()), "no sample has a saved state");
    for batch in 0..4 * effort() {
        let (clock, mut options) = (stored::clock_after(0), StoreOptions::default());
        options.clock = Some(clock.clone().into());
        let store = Store::in_memory(options)?;
        let (client, instances) = (Client::new(&store), store.instances());
        let offer = Offer { workflow: WorkflowKey::new("case", 1), address: Address::new("default", "tests", "case") };
        let owner = instances.register(Registration::new(vec![offer], drop)).await?;
        for seed in batch * 250..(batch + 1) * 250 {
            let (mut rng, mut update) = (Rng::with_seed(seed), Update::default());
            let sample = samples[seed as usize % samples.len()].clone();
            (update.state, update.later_records, update.unlock) = (sample.state, sample.records, true);
            let parts =
                Vec::from_iter(update.state.iter_mut().chain(update.later_records.iter_mut().map(|it| &mut it.1)));
            let part = rng.choice(parts).context("it has records")?;
            *part = mutate(&mut rng, part).into();
            let mut create = Create::new(RequestId::new(clock.now()), format!("seed-{seed}"), "case", sample.input);
            create.first_save = Some((owner.id(), update));
            instances.create(create).await?;
            let _refused_or_not = client.history(format!("seed-{seed}")).try_collect::<Vec<_>>().await;
        }
        let host = Era::new("new").host(&store, days(365)).await?;
        let busy = Filter::default().status([Status::Executing]);
        let list_unfinished = async || {
            let mut ids = Vec::new();
            for instance in client.list(busy.clone()).try_collect::<Vec<_>>().await? {
                // A mutation can look like a newer format, which is left to a newer host.
                let details = client.describe(&instance).await?;
                ids.extend((details.holder.is_some() || !details.why.contains("newer")).then_some(instance.id));
            }
            Verdict::Ok(ids)
        };
        let rested = crate::rig::until("each has come to rest", async || Ok(list_unfinished().await?.is_empty())).await;
        let stuck = list_unfinished().await?;
        rested.with_context(|| format!("{stuck:?}"))?;
        let panicked: Vec<_> = client.list(Filter::default().error("panic")).try_collect().await?;
        ensure!(panicked.is_empty(), "{panicked:?}");
        host.shutdown(days(1)).await;
    }
    Ok(())
}

async fn a_damaged_length_is_not_allocated(_: &Site) -> Verdict {
    let mut stored = format::encode(&Payload::new(&"x".repeat(2000), &Limits::default())?).to_vec();
    // After two format bytes and a short length comes the size of the text: now four gigabytes.
    stored[3..7].fill(0xff);
    let refusal = format::decode::<Payload>("it", &stored)?.to_json().err().context("it was decoded")?;
    ensure!(matches!(refusal, StoreError::Damaged(_)), "{refusal}");
    Ok(())
}
