//! Which Postgres to use.

use std::path::PathBuf;

use tollbook::server::embedded::{self, Cluster};

#[derive(clap::Args)]
pub struct Location {
    /// Where the private Postgres lives, when DATABASE_URL is not set
    #[arg(long, env = "TOLLBOOK_DATA_DIR", global = true, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

/// Keeps a private cluster running for as long as it lives.
pub struct Postgres {
    pub url: String,
    pub cluster: Option<Cluster>,
}

impl Location {
    pub fn open(&self) -> anyhow::Result<Postgres> {
        // Not an argument, which would show its password to every user of the machine.
        if let Some(url) = std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty()) {
            return Ok(Postgres { url, cluster: None });
        }
        Cluster::open(&self.data_dir()?).map(Postgres::from)
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        self.data_dir.clone().map_or_else(embedded::default_data_dir, Ok)
    }
}

impl From<Cluster> for Postgres {
    fn from(cluster: Cluster) -> Self {
        Self { url: cluster.url(), cluster: Some(cluster) }
    }
}
