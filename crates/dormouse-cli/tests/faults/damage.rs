//! A store whose bytes have changed behind its back. It may refuse or suspend, but nothing may end wrongly.

use std::fs;
use std::time::Instant;

use fastrand::Rng;

use crate::rig::*;
use crate::stored::programs::Era;
use crate::stored::{self, INSTANCES};

cases![a_flipped_bit_is_named_and_never_becomes_an_outcome, damage_to_one_instance_or_owner_holds_up_no_other];
cases![IN_A_FILE: a_torn_or_cut_file_is_named_and_never_becomes_an_outcome];

#[derive(Default)]
struct Attempt {
    complaints: Vec<String>,
    unfinished: Vec<&'static str>,
}

/// Finishes what it can of the stored instances, and checks each that ends. It gives up when none has for `patience`.
async fn attempt(site: &Site, patience: std::time::Duration, spared: &[&str]) -> Verdict<Attempt> {
    let (clock, mut attempt) = (stored::clock_after(2), Attempt::default());
    let store = match site.open_on(&clock).await {
        Ok(store) => store,
        Err(error) => return Ok(Attempt { complaints: vec![error.to_string()], ..attempt }),
    };
    let client = Client::new(&store);
    attempt.complaints.extend(stored::release(&client).await.iter().map(ToString::to_string));
    let host = Era::new("new").host(&store, days(365)).await;
    attempt.complaints.extend(host.as_ref().err().map(ToString::to_string));
    let (mut open, mut progressed) = (INSTANCES.to_vec(), Instant::now());
    // A cancel that is queued may lose to the timer, whatever the damage.
    open.retain(|(id, ..)| *id != "cancel-queued" && !spared.contains(id));
    clock.advance(days(20));
    while !open.is_empty() && progressed.elapsed() < patience {
        for instance @ (id, .., expected) in std::mem::take(&mut open) {
            match stored::ending(&client, id).await {
                Ok(Some(ending)) => {
                    ensure!(ending == expected, "{id} ended with {ending:?}, and not {expected:?}");
                    progressed = Instant::now();
                }
                Ok(None) => open.push(instance),
                Err(error) => attempt.complaints.push(error.to_string()),
            }
        }
        clock.advance(secs(1));
        tokio::time::sleep(millis(10)).await;
    }
    for (id, ..) in open {
        attempt.complaints.extend(client.describe(id).await.ok().and_then(|details| details.reason));
        attempt.unfinished.push(id);
    }
    site.close().await;
    Ok(attempt)
}

/// The values in a column of bytes, in hex.
async fn values(site: &Site, table: &str, column: &str) -> Verdict<Vec<String>> {
    let hex =
        if site.backend == Backend::Sqlite { format!("hex({column})") } else { format!("encode({column}, 'hex')") };
    site.column(&format!("SELECT upper({hex}) FROM {}{table} ORDER BY key", site.prefix())).await
}

/// The statement that flips one bit of the hex digit at `at`.
fn flip(site: &Site, (table, column): (&str, &str), value: &str, at: usize, bit: u8) -> Verdict<String> {
    let digit = u8::from_str_radix(&value[at..=at], 16)? ^ 1 << bit;
    let [old, new] = [value, &format!("{}{digit:X}{}", &value[..at], &value[at + 1..])]
        .map(|hex| if site.backend == Backend::Sqlite { format!("x'{hex}'") } else { format!(r"'\x{hex}'") });
    Ok(format!("UPDATE {}{table} SET {column} = {new} WHERE {column} = {old};", site.prefix()))
}

async fn a_flipped_bit_is_named_and_never_becomes_an_outcome(site: &Site) -> Verdict {
    /// `old-`, `<ear` and `<kep`: a step's result, a signal and an event, which still decode with a letter changed.
    const DATA: [&str; 3] = ["6F6C642D", "3C656172", "3C6B6570"];
    let (sound, mut named) = (site.path("sound"), 0);
    stored::write(site).await?;
    stored::dump(site, &sound).await?;
    for seed in 0..8 * effort() {
        let (mut rng, mut flips) = (Rng::with_seed(seed), String::new());
        stored::restore(site, &sound).await?;
        for place in [("instances", "detail"), ("entries", "value")] {
            for value in values(site, place.0, place.1).await? {
                let data = DATA.iter().find_map(|data| value.find(data)).filter(|_| seed % 2 == 0);
                if rng.u8(..if data.is_some() { 2 } else { 12 }) == 0 {
                    let at = data.map_or_else(|| rng.usize(..value.len()), |start| start + 3);
                    flips += &flip(site, place, &value, at, rng.u8(..4))?;
                }
            }
        }
        site.run(&flips).await?;
        let attempt = attempt(site, millis(300), &[]).await.with_context(|| format!("seed {seed}"))?;
        named +=
            u64::from(attempt.complaints.iter().any(|complaint| complaint.contains("does not match its checksum")));
    }
    ensure!(named >= 4 * effort(), "the damage was named only {named} times");
    Ok(())
}

async fn damage_to_one_instance_or_owner_holds_up_no_other(site: &Site) -> Verdict {
    stored::write(site).await?;
    let (keys, mut flips) = (values(site, "entries", "key").await?, String::new());
    for (key, value) in keys.iter().zip(values(site, "entries", "value").await?) {
        // The dead host's registration, the queued command, and the signal that `held-back` has yet to read.
        if key.starts_with("01") || key.starts_with("04") || key.starts_with("80") && &key[18..20] == "05" {
            flips += &flip(site, ("entries", "value"), &value, 5, 0)?;
        }
    }
    site.run(&format!("{flips} UPDATE {}instances SET version = 3 WHERE id = 'timer'", site.prefix())).await?;
    let attempt = attempt(site, secs(30), &["held-back", "timer"]).await?;
    ensure!(attempt.unfinished.is_empty(), "{:?} did not end: {:?}", attempt.unfinished, attempt.complaints);

    let store = site.open_on(&stored::clock_after(400)).await?;
    store.instances().set_retention(None).await?;
    let (_host, client) = (Era::new("new").host(&store, days(1)).await?, Client::new(&store));
    for id in ["held-back", "timer"] {
        let is_named = async || Ok(client.describe(id).await?.reason.is_some_and(|it| it.contains("damaged")));
        until(&format!("{id} is suspended as damaged"), is_named).await?;
        client.terminate(id).await?;
        client.delete(id).await?;
    }
    Ok(())
}

async fn a_torn_or_cut_file_is_named_and_never_becomes_an_outcome(site: &Site) -> Verdict {
    const PAGE: usize = 4096;
    let (damaged, mut named) = (site.path("damaged"), 0);
    stored::write(site).await?;
    let sound = fs::read(&site.url)?;
    let pages = sound.len() / PAGE;
    for seed in 0..pages * effort() as usize {
        let (mut rng, mut bytes, start) = (Rng::with_seed(seed as u64), sound.clone(), seed % pages * PAGE);
        match rng.u8(..5) {
            0 => bytes.truncate(start + PAGE / 2),
            1 | 2 => bytes[start..start + PAGE].fill(0),
            _ => rng.fill(&mut bytes[start..start + PAGE]),
        }
        fs::write(&damaged, bytes)?;
        stored::restore(site, &damaged).await?;
        let attempt = attempt(site, millis(200), &[]).await.with_context(|| format!("seed {seed}"))?;
        named += usize::from(attempt.complaints.iter().any(|complaint| complaint.contains("restore a backup")));
    }
    ensure!(named >= pages / 2, "the damage was named only {named} times, with {pages} pages");
    Ok(())
}
