//! `dormouse completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Arguments;
use crate::context::Context;
use crate::error::Result;

/// Print a script that completes commands, options and statuses in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(dormouse completions bash)
  dormouse completions fish > ~/.config/fish/completions/dormouse.fish")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, context: &mut Context) -> Result {
        // The generator panics if its writer fails, as a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "dormouse", &mut script);
        context.output.verbatim(&script)
    }
}
