//! The `dormouse` command, tested through its binary. Hosts run in the test's own process.
#![expect(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

mod backup;
mod bad_input;
mod copy;
#[cfg(unix)]
mod files;
mod finding;
mod hosts_and_settings;
#[cfg(unix)]
mod manual;
#[cfg(unix)]
mod operating;
mod repair;
mod retention;
mod run;
mod running;
mod scheduling;
mod shop;
mod steering;
mod story;
#[cfg(unix)]
mod terminal;
#[cfg(unix)]
mod transcript;
mod untrusted_text;
#[cfg(unix)]
mod web;
