//! `dormouse validate`.

use std::path::PathBuf;

use dormouse_files::WorkflowFile;
use serde_json::json;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output;

/// Check workflow files, and report each mistake with its line and column
#[derive(clap::Args)]
#[command(after_help = "\
The exit code is 2 if any file has an error. Warnings do not change it.

Examples:
  dormouse validate flows/*.yaml
  dormouse validate deploy.yaml --json | jq '.problems[].message'")]
pub(crate) struct Validate {
    /// YAML or JSON files in the Open Workflow Specification
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Validate {
    pub(super) fn run(self, context: &mut Context) -> Result {
        let mut invalid = 0;
        for path in &self.files {
            let (is_valid, problems) = match WorkflowFile::read(path) {
                Ok(file) => (true, file.warnings().to_vec()),
                Err(invalid) => (false, invalid.problems),
            };
            problems.iter().for_each(output::problem);
            invalid += usize::from(!is_valid);
            if is_valid || context.output.is_json() {
                let verdict = json!({"file": path.display().to_string(), "valid": is_valid, "problems": problems});
                context.output.result(&verdict, &format!("{} is valid", path.display()))?;
            }
        }
        match (invalid, &self.files[..]) {
            (0, _) => Ok(()),
            (_, [only]) => Err(not_valid(only)),
            (_, all) => Err(Error::Usage(format!("{invalid} of {} files are not valid", all.len()))),
        }
    }
}

pub(super) fn not_valid(path: &std::path::Path) -> Error {
    Error::Usage(format!("{} is not a valid workflow file", path.display()))
}
