//! `dormouse.toml`: the store, and the applications that the service may start.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dormouse::store::{Limits, Name, WorkflowKey};
use serde::Deserialize;
use toml::Spanned;

use crate::Application;

/// A configuration that has been checked. Its paths are absolute.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The store's URL.
    pub store: Option<String>,
    /// The applications.
    pub applications: Vec<Application>,
}

/// Leaves out the store's URL, which may hold a password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("applications", &self.applications).finish_non_exhaustive()
    }
}

/// What is wrong with a configuration file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// It cannot be read.
    #[error("cannot read {} as UTF-8 text: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: std::io::Error,
    },
    /// It has a mistake. The line itself is not repeated, since it may hold a password.
    #[error("{}:{line}:{column}: {message}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// The column, from 1.
        column: usize,
        /// The mistake.
        message: String,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    store: Option<String>,
    #[serde(default)]
    application: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    site: Option<Spanned<String>>,
    name: Spanned<String>,
    command: Spanned<String>,
    #[serde(default)]
    arguments: Vec<String>,
    folder: Option<PathBuf>,
    #[serde(default)]
    environment: BTreeMap<Spanned<String>, Spanned<toml::Value>>,
    #[serde(default)]
    workflows: Vec<Spanned<Offered>>,
    idle: Option<Spanned<String>>,
    #[serde(default)]
    always_on: bool,
    start_timeout: Option<Spanned<String>>,
    stop_timeout: Option<Spanned<String>>,
    command_timeout: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"a workflow is a name, or `{ name = "order", version = 2 }`"#)]
enum Offered {
    Named(String),
    Versioned { name: String, version: u32 },
}

/// A mistake, and the bytes of the file that it is in.
type Mistake = (Range<usize>, String);

impl Config {
    /// Reads and checks a file.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text =
            std::fs::read_to_string(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        Self::parse(&text, path)
    }

    /// Checks the text of the file at `path`. Relative paths in it are taken from that file's folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let absolute =
            std::path::absolute(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let text = text.trim_start_matches('\u{feff}');
        Self::check(text, absolute.parent().unwrap_or(&absolute)).map_err(|(span, message)| {
            let before = &text[..text.floor_char_boundary(span.start)];
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            ConfigError::Invalid { path: path.into(), line: before.matches('\n').count() + 1, column, message }
        })
    }

    fn check(text: &str, folder: &Path) -> Result<Self, Mistake> {
        let file: File =
            toml::from_str(text).map_err(|error| (error.span().unwrap_or_default(), unquoted(error.message())))?;
        let (mut names, mut offered, mut applications) = (HashSet::new(), HashMap::new(), Vec::new());
        for table in file.application {
            let places: Vec<_> = table.workflows.iter().map(Spanned::span).collect();
            let (place, application) = (table.name.span(), table.check(folder)?);
            if !names.insert((application.site.clone(), application.name.clone())) {
                return Err((
                    place,
                    format!("site `{}` already has an application `{}`", application.site, application.name),
                ));
            }
            for (workflow, place) in application.workflows.iter().zip(places) {
                if let Some(other) = offered.insert(workflow.clone(), application.name.clone()) {
                    return Err((place, format!("workflow `{workflow}` is already offered by application `{other}`")));
                }
            }
            applications.push(application);
        }
        Ok(Self { store: file.store.map(|url| anchor(&url, folder)), applications })
    }
}

/// Serde repeats text that is of the wrong type, and that may be a secret.
fn unquoted(message: &str) -> String {
    match (message.split_once("string \""), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{before}text{after}"),
        _ => message.to_owned(),
    }
}

/// A store's URL that means the same from any folder.
pub(crate) fn anchor(url: &str, folder: &Path) -> String {
    match url.trim_start().split_once("://") {
        None => folder.join(url).display().to_string(),
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("sqlite") => {
            format!("sqlite://{}", folder.join(path).display())
        }
        Some(_) => url.to_owned(),
    }
}

impl Table {
    fn check(self, folder: &Path) -> Result<Application, Mistake> {
        if self.command.get_ref().is_empty() {
            return Err((self.command.span(), "`command` is empty; give the program to run".into()));
        }
        let command = self.command.into_inner();
        let command = if command.contains('/') { folder.join(command) } else { command.into() };
        let mut application =
            Application::new(name("an application's name", self.name.get_ref(), self.name.span())?, command);
        if let Some(site) = self.site {
            application.site = name("a site's name", site.get_ref(), site.span())?;
        }
        application.folder = folder.join(self.folder.unwrap_or_default());
        application.arguments = self.arguments;
        for (variable, value) in self.environment {
            if variable.get_ref().is_empty() || variable.get_ref().contains(['=', '\0']) {
                return Err((variable.span(), "a variable's name cannot be empty, or hold `=` or NUL".into()));
            }
            let text = match value.get_ref() {
                toml::Value::String(text) => text.clone(),
                toml::Value::Integer(number) => number.to_string(),
                toml::Value::Boolean(truth) => truth.to_string(),
                _ => return Err((value.span(), "put this variable's value in quotes".into())),
            };
            application.environment.insert(variable.into_inner(), text);
        }
        for offered in self.workflows {
            let (workflow, version) = match offered.get_ref() {
                Offered::Named(name) => (name, 1),
                Offered::Versioned { name, version } => (name, *version),
            };
            application.workflows.push(WorkflowKey::new(name("a workflow's name", workflow, offered.span())?, version));
        }
        application.always_on = self.always_on;
        application.idle = self.idle.map(duration).transpose()?;
        let timeouts = [
            (self.start_timeout, &mut application.start_timeout),
            (self.stop_timeout, &mut application.stop_timeout),
            (self.command_timeout, &mut application.command_timeout),
        ];
        for (text, timeout) in timeouts {
            *timeout = text.map_or(Ok(*timeout), duration)?;
        }
        Ok(application)
    }
}

fn name(what: &str, text: &str, place: Range<usize>) -> Result<Name, Mistake> {
    Limits::default().check_name(what, text).map(|()| text.into()).map_err(|error| (place, error.to_string()))
}

fn duration(text: Spanned<String>) -> Result<Duration, Mistake> {
    match dormouse::parse_duration(text.get_ref()) {
        Ok(Duration::ZERO) => Err((text.span(), "this must be longer than zero".into())),
        parsed => parsed.map_err(|error| (text.span(), error.to_string())),
    }
}
