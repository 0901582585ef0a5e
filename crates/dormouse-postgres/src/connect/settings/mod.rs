//! Validated connection settings. Each parameter has libpq's meaning or is rejected by name.

mod hosts;
mod names;
mod parameters;
mod pool;
mod service;
mod source;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub(super) use hosts::Host;
use names::{RESTRICTED, SESSION_VARIABLES};
pub(crate) use parameters::Parameters;
use parameters::join_choices;
pub(super) use pool::get_statement_cache_capacity;
pub(crate) use source::SettingsSource;
pub(super) use tls::{PemSource, Roots, SslMode, TlsSettings};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const AUTHENTICATION_METHODS: [&str; 7] = ["password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none"];

/// It does not implement `Debug`, because it contains the password.
pub(crate) struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles_hosts: bool,
    /// All hosts are tried for the first target. Those that do not match it are then tried for the next.
    pub(super) targets: &'static [Target],
    pub(super) user: String,
    pub(super) database: String,
    pub(super) password: Option<String>,
    pub(super) passfile: Option<PathBuf>,
    pub(super) startup_parameters: Vec<(&'static str, String)>,
    pub(super) tls: TlsSettings,
    pub(super) channel_binding: ChannelBinding,
    /// The methods that `require_auth` allows.
    pub(super) authentication_methods: Vec<&'static str>,
    /// Applies to each address of each host.
    pub(super) connect_timeout: Option<Duration>,
    pub(super) keepalives: Option<Keepalives>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has this socket option"))]
    pub(super) tcp_user_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// `None` selects the operating system's default.
pub(super) struct Keepalives {
    pub(super) idle: Option<Duration>,
    pub(super) interval: Option<Duration>,
    pub(super) count: Option<u32>,
}

impl Settings {
    pub(crate) fn new(parameters: &Parameters) -> Result<Self, String> {
        check_restricted_parameters(parameters)?;
        let (hosts, tls) = (hosts::parse_hosts(parameters)?, TlsSettings::new(parameters)?);
        if tls.mode == SslMode::VerifyFull && hosts.iter().any(|host| host.name.is_empty()) {
            return Err("`sslmode=verify-full` requires `host` in addition to `hostaddr`".into());
        }
        let user = match parameters.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().map_err(|_| "this process has no user name; set `user`")?,
        };
        let database = parameters.get("dbname").unwrap_or(&user).to_owned();
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let default_passfile = || Some(parameters.home_directory.as_ref()?.join(".pgpass"));
        Ok(Self {
            shuffles_hosts: parameters.get_choice("load_balance_hosts", &[("disable", false), ("random", true)])?
                == Some(true),
            targets: parse_targets(parameters, hosts.len())?,
            password: parameters.get("password").map(str::to_owned),
            passfile: parameters.get("passfile").map(PathBuf::from).or_else(default_passfile),
            startup_parameters: collect_startup_parameters(parameters, &user, &database)?,
            channel_binding: parameters.get_choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
            authentication_methods: parse_require_auth(parameters)?,
            connect_timeout: parse_connect_timeout(parameters)?,
            keepalives: parse_keepalives(parameters)?,
            tcp_user_timeout: get_positive(parameters, "tcp_user_timeout", i32::MAX)?.map(Duration::from_millis),
            hosts,
            user,
            database,
            tls,
        })
    }

    pub(super) fn may_use_tls(&self) -> bool {
        self.tls.mode != SslMode::Disable && !self.hosts.iter().all(Host::is_unix_socket)
    }
}

/// Prints the user, the hosts and the database as a URL.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = Vec::from_iter(self.hosts.iter().map(Host::to_string)).join(",");
        write!(f, "postgres://{}@{hosts}/{}", self.user, self.database)
    }
}

fn check_restricted_parameters(parameters: &Parameters) -> Result<(), String> {
    for &(name, _, values) in RESTRICTED {
        match parameters.get(name) {
            Some(_) if values.is_empty() => {
                return Err(format!("{} is not supported; remove it", parameters.describe_name(name)));
            }
            Some(text) if !values.contains(&text) => {
                let supported = join_choices(values.iter().copied());
                return Err(format!("{}; only {supported} is supported", parameters.describe_value(name)));
            }
            _ => {}
        }
    }
    Ok(())
}

fn parse_targets(parameters: &Parameters, host_count: usize) -> Result<&'static [Target], String> {
    let choices: [(&str, &[Target]); 6] = [
        ("any", &[Target::Any]),
        ("read-write", &[Target::ReadWrite]),
        ("read-only", &[Target::ReadOnly]),
        ("primary", &[Target::Primary]),
        ("standby", &[Target::Standby]),
        ("prefer-standby", &[Target::Standby, Target::Any]),
    ];
    // libpq's default is `any`, which would leave the store on a standby that is listed before the primary.
    // If no host accepts writes, the backend decides whether this handle may read from a standby.
    let default: &[Target] = if host_count > 1 { &[Target::ReadWrite, Target::Any] } else { &[Target::Any] };
    Ok(parameters.get_choice("target_session_attrs", &choices)?.unwrap_or(default))
}

fn collect_startup_parameters(
    parameters: &Parameters,
    user: &str,
    database: &str,
) -> Result<Vec<(&'static str, String)>, String> {
    let is_utf8 = |name: &str| ["utf8", "unicode"].contains(&name.replace(['-', '_'], "").to_lowercase().as_str());
    if parameters.get("client_encoding").is_some_and(|name| !is_utf8(name)) {
        return Err(parameters.reject_value("client_encoding", "`UTF8`"));
    }
    let application_name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    let mut startup = vec![
        ("user", user),
        ("database", database),
        ("client_encoding", "UTF8"),
        ("application_name", application_name.unwrap_or("dormouse")),
    ];
    startup.extend(parameters.get("options").map(|options| ("options", options)));
    for (_, name) in SESSION_VARIABLES {
        startup
            .extend(parameters.get(name).filter(|text| !text.eq_ignore_ascii_case("default")).map(|text| (name, text)));
    }
    Ok(startup.into_iter().map(|(name, value)| (name, value.to_owned())).collect())
}

fn parse_require_auth(parameters: &Parameters) -> Result<Vec<&'static str>, String> {
    let Some(list) = parameters.get("require_auth") else { return Ok(AUTHENTICATION_METHODS.to_vec()) };
    let is_negated = list.starts_with('!');
    let mut listed = Vec::new();
    for item in list.split(',') {
        match if is_negated { item.strip_prefix('!') } else { Some(item) } {
            Some(method) if AUTHENTICATION_METHODS.contains(&method) && !listed.contains(&method) => {
                listed.push(method)
            }
            _ => {
                let methods = join_choices(AUTHENTICATION_METHODS);
                let expected = format!("a list of distinct methods ({methods}), with `!` before all of them or none");
                return Err(parameters.reject_value("require_auth", &expected));
            }
        }
    }
    Ok(AUTHENTICATION_METHODS.into_iter().filter(|method| listed.contains(method) != is_negated).collect())
}

/// Unlike libpq, this accepts fractions of a second and has a default.
fn parse_connect_timeout(parameters: &Parameters) -> Result<Option<Duration>, String> {
    let is_valid = |seconds: &f64| seconds.abs() <= i32::MAX.into();
    Ok(match parameters.get_number("connect_timeout", "a number of seconds, or 0 for no timeout", is_valid)? {
        Some(seconds) => (seconds > 0.0).then(|| Duration::from_secs_f64(seconds)),
        None => Some(DEFAULT_CONNECT_TIMEOUT),
    })
}

fn parse_keepalives(parameters: &Parameters) -> Result<Option<Keepalives>, String> {
    // These are Linux's limits. A larger value would fail on every connection.
    let keepalives = Keepalives {
        idle: get_positive(parameters, "keepalives_idle", 32_767)?.map(Duration::from_secs),
        interval: get_positive(parameters, "keepalives_interval", 32_767)?.map(Duration::from_secs),
        count: get_positive(parameters, "keepalives_count", 127)?.map(|count| count as u32),
    };
    let is_enabled = parameters.get_number::<i32>("keepalives", "0 or 1", |_| true)? != Some(0);
    Ok(is_enabled.then_some(keepalives))
}

/// Returns `None` for zero or a negative value, which select the operating system's default.
fn get_positive(parameters: &Parameters, name: &str, maximum: i32) -> Result<Option<u64>, String> {
    let number = parameters.get_number(name, &format!("an integer up to {maximum}"), |number| *number <= maximum)?;
    Ok(number.and_then(|number: i32| u64::try_from(number).ok()).filter(|number| *number > 0))
}
