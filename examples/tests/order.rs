//! The order example, killed halfway and run again. The test starts its own binary as the example.

#[path = "../order.rs"]
mod example;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};

const AS_EXAMPLE: &str = "DORMOUSE_TEST_AS_EXAMPLE";

fn main() -> Result<()> {
    if std::env::var_os(AS_EXAMPLE).is_some() {
        return example::main();
    }
    let test = || an_order_that_is_killed_halfway_is_finished_and_charged_once().map_err(Into::into);
    let trial = Trial::test("an_order_that_is_killed_halfway_is_finished_and_charged_once", test);
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit()
}

/// Runs the example to its end, or kills it at the line that begins with `last`. Gives the lines that it printed.
fn run(folder: &Path, last: Option<&str>) -> Result<Vec<String>> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.env(AS_EXAMPLE, "1").current_dir(folder).stdout(Stdio::piped()).spawn()?;
    let mut lines = Vec::new();
    for line in BufReader::new(child.stdout.take().context("its output is piped")?).lines() {
        let line = line?;
        if last.is_some_and(|last| line.starts_with(last)) {
            child.kill()?;
        }
        lines.push(line);
    }
    ensure!(child.wait()?.success() == last.is_none(), "it ended otherwise than expected, after {lines:?}");
    Ok(lines)
}

/// The last word of each line that begins with `start`.
fn last_words<'a>(lines: &'a [String], start: &str) -> Vec<&'a str> {
    lines.iter().filter(|line| line.starts_with(start)).filter_map(|line| line.rsplit(' ').next()).collect()
}

fn an_order_that_is_killed_halfway_is_finished_and_charged_once() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // The charge is printed just before it is recorded, so it may be sent again, but only under the same key.
    let mut lines = run(folder.path(), Some("charge"))?;
    lines.extend(run(folder.path(), None)?);
    let (order, charges) = (last_words(&lines, "taking"), last_words(&lines, "charge"));
    assert_eq!(last_words(&lines, "going on with"), order);
    assert_eq!(last_words(&lines, "reserve").len(), 1);
    assert!(charges.iter().all(|charge| *charge == charges[0]), "{charges:?}");
    assert!(lines[lines.len() - 1].starts_with(&format!("done: {} paid with {}", order[0], charges[0])));

    // The next run takes a new order, which is killed in its durable sleep.
    let mut lines = run(folder.path(), Some("approval"))?;
    lines.extend(run(folder.path(), None)?);
    let new_order = last_words(&lines, "taking");
    assert!(new_order.len() == 1 && new_order != order, "{new_order:?} after {order:?}");
    assert_eq!(last_words(&lines, "going on with"), new_order);
    assert!(last_words(&lines, "charge").iter().all(|charge| *charge != charges[0]));
    assert_eq!(last_words(&lines, "ship").len(), 1);

    // That is the run which the quick start shows.
    let page = include_str!("../../docs/quick-start.md").split("```").nth(1).context("it begins with a block")?;
    for shown in page.lines().skip(1).filter(|line| !line.starts_with(['$', '^'])) {
        assert!(lines.iter().any(|line| without_ids(line) == without_ids(shown)), "{shown:?} is not in {lines:?}");
    }
    Ok(())
}

fn without_ids(line: &str) -> Vec<&str> {
    line.split(' ').filter_map(|word| word.split(['-', '_']).next()).collect()
}
