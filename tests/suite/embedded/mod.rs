//! The private Postgres cluster, and backups.
#![cfg(unix)]

mod backup;
mod cluster;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use tollbook::server::embedded::Cluster;

use crate::support::succeed;

/// A folder that Postgres can enter even when the tests run as root.
fn open_folder() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in("/tmp").unwrap()
}

fn query(cluster: &Cluster, sql: &str) -> String {
    query_at(cluster, &cluster.url(), sql)
}

fn query_at(cluster: &Cluster, url: &str, sql: &str) -> String {
    succeed(cluster.program("psql").args(["-XAtq", "-d", url, "-c", sql])).trim().into()
}
