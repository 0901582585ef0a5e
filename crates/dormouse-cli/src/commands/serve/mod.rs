//! `dormouse serve`.

mod listen;
mod token;
mod workflows;

use std::path::{Path, PathBuf};
use std::time::Duration;

use dormouse_server::{Application, Config, Service};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::listen::Listen;
use self::workflows::Workflows;
use crate::context::Context;
use crate::error::{Error, Result};

const DEFAULT_CONFIG: &str = "dormouse.toml";

/// Run the management service, which starts hosts when there is work, with the HTTP API and dashboard
#[derive(clap::Args)]
#[command(after_help = "\
SIGHUP reads the configuration again. SIGTERM or Ctrl-C drains every host and stops.
The log goes to stderr, with each host's output; DORMOUSE_LOG=debug says more.
DORMOUSE_TOKEN sets the access token, and DORMOUSE_READ_TOKEN a second that is read-only.

Examples:
  dormouse serve
  dormouse serve --listen 0.0.0.0:8080 --allow-host ops.example.com
  dormouse serve --config /etc/dormouse/dormouse.toml --idle-exit 5m")]
pub(crate) struct Serve {
    /// The store and the applications [default: dormouse.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    files: Workflows,

    /// How long a host stays once it holds nothing, unless its application says [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = dormouse::parse_duration)]
    idle_exit: Option<Duration>,

    #[command(flatten)]
    http: Listen,
}

impl Serve {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        // Listened for first, so that none that comes during the start ends the process.
        let listen = |kind| signal(kind).map_err(Error::Runtime);
        let (mut reload, mut terminate) = (listen(SignalKind::hangup())?, listen(SignalKind::terminate())?);
        let mut interrupt = listen(SignalKind::interrupt())?;

        let files = self.files.application()?;
        let config = self.load(files.as_ref())?;
        crate::output::start_log("info");

        let door = self.http.open().await?;
        context.fall_back_to(config.store.clone());
        context.options.create = true;
        let client = context.open_for_writing().await?;
        let _following = self.files.publish(client.store()).await?;
        let applications = config.applications.len();
        let service = Service::start(client.store(), context.url(), config.applications).await?;
        let stop = CancellationToken::new();
        let web = match door.serve(client.clone(), stop.clone()) {
            Ok(web) => web,
            Err(error) => {
                service.shutdown().await;
                return Err(error);
            }
        };
        tracing::info!(applications, "serving");
        let result = loop {
            tokio::select! {
                _ = terminate.recv() => break Ok(()),
                _ = interrupt.recv() => break Ok(()),
                error = client.store().wait_until_excluded() => break Err(error),
                _ = reload.recv() => match self.reload(&service, config.store.as_deref(), files.as_ref()).await {
                    Ok(()) => tracing::info!("reloaded the configuration"),
                    Err(error) => tracing::error!("the configuration stays as it was: {error}"),
                },
            }
        };
        tracing::info!("stopping");
        stop.cancel();
        let (served, ()) = tokio::join!(web, service.shutdown());
        result?;
        served.map_err(|panic| Error::NotDone(format!("the HTTP server failed: {panic}")))
    }

    fn load(&self, files: Option<&Application>) -> Result<Config> {
        let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
        let config = self.config.as_deref().or(default).map(Config::load).transpose();
        let mut config = config.map_err(|error| Error::Usage(error.to_string()))?.unwrap_or_default();
        if let Some(files @ Application { site, name, .. }) = files {
            if config.applications.iter().any(|other| (&other.site, &other.name) == (site, name)) {
                return Err(Error::Usage(format!(
                    "the configuration has an application `{name}` already; rename it or the folder"
                )));
            }
            config.applications.push(files.clone());
        }
        for application in &mut config.applications {
            application.idle = application.idle.or(self.idle_exit);
        }
        Ok(config)
    }

    async fn reload(&self, service: &Service, store: Option<&str>, files: Option<&Application>) -> Result {
        let config = self.load(files)?;
        if config.store.as_deref() != store {
            return Err(Error::Usage("`store` has changed, and that takes a restart".into()));
        }
        Ok(service.reload(config.applications).await?)
    }
}
