//! An instance's records: all that a load needs, and a bounded history beyond that.

use std::ops::Range;

use super::Verdict;
use super::host::Host;
use super::kit::*;
use crate::*;

cases![
    history_can_be_read_from_any_record_on,
    the_newest_ten_thousand_records_are_kept_by_default,
    history_is_also_limited_by_its_size,
    records_that_no_state_stands_for_are_never_trimmed,
    a_load_gets_every_record_however_many_pages_they_fill,
    the_stores_own_notes_are_in_the_history_but_not_in_a_load,
];

fn record(number: u64, size: usize) -> (Timestamp, Bytes) {
    let text = number.to_string();
    (Timestamp::from_micros(number as i64), bytes(&(".".repeat(size - text.len()) + &text)))
}

/// Saves records of `size` bytes, `at_once` a save, each time with a state if `folds`.
async fn append(host: &Host, lock: Lock, numbers: Range<u64>, size: usize, at_once: usize, folds: bool) -> Result<()> {
    for numbers in Vec::from_iter(numbers).chunks(at_once) {
        let records = numbers.iter().map(|number| record(*number, size)).collect();
        host.save(lock, Update { records, state: folds.then(|| bytes("state")), ..Update::default() }).await?;
    }
    Ok(())
}

/// How many records are kept, having checked that they are the newest, with no gap.
async fn kept(kit: &Kit, end: u64, size: usize) -> Result<u64> {
    let history = kit.history("a").await?;
    let kept = history.len() as u64;
    for (found, number) in history.into_iter().zip(end - kept..) {
        let (at, body) = record(number, size);
        assert!(found == Record { number, at, body: RecordBody::Runtime(body) }, "record {number} differs");
    }
    Ok(kept)
}

async fn host_keeping(kit: &Kit, records: u64, bytes: u64) -> Result<Host> {
    let limit = |options: &mut StoreOptions| {
        (options.limits.history_records, options.limits.history_bytes) = (records, bytes);
    };
    kit.open_with(limit).await?.host_of([offer(ORDER)]).await
}

async fn history_can_be_read_from_any_record_on(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    append(&host, host.begin("a").await?, 0..40, 50, 3, true).await?;
    assert_eq!(kept(kit, 40, 50).await?, 40);
    for from in 0..40 {
        assert_eq!(kit.query().history("a".into(), from).await?[0].number, from);
    }
    for from in [40, u64::MAX] {
        assert_eq!(kit.query().history("a".into(), from).await?, []);
    }
    Ok(())
}

async fn the_newest_ten_thousand_records_are_kept_by_default(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    append(&host, host.begin("a").await?, 0..25_000, 8, 500, true).await?;
    let kept = kept(kit, 25_000, 8).await?;
    assert!((10_000..12_500).contains(&kept), "{kept} records are kept");
    Ok(())
}

async fn history_is_also_limited_by_its_size(kit: &Kit) -> Verdict {
    let host = host_keeping(kit, 10_000, 100_000).await?;
    append(&host, host.begin("a").await?, 0..500, 1000, 5, true).await?;
    let kept = kept(kit, 500, 1000).await?;
    assert!((95..125).contains(&kept), "{kept} records are kept");
    Ok(())
}

async fn records_that_no_state_stands_for_are_never_trimmed(kit: &Kit) -> Verdict {
    let host = host_keeping(kit, 16, 1 << 20).await?;
    let lock = host.begin("a").await?;
    append(&host, lock, 0..100, 200, 4, true).await?;
    append(&host, lock, 100..300, 200, 7, false).await?;
    let loaded = host.load("a").await?;
    assert_eq!(loaded.contents?.records, Vec::from_iter((100..300).map(|number| record(number, 200))));

    host.save(loaded.lock, succeed()).await?;
    let kept = kept(kit, 300, 200).await?;
    assert!((16..40).contains(&kept), "{kept} records are kept after the end");
    Ok(())
}

async fn a_load_gets_every_record_however_many_pages_they_fill(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    append(&host, host.begin("a").await?, 0..300, 40_000, 100, false).await?;
    let records = host.load("a").await?.contents?.records;
    assert!(records.into_iter().eq((0..300).map(|number| record(number, 40_000))), "the records differ");
    Ok(())
}

async fn the_stores_own_notes_are_in_the_history_but_not_in_a_load(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    append(&host, lock, 0..1, 8, 1, false).await?;
    let command = Command { sender: Some("ann".into()), ..Command::from(CommandKind::Suspend).reason("audit") };
    kit.steer("a", command.clone()).await?;
    append(&host, lock, 2..3, 8, 1, false).await?;

    let note = Record { number: 1, at: kit.now(), body: RecordBody::Note(Note::Command(command)) };
    assert_eq!(kit.history("a").await?[1], note);
    assert_eq!(host.load("a").await?.contents?.records, [record(0, 8), record(2, 8)]);
    Ok(())
}
