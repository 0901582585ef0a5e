//! The HTTP clients of one host, each with its pool of connections.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Url};
use url::Host;

use crate::fault::{Result, Standard};

const CONNECT_TIMEOUT: Duration = dormouse::secs(60);

/// By whether the URL is secure, and whether it is local. Reading the system's certificates is slow, so plain HTTP has
/// clients that do without.
#[derive(Default)]
pub(crate) struct Clients([[OnceLock<Result<Client, String>>; 2]; 2]);

impl Clients {
    pub(super) fn get_client(&self, url: &Url) -> Result<&Client> {
        let (is_secure, is_local) = (url.scheme() == "https", is_local(url));
        let client = self.0[usize::from(is_secure)][usize::from(is_local)].get_or_init(|| {
            // It is refused if the program has chosen a provider already, and then that one serves.
            #[expect(deprecated, reason = "the store has ring already, and the other provider needs a long build of C")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let builder = Client::builder().user_agent(concat!("dormouse/", env!("CARGO_PKG_VERSION")));
            let builder = builder.redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
            // A proxy would see the call's credentials, and would reach its own loopback interface instead of ours.
            let builder = if is_local { builder.no_proxy() } else { builder };
            if is_secure { builder } else { builder.tls_certs_only([]) }.build().map_err(describe_error)
        });
        client.as_ref().map_err(|cause| Standard::Configuration.fault(format_args!("cannot set up HTTP: {cause}")))
    }
}

fn is_local(url: &Url) -> bool {
    let is_local_address = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => is_local_address(address.into()),
        Some(Host::Ipv6(address)) => is_local_address(address.to_canonical()),
        None => false,
    }
}

/// The error with its causes, and without its URL, which may hold a password.
pub(super) fn describe_error(error: reqwest::Error) -> String {
    dormouse::Error::from(error.without_url()).to_string()
}
