//! Past each limit comes a refusal that names it, and the server goes on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Answer, Running, Server, batch, postgres_program, request, wait_for};

const NOON: &str = "2026-03-09T12:00:00Z";

fn push_bytes(server: &Server, encoding: &str, body: &[u8]) -> Answer {
    let headers = [("authorization", &*format!("Bearer {}", server.admin)), ("content-encoding", encoding)];
    server.send("POST", "/v1/batches", &headers, body)
}

fn connect(server: &Server) -> TcpStream {
    TcpStream::connect(server.url.trim_start_matches("http://")).unwrap()
}

#[cfg(target_os = "linux")]
fn peak_megabytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.0.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
fn bodies_are_read_plain_or_compressed_and_bad_ones_are_named() {
    let server = Server::start();
    let body = |id| batch("ses_1", "shop", &[request(id, NOON, 1)]).to_string().into_bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&body("gzip")).unwrap();
    let zstd = zstd::encode_all(&body("zstd")[..], 1).unwrap();
    for (encoding, body) in [("identity", body("plain")), ("gzip", gzip.finish().unwrap()), ("zstd", zstd)] {
        assert_eq!(push_bytes(&server, encoding, &body).json()["accepted"], 1);
    }
    let deep = [&b"{\"device\":"[..], &[b'['; 100_000]].concat();
    for body in [&b""[..], b"[]", b"{\"device\":", b"\xff\xfe", &deep] {
        assert!(push_bytes(&server, "identity", body).problem(400).contains("not a batch"));
    }
    push_bytes(&server, "gzip", b"not gzip").problem(400);
    assert!(push_bytes(&server, "br", b"").problem(415).contains("gzip or zstd"));
}

#[test]
fn size_limits_hold_in_bounded_memory() {
    let server = Server::start();
    let mut bomb = zstd::Encoder::new(Vec::new(), 1).unwrap();
    std::io::copy(&mut std::io::repeat(b' ').take(1 << 30), &mut bomb).unwrap();
    assert!(push_bytes(&server, "zstd", &bomb.finish().unwrap()).problem(413).contains("16 MiB"));

    let mut connection = connect(&server);
    write!(
        connection,
        "POST /v1/batches HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: 200000000\r\n\r\n"
    )
    .unwrap();
    assert!(std::io::read_to_string(connection).unwrap().contains("16 MiB"));

    let many =
        format!(r#"{{"device":{{"id":"{}"}},"requests":[0{}]}}"#, uuid::Uuid::nil(), ",0".repeat(8_000_000));
    assert!(push_bytes(&server, "identity", many.as_bytes()).problem(413).contains("limit of 10000"));
    #[cfg(target_os = "linux")]
    assert!(peak_megabytes(&server) < 200, "{} MB", peak_megabytes(&server));
    assert_eq!(server.push(&server.admin, &[request("x", NOON, 1)])["accepted"], 1);
}

#[test]
fn one_user_cannot_add_names_without_end() {
    let server = Server::start();
    let on_branch = |branch: &str| {
        let mut row = request(branch, NOON, 1);
        row["branch"] = branch.into();
        batch("ses_1", "shop", &[row])
    };
    server.push_batch(&server.admin, &on_branch("main"));
    server.database.sql("update accounts set names_added = 50000");
    let refused = server.call(&server.admin, "POST", "/v1/batches", Some(&on_branch("new")));
    assert!(refused.problem(429).contains("50000 new names"));
    server.push_batch(&server.admin, &on_branch("main"));
    server.database.sql("update accounts set names_day = names_day - 1");
    assert_eq!(server.push_batch(&server.admin, &on_branch("new"))["accepted"], 1);
}

#[test]
fn a_runaway_token_is_slowed_and_others_are_not() {
    let server = Server::with(&[("TOLLBOOK_RATE_LIMIT", "1")]);
    let other = server.token("other@example.com", "member");
    let refused = (0..1_000).map(|_| server.get("/v1/me")).find(|answer| answer.status != 200).unwrap();
    assert!(refused.problem(429).contains("1 requests a second"));
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(server.get_as(&other, "/v1/me").status, 200);
}

#[test]
fn a_silent_client_is_dropped() {
    let server = Server::with(&[("TOLLBOOK_CLIENT_SECONDS", "1")]);
    let with_body = format!(
        "POST /v1/batches HTTP/1.1\r\nauthorization: Bearer {}\r\ncontent-length: 9\r\n\r\n{{",
        server.admin
    );
    let answers = ["GET /healthz HTTP/1.1\r\n", &with_body].map(|start| {
        let mut connection = connect(&server);
        connection.write_all(start.as_bytes()).unwrap();
        std::io::read_to_string(connection).unwrap()
    });
    assert!(answers[0].is_empty() && answers[1].starts_with("HTTP/1.1 400"), "{answers:?}");
}

/// Holds `lock` until dropped.
fn hold(server: &Server, lock: &str) -> Running {
    let mut psql = postgres_program("psql");
    let mut psql = Running(
        psql.args(["-XAtq", &server.database.url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    writeln!(psql.0.stdin.as_ref().unwrap(), "begin; {lock}; select 'held';").unwrap();
    psql.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    psql
}

#[test]
fn a_query_past_its_time_limit_is_ended() {
    let server = Server::with(&[("TOLLBOOK_QUERY_SECONDS", "1")]);
    let _slow = hold(&server, "lock usage_days");
    assert!(server.get("/v1/usage").problem(400).contains("time limit"));
}

#[test]
fn one_persons_stuck_queries_and_pushes_stall_nobody_else() {
    let server = Server::start();
    let other = server.token("other@example.com", "member");
    server.push(&server.admin, &[request("first", NOON, 1)]);
    let stuck = hold(&server, "lock definitions; select 1 from accounts where user_id = 1 for update");
    std::thread::scope(|threads| {
        for index in 0..20 {
            let (server, row) = (&server, request(&index.to_string(), NOON, 1));
            threads.spawn(move || {
                server.call(&server.admin, "POST", "/v1/batches", Some(&batch("ses_1", "shop", &[row])))
            });
            threads.spawn(|| server.get("/v1/components"));
        }
        let waiting = "select count(*) >= 6 from pg_stat_activity where datname = current_database() and wait_event_type is not null
                       and state = 'active'";
        wait_for("their share of connections is stuck", || server.database.sql(waiting) == "t");
        server.push(&other, &[request("theirs", NOON, 1)]);
        assert_eq!(server.get_as(&other, "/v1/usage").json()["totals"]["requests"], json!(1));
        drop(stuck);
    });
}
