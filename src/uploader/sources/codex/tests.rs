use jiff::Timestamp;
use serde_json::{Value, json};

use super::usage::Record;
use crate::protocol::{Harness, ServiceTier, Tokens};
use crate::uploader::sources::lines::testing::{self, Home};

const PARENT: &str = ".codex/sessions/2026/03/09/rollout-2-parent.jsonl";
const CHILD: &str = ".codex/sessions/2026/03/09/rollout-1-child.jsonl";

fn line(second: u32, kind: &str, payload: Value) -> Value {
    json!({"timestamp": format!("2026-03-09T12:00:{second:02}Z"), "type": kind, "payload": payload})
}

fn usage((input, output): (u64, u64)) -> Value {
    json!({"input_tokens": input, "output_tokens": output})
}

fn count(second: u32, last: (u64, u64), total: (u64, u64)) -> Value {
    let info = json!({"last_token_usage": usage(last), "total_token_usage": usage(total)});
    line(second, "event_msg", json!({"type": "token_count", "info": info}))
}

fn home(lines: &[Value]) -> Home {
    let home = Home::new(Harness::Codex);
    home.log(PARENT, &[line(0, "session_meta", json!({"id": "parent"}))]);
    home.log(PARENT, lines);
    home
}

#[test]
fn every_recording_is_read_exactly_and_without_its_content() {
    testing::assert_recordings_are_exact_and_content_free(Harness::Codex);
}

#[test]
fn reading_after_every_few_bytes_equals_one_read_at_the_end() {
    testing::assert_growing_logs_equal_whole_ones(Harness::Codex);
}

#[test]
fn deleting_any_file_neither_lowers_nor_raises_the_total() {
    testing::assert_deleting_a_file_never_raises_the_total(Harness::Codex);
}

#[test]
fn a_sub_agent_that_replays_its_parent_owns_only_its_own_request() {
    let spawned =
        json!({"id": "child", "source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}});
    for meta in [json!({"id": "child", "forked_from_id": "parent"}), spawned] {
        let counts =
            |first, second| [count(first, (1000, 100), (1000, 100)), count(second, (2000, 200), (3000, 300))];
        let mut home = home(&counts(1, 2));
        home.log(CHILD, &[line(9, "session_meta", meta)]);
        home.log(CHILD, &counts(9, 9));
        home.log(CHILD, &[count(9, (400, 40), (3400, 340))]);
        assert_eq!(home.read().totals(), (3, 3400, 340));
        let requests = home.collected.requests();
        let owners: Vec<_> =
            requests.iter().map(|one| (one.session_id.as_str(), one.at.as_second() % 60)).collect();
        assert_eq!(owners, [("parent", 1), ("parent", 2), ("child", 9)]);
        assert_eq!([&requests[0].agent, &requests[1].agent], [&None, &None]);
    }
}

#[test]
fn repeated_and_empty_counts_add_nothing() {
    let repeated = |second| count(second, (900, 60), (900, 60));
    let empty = line(1, "event_msg", json!({"type": "token_count", "info": null}));
    let mut home = home(&[empty, repeated(2), repeated(4), repeated(6), count(8, (600, 40), (1500, 100))]);
    assert_eq!((home.read().totals(), home.collected.skips.len()), ((2, 1500, 100), 0));
}

#[test]
fn cached_and_reasoning_tokens_are_parts_of_input_and_output() {
    let usage = json!({"input_tokens": 10_000, "cached_input_tokens": 6000, "cache_write_input_tokens": 1000,
                       "output_tokens": 500, "reasoning_output_tokens": 200});
    let mut home = home(&[line(1, "token_usage_record", json!({"response_id": "a", "usage": usage}))]);
    let request = home.read().requests()[0];
    let tokens = Tokens {
        uncached_input: 3000,
        cache_read: 6000,
        cache_write_5m: 1000,
        cache_write_1h: 0,
        output: 500,
        reasoning: 200,
    };
    assert_eq!((request.tokens, request.model_unknown), (tokens, true));
}

#[test]
fn a_thread_resumed_by_another_release_counts_each_request_once() {
    let record = line(2, "token_usage_record", json!({"response_id": "a", "usage": usage((20, 2))}));
    let mut home =
        home(&[count(1, (10, 1), (10, 1)), record, count(3, (20, 2), (30, 3)), count(4, (40, 4), (70, 7))]);
    assert_eq!(home.read().totals(), (3, 70, 7));
}

#[test]
fn a_rollout_that_is_archived_compressed_and_resumed_is_not_read_twice() {
    let mut home = home(&[count(1, (10, 1), (10, 1))]);
    home.read();
    let (_, bytes) = home.remove("parent").remove(0);
    home.append(
        ".codex/archived_sessions/rollout-2-parent.jsonl.zst",
        zstd::encode_all(&bytes[..], 1).unwrap(),
    );
    home.read();
    home.remove("parent");
    home.append(PARENT, bytes);
    home.log(PARENT, &[count(2, (20, 2), (30, 3))]);
    assert_eq!((home.read().totals(), home.collected.handed_over), ((2, 30, 3), 2));
}

#[test]
fn an_unreadable_file_costs_only_itself_until_it_is_mended() {
    let mut home = home(&[count(1, (10, 1), (10, 1))]);
    home.append(".codex/archived_sessions/rollout-0-broken.jsonl.zst", "not compressed");
    assert_eq!((home.read().totals(), home.collected.skips.len()), ((1, 10, 1), 1));
    home.remove("broken");
    assert_eq!(home.read().skips.len(), 0);
}

#[test]
fn scripted_calls_are_counted_and_sub_agents_inherit_the_skill() {
    let story = [
        "//release-notes: skill release-notes x1 tool exec_command x2!",
        "//release-notes: mcp notes x1",
        "//release-notes: subagent scout x1",
        "//release-notes: tool wait_agent x1",
        "scout//release-notes: tool exec_command x1",
        "scout//release-notes:",
        "//release-notes: subagent default x1",
        "//release-notes: tool wait_agent x1",
        "default//release-notes:",
        "//release-notes:",
        "//: skill style x1",
        "//style: tool web_search x1",
    ];
    assert_eq!(Home::recorded("codex-0.177.4-tools").story(), story);
}

#[test]
fn a_replay_lends_the_original_neither_its_agent_nor_more_calls() {
    let story = Home::recorded("codex-0.139.0-legacy").story();
    let first =
        ["//release-notes: skill release-notes x1 tool exec_command x2!", "//release-notes: mcp notes x1"];
    assert_eq!(story[..2], first);
    assert_eq!(story.iter().filter(|told| told.starts_with("default/")).count(), 3);
}

#[test]
fn reviews_and_side_questions_are_commands() {
    let story = Home::recorded("codex-0.177.4-interactive").story();
    assert_eq!(story[1..], ["/review/: command review x1", "/side/: command side x1"]);
}

#[test]
fn the_tier_and_compactions_are_marked() {
    let mut home = Home::recorded("codex-0.177.4-fork-compact");
    let requests = home.read().requests();
    assert_eq!(requests.iter().filter(|request| request.service_tier == ServiceTier::Priority).count(), 3);
    assert_eq!(requests.iter().filter(|request| request.compaction).count(), 2);
}

#[test]
fn only_reading_a_skill_in_a_skills_folder_loads_it() {
    let commands = [
        ("sed -n '1,200p' ~/.codex/skills/.system/style/SKILL.md", Some("style")),
        (r"Get-Content C:\dev\skills\style\SKILL.md", Some("style")),
        ("cat > skills/style/SKILL.md", None),
        ("cat notes; git add skills/style/SKILL.md", None),
        ("cat /home/dev/secret/SKILL.md", None),
        ("pwd\ncat skills/a/SKILL.md", Some("a")),
        ("cat notes\nrm skills/a/SKILL.md", None),
        (r"type C:\new\skills\next\SKILL.md", Some("next")),
        ("rg -g SKILL.md; /bin/cat 'skills/a/SKILL.md'", Some("a")),
        ("cat skills/a/SKILL.md skills/b/SKILL.md skills/a/SKILL.md", Some("a b")),
    ];
    for (command, skill) in commands {
        for written in [json!(["bash", "-lc", command]), json!(json!({"cmd": command}).to_string())] {
            let read = super::skills::read_by(Some(&serde_json::value::to_raw_value(&written).unwrap()));
            assert_eq!(read.join(" "), skill.unwrap_or_default(), "{written}");
        }
    }
}

#[test]
fn a_password_in_the_remote_is_not_kept() {
    let mut home = Home::new(Harness::Codex);
    let git = json!({"repository_url": "https://dev:secret@example.com/acme/shop.git"});
    home.log(PARENT, &[line(0, "session_meta", json!({"id": "parent", "git": git}))]);
    let kept: Vec<u8> = home.read().cursors.0.values().flatten().copied().collect();
    assert!(String::from_utf8_lossy(&kept).contains("https://example.com/acme/shop.git"));
    assert!(!String::from_utf8_lossy(&kept).contains("secret"));
}

#[test]
fn usage_without_the_records_that_its_release_writes_is_counted_or_reported() {
    for (descent, totals, skips) in [
        (json!({}), (2, 30, 3), 0),
        (json!({"forked_from_id": "parent"}), (0, 0, 0), 1),
        (json!({"parent_thread_id": "parent"}), (0, 0, 0), 1),
        (json!({"history_base": {}}), (0, 0, 0), 1),
    ] {
        let (mut home, mut meta) = (Home::new(Harness::Codex), descent);
        (meta["id"], meta["cli_version"]) = (json!("child"), json!("0.177.4"));
        let turn = line(1, "event_msg", json!({"type": "task_started", "turn_id": "own"}));
        home.log(CHILD, &[line(0, "session_meta", meta), turn]);
        home.log(CHILD, &[count(2, (10, 1), (10, 1)), count(3, (20, 2), (30, 3))]);
        assert_eq!((home.read().totals(), home.collected.skips.len()), (totals, skips));
    }
}

#[test]
fn a_line_cut_anywhere_is_reported_or_right_and_takes_nothing_from_the_next() {
    let written = |kind: &str, payload: String| {
        format!(r#"{{"timestamp":"2026-03-09T12:00:01Z","type":"{kind}","payload":{{{payload}}}}}"#)
    };
    let record = |id, tokens| {
        written("token_usage_record", format!(r#""response_id":"{id}","usage":{}"#, usage(tokens)))
    };
    let count = |last, total| {
        let info = format!(r#""total_token_usage":{},"last_token_usage":{}"#, usage(total), usage(last));
        written("event_msg", format!(r#""type":"token_count","info":{{{info}}}"#))
    };
    for (torn, next) in
        [(record("a", (10, 1)), record("b", (20, 2))), (count((10, 1), (10, 1)), count((20, 2), (30, 3)))]
    {
        for (length, ending) in (1..torn.len()).flat_map(|length| [(length, "\n"), (length, "")]) {
            let mut home = home(&[]);
            home.append(PARENT, format!("{}{ending}{next}\n", &torn[..length]));
            let outcome = (home.read().totals(), home.collected.skips.len());
            let expected = if ending.is_empty() { (0, 0, 0) } else { (1, 20, 2) };
            assert!([(expected, 1), ((2, 30, 3), 0)].contains(&outcome), "{} {outcome:?}", &torn[..length]);
        }
    }
}

#[test]
fn counts_and_names_are_read_as_a_json_parser_reads_them_however_they_are_spelt() {
    let usual = r#"{"input_tokens":50,"cached_input_tokens":20,"cache_write_input_tokens":7,"output_tokens":9,"reasoning_output_tokens":4,"total_tokens":59}"#;
    let numbers = ["0", "18446744073709551615", "18446744073709551616", "-1", "1.5", "1e3", "null", " 3", ""];
    let mut spellings = vec![
        usual.replace(r#""cache_write_input_tokens":7,"#, ""),
        usual
            .replace(r#""cache_write_input_tokens":7,"#, "")
            .replace('}', r#","cache_write_input_tokens":7}"#),
        usual.replace(',', ", "),
    ];
    for value in [":50", ":20", ":7", ":9", ":4"] {
        spellings.extend(numbers.map(|number| usual.replace(value, &format!(":{number}"))));
    }
    for (spelt, id) in spellings.iter().zip([r#""ab""#, r#""a\u0062""#, r#" "ab""#].into_iter().cycle()) {
        let line = format!(r#"{{"payload":{{"response_id":{id},"usage":{spelt}}}}}"#);
        let record = Record::parse(line.as_bytes()).ok();
        assert!(record.as_ref().is_none_or(|record| record.response_id.as_deref() == Some("ab")));
        assert_eq!(record.map(|record| record.usage), serde_json::from_str(spelt).ok(), "{spelt}");
    }
    let nested = r#""route":{"model":"router","response_id":"other","usage":{"percent":3}}"#;
    let fields = [r#""response_id":"ab""#, r#""model":"m""#, &format!(r#""usage":{usual}"#), nested];
    for seed in 0..60 {
        let mut fields = fields;
        fastrand::Rng::with_seed(seed).shuffle(&mut fields);
        let line = format!(r#"{{"payload":{{{}}}}}"#, fields.join(","));
        let Record { response_id, model, usage, .. } = Record::parse(line.as_bytes()).unwrap();
        assert_eq!(
            (response_id.as_deref(), model.as_deref(), usage.counts()),
            (Some("ab"), Some("m"), [50, 20, 9])
        );
    }
}

#[test]
fn usage_under_names_that_are_not_known_is_reported_and_never_zero() {
    for renamed in [json!({"prompt": 10, "output_tokens": 1}), json!({"input_tokens": 10, "completion": 1})] {
        let info = json!({"last_token_usage": renamed, "total_token_usage": renamed});
        for unknown in [
            line(1, "token_usage_record", json!({"response_id": "a", "usage": renamed})),
            line(1, "event_msg", json!({"type": "token_count", "info": info})),
        ] {
            let mut home = home(&[unknown]);
            assert_eq!((home.read().totals(), home.collected.skips.len()), ((0, 0, 0), 1));
        }
    }
}

#[test]
fn a_command_fails_by_its_header_and_not_by_what_it_prints() {
    let outputs = [
        ("Process exited with code 2\nOutput:\n", "tool shell x1!"),
        ("Exit code: 0\nOutput:\nExit code: 1", "tool shell x1"),
        ("The build ended with Exit code: 1", "tool shell x1"),
    ];
    for (output, told) in outputs {
        let call = json!({"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "c"});
        let answer = json!({"type": "function_call_output", "call_id": "c", "output": output});
        let lines =
            [line(1, "response_item", call), line(2, "response_item", answer), count(3, (9, 1), (9, 1))];
        assert_eq!(home(&lines).story(), [format!("//: {told}")]);
    }
}

#[test]
fn without_its_ancestors_a_fork_gives_each_copied_request_back_to_its_thread_and_its_turn() {
    let noon = "2026-03-09T12:00:00Z".parse::<Timestamp>().unwrap().as_second();
    let meta = |id: &str, second: u32| {
        let at = format!("2026-03-09T12:00:{second:02}Z");
        line(50, "session_meta", json!({"id": id, "timestamp": at, "model_provider": id}))
    };
    let turn = |second: i64, written, total| {
        let event = |kind, time: &str, at| {
            line(written, "event_msg", json!({"type": kind, "turn_id": second.to_string(), time: noon + at}))
        };
        [
            event("task_started", "started_at", second),
            count(written, (1, 1), (total, total)),
            count(written, (1, 1), (total + 1, total + 1)),
            event("task_complete", "completed_at", second + 2),
        ]
    };
    let metas = [meta("child", 50), meta("parent", 20), meta("root", 0)];
    let lines =
        [&metas[..], &turn(5, 50, 1), &turn(25, 50, 3)[..3], &turn(35, 50, 5), &turn(55, 56, 7)].concat();
    let (mut whole, mut grown) = (Home::new(Harness::Codex), Home::new(Harness::Codex));
    for line in lines {
        whole.log(CHILD, std::slice::from_ref(&line));
        grown.log(CHILD, &[line]);
        grown.read();
    }
    let requests = whole.read().requests();
    let owners = Vec::from_iter(requests.iter().map(|one| (&*one.session_id, one.at.as_second() - noon)));
    let turns = [("root", 8), ("parent", 36), ("parent", 38), ("child", 56)];
    assert_eq!(owners, turns.map(|turn| [turn; 2]).concat());
    assert!(requests.iter().all(|request| request.provider == request.session_id));
    assert_eq!(grown.collected.requests(), requests);
}
