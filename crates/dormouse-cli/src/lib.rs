//! The `dormouse` command: argument parsing and printing, over [`dormouse::Client`] and the store's providers.
//!
//! A backend of your own gets the whole command line from a `main` like this:
//!
//! ```no_run
//! use dormouse::Store;
//!
//! fn main() -> std::process::ExitCode {
//!     dormouse_cli::main(dormouse::registry().with("mine", |_url, options| async { Store::in_memory(options) }))
//! }
//! ```

mod commands;
mod context;
mod error;
mod input;
mod output;
mod passwords;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use dormouse::store::Registry;
use dormouse_forms::view;

use crate::commands::Subcommand;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::Output;

/// Start, find, explain and steer durable workflows
#[derive(Parser)]
#[command(
    name = "dormouse",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  dormouse start order --id order-17 --input '{\"total\": 42}'
  dormouse show order-17
  dormouse count --status suspended --group-by step,error
  dormouse list --status suspended --ids | dormouse resume -

Exit codes:
  0  done
  1  refused, or no such instance
  2  wrong usage, or an invalid file or input
  3  --timeout passed"
)]
struct Arguments {
    /// A SQLite file's path, sqlite://PATH, postgres://… or memory:// [default: dormouse.db]
    #[arg(long, value_name = "URL", env = "DORMOUSE_STORE", hide_env_values = true)]
    #[arg(global = true, help_heading = "Global options")]
    store: Option<String>,

    /// Print one JSON value, or for a listing one a line
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    #[command(subcommand)]
    command: Subcommand,
}

/// Runs the command that the process's arguments name, on a store that `registry` opens.
pub fn main(registry: Registry) -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(Arguments { store, json, command }) => run(command, Context::new(registry, store, Output::new(json))),
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(mistake) => Err(Error::Arguments(mistake)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            // A URL that is typed in the wrong place is quoted in the complaint about it.
            let typed = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
            let urls = typed.filter(|argument| argument.contains(":/"));
            output::error(&urls.fold(error.to_string(), |message, url| passwords::hide(&message, &url)));
            error.exit_code()
        }
    }
}

fn run(command: Subcommand, mut context: Context) -> Result {
    tokio::runtime::Runtime::new().map_err(Error::Runtime)?.block_on(async {
        let result = command.run(&mut context).await;
        result.and(context.finish().await)
    })
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cli.md")]
struct CliPage;
