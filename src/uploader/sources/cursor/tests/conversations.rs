use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::uploader::environment::Environment;
use crate::uploader::sources::cursor::{Cursor, editor, workspace};
use crate::uploader::sources::testing::Collected;

fn write(home: &TempDir, path: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = home.path().join(".cursor/projects/home-dev-shop/agent-transcripts").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

fn transcript() -> String {
    let prompt = |time: &str| {
        let text =
            format!("<timestamp>Wednesday, Sep 16, 2026, {time} (UTC-4)</timestamp>\n<user_query>PRIVATE");
        json!({"role": "user", "message": {"content": [{"type": "text", "text": text}]}})
    };
    let call = |name: &str, input: Value| json!({"role": "assistant", "message": {"content": [{"type": "tool_use", "name": name, "input": input}]}});
    let lines = [
        prompt("3:37 PM"),
        call("Read", json!({"path": "PRIVATE"})),
        call("Read", json!({"path": "PRIVATE"})),
        call("functions.ApplyPatch", json!("PRIVATE")),
        json!({"type": "turn_ended", "status": "error", "error": "PRIVATE"}),
        prompt("4:00 PM"),
        call("CallMcpTool", json!({"server": "user-linear", "toolName": "PRIVATE"})),
        call("Task", json!({"subagent_type": "explore", "prompt": "PRIVATE"})),
        call("cat /PRIVATE", json!({})),
    ];
    lines.map(|line| format!("{line}\n")).concat()
}

fn editor_database(environment: &Environment) -> Connection {
    let folder = editor::folder(environment);
    fs::create_dir_all(&folder).unwrap();
    let database = Connection::open(folder.join(editor::DATABASE)).unwrap();
    database
        .execute_batch("CREATE TABLE cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")
        .unwrap();
    database
}

fn put(database: &Connection, key: &str, value: Value) {
    database.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", [key, &value.to_string()]).unwrap();
}

fn conversation(turns: usize) -> Value {
    let messages: Vec<_> = (0..2 * turns).map(|index| json!({"type": 1 + index % 2})).collect();
    json!({
        "name": "PRIVATE", "createdAt": 1_789_587_000_000_i64, "fullConversationHeadersOnly": messages,
        "promptTokenBreakdown": {"totalUsedTokens": 30_000},
    })
}

/// A line for each row: its session, time, prompts and calls.
fn rows(collected: &Collected) -> Vec<String> {
    let rows = collected.requests().into_iter().map(|row| {
        let calls = row.calls.iter().map(|call| format!(" {}:{}x{}", call.kind, call.name, call.count));
        format!("{} {} {}{}", row.session_id, row.at.strftime("%R"), row.prompts, calls.collect::<String>())
    });
    rows.collect()
}

const TURNS: [&str; 2] =
    ["a 19:37 1 tool:Readx2 tool:ApplyPatchx1", "a 20:00 1 mcp:linearx1 subagent:explorex1 tool:unknownx1"];

#[test]
fn a_transcript_gives_turns_and_tool_names_and_neither_tokens_nor_content() {
    let home = TempDir::new().unwrap();
    write(&home, "a/a.jsonl", transcript());
    write(&home, "a.txt", "user:\nan older copy\n[Tool call] Shell\n");
    let collected = Collected::from(&Cursor, &Environment::at(home.path()));
    assert_eq!(rows(&collected), TURNS);
    assert_eq!(collected.totals(), (0, 0, 0));
    assert_eq!(collected.sessions["a"].started_at, collected.requests()[0].at);
    let sent = json!([collected.sessions, collected.requests()]).to_string();
    assert!(!sent.contains("PRIVATE") && !sent.contains("home-dev"), "{sent}");
}

#[test]
fn reading_after_every_few_bytes_gives_what_one_read_gives() {
    let (text, mut random) = (transcript(), fastrand::Rng::with_seed(5));
    for _ in 0..10 {
        let (home, mut collected, mut length) = (TempDir::new().unwrap(), Collected::default(), 0);
        while length < text.len() {
            length = text.len().min(length + random.usize(1..150));
            write(&home, "a/a.jsonl", &text[..length]);
            collected.read(&Cursor, &Environment::at(home.path())).unwrap();
        }
        assert_eq!(rows(&collected), TURNS);
        assert!(collected.skips.is_empty());
    }
}

#[test]
fn sub_agents_and_plain_text_transcripts_are_read_and_a_bad_line_costs_only_itself() {
    let home = TempDir::new().unwrap();
    write(&home, "old.txt", "user:\nPRIVATE\n\nassistant:\n[Tool call] Shell\n  command: PRIVATE\n");
    write(&home, "old/subagents/child.jsonl", format!("{{broken\n{}", transcript()));
    let collected = Collected::from(&Cursor, &Environment::at(home.path()));
    let rows = rows(&collected);
    assert_eq!(rows[0], "child 19:37 0 tool:Readx2 tool:ApplyPatchx1");
    assert!(rows.iter().any(|row| row.starts_with("old") && row.ends_with(" 1 tool:Shellx1")), "{rows:?}");
    assert_eq!(collected.sessions["child"].parent_id.as_deref(), Some("old"));
    assert!(collected.skips["child"].starts_with("1 line"));
}

#[test]
fn the_editor_shows_activity_but_neither_its_zeros_nor_its_context_gauge_become_tokens() {
    let home = TempDir::new().unwrap();
    let environment = Environment::at(home.path());
    let database = editor_database(&environment);
    put(&database, "composerData:a", conversation(4));
    put(&database, "bubbleId:a:1", json!({"type": 2, "tokenCount": {"inputTokens": 0, "outputTokens": 0}}));
    put(&database, "composerData:draft", conversation(0));
    put(&database, "composerData:odd", json!({"conversation": "PRIVATE"}));

    let mut collected = Collected::from(&Cursor, &environment);
    assert_eq!(rows(&collected), ["a 19:30 1"; 4]);
    assert_eq!((collected.totals(), collected.sessions.len()), ((0, 0, 0), 1));
    assert!(collected.skips["odd"].ends_with("its layout is not a known one"));

    collected.read(&Cursor, &environment).unwrap();
    assert_eq!(collected.handed_over, 4);
    put(&database, "composerData:a", conversation(5));
    collected.read(&Cursor, &environment).unwrap();
    assert_eq!(collected.requests().len(), 5);
}

#[test]
fn a_conversation_in_both_records_counts_once_even_after_its_transcript_is_deleted() {
    let home = TempDir::new().unwrap();
    let environment = Environment::at(home.path());
    put(&editor_database(&environment), "composerData:a", conversation(2));
    let path = write(&home, "a/a.jsonl", transcript());
    let mut collected = Collected::from(&Cursor, &environment);
    assert_eq!(rows(&collected), TURNS);
    fs::remove_file(path).unwrap();
    collected.read(&Cursor, &environment).unwrap();
    assert_eq!(collected.requests().iter().map(|row| row.prompts).sum::<u16>(), 2);
}

#[cfg(unix)]
#[test]
fn a_project_name_leads_to_its_folder_or_to_nothing() {
    let home = TempDir::new().unwrap();
    let folder = home.path().join("my_work/web-shop.v2");
    fs::create_dir_all(&folder).unwrap();
    fs::create_dir_all(home.path().join("my/work")).unwrap();
    let name = folder.to_str().unwrap().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    assert_eq!(workspace::locate(&home.path().join(&name)).as_deref(), folder.to_str());
    assert_eq!(workspace::locate(&home.path().join(name + "-gone")), None);
    fs::write(folder.join(".workspace-trusted"), r#"{"workspacePath": "/work/shop"}"#).unwrap();
    assert_eq!(workspace::locate(&folder).as_deref(), Some("/work/shop"));
}
