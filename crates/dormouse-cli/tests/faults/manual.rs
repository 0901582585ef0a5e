//! The page on guarantees.

use std::fs;
use std::path::Path;

use crate::rig::*;

cases![every_test_that_the_guarantees_name_exists];

fn read_sources(folder: &Path, sources: &mut String) -> Verdict {
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => read_sources(&path, sources)?,
            path if path.extension().is_some_and(|kind| kind == "rs") => *sources += &fs::read_to_string(path)?,
            _ => {}
        }
    }
    Ok(())
}

async fn every_test_that_the_guarantees_name_exists(_: &Site) -> Verdict {
    let (page, mut sources) = (fs::read_to_string(in_repository("docs/guarantees.md"))?, String::new());
    read_sources(&in_repository("crates"), &mut sources)?;
    // A test's name is a sentence, which nothing else in backticks is.
    let is_test =
        |code: &&str| code.matches('_').count() >= 3 && code.chars().all(|it| it.is_alphanumeric() || it == '_');
    let tests = |text| Vec::from_iter(str::split(text, '`').skip(1).step_by(2).filter(is_test));
    let missing = Vec::from_iter(tests(&page).into_iter().filter(|test| !sources.contains(&format!("fn {test}("))));
    ensure!(missing.is_empty(), "there are no such tests: {missing:?}");

    let promises = page.split("## What is not").next().context("a split has a first part")?;
    let rows = Vec::from_iter(promises.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| promise")));
    ensure!(!rows.is_empty(), "the promises are no longer in tables");
    rows.into_iter().try_for_each(|row| if tests(row).is_empty() { bail!("no test shows {row}") } else { Ok(()) })
}
