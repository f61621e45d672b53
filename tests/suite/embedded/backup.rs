use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tollbook::server::embedded::{Cluster, backup, restore};

use super::{open_folder, query, query_at};
use crate::support::{SERVER, Server, TestDatabase, isolated, request, succeed};

#[test]
fn a_backup_is_private_and_restores_whole_and_only_into_an_empty_database() {
    let cluster = Cluster::throwaway().unwrap();
    query(&cluster, "CREATE TABLE kept AS SELECT md5(n::text) FROM generate_series(1, 5000) AS n");
    query(&cluster, "CREATE DATABASE copy");
    let copy = cluster.url().replace("/tollbook?", "/copy?");
    let folder = open_folder();
    let (file, cut_short) = (folder.path().join("backup"), folder.path().join("cut"));

    backup(&cluster.url(), &file).unwrap();
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    let bytes = fs::read(&file).unwrap();
    fs::write(&cut_short, &bytes[..bytes.len() / 2]).unwrap();
    restore(&copy, &cut_short).unwrap_err();
    restore(&copy, &file).unwrap();
    assert_eq!(query_at(&cluster, &copy, "SELECT count(*) FROM kept"), "5000");
    assert!(format!("{:#}", restore(&copy, &file).unwrap_err()).contains("already has tables"));

    let absent = cluster.url().replace("/tollbook?", "/absent?").replace("tollbook@", "tollbook:hunter2@");
    let failure = format!("{:?}", backup(&absent, &file).unwrap_err());
    assert!(failure.contains("\"absent\" does not exist") && !failure.contains("hunter2"), "{failure}");
    assert_eq!(fs::read(&file).unwrap(), bytes);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

/// Runs the manual's `index`th block of backup commands, on the database that `variable` names.
fn follow_the_manual(index: usize, home: &Path, variable: (&str, &OsStr)) {
    let section = include_str!("../../../docs/deploying.md").split_once("## Backup and restore").unwrap().1;
    let steps = section.split("```sh").nth(index + 1).unwrap().split_once("```").unwrap().0;
    let steps = steps.replace("tollbook-server", "\"$0\"");
    succeed(isolated("sh", home).env(variable.0, variable.1).args(["-ec", &steps, SERVER]));
}

#[test]
fn the_manuals_steps_move_a_live_ledger_into_the_embedded_cluster_and_out_again() {
    let server = Server::start();
    server.push(&server.admin, &[request("a", "2026-12-01T10:00:00Z", 1000)]);
    let home = open_folder();
    let data_dir = home.path().join("data");
    let embedded = ("TOLLBOOK_DATA_DIR", data_dir.as_os_str());
    let restored = Arc::new(TestDatabase::empty());

    follow_the_manual(0, home.path(), ("DATABASE_URL", server.database.url.as_ref()));
    follow_the_manual(1, home.path(), embedded);
    fs::remove_file(home.path().join("tollbook.backup")).unwrap();
    follow_the_manual(0, home.path(), embedded);
    follow_the_manual(1, home.path(), ("DATABASE_URL", restored.url.as_ref()));

    let successor = Server::on(restored, &[]);
    successor.push(&server.admin, &[request("b", "2026-12-01T11:00:00Z", 1)]);
    assert_eq!(successor.get_as(&server.admin, "/v1/usage").json()["totals"]["output_tokens"], 1001);
}
