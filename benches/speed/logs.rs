//! The uploader on Claude Code's and Codex's logs.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tollbook::protocol::Batch;

use crate::generate::{self, Totals};
use crate::measure::{compare, compare_memory, figure, heading, median, milliseconds, run_once, time};
use crate::support::{Laptop, Server, isolated, succeed};

const BYTES: u64 = 1 << 30;
const FILES: usize = 10_000;

type Generator = fn(&Path, u64, u64) -> Totals;

pub fn run(seed: u64, ccusage: Option<&Path>) {
    heading("1 GiB of logs");
    for (harness, generate) in [("claude", generate::claude as Generator), ("codex", generate::codex)] {
        let laptop = Laptop::offline();
        let expected = generate(laptop.home(), seed, BYTES);
        // Or writing the logs back to disk takes a core from whichever is timed first.
        succeed(&mut isolated("sync", laptop.home()));
        let mut dry_run = laptop.command(&["push", "--dry-run"]);
        assert_eq!(output_tokens(&succeed(&mut dry_run)), expected.output);
        let (ours, our_memory) = time_and_memory(&dry_run);
        let work = format!(
            "`push --dry-run`, {harness}, {} requests in {} files",
            expected.requests, expected.files
        );
        let Some(program) = ccusage else {
            figure(&work, format_args!("{}, {our_memory:.0} MiB", milliseconds(ours)));
            continue;
        };
        let mut daily = isolated(program, laptop.home());
        let report = succeed(daily.args([harness, "daily", "--json", "--offline"]));
        assert!(report.contains("models"), "ccusage found nothing: {report}");
        let (theirs, their_memory) = time_and_memory(&daily);
        compare(&work, ours, "ccusage", theirs);
        compare_memory("Its memory", our_memory, "ccusage", their_memory);
    }
    unchanged_files();
}

/// The median time, and the last run's memory.
fn time_and_memory(command: &Command) -> (Duration, f64) {
    let mut memory = 0.0;
    let took = median(|| {
        let took;
        (took, memory) = run_once(command);
        took
    });
    (took, memory)
}

/// A request that is sent again has been corrected, so its last record counts.
fn output_tokens(batches: &str) -> u64 {
    let requests = batches.lines().flat_map(|line| serde_json::from_str::<Batch>(line).unwrap().requests);
    let latest: std::collections::HashMap<_, _> =
        requests.map(|request| (request.id, request.tokens.output)).collect();
    latest.values().sum()
}

fn unchanged_files() {
    let server = Server::start();
    let laptop = Laptop::of(&server, &server.admin);
    for file in 0..FILES {
        let line = serde_json::json!({
            "type": "assistant", "sessionId": format!("session-{file}"), "timestamp": "2026-12-01T10:00:00Z",
            "cwd": laptop.home().join(format!("work/{}", file % 50)),
            "message": { "id": format!("msg_{file}"), "model": "claude-sonnet-4-5", "usage": { "input_tokens": 1, "output_tokens": 1 } },
        });
        laptop
            .write(format!(".claude/projects/work-{}/session-{file}.jsonl", file % 50), format!("{line}\n"));
    }
    let ours = median(|| time(|| drop(laptop.run(&["push"]))));
    assert_eq!(server.totals("")["requests"], FILES);
    let find =
        median(|| time(|| drop(succeed(isolated("find", laptop.home()).args([".claude", "-size", "+1G"])))));
    compare(&format!("A push with {FILES} unchanged files"), ours, "`find` to stat them", find);
}
