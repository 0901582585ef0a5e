//! The intake table, on a backend that has one.

use super::Verdict;
use super::kit::*;

cases![
    a_signal_for_a_completed_instance_is_refused,
    rows_are_taken_once_and_in_order_and_a_refused_one_keeps_its_reason,
];

/// Waits until no row is left to take, and gives each one that was refused as `INSTANCE: ERROR`.
async fn refusals(kit: &Kit) -> Verdict<Vec<String>> {
    until("the rows to be taken", async || {
        kit.pass_a_period();
        Ok(kit.sql("SELECT instance FROM {intake} WHERE error IS NULL").await?.is_empty())
    })
    .await?;
    Ok(kit.sql("SELECT instance || ': ' || error FROM {intake} ORDER BY number").await?)
}

async fn rows_are_taken_once_and_in_order_and_a_refused_one_keeps_its_reason(kit: &Kit) -> Verdict {
    if kit.instances().intake_table().is_none() {
        return Ok(());
    }
    let _hosts = (kit.host().await?, kit.host().await?);
    kit.sql(
        "INSERT INTO {intake} (instance, workflow, input, signal) VALUES
            ('a', NULL, NULL, 'early'), ('a', 'order', '17', NULL), ('b', 'order', '{', NULL),
            ('a', NULL, NULL, 'first'), ('a', 'order', '18', 'second')",
    )
    .await?;
    let refused = refusals(kit).await?;
    assert!(
        matches!(&refused[..], [a, b] if a.starts_with("a: ") && b.starts_with("b: column `input`")),
        "{refused:?}"
    );
    assert_eq!(kit.all_ids().await?, ["a"]);
    assert_eq!(kit.query().peek("a".into()).await?.input, payload(&17));
    assert_eq!(kit.signals(kit.describe("a").await?.summary.uid).await?, ["first", "second"]);
    Ok(())
}

async fn a_signal_for_a_completed_instance_is_refused(kit: &Kit) -> Verdict {
    if kit.instances().intake_table().is_none() {
        return Ok(());
    }
    let host = kit.host().await?;
    host.begin_with("a", succeed()).await?;
    kit.sql("INSERT INTO {intake} (instance, signal) VALUES ('a', 'late')").await?;
    let refused = refusals(kit).await?;
    assert!(matches!(&refused[..], [a] if a.contains("succeeded")), "{refused:?}");
    Ok(())
}
