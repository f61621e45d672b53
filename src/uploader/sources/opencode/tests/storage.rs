//! Files, schemas and rows as they are found in the field.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::*;
use crate::uploader::sources::testing::Cursors;
use crate::uploader::sources::{Reading, Sink, Source};

const OPENCODE_2_SESSIONS: &str =
    "CREATE TABLE session_v2 (id text PRIMARY KEY, parent_id text, fork_session_id text,
    fork_boundary text, directory text, version text, agent text, model text, time_created integer)";

fn second_generation_reply(created: i64, input: u64, output: u64) -> Value {
    json!({"agent": "build", "model": {"id": "m", "providerID": "p"}, "content": [], "finish": "stop",
           "time": {"created": created, "completed": created + 1},
           "tokens": {"input": input, "output": output, "reasoning": 0, "cache": {"read": 0, "write": 0}}})
}

fn add_second_generation_session(database: &Database, id: &str, created: i64, forked_from: Option<&str>) {
    let insert = "INSERT INTO session_v2 (id, time_created, fork_session_id, model) VALUES (?1, ?2, ?3, ?4)";
    database.execute(insert, (id, created, forked_from, r#"{"id":"m","providerID":"p"}"#));
}

fn spent_by(collected: &Collected, session: &str) -> Vec<(u64, u64)> {
    let requests = collected.requests().into_iter().filter(|request| request.session_id == session);
    requests.map(|request| (request.tokens.input(), request.tokens.output)).collect()
}

/// Gives the database and its log one time in the past, so that their fingerprint is trusted.
fn backdate(database: &Path) {
    for path in [database.into(), database.with_extension("db-wal")] {
        if let Ok(file) = std::fs::File::options().write(true).open(path) {
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
        }
    }
}

#[test]
fn a_session_whose_folder_is_lost_is_placed_in_its_project() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let session = database.session(None);
    database.execute(
        "CREATE TABLE project AS SELECT project_id AS id, '/work/shop' AS worktree FROM session",
        [],
    );
    let path = laptop.home.path().join(".local/share/opencode/opencode.db");
    for (recorded, placed) in
        [("", "/work/shop"), ("/gone/opencode/worktree/1/fox", "/work/shop"), ("/gone/clone", "/gone/clone")]
    {
        database.execute("UPDATE session SET directory = ?1", [recorded]);
        let row =
            crate::uploader::sources::opencode::database::Database::open(&path).unwrap().session(&session);
        assert_eq!(row.unwrap().directory.as_deref(), Some(Path::new(placed)));
    }
}

#[test]
fn a_fork_owns_only_what_it_spent_itself() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let parent = database.session(None);
    database.reply(&parent, Totals::one(1_000, 100));
    database.reply(&parent, Totals::one(2_000, 200));
    let fork = database.fork(&database.export(&parent));
    database.reply(&fork, Totals::one(500, 50));
    assert_eq!(laptop.read().totals(), (3, 3_500, 350));
    assert_eq!(spent_by(&laptop.collected, &fork), [(500, 50)]);

    laptop.database.delete(&parent);
    assert_eq!(read(laptop.home.path()).totals(), (3, 3_500, 350));
}

#[test]
fn an_opencode_2_fork_owns_only_what_it_spent_itself() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    database.execute(OPENCODE_2_SESSIONS, []);
    for (session, created, origin) in [("parent", 1_000, None), ("fork", 4_000, Some("parent"))] {
        add_second_generation_session(database, session, created, origin);
        for (created, input) in [(2_000, 1_000), (3_000, 2_000)] {
            let reply = second_generation_reply(created, input, input / 10);
            database.write_session_message(session, &format!("msg_{session}{created}"), "assistant", &reply);
        }
    }
    database.write_session_message("fork", "msg_own", "assistant", &second_generation_reply(5_000, 500, 50));
    assert_eq!(laptop.read().totals(), (3, 3_500, 350));
    assert_eq!(spent_by(&laptop.collected, "fork"), [(500, 50)]);
}

#[test]
fn both_generations_are_read_and_a_message_in_both_counts_once() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let session = database.session(None);
    let shared = database.reply(&session, Totals::one(100, 10));
    let now = database.now;
    database.write_session_message(&session, &shared, "assistant", &second_generation_reply(now, 100, 10));
    database.write_session_message(
        &session,
        "msg_b",
        "assistant",
        &second_generation_reply(now + 9, 200, 20),
    );
    assert_eq!(laptop.read().totals(), (2, 300, 30));

    laptop.database.connection.execute_batch("DROP TABLE part; DROP TABLE message").unwrap();
    assert_eq!(read(laptop.home.path()).totals(), (2, 300, 30));
}

#[test]
fn an_opencode_2_fork_of_an_old_session_does_not_count_its_reasoning_twice() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    database.model = ("p".into(), "m".into());
    let old = database.session(None);
    let reply = database.start_reply(&old);
    let tokens = json!({"total": 110, "input": 100, "output": 10, "reasoning": 4});
    database.part(&old, &reply, &json!({"type": "step-finish", "tokens": tokens}));
    database.execute(OPENCODE_2_SESSIONS, []);
    let mut copy =
        second_generation_reply(database.message(&reply)["time"]["created"].as_i64().unwrap(), 100, 10);
    copy["tokens"]["reasoning"] = 4.into();
    for (session, origin) in [("fork", old.as_str()), ("fork of fork", "fork")] {
        add_second_generation_session(database, session, database.now, Some(origin));
        database.write_session_message(session, &format!("msg_{session}"), "assistant", &copy);
    }
    assert_eq!(laptop.read().totals(), (1, 100, 10));
}

#[test]
fn an_opencode_2_reply_and_compaction_count_once_they_are_updated_in_place() {
    let mut laptop = Laptop::new(1);
    laptop.database.execute(OPENCODE_2_SESSIONS, []);
    add_second_generation_session(&laptop.database, "s", 1_000, None);
    let mut reply = second_generation_reply(3_000, 200, 20);
    reply["content"] = json!([{"type": "text", "text": "x"},
        {"type": "tool", "name": "subagent", "state": {"status": "completed", "input": {"agent": "scout"}}}]);
    let compaction =
        json!({"status": "completed", "time": {"created": 4_000}, "tokens": {"input": 30, "output": 3}});
    let rows = [
        ("user", json!({"time": {"created": 2_000}, "text": "x"})),
        ("assistant", json!({"time": {"created": 3_000}, "model": reply["model"], "content": []})),
        ("compaction", json!({"status": "running", "time": {"created": 4_000}})),
        ("not-yet-invented", json!({"tokens": "?"})),
        ("assistant", reply),
        ("compaction", compaction),
    ];
    for (kind, data) in rows {
        laptop.database.write_session_message("s", &format!("msg_{kind}"), kind, &data);
        laptop.read();
    }
    let collected = &laptop.collected;
    assert_eq!((collected.totals(), prompts(collected)), ((2, 230, 23), 1));
    assert_eq!(calls(collected), [(ComponentKind::Subagent, "scout", 1, 0)]);
    assert!(collected.requests()[1].compaction && collected.requests()[1].model == "m");
}

#[test]
fn a_reverted_reply_of_the_second_generation_keeps_its_identity() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let session = database.session(None);
    let reply = second_generation_reply(database.now, 100, 10);
    database.write_session_message(&session, "msg_a", "assistant", &reply);
    let event = json!({"assistantMessageID": "msg_a", "timestamp": reply["time"]["created"],
                       "model": reply["model"], "tokens": reply["tokens"]});
    database.log(&session, "session.next.step.started.1", &event.to_string());
    database.log(&session, "session.next.step.ended.2", &event.to_string());
    laptop.read();
    laptop.database.execute("DELETE FROM session_message", []);
    laptop.database.log(&session, "session.next.revert.committed.1", r#"{"messageID":"msg_0"}"#);
    assert_eq!(laptop.read().totals(), (1, 100, 10));
    assert_eq!(read(laptop.home.path()).totals(), (1, 100, 10));
}

#[test]
fn every_channel_and_the_chosen_database_are_read() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("data/opencode");
    let mut stable = Database::at(home.path(), &folder.join("opencode.db"), 1);
    let session = stable.session(None);
    stable.reply(&session, Totals::one(100, 10));
    let mut local = Database::at(home.path(), &folder.join("opencode-local.db"), 2);
    local.import(&session, 1, &stable.export(&session));
    local.reply(&session, Totals::one(200, 20));
    let mut chosen = Database::at(home.path(), &folder.join("elsewhere/work.sqlite"), 3);
    let other = chosen.session(None);
    chosen.reply(&other, Totals::one(400, 40));

    let environment = Environment::at(home.path()).with("XDG_DATA_HOME", home.path().join("data"));
    for (choice, expected) in [
        (":memory:".into(), (2, 300, 30)),
        ("elsewhere/work.sqlite".into(), (3, 700, 70)),
        (chosen.path.clone(), (3, 700, 70)),
    ] {
        assert_eq!(
            Collected::from(&Opencode, &environment.clone().with("OPENCODE_DB", choice)).totals(),
            expected
        );
    }
}

#[test]
fn a_database_that_cannot_be_read_is_an_error_and_costs_only_itself() {
    for (schema, cause) in [
        ("CREATE TABLE turns (id text)", "no table `message`"),
        ("CREATE TABLE message (id, session_id, time_created, time_updated, body)", "no column `data`"),
        ("", "not a database"),
    ] {
        let mut laptop = Laptop::new(1);
        laptop.database.append(3);
        let other = laptop.database.path.with_file_name("opencode-next.db");
        rusqlite::Connection::open(&other).unwrap().execute_batch(schema).unwrap();
        if schema.is_empty() {
            assert_eq!(laptop.read().totals().0, 3, "a database that is only just made is no error");
            std::fs::write(&other, [b'x'; 4_096]).unwrap();
        }
        for _ in 0..2 {
            let error = laptop.collected.read(&Opencode, &laptop.environment()).unwrap_err().to_string();
            assert!(error.contains("opencode-next.db") && error.contains(cause), "{error}");
            assert_eq!(by_model(&laptop.collected), laptop.database.totals);
        }
    }
}

#[test]
fn a_malformed_session_is_reported_until_it_is_gone_and_costs_only_itself() {
    for damage in [
        "json_replace(data, '$.tokens.input', 'many')",
        "json_remove(data, '$.tokens.output')",
        "json_set(json_remove(data, '$.tokens'), '$.finish', 'stop')",
        "substr(data, 1, 30)",
        "zeroblob(5000)",
        "17",
    ] {
        let mut laptop = Laptop::new(1);
        let database = &mut laptop.database;
        let (good, bad) = (database.session(None), database.session(None));
        database.reply(&good, Totals::one(100, 10));
        database.turn(&bad, 2);
        for table in ["message", "part"] {
            database.execute(&format!("UPDATE {table} SET data = {damage} WHERE session_id = ?1"), [&bad]);
        }
        laptop.read();
        laptop.database.turn(&bad, 1);
        laptop.database.turn(&bad, 1);
        assert_eq!(laptop.read().totals(), (1, 100, 10), "{damage}");
        assert_eq!(laptop.collected.skips.keys().collect::<Vec<_>>(), [&bad]);
        laptop.database.delete(&bad);
        assert!(laptop.read().skips.is_empty());
    }
}

#[test]
fn sessions_without_messages_or_without_any_time_are_dropped() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    database.session(None);
    for session in ["timeless", "timed by its messages"] {
        database.insert_session(session, None, 0);
        database.turn(session, 1);
    }
    let forget = "UPDATE message SET time_created = 'x', data = json_remove(data, '$.time') WHERE session_id = 'timeless'";
    database.execute(forget, []);
    assert_eq!(laptop.read().sessions.keys().collect::<Vec<_>>(), ["timed by its messages"]);
    assert!(laptop.collected.skips["timeless"].contains("no usable time"));
}

#[test]
fn without_a_model_the_session_then_the_agent_stand_in() {
    for (session_model, removed, expected) in [
        (Some(r#"{"id":"m","providerID":"p"}"#), "'$.modelID'", ("m", false)),
        (None, "'$.modelID'", ("build", true)),
        (None, "'$.modelID', '$.providerID', '$.agent'", ("opencode-default", true)),
    ] {
        let mut laptop = Laptop::new(1);
        laptop.database.append(1);
        laptop.database.execute("UPDATE session SET model = ?1", [session_model]);
        laptop.database.execute(&format!("UPDATE message SET data = json_remove(data, {removed})"), []);
        let request = laptop.read().requests()[0];
        assert_eq!((request.model.as_str(), request.model_unknown), expected);
    }
}

#[test]
fn each_step_of_a_message_is_a_request_even_with_equal_tokens() {
    let mut laptop = Laptop::new(1);
    let session = laptop.database.session(None);
    let reply = laptop.database.start_reply(&session);
    for _ in 0..2 {
        laptop.database.tool(&session, &reply, "bash", json!({}), "completed");
        laptop.read();
        laptop.database.finish_step(&session, &reply, Totals::one(100, 10));
    }
    assert_eq!(laptop.read().totals(), (2, 200, 20));
    assert_eq!(calls(&laptop.collected), [(ComponentKind::Tool, "bash", 2, 0)]);
}

#[test]
fn without_a_total_the_version_says_whether_output_includes_reasoning() {
    for (version, provider, output) in
        [("1.0.9", "openai", 10), ("1.0.9", "google", 14), ("1.3.16", "openai", 14)]
    {
        let mut laptop = Laptop::new(1);
        laptop.database.model.0 = provider.into();
        let session = laptop.database.session(None);
        let reply = laptop.database.start_reply(&session);
        let tokens =
            json!({"input": 100, "output": 10, "reasoning": 4, "cache": {"read": null, "write": -3}});
        laptop.database.part(&session, &reply, &json!({"type": "step-finish", "tokens": tokens}));
        laptop.database.execute("UPDATE session SET version = ?1", [version]);
        assert_eq!(laptop.read().totals(), (1, 100, output), "{version} {provider}");
    }
}

#[test]
fn lines_changed_come_from_columns_that_need_not_exist() {
    let mut laptop = Laptop::new(1);
    laptop.database.append(1);
    laptop.database.execute("UPDATE session SET summary_additions = 12, summary_deletions = 5", []);
    laptop.database.execute("ALTER TABLE session DROP COLUMN summary_deletions", []);
    let session = laptop.read().sessions.values().next().unwrap();
    assert_eq!((session.lines_added, session.lines_removed), (Some(12), None));
}

#[test]
fn large_rows_are_read_in_any_field_order_and_with_broken_unicode() {
    let mut laptop = Laptop::new(1);
    let database = &mut laptop.database;
    let session = database.session(None);
    database.prompt(&session, "HALF");
    database.execute(r"UPDATE part SET data = replace(data, 'HALF', '\ud83d')", []);
    let reply = database.start_reply(&session);
    let padding = "é".repeat(9_000);
    database.tool(
        &session,
        &reply,
        "task",
        json!({"prompt": padding, "subagent_type": "scout"}),
        "completed",
    );
    let tool = database.tool(&session, &reply, "bash", json!({}), "running");
    let last_first =
        json!({"state": {"input": {"a": padding}, "status": "error"}, "tool": "bash", "type": "tool"});
    database.execute("UPDATE part SET data = ?1 WHERE id = ?2", (last_first.to_string(), tool));
    database.part(
        &session,
        &reply,
        &json!({"type": "step-finish", "a": padding, "tokens": Totals::one(9, 1).stored()}),
    );
    assert_eq!((laptop.read().totals(), prompts(&laptop.collected)), ((1, 9, 1), 1));
    assert_eq!(
        calls(&laptop.collected),
        [(ComponentKind::Subagent, "scout", 1, 0), (ComponentKind::Tool, "bash", 1, 1)]
    );
}

#[test]
fn an_unchanged_database_is_not_opened_whatever_happens_to_its_shared_memory() {
    let Laptop { mut database, mut collected, home } = Laptop::new(1);
    database.append(3);
    let (path, environment) = (database.path.clone(), Environment::at(home.path()));
    drop(database);
    backdate(&path);
    collected.read(&Opencode, &environment).unwrap();

    // Opening this would fail.
    std::fs::write(&path, vec![b'x'; path.metadata().unwrap().len() as usize]).unwrap();
    std::fs::write(path.with_extension("db-shm"), "touched").unwrap();
    backdate(&path);
    collected.read(&Opencode, &environment).unwrap();
    assert_eq!(collected.handed_over, 3);
    assert!(
        Opencode.reads(&path.with_extension("db-wal")) && !Opencode.reads(&path.with_extension("db-shm"))
    );
}

#[test]
fn a_commit_still_in_the_log_is_read_without_changing_or_blocking_the_database() {
    let mut laptop = Laptop::new(1);
    laptop.database.append(3);
    laptop.read();
    laptop.database.append(2);
    laptop.database.connection.execute_batch("BEGIN IMMEDIATE; DELETE FROM part").unwrap();
    let files = [laptop.database.path.clone(), laptop.database.path.with_extension("db-wal")];
    let before = files.each_ref().map(|path| std::fs::read(path).unwrap());
    assert_eq!(laptop.read().totals().0, 5);
    assert!(files.map(|path| std::fs::read(path).unwrap()) == before);

    laptop.database.execute("ROLLBACK", []);
    let checkpoint =
        laptop.database.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
    assert_eq!(checkpoint, Ok(0), "a reader holds up the checkpoint");
}

#[test]
fn a_locked_database_is_an_error_and_is_read_once_it_is_free() {
    let mut laptop = Laptop::new(1);
    laptop.database.append(3);
    laptop.database.connection.execute_batch("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE").unwrap();
    let error = laptop.collected.read(&Opencode, &laptop.environment()).unwrap_err();
    assert!(error.to_string().contains("locked"), "{error}");
    laptop.database.execute("COMMIT", []);
    assert_eq!(laptop.read().totals().0, 3);
}

#[test]
fn events_without_a_revert_are_never_parsed() {
    let mut laptop = Laptop::new(1);
    laptop.database.append(50);
    laptop.database.execute("UPDATE event SET data = 'not JSON'", []);
    assert_eq!(by_model(laptop.read()), laptop.database.totals);
}

#[test]
fn a_new_turn_is_all_that_is_read_however_long_its_session_and_the_history() {
    let mut laptop = Laptop::new(1);
    laptop.database.append(300);
    let session = laptop.database.session(None);
    (0..20).for_each(|_| laptop.database.turn(&session, 5));
    let before = laptop.read().handed_over;
    laptop.database.turn(&session, 10);
    assert_eq!(laptop.read().handed_over - before, 10);
    assert_eq!(by_model(&laptop.collected), laptop.database.totals);
}

#[test]
fn many_sessions_are_read_side_by_side_in_readings_of_bounded_size() {
    struct Sizes(std::sync::Mutex<Vec<usize>>);

    impl Sink for Sizes {
        fn take(&self, reading: Reading) -> anyhow::Result<()> {
            let mut sizes = self.0.lock().unwrap();
            sizes.push(reading.sessions.iter().map(|session| session.requests.count()).sum());
            anyhow::ensure!(sizes.len() < 2, "the disk is full");
            Ok(())
        }
    }

    let mut laptop = Laptop::new(1);
    laptop.database.logs_events = false;
    laptop.database.append(3_000);
    assert_eq!(by_model(laptop.read()), laptop.database.totals);
    assert!(laptop.collected.sessions.len() > 64);

    let sizes = Sizes(Default::default());
    let error = Opencode.read(&laptop.environment(), &Cursors::default(), &sizes).unwrap_err();
    assert!(error.to_string().contains("the disk is full"));
    let sizes = sizes.0.into_inner().unwrap();
    assert!(matches!(sizes[..], [250..450, 250..450]), "{sizes:?}");
}
