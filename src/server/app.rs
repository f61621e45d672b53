use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::Notify;

use super::Settings;
use super::database::Database;
use super::metrics::Metrics;
use super::pricing::Prices;
use super::throttle::Throttle;

/// What every handler and job shares. Nothing in it needs to outlive the process.
#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub settings: Settings,
    pub database: Database,
    pub prices: Prices,
    pub metrics: Metrics,
    pub throttle: Throttle,
    pub(super) work_waiting: Notify,
}

impl App {
    pub async fn open(database_url: &str, settings: Settings) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Shared {
            database: Database::open(database_url, settings.query_seconds).await?,
            prices: Prices::default(),
            metrics: Metrics::default(),
            throttle: Throttle::new(settings.rate_limit),
            work_waiting: Notify::new(),
            settings,
        })))
    }

    /// Runs the background jobs now rather than at their next turn. Call it after committing.
    pub fn wake_jobs(&self) {
        self.work_waiting.notify_waiters();
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
