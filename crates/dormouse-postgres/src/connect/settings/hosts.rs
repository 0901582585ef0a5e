//! The list of servers, from `host`, `hostaddr` and `port`.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;
/// libpq's is fixed when it is built, and is one of these in common packages.
const DEFAULT_SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub(crate) struct Host {
    /// A host name, an IP address or a socket directory. It is empty if only `hostaddr` is set.
    pub(crate) name: String,
    /// The value of `hostaddr`. If it is set, `name` is used only for TLS and the password file.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

pub(super) fn parse_hosts(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let split_list = |name| parameters.get(name).map_or_else(Vec::new, |list| list.split(',').collect());
    let (names, addresses, ports) = (split_list("host"), split_list("hostaddr"), split_list("port"));
    let host_count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(format!("`host` has {} values but `hostaddr` has {}", names.len(), addresses.len()));
    }
    if ports.len() > 1 && ports.len() != host_count {
        return Err(format!("`port` has {} values for {host_count} hosts; give one, or one for each", ports.len()));
    }
    // The values are not quoted: in `postgres://ann:secret`, the password is parsed as a port.
    let reject = |name, expected| format!("{} must be {expected}", parameters.describe_name(name));
    let parse_host = |index: usize| {
        let port = match ports.get(index).or(ports.first()).map(|port| port.trim()) {
            None | Some("") => Some(DEFAULT_PORT),
            Some(port) => port.parse().ok().filter(|port| *port != 0),
        };
        let port = port.ok_or_else(|| reject("port", "a number from 1 to 65535"))?;
        let address = addresses.get(index).filter(|text| !text.is_empty()).map(|text| text.parse());
        let address = address.transpose().map_err(|_| reject("hostaddr", "a numeric IP address"))?;
        let host = Host { name: names.get(index).copied().unwrap_or_default().to_owned(), address, port };
        if !host.is_unix_socket() && host.name.contains(['=', ' ', ';', '&']) {
            return Err(reject("host", "a host name, an IP address or a socket directory"));
        }
        Ok(if host.name.is_empty() && address.is_none() { find_default_host(port) } else { host })
    };
    (0..host_count).map(parse_host).collect()
}

fn find_default_host(port: u16) -> Host {
    let create_host = |name: &str| Host { name: name.to_owned(), address: None, port };
    let mut sockets = DEFAULT_SOCKET_DIRECTORIES.into_iter().map(create_host);
    sockets.find(|host| Path::new(&host.get_socket_path()).exists()).unwrap_or_else(|| create_host("localhost"))
}

impl Host {
    pub(crate) fn is_unix_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with(['/', '@'])
    }

    pub(crate) fn get_socket_path(&self) -> String {
        format!("{}/.s.PGSQL.{}", self.name, self.port)
    }

    /// Returns `name`, or `address` if there is no name.
    fn get_label(&self) -> String {
        self.address.filter(|_| self.name.is_empty()).map_or_else(|| self.name.clone(), |address| address.to_string())
    }

    /// Returns the values of a password file's host field that match this host.
    pub(crate) fn get_passfile_names(&self) -> Vec<String> {
        let alias = DEFAULT_SOCKET_DIRECTORIES.contains(&self.name.as_str()).then(|| "localhost".to_owned());
        alias.into_iter().chain([self.get_label()]).collect()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get_label() {
            label if label.contains(':') && !self.is_unix_socket() => write!(f, "[{label}]:{}", self.port),
            label => write!(f, "{label}:{}", self.port),
        }
    }
}
