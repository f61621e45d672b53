//! One Postgres for the whole run, and a database on it for each test.
//!
//! `TOLLBOOK_TEST_DATABASE_URL` names another Postgres to use, as a user who may create databases.

use std::process::Command;
use std::sync::LazyLock;

use tollbook::server::embedded::Cluster;
use url::Url;

use super::succeed;

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::throwaway().unwrap());

/// `psql`, `pg_dump` and the like.
pub fn postgres_program(name: &str) -> Command {
    CLUSTER.program(name)
}

fn maintenance_url() -> String {
    std::env::var("TOLLBOOK_TEST_DATABASE_URL").unwrap_or_else(|_| CLUSTER.url())
}

fn psql(url: &str, sql: &str) -> Command {
    let mut command = postgres_program("psql");
    command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c", sql]);
    command
}

pub struct TestDatabase {
    pub url: String,
    name: String,
}

impl TestDatabase {
    pub fn empty() -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        succeed(&mut psql(&maintenance_url(), &format!("create database {name}")));
        let mut url = Url::parse(&maintenance_url()).unwrap();
        url.set_path(&name);
        Self { url: url.into(), name }
    }

    /// Rows as lines, with `|` between their values.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        succeed(&mut psql(&self.url, sql)).trim_end().into()
    }

    pub fn dump(&self) -> String {
        succeed(postgres_program("pg_dump").arg(&self.url))
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let _ = psql(&maintenance_url(), &format!("drop database {} (force)", self.name)).output();
    }
}
