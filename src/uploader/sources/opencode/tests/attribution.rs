//! Which command, skill and calls each request carries.

use serde_json::json;

use super::*;
use crate::protocol::ComponentKind::{Command, Mcp, Skill, Subagent, Tool};
use crate::uploader::sources::Source;

/// One request that makes these calls: tool, input and status.
fn call(database: &mut Database, session: &str, calls: &[(&str, serde_json::Value, &str)]) {
    let reply = database.start_reply(session);
    for (tool, input, status) in calls {
        database.tool(session, &reply, tool, input.clone(), status);
    }
    database.finish_step(session, &reply, Totals::one(1, 1));
    database.complete(session, &reply);
}

fn labels(collected: &Collected) -> Vec<(Option<&str>, Option<&str>)> {
    collected
        .requests()
        .iter()
        .map(|request| (request.command.as_deref(), request.skill.as_deref()))
        .collect()
}

#[test]
fn subagents_inherit_from_a_turn_that_is_still_running_or_was_reverted() {
    let mut laptop = Laptop::new(1);
    laptop.write("work/shop/.opencode/commands/ship.md", "Ship the release of $ARGUMENTS");
    let database = &mut laptop.database;
    let parent = database.session(None);
    database.turn(&parent, 1);
    let prompt = database.prompt(&parent, "Ship the release of June");
    call(database, &parent, &[("skill", json!({"name": "release"}), "completed")]);
    let caller = database.start_reply(&parent);
    database.tool(&parent, &caller, "skill", json!({"name": "too late"}), "completed");
    database.prompt(&parent, "queued");
    let child = database.session(Some(&parent));
    database.prompt(&child, "task");
    database.start_reply(&child);
    let grandchild = database.session(Some(&child));
    database.turn(&grandchild, 1);
    let expected = [(None, None), (Some("ship"), None), (Some("ship"), Some("release"))];
    assert_eq!(labels(laptop.read()), expected);
    assert_eq!(prompts(&laptop.collected), 2);

    laptop.database.revert(&parent, &prompt);
    assert_eq!(labels(&read(laptop.home.path())), expected);
}

#[test]
fn a_turn_outlasts_an_automatic_compaction_and_ends_at_the_next_prompt() {
    let mut laptop = Laptop::new(1);
    laptop.write(".claude/skills/tidy/SKILL.md", "---\nname: tidy\n---\r\nTidy the code,\r\ngently.\r\n");
    let database = &mut laptop.database;
    let session = database.session(None);
    for part in [
        json!({"type": "text", "text": "Tidy the code,\r\ngently.\n\nBase directory for this skill: /x"}),
        json!({"type": "compaction", "auto": true}),
        json!({"type": "text", "text": "Continue", "synthetic": true}),
        json!({"type": "text", "text": "Thanks"}),
    ] {
        database.prompt_of(&session, part);
        call(database, &session, &[]);
    }
    let tidy = (None, Some("tidy"));
    assert_eq!(labels(laptop.read()), [tidy, tidy, tidy, (None, None)]);
    assert_eq!((calls(&laptop.collected), prompts(&laptop.collected)), (vec![(Skill, "tidy", 1, 0)], 2));
}

#[test]
fn an_abort_is_a_row_without_tokens_sent_only_once_it_is_final() {
    let mut laptop = Laptop::new(1);
    let session = laptop.database.session(None);
    laptop.database.prompt_of(&session, json!({"type": "subtask", "command": "audit"}));
    let reply = laptop.database.start_reply(&session);
    laptop.database.tool(&session, &reply, "bash", json!({}), "error");
    assert!(laptop.read().requests().is_empty());
    laptop.database.complete(&session, &reply);
    laptop.database.fork(&laptop.database.export(&session));
    assert_eq!((laptop.read().totals(), prompts(&laptop.collected)), ((0, 0, 0), 1));
    assert_eq!(calls(&laptop.collected), [(Command, "audit", 1, 0), (Tool, "bash", 1, 1)]);
}

#[test]
fn names_that_the_model_made_up_stay_on_the_laptop() {
    let mut laptop = Laptop::new(1);
    laptop.write(".config/opencode/skills/guarded/SKILL.md", "x");
    laptop.database.model.1 = "/srv/PRIVATE-CANARY/coder.gguf".into();
    let session = laptop.database.session(None);
    call(
        &mut laptop.database,
        &session,
        &[
            ("skill", json!({"name": "PRIVATE-CANARY"}), "error"),
            ("skill", json!({"name": "guarded"}), "error"),
            ("skill", json!({"name": {"PRIVATE-CANARY": 1}}), "completed"),
            ("task", json!({"subagent_type": "PRIVATE-CANARY"}), "error"),
            ("task", json!({"subagent_type": "/srv/PRIVATE-CANARY"}), "completed"),
            ("cat PRIVATE-CANARY", json!({}), "error"),
            ("src/PRIVATE-CANARY.rs", json!({}), "error"),
            ("invalid", json!({"tool": "PRIVATE-CANARY"}), "completed"),
        ],
    );
    call(&mut laptop.database, &session, &[]);
    assert_eq!(
        calls(laptop.read()),
        [(Skill, "guarded", 1, 1), (Tool, "invalid", 3, 3), (Tool, "skill", 2, 1), (Tool, "task", 2, 1)]
    );
    assert!(!format!("{:?}", laptop.collected.requests()).contains("PRIVATE-CANARY"));
}

#[test]
fn a_tool_belongs_to_the_mcp_server_with_the_longest_prefix() {
    let mut laptop = Laptop::new(1);
    laptop.write(".config/opencode/opencode.jsonc", r#"{"mcp": {"team": {}, /* too */ "team.notes": {},},}"#);
    laptop.write(".config/opencode/tools/team.ts", "export const lunch = tool({})");
    let session = laptop.database.session(None);
    let tools = [
        ("team_notes_find", "error"),
        ("team_list", "completed"),
        ("team_lunch", "completed"),
        ("task", "completed"),
    ];
    call(
        &mut laptop.database,
        &session,
        &tools.map(|(tool, status)| (tool, json!({"subagent_type": "scout"}), status)),
    );
    assert_eq!(
        calls(laptop.read()),
        [
            (Subagent, "scout", 1, 0),
            (Mcp, "team", 1, 0),
            (Mcp, "team.notes", 1, 1),
            (Tool, "team_lunch", 1, 0)
        ]
    );
}

#[test]
fn an_alias_is_resolved_by_the_nearest_settings_and_bridged_requests_are_marked() {
    let mut laptop = Laptop::new(1);
    let settings = |models| json!({"provider": {"claude-code": {"models": models}}}).to_string();
    laptop.write(
        ".config/opencode/opencode.json",
        &settings(json!({"sonnet": {"id": "user"}, "opus": {"id": "big"}})),
    );
    laptop.write("work/opencode.json", &settings(json!({"sonnet": {"id": "project"}})));
    laptop.write("work/.git/HEAD", "");
    let session = laptop.database.session(None);
    for (provider, model) in [("claude-code", "sonnet"), ("claude-code", "opus"), ("gateway", "opus")] {
        laptop.database.model = (provider.into(), model.into());
        laptop.database.turn(&session, 1);
    }
    let mut readings = std::sync::Mutex::new(Vec::new());
    Opencode.read(&laptop.environment(), &laptop.collected.cursors, &readings).unwrap();
    let read = &readings.get_mut().unwrap()[0].sessions[0];
    let requests = Vec::from_iter(read.requests.iter().map(|row| row.request()));
    let models: Vec<_> =
        requests.iter().map(|request| (&*request.model, request.resolved_model.as_deref())).collect();
    assert_eq!(models, [("sonnet", Some("project")), ("opus", Some("big")), ("opus", None)]);
    assert_eq!(read.bridged.len(), 2);
    for (bridged, request) in read.bridged.iter().zip(&requests) {
        assert!(bridged.request_id == request.id && bridged.completed_at > Some(request.at));
    }
}

#[test]
fn a_prompt_that_a_fork_copied_before_it_was_answered_counts_once() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let session = database.session(None);
    database.prompt(&session, "Hello");
    let unanswered = database.export(&session);
    database.reply(&session, Totals::one(1, 1));
    let fork = database.fork(&unanswered);
    database.turn(&fork, 1);
    assert_eq!(prompts(laptop.read()), 2);
}
