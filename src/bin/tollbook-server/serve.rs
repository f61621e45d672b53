//! `tollbook-server serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tollbook::server::embedded::Cluster;
use tollbook::server::{App, Settings, http};

use crate::local;
use crate::postgres::{Location, Postgres};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const POSTGRES_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Serve {
    #[arg(long, env = "TOLLBOOK_LISTEN", default_value = DEFAULT_ADDRESS, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Also upload this user's own usage, and show it
    #[arg(long, conflicts_with = "demo")]
    local: bool,
    /// Whose usage --local records. A request belongs to whoever sent it first
    #[arg(long, requires = "local", default_value = "me@localhost", value_name = "EMAIL")]
    user: String,
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub fn run(self, location: &Location) -> anyhow::Result<()> {
        crate::start_logging(if self.local || self.settings.demo { "warn" } else { "info" });
        let postgres = if self.settings.demo { Cluster::throwaway()?.into() } else { location.open()? };
        tokio::runtime::Runtime::new()?.block_on(self.serve(location, &postgres))
    }

    async fn serve(self, location: &Location, postgres: &Postgres) -> anyhow::Result<()> {
        let stop = stop_signal()?;
        let app = App::open(&postgres.url, self.settings).await?;
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {}; choose another with --listen", self.listen))?;
        let address = listener.local_addr()?;
        tracing::info!(%address, "listening");
        let url = own_url(address)?;
        let welcome = async {
            if self.local {
                local::show_own_usage(&app, &url, &self.user, location.data_dir()?.join("uploader")).await?;
            } else if app.settings.demo {
                local::show_demo(&app, &url).await?;
            }
            keep_running(postgres.cluster.as_ref()).await;
            anyhow::Ok(())
        };
        tokio::select! {
            served = tokio::spawn(http::serve(app.clone(), listener, stop)) => served?,
            welcomed = welcome => welcomed?,
        }
        tracing::info!("stopped");
        Ok(())
    }
}

/// Where this machine reaches a server that listens on `address`.
fn own_url(mut address: SocketAddr) -> anyhow::Result<url::Url> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{address}").parse()?)
}

/// Starts a private Postgres again if it dies.
async fn keep_running(cluster: Option<&Cluster>) {
    let Some(cluster) = cluster else { return std::future::pending().await };
    loop {
        tokio::time::sleep(POSTGRES_CHECK_INTERVAL).await;
        if let Err(error) = tokio::task::block_in_place(|| cluster.ensure_running()) {
            tracing::error!(cause = format!("{error:#}"), "cannot restart Postgres");
        }
    }
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
