//! Feeds arbitrary bytes to the parser that `PARSER` names. Any outcome but a panic or a hang is fine.
#![no_main]

#[path = "../../tests/suite/opencode/database.rs"]
mod database;

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use tollbook::protocol::Harness;
use tollbook::uploader::environment::Environment;
use tollbook::uploader::sources::{Memory, Reading, Sink, cursor, source};
use tollbook::uploader::{Uploader, components};

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("set PARSER, as fuzz/run does"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let id = "01a2d5ae-adc7-7492-b7ff-fc3235ebe62a";
    match PARSER.as_str() {
        "opencode" => opencode(home, input),
        "claude" => log(home, Harness::Claude, &format!(".claude/projects/p/{id}.jsonl"), input),
        "codex" => log(
            home,
            Harness::Codex,
            &format!(".codex/archived_sessions/rollout-2027-01-02T09-15-24-{id}.jsonl"),
            input,
        ),
        "copilot" => log(home, Harness::Copilot, &format!(".copilot/session-state/{id}/events.jsonl"), input),
        "cursor" => {
            log(home, Harness::Cursor, &format!(".cursor/projects/p/agent-transcripts/{id}.jsonl"), input);
            drop(cursor::read_export(&write(home, "usage.csv", input), &Default::default()));
        }
        "components" => definitions(home, input),
        "workspaces" => workspaces(home, input),
        #[cfg(feature = "server")]
        "batch" => batch(input),
        #[cfg(feature = "server")]
        "roster" => {
            drop(tollbook::server::org::roster::file::read(input, None, jiff::civil::date(2026, 3, 9)))
        }
        other => panic!("there is no parser {other}"),
    }
});

fn write(home: &Path, path: &str, content: &[u8]) -> PathBuf {
    let path = home.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    path
}

/// Read half-written, and then whole.
fn log(home: &Path, harness: Harness, path: &str, input: &[u8]) {
    let cursors = Cursors::default();
    for length in [input.len() / 2, input.len()] {
        write(home, path, &input[..length]);
        drop(source(harness).read(&Environment::at(home), &cursors, &cursors));
    }
}

/// Each line is the `data` of a row, in the table that its first byte picks.
fn opencode(home: &Path, input: &[u8]) {
    let mut agent = database::Database::in_home(home, 1);
    let session = agent.session(None);
    let mut message = agent.prompt(&session, "go");
    for (index, line) in String::from_utf8_lossy(input).lines().enumerate() {
        let (table, data) = line.split_at_checked(1).unwrap_or_default();
        let id = format!("row_{index}");
        match table {
            "m" => agent.write_message(&session, &id, &().into()),
            "p" => agent.write_part(&session, &message, &id, &().into()),
            "s" => agent.write_session_message(&session, &id, "assistant", &().into()),
            _ => agent.log(&session, ["message.updated.1", "message.part.updated.1"][index % 2], data),
        }
        for table in ["message", "part", "session_message"] {
            agent.execute(&format!("update {table} set data = ? where id = ?"), [data, &id]);
        }
        message = if table == "m" { id } else { message };
    }
    drop(source(Harness::Opencode).read(&Environment::at(home), &Cursors::default(), &Cursors::default()));
}

fn definitions(home: &Path, input: &[u8]) {
    for path in [
        ".config/opencode/commands/a.md",
        ".config/opencode/opencode.jsonc",
        ".claude/skills/a/SKILL.md",
        ".codex/config.toml",
    ] {
        write(home, path, input);
    }
    drop(components::discover(&Environment::at(home), &[], &Cursors::default()));
}

/// As a clone's git configuration, and then as the workspace rules.
fn workspaces(home: &Path, input: &[u8]) {
    let reply = serde_json::json!({"type": "assistant", "cwd": home.join("shop"), "timestamp": "2026-03-09T12:00:00Z",
        "message": {"id": "one", "usage": {"output_tokens": 1}}});
    write(home, ".claude/projects/shop/one.jsonl", reply.to_string().as_bytes());
    let server = "https://tollbook.example.com".parse().unwrap();
    let uploader = Uploader::local(Environment::at(home), server, "token".into(), home.join("state"));
    for path in ["shop/.git/config", ".config/tollbook/workspaces.toml"] {
        write(home, path, input);
        drop(uploader.dry_run(&Default::default(), &mut std::io::sink()));
    }
}

/// Model ids are parsed when a request is priced.
#[cfg(feature = "server")]
fn batch(input: &[u8]) {
    use tollbook::server::pricing::{Catalogue, PriceBook};

    let Ok(batch) = tollbook::server::ledger::read_batch(input, jiff::Timestamp::now()) else { return };
    let book = PriceBook::new(Catalogue::bundled(), Default::default());
    for request in &batch.requests {
        book.price(1, Harness::Opencode, request, None);
        book.model_name(&request.provider, &request.model, request.resolved_model.as_deref());
    }
}

#[derive(Default)]
struct Cursors(Mutex<std::collections::BTreeMap<String, Vec<u8>>>);

impl Memory for Cursors {
    fn get(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(&str, &[u8])) -> anyhow::Result<()> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .filter(|(key, _)| key.starts_with(prefix))
            .for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

impl Sink for Cursors {
    fn take(&self, reading: Reading) -> anyhow::Result<()> {
        self.0
            .lock()
            .unwrap()
            .extend(reading.cursors.into_iter().filter_map(|(key, value)| Some((key, value?))));
        Ok(())
    }
}
