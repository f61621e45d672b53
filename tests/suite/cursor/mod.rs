//! Cursor, from a laptop's files to the server's answers.

use serde_json::json;

use crate::support::{Laptop, Server};

const EXPORT: &str = "\
Date,Kind,Model,Max Mode,Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output Tokens,Total Tokens,Cost
2026-12-13T10:00:59.750Z,Included,claude-4.5-sonnet-thinking,No,0,1000000,0,100000,1100000,Included
2026-12-13T09:00:05.123Z,On-Demand,auto,No,10,20,30,40,100,0.25
";

const RESAVED: &str = "\
Cursor usage;;;;;;;\r
Date;Model;Input (w/ Cache Write);Input (w/o Cache Write);Cache Read;Output Tokens;Total Tokens;Cost\r
13.12.2026 10:01:00;claude-4.5-sonnet-thinking;0;1.000.000;0;100.000;1.100.000;Included\r
13.12.2026 09:00:05;auto;10;20;30;40;100;0,25\r
";

#[test]
fn an_export_and_its_resaved_copy_count_once_for_each_person_who_imports_them() {
    let server = Server::start();
    for (user, files) in [("dev@example.com", [EXPORT, RESAVED]), ("lead@example.com", [RESAVED, EXPORT])] {
        let token = server.token(user, "member");
        for file in files {
            let laptop = Laptop::of(&server, &token);
            laptop.write("usage.csv", file);
            laptop.run(&["import", "cursor", "usage.csv", "--timezone", "UTC"]);
        }
    }
    assert_eq!(server.by("user", "requests"), json!({"dev@example.com": 2, "lead@example.com": 2}));
    // Sonnet at $3 and $15 a million with no long-context rate, and Cursor's own figure for `auto`.
    assert_eq!(server.by("user", "cost_usd"), json!({"dev@example.com": "4.75", "lead@example.com": "4.75"}));
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn an_import_says_how_many_rows_are_too_old_to_send() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    laptop.write("usage.csv", EXPORT);
    for (since, requests) in [("2026-12-20", 0), ("2026-12-01", 2)] {
        laptop.write(".config/tollbook/workspaces.toml", format!("since = {since}"));
        let said = laptop.command(&["import", "cursor", "usage.csv"]).output().unwrap().stderr;
        assert_eq!(String::from_utf8_lossy(&said).contains("left out 2 rows"), requests == 0);
        assert_eq!(server.totals("")["requests"], requests);
    }
}

#[test]
fn a_transcript_is_a_session_with_unknown_tokens() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    let lines = [
        json!({"role": "user", "message": {"content": [{"type": "text", "text": "PRIVATE"}]}}),
        json!({"role": "assistant", "message": {"content": [{"type": "tool_use", "name": "Shell"}]}}),
    ];
    laptop.write(
        ".cursor/projects/PRIVATE/agent-transcripts/a/a.jsonl",
        format!("{}\n{}\n", lines[0], lines[1]),
    );
    laptop.run(&["push"]);

    let sessions = server.rows("/v1/sessions");
    assert_eq!((sessions.len(), &sessions[0]["harness"]), (1, &json!("cursor")));
    assert!(sessions[0]["total_tokens"].is_null() && sessions[0]["cost_usd"].is_null());
    assert_eq!(server.totals("")["requests"], 0);
    assert_eq!(server.rows("/v1/components?kind=tool")[0]["name"], "Shell");
    assert!(!server.database.dump().contains("PRIVATE"));
}
