use serde_json::{Value, json};

use crate::protocol::{Harness, ServiceTier};
use crate::uploader::sources::lines::testing::{self, Home};

const LOG: &str = ".claude/projects/-work-shop/one.jsonl";

fn line(kind: &str, second: u32, message: Value) -> Value {
    let timestamp = format!("2026-03-09T12:00:{second:02}Z");
    json!({"type": kind, "sessionId": "one", "timestamp": timestamp, "gitBranch": "main", "message": message})
}

fn prompt(second: u32, text: &str) -> Value {
    line("user", second, json!({"role": "user", "content": text}))
}

fn reply(second: u32, id: &str, input: u64, output: u64) -> Value {
    let usage = json!({"input_tokens": input, "output_tokens": output});
    line(
        "assistant",
        second,
        json!({"id": id, "model": "claude-x-20260101", "usage": usage, "stop_reason": "end_turn"}),
    )
}

fn call(second: u32, id: &str, tool: &str, input: Value) -> Value {
    let mut reply = reply(second, id, 1, 1);
    reply["message"]["content"] =
        json!([{"type": "tool_use", "id": format!("call-{id}"), "name": tool, "input": input}]);
    reply
}

fn total(model: &str, input: u64, output: u64) -> Value {
    json!({"type": "cost-state", "sessionId": "one", "startTime": 1_773_057_600_000_i64, "totalLinesAdded": 7,
           "modelUsage": {model: {"inputTokens": input, "outputTokens": output}}})
}

fn home(lines: &[Value]) -> Home {
    let home = Home::new(Harness::Claude);
    home.log(LOG, lines);
    home
}

#[test]
fn every_recording_is_read_exactly_and_without_its_content() {
    testing::assert_recordings_are_exact_and_content_free(Harness::Claude);
}

#[test]
fn reading_after_every_few_bytes_equals_one_read_at_the_end() {
    testing::assert_growing_logs_equal_whole_ones(Harness::Claude);
}

#[test]
fn deleting_any_file_neither_lowers_nor_raises_the_total() {
    testing::assert_deleting_a_file_never_raises_the_total(Harness::Claude);
}

#[test]
fn a_streamed_reply_counts_once_even_if_a_read_falls_between_its_lines() {
    let mut home = home(&[reply(1, "a", 20, 2), reply(2, "a", 20, 2)]);
    assert_eq!(home.read().totals(), (1, 20, 2));
    home.log(LOG, &[reply(3, "a", 20, 180), reply(4, "a", 0, 0)]);
    assert_eq!(home.read().totals(), (1, 20, 180));
}

#[test]
fn usage_stays_when_its_file_is_deleted_and_the_cursor_goes() {
    let mut home = home(&[reply(1, "a", 700, 70)]);
    home.log(".config/claude/projects/-work-shop/two.jsonl", &[reply(2, "b", 300, 30)]);
    assert_eq!(home.read().totals(), (2, 1000, 100));
    home.remove("one.jsonl");
    assert_eq!(home.read().totals(), (2, 1000, 100));
    assert!(home.collected.cursors.0.keys().all(|key| !key.contains("one")));
}

#[test]
fn cache_writes_keep_their_lifetimes_and_are_short_lived_without_a_split() {
    let (mut split, mut plain) = (reply(1, "a", 0, 0), reply(2, "b", 0, 0));
    plain["message"]["usage"] = json!({"cache_creation_input_tokens": 100_000, "cache_creation": null});
    split["message"]["usage"] = json!({"cache_creation_input_tokens": 100_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 60_000, "ephemeral_5m_input_tokens": 40_000}});
    let mut home = home(&[split, plain]);
    let written =
        home.read().requests().into_iter().map(|one| (one.tokens.cache_write_5m, one.tokens.cache_write_1h));
    assert_eq!(written.collect::<Vec<_>>(), [(40_000, 60_000), (100_000, 0)]);
}

#[test]
fn a_request_carries_its_command_and_skill_and_a_sub_agent_inherits_them() {
    let story = [
        "//: tool Read x1 tool Bash x2!",
        "//: mcp notes x1",
        "//: skill release-notes x1",
        "//release-notes: subagent scout x1",
        "scout//release-notes: tool Read x1 tool Bash x1",
        "scout//release-notes:",
        "//release-notes:",
        "/ship/: command ship x1 tool Bash x1",
        "/ship/:",
    ];
    assert_eq!(Home::recorded("claude-2.1.201-tools").story(), story);
}

#[test]
fn a_typed_skill_is_a_skill_and_built_ins_and_notifications_are_no_prompts() {
    let mut home = Home::recorded("claude-2.1.358-interactive");
    assert!(home.story().contains(&"//style: skill style x1".into()));
    assert!(home.collected.requests().iter().all(|request| request.command.is_none()));
    assert_eq!(home.collected.requests().iter().map(|request| request.prompts).sum::<u16>(), 5);
}

#[test]
fn a_fork_owns_only_what_it_spent_itself() {
    let mut home = Home::recorded("claude-2.1.358-mixed");
    let requests = home.read().requests();
    let owned = |session| requests.iter().filter(|request| request.session_id.ends_with(session)).count();
    assert_eq!(["2ed4", "f810", "ea18"].map(owned), [2, 2, 1]);
}

#[test]
fn fast_mode_searches_and_compactions_are_marked() {
    let mut home = Home::recorded("claude-2.1.358-fork-compact");
    let requests = home.read().requests();
    assert_eq!(requests.iter().filter(|request| request.service_tier == ServiceTier::Fast).count(), 1);
    assert_eq!(requests.iter().filter(|request| request.compaction).count(), 1);
    assert_eq!(requests.iter().map(|request| request.web_searches).sum::<u16>(), 2);
}

#[test]
fn a_total_that_a_deleted_parent_began_is_skipped_and_said_to_be() {
    let mut home = Home::recorded("claude-2.1.358-mixed");
    home.remove("7809fa47");
    assert!(home.read().requests().iter().all(|request| !request.from_total));
    assert_eq!(home.collected.skips.len(), 1);
}

#[test]
fn a_total_is_matched_to_its_replies_however_it_spells_the_model() {
    for model in ["claude-x", "claude-x[1m]", "us.anthropic.claude-x-20260101-v1:0", "claude-x@20260101"] {
        let mut home = home(&[reply(1, "a", 100, 10), total(model, 130, 13)]);
        assert_eq!(home.read().totals(), (2, 130, 13), "{model}");
        assert_eq!(home.collected.sessions["one"].lines_added, Some(7));
    }
    let mut home = home(&[reply(1, "a", 100, 10), total("my-alias", 130, 13)]);
    assert_eq!((home.read().totals(), home.collected.skips.len()), ((1, 100, 10), 1));
}

#[test]
fn a_session_open_in_two_terminals_counts_no_reply_twice() {
    let mut home = home(&[
        reply(1, "a", 100, 10),
        total("claude-x", 100, 10),
        prompt(2, "more"),
        reply(3, "b", 200, 20),
        total("claude-x", 100, 10),
        prompt(4, "more"),
        reply(5, "c", 400, 40),
        total("claude-x", 700, 70),
    ]);
    assert_eq!((home.read().totals(), home.collected.skips.len()), ((3, 700, 70), 1));
}

#[test]
fn a_broken_line_costs_only_itself_and_is_reported() {
    let mut home = home(&[reply(1, "a", 1, 1)]);
    home.append(LOG, "{\"parentUuid\":nonsense\n");
    home.append(LOG, format!("{}\n", reply(2, "b", 7, 7).to_string().replace(":7", ":\"many\"")));
    home.append(LOG, format!("{}\n", prompt(3, "cut HERE").to_string().replace("HERE", r"\ud83d")));
    home.log(LOG, &[reply(4, "c", 2, 2)]);
    assert_eq!(home.read().totals(), (2, 3, 3));
    assert!(home.collected.skips.values().next().unwrap().starts_with("2 line(s)"));
}

#[test]
fn spaces_in_the_json_change_nothing() {
    let mut spaced = Home::recorded("claude-2.1.201-tools");
    for (path, bytes) in spaced.remove(".jsonl") {
        let respace =
            |line| serde_json::to_string_pretty(&serde_json::from_str::<Value>(line).unwrap()).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        text.lines().for_each(|line| spaced.append(&path, respace(line).replace('\n', " ") + "\r\n"));
    }
    assert_eq!(spaced.read().requests(), Home::recorded("claude-2.1.201-tools").read().requests());
}

#[test]
fn paths_and_prose_in_place_of_names_stay_on_the_machine() {
    let mut home = home(&[
        prompt(1, "<command-message>x</command-message><command-name>/home/dev/secret</command-name>"),
        call(2, "a", "Skill", json!({"skill": "../secret plan"})),
        call(3, "b", "Agent", json!({"subagent_type": "find the secret"})),
        call(4, "c", "cat /secret", json!({})),
        prompt(5, "what does <command-name>/secret</command-name> mean?"),
        reply(6, "d", 1, 1),
    ]);
    assert_eq!(home.story(), ["//: tool Skill x1", "//: tool Agent x1", "//: tool unknown x1"]);
}

#[test]
fn a_skill_that_failed_to_load_is_charged_nothing() {
    let failure = json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call-a", "is_error": true}]});
    let mut home = home(&[call(1, "a", "Skill", json!({"skill": "nope"}))]);
    home.read();
    home.log(LOG, &[line("user", 2, failure), reply(3, "b", 1, 1)]);
    assert_eq!(home.story(), ["//: skill nope x1!"]);
}

#[test]
fn a_cloud_shows_in_the_provider() {
    let mut home =
        home(&[reply(1, "msg_bdrk_1", 1, 1), reply(2, "msg_vrtx_1", 1, 1), reply(3, "msg_1", 1, 1)]);
    let providers: Vec<_> = home.read().requests().iter().map(|request| request.provider.clone()).collect();
    assert_eq!(providers, ["amazon-bedrock", "google-vertex", "anthropic"]);
}

#[test]
fn replies_with_an_empty_id_are_told_apart_by_the_next_one() {
    for (empty, other) in [("", "requestId"), (" ", "requestId"), ("", "uuid")] {
        let mut replies = [reply(1, empty, 10, 1), reply(2, empty, 20, 2)];
        for (index, reply) in replies.iter_mut().enumerate() {
            reply["requestId"] = json!(empty);
            reply[other] = json!(format!("id-{index}"));
        }
        assert_eq!(home(&replies).read().totals(), (2, 30, 3));
    }
}
