//! Derives settings from the connect options of an application's sqlx pool.

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use super::Settings;
use super::names::SESSION_VARIABLES;
use super::parameters::Parameters;
use super::tls::{Roots, SSL_MODES, SslMode};

/// The parameters that only the options' URL exposes.
const URL_PARAMETERS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "hostaddr"];

/// The options decide everything that sqlx knows. The environment adds what it does not, such as `channel_binding`.
pub(super) fn derive_settings(options: &PgConnectOptions) -> Result<Settings, String> {
    let mut parameters = read_parameters(options);
    parameters.add_environment()?;
    let mut settings = Settings::new(&parameters)?;
    check_environment(settings.tls.mode)?;
    if settings.tls.mode == SslMode::VerifyFull {
        // This is what the mode means in sqlx, which has no `sslrootcert=system`.
        settings.tls.roots.get_or_insert(Roots::System);
    }
    Ok(settings)
}

pub(crate) fn get_statement_cache_capacity(options: &PgConnectOptions) -> Option<usize> {
    let url = remove_authority(options).to_url_lossy();
    url.query_pairs().find(|(key, _)| key == "statement-cache-capacity")?.1.parse().ok()
}

/// sqlx panics on a user or host that it cannot format as part of a URL.
fn remove_authority(options: &PgConnectOptions) -> PgConnectOptions {
    options.clone().username("user").host("host")
}

pub(super) fn read_parameters(options: &PgConnectOptions) -> Parameters {
    let mut parameters = Parameters::default();
    let mut set = |name, text: &str| parameters.set_default(name, text, "the pool's connect options");
    let url = remove_authority(options).to_url_lossy();
    set("password", &percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy());
    for (key, value) in url.query_pairs() {
        match URL_PARAMETERS.into_iter().find(|name| *name == key) {
            Some("hostaddr") if options.get_socket().is_some() || options.get_host().starts_with('/') => {}
            Some(name) => set(name, value.strip_prefix("file: ").unwrap_or(&value)),
            None => {}
        }
    }
    match options.get_socket() {
        Some(directory) => set("host", &std::path::absolute(directory).unwrap_or_default().to_string_lossy()),
        None => set("host", options.get_host().trim_matches(['[', ']'])),
    }
    set("port", &options.get_port().to_string());
    set("user", options.get_username());
    set("dbname", options.get_database().unwrap_or_default());
    set("options", options.get_options().unwrap_or_default());
    set("application_name", options.get_application_name().unwrap_or_default());
    // An empty value keeps the environment from making a session differ from the pool's own.
    let session_parameters = SESSION_VARIABLES.map(|(_, name)| name).into_iter().chain(["client_encoding"]);
    URL_PARAMETERS.into_iter().chain(session_parameters).for_each(|name| set(name, ""));
    parameters
}

/// Rejects a variable that sqlx has ignored, where the options hide whether the application meant to override it.
fn check_environment(mode: SslMode) -> Result<(), String> {
    let mut environment = Parameters::default();
    environment.add_environment()?;
    // sqlx treats an invalid PGSSLMODE as `prefer`, and does not read PGREQUIRESSL.
    environment.get_choice("sslmode", &SSL_MODES)?;
    let may_ignore_requiressl = mode == SslMode::Prefer && std::env::var_os("PGSSLMODE").is_none();
    let mut ignored_names = ["service"].into_iter().chain(may_ignore_requiressl.then_some("sslmode"));
    match ignored_names.find(|name| environment.get(name).is_some()) {
        Some(name) => Err(format!(
            "{} has no effect on a sqlx pool; unset it, or open the store with a URL instead of a pool",
            environment.describe_name(name)
        )),
        None => Ok(()),
    }
}
