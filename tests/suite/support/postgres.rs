//! One Postgres for the whole run, and a database on it for each test.
//!
//! `TOLLBOOK_TEST_DATABASE_URL` names another Postgres to use, as a user who may create databases.
//! If it is a Citus coordinator, `TOLLBOOK_TEST_CITUS_WORKERS` lists its workers as `host:port,host:port`.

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

pub fn citus_workers() -> Vec<String> {
    let workers = std::env::var("TOLLBOOK_TEST_CITUS_WORKERS").unwrap_or_default();
    workers.split_terminator(',').map(str::to_owned).collect()
}

/// The Postgres under test, and then its workers.
fn nodes() -> Vec<Url> {
    let coordinator = Url::parse(&maintenance_url()).unwrap();
    let worker = |address: String| {
        let credentials = &coordinator[..url::Position::BeforeHost];
        format!("{credentials}{address}{}", &coordinator[url::Position::BeforePath..]).parse().unwrap()
    };
    [coordinator.clone()].into_iter().chain(citus_workers().into_iter().map(worker)).collect()
}

fn psql(url: &str, sql: &str) -> Command {
    let mut command = postgres_program("psql");
    command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c", sql]);
    command
}

pub struct TestDatabase {
    pub url: String,
    name: Option<String>,
}

impl TestDatabase {
    pub fn empty() -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let mut nodes = nodes();
        for (index, node) in nodes.iter_mut().enumerate() {
            succeed(&mut psql(node.as_str(), &format!("create database {name}")));
            node.set_path(&name);
            if index > 0 {
                succeed(&mut psql(node.as_str(), "create extension citus"));
            }
        }
        Self { url: nodes[0].to_string(), name: Some(name) }
    }

    /// Somebody else's, which is left in place.
    pub fn existing(url: &str) -> Self {
        Self { url: url.into(), name: None }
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
        let Some(name) = &self.name else { return };
        for node in nodes() {
            let _ = psql(node.as_str(), &format!("drop database {name} (force)")).output();
        }
    }
}
