//! Starting and signalling from inside the application's own transaction.

use dormouse::postgres::sqlx::{AssertSqlSafe, Connection, Executor};

use crate::rig::*;

cases![
    a_start_and_a_signal_count_only_if_their_transaction_commits,
    a_row_from_another_language_is_taken,
    a_refused_row_keeps_its_reason_and_blocks_no_other,
    two_hosts_take_each_row_once_and_in_order,
];
cases![ON_A_SERVER: a_row_that_commits_late_behind_newer_ones_is_taken];

/// Gives the data of as many signals as its input says.
const COLLECT: Workflow<u32, Vec<u32>> = Workflow::new("collect");

async fn host(bed: &Bed) -> Verdict<Host> {
    let collect = async |ctx: Ctx, count: u32| futures::future::try_join_all((0..count).map(|_| ctx.signal(GO))).await;
    Ok(bed.builder_on(&bed.open(|_| {}).await?.0).register(COLLECT, collect).start().await?)
}

/// Waits until no row is left to take, and gives the reasons of those that were refused.
async fn drained(bed: &Bed, tables: &Tables) -> Verdict<Vec<String>> {
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(tables.column("SELECT 'waits' FROM {intake} WHERE error IS NULL").await?.is_empty())
    })
    .await?;
    tables.column("SELECT error FROM {intake} ORDER BY number").await
}

async fn result(bed: &Bed, id: &str) -> Verdict<Vec<u32>> {
    Ok(bed.client.handle(COLLECT, id).result().await?)
}

async fn a_start_and_a_signal_count_only_if_their_transaction_commits(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, host(bed).await?);
    let due = bed.clock.now();
    for (id, commits) in [("undone", false), (IT, true)] {
        let start = bed.client.start(COLLECT, id, 2).attribute("total", 5).attribute("due", due).with_signal(GO, 1);
        let signal = bed.client.signal(IT, GO, u32::from(commits) + 1).key("only");
        let malformed = bed.client.start(COLLECT, "", 0);
        if tables.is_file {
            let mut connection = tables.file()?;
            let mut tx = connection.transaction()?;
            start.start_in(&mut tx)?;
            signal.signal_in(&tx)?;
            assert_says(refusal(malformed.start_in(&tx)), &["empty"]);
            if commits { tx.commit()? } else { tx.rollback()? }
        } else {
            let mut connection = tables.server().await?;
            let mut tx = connection.begin().await?;
            start.start_in(&mut tx).await?;
            signal.signal_in(&mut tx).await?;
            assert_says(refusal(malformed.start_in(&mut tx).await), &["empty"]);
            if commits { tx.commit().await? } else { tx.rollback().await? }
        }
    }
    assert!(drained(bed, &tables).await?.is_empty());
    assert_eq!(result(bed, IT).await?, [1, 2]);
    assert!(refusal(bed.client.describe("undone").await).is_not_found());
    let attributes = bed.client.describe(IT).await?.summary.attributes;
    assert_eq!(Vec::from_iter(attributes.values().cloned()), [due.into(), 5.into()]);
    Ok(())
}

async fn a_row_from_another_language_is_taken(bed: &Bed) -> Verdict {
    const PYTHON: &str = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=60).executescript(sys.argv[2])";
    let (tables, _host) = (Tables::new(bed).await?, host(bed).await?);
    let sql = tables.expand(
        r#"BEGIN;
        INSERT INTO {intake} (instance, workflow, input, attributes) VALUES ('it', 'collect', '2', '{"tier": "gold"}');
        INSERT INTO {intake} (instance, signal, data, key) VALUES ('it', 'go', '7', 'k'), ('it', 'go', '8', 'k');
        INSERT INTO {intake} (instance, workflow, version, input, signal, data) VALUES ('it', 'collect', 1, '0', 'go', '9');
        COMMIT;"#,
    );
    let (program, arguments) = match tables.is_file {
        true => ("python3", ["-c", PYTHON, &tables.address, &sql]),
        false => ("psql", ["-Xq", &tables.address, "-c", &sql]),
    };
    assert!(tokio::process::Command::new(program).args(arguments).status().await?.success());
    assert!(drained(bed, &tables).await?.is_empty());
    assert_eq!(result(bed, IT).await?, [7, 9]);
    assert_eq!(bed.client.count(&Filter::default().attribute("tier=gold".parse()?)).await?, 1);
    Ok(())
}

async fn a_refused_row_keeps_its_reason_and_blocks_no_other(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, host(bed).await?);
    let long_id = format!("'{}', 'collect'", "x".repeat(257));
    let deep = format!("'x', 'collect', '{}{}'", "[".repeat(101), "]".repeat(101));
    let huge = if tables.is_file { "hex(zeroblob(9000000))" } else { "repeat('00', 9000000)" };
    let huge = format!("'x', 'collect', {huge}");
    let mut rows = vec![
        ("workflow", "'collect'", "column `instance`"),
        ("instance", "'x'", "set `workflow`"),
        ("instance, workflow", "'', 'collect'", "empty"),
        ("instance, workflow", &long_id, "256"),
        ("instance, workflow", "'x', 'colect'", "colect"),
        ("instance, workflow", "'ok0', 'collect'", "exists"),
        ("instance, workflow, version", "'x', 'collect', -1", "column `version`"),
        ("instance, workflow, version", "'x', 'collect', 9", "collect"),
        ("instance, workflow, input", "'x', 'collect', '{'", "column `input`"),
        ("instance, workflow, input", &deep, "100"),
        ("instance, workflow, input", &huge, "column `input`"),
        ("instance, workflow, attributes", "'x', 'collect', '[]'", "column `attributes`"),
        ("instance, workflow, attributes", r#"'x', 'collect', '{"a": null}'"#, "column `attributes`"),
        ("instance, workflow, data", "'x', 'collect', '1'", "column `signal`"),
        ("instance, workflow, signal", "'x', 'collect', ''", "empty"),
        ("instance, signal, input", "'ok0', 'go', '1'", "column `workflow`"),
        ("instance, signal, data", "'ok0', 'go', 'yes'", "column `data`"),
        ("instance, signal", "'nobody', 'go'", "nobody"),
    ];
    if tables.is_file {
        rows.push(("instance, workflow", "x'ff', 'collect'", "UTF-8"));
    }
    let insert = |(number, (columns, values, _)): (usize, &(&str, &str, &str))| {
        format!(
            "INSERT INTO {{intake}} ({columns}) VALUES ({values});
             INSERT INTO {{intake}} (instance, workflow, input) VALUES ('ok{number}', 'collect', '0');"
        )
    };
    tables.run(&String::from_iter(rows.iter().enumerate().map(insert))).await?;
    let reasons = drained(bed, &tables).await?;
    assert_eq!(reasons.len(), rows.len(), "{reasons:#?}");
    reasons.iter().zip(&rows).for_each(|(reason, (.., part))| assert_says(reason, &[part]));
    assert_eq!(bed.client.count(&Filter::default()).await?, rows.len() as u64);
    Ok(())
}

async fn two_hosts_take_each_row_once_and_in_order(bed: &Bed) -> Verdict {
    let (tables, _hosts) = (Tables::new(bed).await?, (host(bed).await?, host(bed).await?));
    tables.run("INSERT INTO {intake} (instance, workflow, input) VALUES ('it', 'collect', '200')").await?;
    for tens in 0..20 {
        let rows = Vec::from_iter((0..10).map(|ones| format!("('it', 'go', '{}')", tens * 10 + ones))).join(", ");
        tables.run(&format!("INSERT INTO {{intake}} (instance, signal, data) VALUES {rows}")).await?;
    }
    assert!(drained(bed, &tables).await?.is_empty());
    assert_eq!(result(bed, IT).await?, Vec::from_iter(0..200));
    Ok(())
}

async fn a_row_that_commits_late_behind_newer_ones_is_taken(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, host(bed).await?);
    let start = |id| {
        tables.expand(&format!("INSERT INTO {{intake}} (instance, workflow, input) VALUES ('{id}', 'collect', '0')"))
    };
    let mut connection = tables.server().await?;
    let mut late = connection.begin().await?;
    late.execute(AssertSqlSafe(start("late"))).await?;
    tables.run(&start("prompt")).await?;
    assert!(drained(bed, &tables).await?.is_empty());
    assert_eq!(bed.client.count(&Filter::default()).await?, 1);
    late.commit().await?;
    assert!(drained(bed, &tables).await?.is_empty());
    assert!(result(bed, "late").await?.is_empty());
    Ok(())
}
