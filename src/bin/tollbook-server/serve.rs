//! `tollbook-server serve`

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tollbook::server::embedded::Cluster;
use tollbook::server::{App, Settings, http};

use crate::postgres::{Location, Postgres};

const POSTGRES_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Serve {
    #[arg(long, env = "TOLLBOOK_LISTEN", default_value = "127.0.0.1:7420", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Also upload this user's own usage, and show it
    #[arg(long, conflicts_with = "demo")]
    local: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub fn run(self, location: &Location) -> anyhow::Result<()> {
        crate::start_logging(if self.local || self.settings.demo { "warn" } else { "info" });
        let postgres = if self.settings.demo { Cluster::throwaway()?.into() } else { location.open()? };
        tokio::runtime::Runtime::new()?.block_on(self.serve(&postgres))
    }

    async fn serve(self, postgres: &Postgres) -> anyhow::Result<()> {
        let stop = stop_signal()?;
        let app = App::open(&postgres.url, self.settings).await?;
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {}; choose another with --listen", self.listen))?;
        let address = listener.local_addr()?;
        tracing::info!(%address, "listening");
        let serving = tokio::spawn(http::serve(app.clone(), listener, stop));
        if app.settings.demo {
            crate::local::show_demo(&app, &format!("http://{address}").parse()?).await?;
        }
        tokio::select! {
            served = serving => served?,
            () = keep_running(postgres.cluster.as_ref()) => {}
        }
        tracing::info!("stopped");
        Ok(())
    }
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
