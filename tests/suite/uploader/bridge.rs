//! A request that OpenCode had Claude Code run counts once.

use serde_json::{Value, json};

use super::{preview, recording};
use crate::support::{Laptop, Server};

const RECORDING: &str = "bridge-1.19.5-claude-code";
const CLAUDE: &str = ".claude";
const OPENCODE: &str = ".local/share";

fn add(laptop: &Laptop, half: &str) {
    let recorded = Laptop::offline();
    recorded.copy_from(recording(RECORDING).join("home"));
    std::fs::create_dir_all(laptop.home().join(".local")).unwrap();
    std::fs::rename(recorded.home().join(half), laptop.home().join(half)).unwrap();
}

#[track_caller]
fn assert_counted_once(server: &Server) {
    let expected = std::fs::read(recording(RECORDING).join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for (field, recorded) in
        [("requests", "requests"), ("output_tokens", "output"), ("reasoning_tokens", "reasoning")]
    {
        let models = expected["recoverable"].as_object().unwrap();
        let wanted =
            Value::from_iter(models.iter().map(|(model, counts)| (model.clone(), counts[recorded].clone())));
        assert_eq!(server.by("recorded_model", field), wanted, "{field}");
    }
    // Five pairs and a plain session are OpenCode's; two titles and a plain session are Claude's.
    assert_eq!(server.by("harness", "requests"), json!({"opencode": 6, "claude": 3}));
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn the_halves_pair_in_either_order_even_if_the_first_is_deleted_before_the_second_appears() {
    for [first, second] in [[CLAUDE, OPENCODE], [OPENCODE, CLAUDE]] {
        let server = Server::start();
        let laptop = Laptop::of(&server, &server.admin);
        add(&laptop, first);
        laptop.run(&["push"]);
        std::fs::remove_dir_all(laptop.home().join(first)).unwrap();
        add(&laptop, second);
        laptop.run(&["push"]);
        assert_counted_once(&server);

        add(&laptop, first);
        assert!(laptop.run(&["push", "--full"]).contains("0 new, 0 corrected"));
        let copy = Laptop::of(&server, &server.admin);
        add(&copy, first);
        copy.run(&["push"]);
        assert_counted_once(&server);
    }
}

#[test]
fn a_pair_has_claudes_usage_and_opencodes_attribution() {
    let requests_of = |halves: &[&str]| {
        let laptop = Laptop::offline();
        halves.iter().for_each(|half| add(&laptop, half));
        preview(&laptop)[0]["requests"].as_array().unwrap().clone()
    };
    let (claude, opencode, both) =
        (requests_of(&[CLAUDE]), requests_of(&[OPENCODE]), requests_of(&[CLAUDE, OPENCODE]));
    let pairs: Vec<_> = both.iter().filter(|request| request["replaces"].is_string()).collect();
    assert_eq!((pairs.len(), both.len()), (5, claude.len() + opencode.len() - 5));
    for pair in pairs {
        for (half, key, fields) in [
            (&claude, "id", &["provider", "model", "tokens"][..]),
            (&opencode, "replaces", &["session_id", "agent", "command", "skill", "prompts", "calls"]),
        ] {
            let half = half.iter().find(|request| request["id"] == pair[key]).unwrap();
            fields.iter().for_each(|field| assert_eq!(pair[field], half[field], "{field}"));
        }
    }
}

#[test]
fn equal_tokens_at_another_time_are_another_request() {
    let laptop = Laptop::offline();
    add(&laptop, OPENCODE);
    add(&laptop, CLAUDE);
    for entry in walkdir::WalkDir::new(laptop.home().join(CLAUDE)).into_iter().map(Result::unwrap) {
        if let Ok(text) = std::fs::read_to_string(entry.path()) {
            std::fs::write(entry.path(), text.replace("\"timestamp\":\"2027-", "\"timestamp\":\"2026-"))
                .unwrap();
        }
    }
    let batch = preview(&laptop).remove(0);
    let mut moved = batch["requests"].as_array().unwrap().clone();
    moved.retain(|request| request["at"].as_str().unwrap().starts_with("2026-"));
    assert!(moved.len() >= 5 && moved.iter().all(|request| request["replaces"].is_null()));
}
