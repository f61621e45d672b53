use anyhow::Context;
use jiff::tz::TimeZone;
use sqlx::PgExecutor;

use crate::server::Result;

/// The organisation's settings as they were when read.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Organisation {
    pub name: String,
    pub timezone: String,
    /// Whether every daily rollup is in `timezone`.
    pub days_ready: bool,
    pub remotes: Vec<String>,
    pub price_version: i64,
}

impl Organisation {
    pub async fn load(database: impl PgExecutor<'_>) -> Result<Self> {
        Ok(sqlx::query_as("select * from organisation").fetch_one(database).await?)
    }

    pub fn zone(&self) -> Result<TimeZone> {
        Ok(TimeZone::get(&self.timezone).context("this machine lacks the organisation's time zone")?)
    }
}
