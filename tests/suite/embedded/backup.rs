use std::fs;
use std::os::unix::fs::MetadataExt;

use tollbook::server::embedded::{Cluster, backup, restore};

use super::{open_folder, query, query_at};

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
