//! The private Postgres cluster.

use tollbook::server::embedded::Cluster;

#[tokio::test]
async fn a_throwaway_cluster_serves_sqlx_and_psql_and_leaves_nothing() {
    use sqlx::Connection;
    let cluster = Cluster::throwaway().unwrap();
    let mut connection = sqlx::PgConnection::connect(&cluster.url()).await.unwrap();
    let fsync: String = sqlx::query_scalar("SHOW fsync").fetch_one(&mut connection).await.unwrap();
    assert_eq!(fsync, "on");
    let output = cluster.program("psql").arg(cluster.url()).args(["-XAtc", "SHOW jit"]).output().unwrap();
    assert_eq!(output.stdout, b"off\n");
    let data_dir = cluster.data_dir().to_owned();
    drop(Cluster::open(&data_dir).unwrap());
    drop(cluster);
    assert!(!data_dir.exists());
}
