//! Starting, stopping, checking and rebuilding.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use crate::support::{Server, TestDatabase, batch, request, succeed, wait_for};

#[test]
fn check_finds_damage_to_each_rollup_and_rebuild_mends_it() {
    let server = Server::start();
    let mut row = request("x", "2026-03-09T12:00:00Z", 100);
    row["calls"] = serde_json::json!([{ "kind": "tool", "name": "bash", "count": 1 }]);
    server.push(&server.admin, &[row]);
    for damage in [
        "update usage_days set output = 1",
        "delete from usage_quarters",
        "update call_days set failures = 1",
    ] {
        server.database.sql(damage);
        let checked = server.command(&["check"]).output().unwrap();
        assert!(!checked.status.success());
        assert!(String::from_utf8_lossy(&checked.stderr).contains("tollbook-server rebuild"));
        succeed(&mut server.command(&["rebuild"]));
        server.assert_rollups_equal_the_ledger();
        assert_eq!(server.totals("")["output_tokens"], 100);
    }
}

#[test]
fn servers_that_start_together_migrate_once_and_share_their_tokens() {
    let database = Arc::new(TestDatabase::empty());
    let servers = std::thread::scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(|| Server::on(database.clone(), &[])))
            .map(|started| started.join().unwrap())
    });
    for server in &servers {
        assert_eq!(server.get_as(&servers[0].admin, "/v1/me").json()["user"], "admin@example.com");
    }
}

#[test]
fn an_old_server_refuses_a_newer_schema() {
    let server = Server::start();
    server.database.sql("insert into _sqlx_migrations values (9999, 'future', now(), true, '', 0)");
    let refused = server.command(&["serve"]).output().unwrap();
    assert!(!refused.status.success());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("upgrade this server"));
}

#[test]
fn a_database_password_reaches_no_message() {
    let server = Server::start();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for url in [
        format!("postgres://user:hunter2@{closed}/db"),
        "postgres://user:hunter2@:x/db".into(),
        "hunter2".into(),
    ] {
        let failed = server
            .command(&["serve"])
            .env("DATABASE_URL", &url)
            .env("TOLLBOOK_LOG", "trace")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&failed.stderr);
        assert!(!failed.status.success() && !said.is_empty() && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn stopping_lets_a_push_under_way_finish() {
    let mut server = Server::start();
    let address = server.url.trim_start_matches("http://").to_owned();
    let body = batch("ses_1", "shop", &[request("x", "2026-03-09T12:00:00Z", 1)]).to_string();
    let mut connection = TcpStream::connect(&address).unwrap();
    let headers = format!("authorization: Bearer {}\r\ncontent-length: {}", server.admin, body.len());
    write!(connection, "POST /v1/batches HTTP/1.1\r\nhost: x\r\nexpect: 100-continue\r\n{headers}\r\n\r\n")
        .unwrap();
    connection.read_exact(&mut [0; 25]).unwrap();
    std::thread::scope(|threads| {
        let stopping = threads.spawn(|| server.process.terminate());
        wait_for("it takes no new connections", || TcpStream::connect(&address).is_err());
        connection.write_all(body.as_bytes()).unwrap();
        let answer = std::io::read_to_string(connection).unwrap();
        assert!(answer.contains(r#""accepted":1"#), "{answer}");
        assert!(stopping.join().unwrap());
    });
}

#[test]
fn a_repair_by_device_follows_rows_that_were_reassigned() {
    let server = Server::start();
    let pushed = batch("ses_1", "shop", &[request("x", "2026-03-09T12:00:00Z", 1)]);
    server.push_batch(&server.admin, &pushed);
    server.token("ci@example.com", "member");
    let device = &pushed["device"]["id"];
    server.post(
        "/v1/repairs",
        serde_json::json!({ "action": "reassign", "device": device, "to_user": "ci@example.com" }),
    );
    assert_eq!(
        server.post("/v1/repairs", serde_json::json!({ "action": "void", "device": device }))["rows"],
        1
    );
}
