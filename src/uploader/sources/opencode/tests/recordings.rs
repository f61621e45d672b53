//! Homes that the real OpenCode wrote, against what a mock provider billed.

use serde_json::Value;

use super::*;
use crate::protocol::ComponentKind::{Command, Mcp, Skill, Subagent, Tool};

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

/// Reads a copy, moved out of the home folder that it was recorded in.
fn read_recording(name: &str) -> Collected {
    let (original, copy) = (Path::new(RECORDINGS).join(name).join("home"), tempfile::tempdir().unwrap());
    for entry in walkdir::WalkDir::new(&original).min_depth(1).into_iter().map(Result::unwrap) {
        let target = copy.path().join(entry.path().strip_prefix(&original).unwrap());
        if entry.file_type().is_dir() {
            std::fs::create_dir(target).unwrap();
        } else {
            std::fs::write(target, std::fs::read(entry.path()).unwrap()).unwrap();
        }
    }
    let connection = rusqlite::Connection::open(copy.path().join(database::PATH)).unwrap();
    connection
        .execute("UPDATE session SET directory = replace(directory, '/home/dev', ?1)", [copy.path().to_str()])
        .unwrap();
    read(copy.path())
}

#[test]
fn every_recording_is_read_exactly_and_without_its_content() {
    let names = Path::new(RECORDINGS)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.filter(|name| name.starts_with("opencode-")).collect();
    assert!(!names.is_empty());
    for name in names {
        let expected = std::fs::read(Path::new(RECORDINGS).join(&name).join("expected.json")).unwrap();
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        let expected = expected["recoverable"].as_object().unwrap().iter().map(|(model, counts)| {
            let [requests, input, cache_read, cache_write, output, reasoning] =
                ["requests", "input", "cache_read", "cache_write", "output", "reasoning"]
                    .map(|key| counts[key].as_u64().unwrap());
            (model.clone(), Totals { requests, input, cache_read, cache_write, output, reasoning })
        });
        let collected = read_recording(&name);
        assert_eq!(by_model(&collected), expected.collect(), "{name}");
        assert_eq!(collected.skips, BTreeMap::new(), "{name}");
        let sent = format!("{:?} {:?}", collected.requests(), collected.sessions);
        assert!(!sent.contains("PRIVATE-CANARY") && !sent.contains("/work"), "{name}");
    }
}

#[test]
fn recorded_components_are_counted_and_costed() {
    let collected = read_recording("opencode-1.19.5-components");
    assert_eq!(
        calls(&collected),
        [
            (Subagent, "scout", 2, 0),
            (Subagent, "team/digger", 1, 0),
            (Command, "explain", 1, 0),
            (Command, "ops/audit", 1, 0),
            (Skill, "release", 1, 0),
            (Skill, "tidy", 1, 0),
            (Mcp, "team.notes", 1, 0),
            (Tool, "bash", 1, 0),
        ]
    );
    let billed: Vec<_> =
        collected.requests().into_iter().filter(|request| request.tokens.total() > 0).collect();
    let labels: Vec<_> =
        billed.iter().filter_map(|request| request.command.as_deref().or(request.skill.as_deref())).collect();
    assert_eq!(labels, ["release", "tidy", "tidy", "explain", "ops/audit", "ops/audit"]);
    assert_eq!(prompts(&collected), 6);
}

#[test]
fn what_recorded_forks_copied_counts_once() {
    let collected = read_recording("opencode-1.19.5-fork");
    assert_eq!(calls(&collected), [(Subagent, "scout", 1, 0), (Tool, "bash", 1, 0)]);
    assert_eq!(prompts(&collected), 7);
}

#[test]
fn compactions_are_marked_and_are_not_prompts() {
    let collected = read_recording("opencode-1.19.5-errors-compaction");
    assert_eq!(collected.requests().iter().filter(|request| request.compaction).count(), 2);
    assert_eq!(prompts(&collected), 7);
}
