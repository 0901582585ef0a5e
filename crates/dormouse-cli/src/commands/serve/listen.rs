//! The HTTP side of `dormouse serve`: its address, and who may use it.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use dormouse::Client;
use dormouse_server::{Access, Metrics, Token, Web};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::token::{READ_TOKEN, TOKEN, from_environment, kept};
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 7667;
const DEFAULT_TOKEN_FILE: &str = "dormouse.token";

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP API and dashboard")]
pub(crate) struct Listen {
    /// A port on loopback, or HOST:PORT [default: 127.0.0.1:7667, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<String>,

    /// Answer under this host name too, besides localhost and IP addresses; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    allow_host: Vec<String>,

    /// Where the token is kept, and is made if there is none, unless DORMOUSE_TOKEN is set
    #[arg(long, value_name = "FILE", default_value = DEFAULT_TOKEN_FILE)]
    token_file: PathBuf,
}

fn address(typed: &str) -> Result<String, &'static str> {
    let (host, port) = typed.rsplit_once(':').unwrap_or(("", typed));
    match (host, port.parse::<u16>()) {
        ("", Ok(port)) => Ok(format!("{}:{port}", Ipv4Addr::LOCALHOST)),
        (host, Ok(_)) if !host.contains('/') => Ok(typed.into()),
        _ => Err("write a port, or an address and a port such as 127.0.0.1:7667"),
    }
}

fn host_name(typed: &str) -> Result<String, &'static str> {
    let is_name =
        !typed.is_empty() && typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    is_name.then(|| typed.into()).ok_or("write only the name, such as ops.example.com")
}

/// A port that is bound, and not yet served.
pub(super) struct Door<'a> {
    options: &'a Listen,
    listener: TcpListener,
    token: Option<Token>,
    read_token: Option<Token>,
    metrics: Option<Metrics>,
}

impl Listen {
    /// Call it before the store is opened: a mistake here then creates none, and the store finds the recorder in place.
    pub(super) async fn open(&self) -> Result<Door<'_>> {
        let (token, read_token) = (from_environment(TOKEN)?, from_environment(READ_TOKEN)?);
        // A program that embeds the command may have a recorder of its own.
        let metrics = Metrics::install().inspect_err(|error| tracing::warn!("/metrics has only gauges: {error}")).ok();
        Ok(Door { options: self, listener: self.bind().await?, token, read_token, metrics })
    }

    async fn bind(&self) -> Result<TcpListener> {
        let default = format!("{}:{DEFAULT_PORT}", Ipv4Addr::LOCALHOST);
        let address = self.listen.as_ref().unwrap_or(&default);
        let bound = match TcpListener::bind(address).await {
            // Several services may share a machine, and workflows must not wait for a port that nobody asked for.
            Err(error) if error.kind() == ErrorKind::AddrInUse && self.listen.is_none() => {
                tracing::warn!("port {DEFAULT_PORT} is taken, so another is used; choose one with --listen");
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
            }
            bound => bound,
        };
        bound.map_err(|error| {
            Error::NotDone(format!("cannot listen on {address}: {error}; choose another with --listen"))
        })
    }
}

impl Door<'_> {
    /// Serves until `stop` is cancelled. The token is made only now, so that a start which fails leaves no file.
    pub(super) fn serve(self, client: Client, stop: CancellationToken) -> Result<JoinHandle<()>> {
        let Self { options, listener, token, read_token, metrics } = self;
        let address = listener.local_addr().map_err(Error::Runtime)?;
        tracing::info!("the dashboard and the API are at http://{address}");
        if !address.ip().is_loopback() {
            tracing::warn!("other machines can reach it, and it speaks plain HTTP; put a proxy with TLS in front");
        }
        let access = Access::token(token.map_or_else(|| kept(&options.token_file, address), Ok)?);
        let access = read_token.into_iter().try_fold(access, Access::read_only_token);
        let access = access.map_err(|cause| Error::Usage(format!("{READ_TOKEN}: {cause}")))?;
        let access = options.allow_host.iter().chain(&options.listen).fold(access, |access, name| access.host(name));
        let web = metrics.into_iter().fold(Web::new(client, access), Web::metrics);
        Ok(tokio::spawn(web.stop_on(stop).serve(listener)))
    }
}
