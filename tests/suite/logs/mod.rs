//! Claude Code, Codex and Copilot, from their files through the real uploader to the ledger.

mod generate;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Laptop, Server};

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

/// Requests, all input and output.
fn totals(server: &Server, harness: &str) -> [u64; 3] {
    let totals = server.totals(&format!("harness={harness}"));
    let count = |field: &str| totals[field].as_u64().unwrap();
    [count("requests"), count("total_tokens") - count("output_tokens"), count("output_tokens")]
}

fn everything(server: &Server) -> [Vec<Value>; 2] {
    let usage =
        "/v1/usage?group_by=recorded_model&group_by=agent&group_by=command&group_by=skill&group_by=branch";
    [server.rows(usage), server.rows("/v1/components")]
}

#[test]
fn generated_homes_are_counted_exactly_and_only_once() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    let claude = generate::claude(laptop.home(), 1, 25 << 20);
    let codex = generate::codex(laptop.home(), 1, 25 << 20);
    for arguments in [&["push"][..], &["push", "--full"]] {
        laptop.run(arguments);
        assert_eq!(totals(&server, "claude"), [claude.requests, claude.input, claude.output]);
        assert_eq!(totals(&server, "codex"), [codex.requests, codex.input, codex.output]);
    }
}

#[test]
fn pushing_as_logs_grow_gives_the_ledger_of_one_push_and_a_second_machine_adds_nothing() {
    let (gradual, at_once) = (Server::start(), Server::start());
    let (growing, whole) = (Laptop::of(&gradual, &gradual.admin), Laptop::of(&at_once, &at_once.admin));
    let second = Laptop::of(&gradual, &gradual.token("other@example.com", "member"));
    let mut files = Vec::new();
    for name in [
        "claude-2.1.358-fork-compact",
        "claude-2.1.50-legacy",
        "codex-0.139.0-legacy",
        "copilot-1.0.88-tools",
    ] {
        let home = Path::new(RECORDINGS).join(name).join("home");
        whole.copy_from(&home);
        second.copy_from(&home);
        for entry in walkdir::WalkDir::new(&home).sort_by_file_name().into_iter().map(Result::unwrap) {
            let path = entry.path().strip_prefix(&home).unwrap().to_owned();
            files.extend(std::fs::read(entry.path()).ok().map(|bytes| (path, bytes, 0)));
        }
    }
    let mut random = fastrand::Rng::with_seed(5);
    while !files.is_empty() {
        files.retain_mut(|(path, bytes, written)| {
            let step = if path.ends_with("session-store.db") {
                bytes.len()
            } else {
                random.usize(1..bytes.len() / 8)
            };
            *written = bytes.len().min(*written + step);
            growing.write(path, &bytes[..*written]);
            *written < bytes.len()
        });
        growing.run(&["push"]);
    }
    whole.run(&["push"]);
    assert_eq!(everything(&gradual), everything(&at_once));
    second.run(&["push"]);
    assert_eq!(everything(&gradual), everything(&at_once));
    assert_eq!(gradual.by("harness", "requests"), json!({"claude": 21, "codex": 15, "copilot": 10}));
}

#[test]
fn a_codex_fork_does_not_send_the_history_that_a_rule_keeps_back() {
    let line = |day: u8, kind: &str, payload: Value| {
        format!(
            "{}\n",
            json!({"timestamp": format!("2026-03-{day:02}T12:00:00Z"), "type": kind, "payload": payload})
        )
    };
    for rule in ["since = 2026-03-05", "[[workspace]]\ndirectories = ['~/personal']\nexclude = true"] {
        let server = Server::start();
        let laptop = Laptop::of(&server, &server.admin);
        let thread = |id: &str, day: u8, written: u8| {
            let at: jiff::Timestamp = format!("2026-03-{day:02}T12:00:00Z").parse().unwrap();
            let usage = |tokens| json!({"input_tokens": tokens, "output_tokens": 0});
            let info = json!({"last_token_usage": usage(day), "total_token_usage": usage(day + 1)});
            let events = [
                json!({"type": "task_started", "turn_id": id, "started_at": at.as_second()}),
                json!({"type": "token_count", "info": info}),
                json!({"type": "task_complete", "completed_at": at.as_second()}),
            ];
            let meta = json!({"id": id, "timestamp": at, "cwd": laptop.home().join(id)});
            [
                line(written, "session_meta", meta),
                events.map(|event| line(written, "event_msg", event)).concat(),
            ]
        };
        let [meta, own] = thread("shop", 9, 9);
        laptop.write(".codex/sessions/personal.jsonl", thread("personal", 1, 1).concat());
        laptop.write(".codex/sessions/shop.jsonl", [meta, thread("personal", 1, 9).concat(), own].concat());
        for (rules, sent) in [(rule, json!({"shop": 9})), ("", json!({"shop": 9, "personal": 1}))] {
            laptop.write(".config/tollbook/workspaces.toml", rules);
            laptop.run(&["push"]);
            assert_eq!(server.by("project", "total_tokens"), sent, "{rule}");
        }
    }
}
