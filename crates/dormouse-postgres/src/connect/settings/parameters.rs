//! Collects parameters with libpq's precedence: the URL, then the service file, then the environment.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::names::{SESSION_VARIABLES, is_quotable, list_parameters};
use super::service::read_service;
use super::url::parse_url;

/// libpq's is fixed when it is built. These are the values on Debian, on Red Hat and in a build from source.
const SYSTEM_CONFIG_DIRECTORIES: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/usr/local/pgsql/etc"];

/// Unvalidated values by name. It does not implement `Debug`, because it contains the password.
#[derive(Default)]
pub(crate) struct Parameters {
    values: BTreeMap<&'static str, Value>,
    /// The directory of the default password, service and certificate files.
    pub(super) home_directory: Option<PathBuf>,
}

struct Value {
    text: String,
    /// Where the value was set, as in "the URL" or "PGSSLMODE".
    origin: String,
}

impl Parameters {
    pub(crate) fn from_url(url: &str) -> Result<Self, String> {
        let mut parameters = Self::default();
        for (name, text) in parse_url(url)?.into_iter().rev() {
            parameters.set_default(name, text, "the URL");
        }
        Ok(parameters)
    }

    /// Adds the parameters that the URL omits, from the service file and the environment.
    pub(crate) fn add_defaults(&mut self) -> Result<(), String> {
        self.home_directory = env::home_dir();
        self.add_variable("service", "PGSERVICE")?;
        self.add_variable("servicefile", "PGSERVICEFILE")?;
        if let Some(service) = self.get("service").map(str::to_owned) {
            self.add_service(&service)?;
        }
        self.add_environment()
    }

    pub(super) fn add_environment(&mut self) -> Result<(), String> {
        for (name, variable) in list_parameters() {
            variable.map_or(Ok(()), |variable| self.add_variable(name, variable))?;
        }
        for (variable, name) in SESSION_VARIABLES {
            self.add_variable(name, variable)?;
        }
        if env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            self.set_default("sslmode", "require", "PGREQUIRESSL");
        }
        Ok(())
    }

    fn add_variable(&mut self, name: &'static str, variable: &str) -> Result<(), String> {
        match env::var(variable) {
            Ok(text) => self.set_default(name, text, variable),
            Err(VarError::NotUnicode(_)) if !self.values.contains_key(name) => {
                return Err(format!("{variable} is not valid UTF-8"));
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn add_service(&mut self, service: &str) -> Result<(), String> {
        let user_file = self.get("servicefile").map(PathBuf::from).or_else(|| self.find_home_file(".pg_service.conf"));
        let directories = env::var_os("PGSYSCONFDIR")
            .map_or_else(|| SYSTEM_CONFIG_DIRECTORIES.map(PathBuf::from).to_vec(), |directory| vec![directory.into()]);
        let system_file =
            directories.iter().map(|directory| directory.join("pg_service.conf")).find(|path| path.exists());
        let paths = Vec::from_iter(user_file.into_iter().chain(system_file));
        for path in &paths {
            if let Some(parameters) = read_service(path, service)? {
                for (name, text) in parameters {
                    self.set_default(name, text, &format!("the service file {}", path.display()));
                }
                return Ok(());
            }
        }
        let searched = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(" or ");
        Err(self.describe_value("service")
            + &if paths.is_empty() {
                ", but there is no service file; create ~/.pg_service.conf or set PGSERVICEFILE".to_owned()
            } else {
                format!(", but there is no section with that name in {searched}")
            })
    }

    /// Sets `name` unless it is already set, even to an empty value.
    pub(super) fn set_default(&mut self, name: &'static str, text: impl Into<String>, origin: &str) {
        self.values.entry(name).or_insert_with(|| Value { text: text.into(), origin: origin.to_owned() });
    }

    /// Returns the value, which may be empty.
    pub(crate) fn get_raw(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.text.as_str())
    }

    /// Returns the value unless it is empty, which selects the default.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.get_raw(name).filter(|text| !text.is_empty())
    }

    /// An empty value is an error, as in libpq: it is often an unset shell variable, and the default is weaker.
    pub(super) fn get_choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(text) = self.get_raw(name) else { return Ok(None) };
        match choices.iter().find(|(choice, _)| *choice == text) {
            Some((_, value)) => Ok(Some(*value)),
            None => Err(self.reject_value(name, &join_choices(choices.iter().map(|(choice, _)| *choice)))),
        }
    }

    /// `expected` describes the numbers that `is_valid` accepts.
    pub(crate) fn get_number<T: FromStr>(
        &self,
        name: &str,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, String> {
        let parse =
            |text: &str| text.trim().parse().ok().filter(is_valid).ok_or_else(|| self.reject_value(name, expected));
        self.get_raw(name).map(parse).transpose()
    }

    pub(super) fn find_home_file(&self, relative_path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(self.home_directory.as_ref()?.join(relative_path)).filter(|path| path.exists())
    }

    pub(super) fn reject_value(&self, name: &str, expected: &str) -> String {
        format!("{}; it must be {expected}", self.describe_value(name))
    }

    /// Names the parameter and its origin, without its value.
    pub(super) fn describe_name(&self, name: &str) -> String {
        self.values.get(name).map_or_else(|| format!("`{name}`"), |value| format!("`{name}` in {}", value.origin))
    }

    /// Must not be called for a parameter that can contain a password.
    pub(super) fn describe_value(&self, name: &str) -> String {
        let subject = self.describe_name(name);
        match self.get(name) {
            None => format!("{subject} is empty"),
            Some(text) if is_quotable(text) => format!("{subject} is `{text}`"),
            Some(_) => format!("{subject} has an invalid value"),
        }
    }
}

pub(super) fn join_choices<'a>(choices: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(choices.into_iter().map(|choice| format!("`{choice}`"))).join(" or ")
}
