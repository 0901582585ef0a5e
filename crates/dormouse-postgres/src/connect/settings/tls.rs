//! The `ssl*` parameters and the default files in `~/.postgresql`.

use std::fmt;
use std::path::PathBuf;

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};

use super::parameters::Parameters;
use crate::passfile::read_text_file;

/// Ordered from the weakest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) const SSL_MODES: [(&str, SslMode); 6] = [
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

pub(crate) struct TlsSettings {
    pub(crate) mode: SslMode,
    /// If there are roots, the server's chain is verified in every mode that uses TLS.
    pub(crate) roots: Option<Roots>,
    pub(crate) revocation_lists: Option<PemSource>,
    /// The certificate and its private key.
    pub(crate) client_certificate: Option<(PemSource, PemSource)>,
    pub(crate) versions: Vec<&'static SupportedProtocolVersion>,
    pub(crate) sends_server_name: bool,
    /// Whether the handshake starts without an `SSLRequest`.
    pub(crate) is_direct: bool,
}

pub(crate) enum Roots {
    System,
    Pem(PemSource),
}

/// A file, or PEM text that was given instead of a path. `Display` never prints that text, which may be a key.
pub(crate) struct PemSource {
    parameter: String,
    content: Content,
}

enum Content {
    File(PathBuf),
    Inline(String),
}

impl TlsSettings {
    pub(super) fn new(parameters: &Parameters) -> Result<Self, String> {
        let uses_system_roots = parameters.get("sslrootcert") == Some("system");
        let default_mode = if uses_system_roots { SslMode::VerifyFull } else { SslMode::Prefer };
        let mode = parameters.get_choice("sslmode", &SSL_MODES)?.unwrap_or(default_mode);
        if uses_system_roots && mode != SslMode::VerifyFull {
            return Err(parameters.reject_value("sslmode", "`verify-full` when `sslrootcert` is `system`"));
        }
        let is_direct =
            parameters.get_choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        if is_direct && mode < SslMode::Require {
            return Err(
                "`sslnegotiation=direct` requires `sslmode` to be `require`, `verify-ca` or `verify-full`".into()
            );
        }
        let find_source = |name, default_file| PemSource::find(parameters, name, default_file);
        let client_certificate = match find_source("sslcert", "postgresql.crt") {
            Some(certificate) if mode != SslMode::Disable && parameters.get("sslcertmode") != Some("disable") => {
                let key = find_source("sslkey", "postgresql.key");
                let key = key.ok_or_else(|| format!("{certificate} has no private key; set `sslkey`"))?;
                Some((certificate, key))
            }
            _ => None,
        };
        let (roots, revocation_lists) = if uses_system_roots {
            // libpq ignores `sslcrl` here. A list that was set explicitly is applied rather than ignored.
            (Some(Roots::System), parameters.get("sslcrl").and_then(|_| find_source("sslcrl", "root.crl")))
        } else {
            (find_source("sslrootcert", "root.crt").map(Roots::Pem), find_source("sslcrl", "root.crl"))
        };
        Ok(Self {
            mode,
            roots,
            revocation_lists,
            client_certificate,
            versions: parse_versions(parameters)?,
            sends_server_name: parameters.get_choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            is_direct,
        })
    }
}

fn parse_versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let get_minor_version = |name| {
        let find_index = |text: &str| {
            let index =
                ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"].iter().position(|known| text.eq_ignore_ascii_case(known));
            index.ok_or_else(|| parameters.reject_value(name, "`TLSv1.2` or `TLSv1.3`"))
        };
        parameters.get(name).map(find_index).transpose()
    };
    let range = get_minor_version("ssl_min_protocol_version")?.unwrap_or(2)
        ..=get_minor_version("ssl_max_protocol_version")?.unwrap_or(3);
    let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor_version, _)| range.contains(minor_version));
    let versions = Vec::from_iter(allowed.map(|(_, version)| version));
    if versions.is_empty() {
        let expected = "at least `TLSv1.2`, and not below `ssl_min_protocol_version`";
        return Err(parameters.reject_value("ssl_max_protocol_version", expected));
    }
    Ok(versions)
}

impl PemSource {
    /// Returns the value of the parameter `name`, or else `default_file` in `~/.postgresql` if it exists.
    fn find(parameters: &Parameters, name: &str, default_file: &str) -> Option<Self> {
        let content = match parameters.get(name) {
            Some(text) if text.contains("-----BEGIN") => Content::Inline(text.to_owned()),
            Some(path) => Content::File(path.into()),
            None => Content::File(parameters.find_home_file(format!(".postgresql/{default_file}"))?),
        };
        Some(Self { parameter: parameters.describe_name(name), content })
    }

    pub(crate) fn read_bytes(&self) -> Result<Vec<u8>, String> {
        match &self.content {
            Content::File(path) => read_text_file(path).map_err(|error| format!("{self} cannot be read: {error}")),
            Content::Inline(text) => Ok(text.clone().into_bytes()),
        }
    }
}

impl fmt::Display for PemSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            // A value that is not the path of a file may be a key in another format.
            Content::File(path) if path.extension().is_some() || path.exists() => {
                write!(f, "{} ({})", self.parameter, path.display())
            }
            _ => f.write_str(&self.parameter),
        }
    }
}
