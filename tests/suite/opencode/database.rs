//! Writes a synthetic OpenCode 1.19 database, row by row and event by event as OpenCode does.
//!
//! It depends on nothing else in this repository, so that any test or benchmark can include it by path.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

/// Below a home folder.
pub const PATH: &str = ".local/share/opencode/opencode.db";

/// The tables that tollbook reads, with the columns and indexes that bear on it.
const SCHEMA: &str = "
    CREATE TABLE session (id text PRIMARY KEY, project_id text NOT NULL, parent_id text, slug text NOT NULL,
        directory text NOT NULL, title text NOT NULL, version text NOT NULL, summary_additions integer,
        summary_deletions integer, summary_diffs text, revert text, agent text, model text,
        time_created integer NOT NULL, time_updated integer NOT NULL, time_archived integer);
    CREATE TABLE message (id text PRIMARY KEY, session_id text NOT NULL REFERENCES session ON DELETE CASCADE,
        time_created integer NOT NULL, time_updated integer NOT NULL, data text NOT NULL);
    CREATE TABLE part (id text PRIMARY KEY, message_id text NOT NULL REFERENCES message ON DELETE CASCADE,
        session_id text NOT NULL, time_created integer NOT NULL, time_updated integer NOT NULL, data text NOT NULL);
    CREATE TABLE session_message (id text PRIMARY KEY, session_id text NOT NULL, type text NOT NULL,
        seq integer NOT NULL, time_created integer NOT NULL, time_updated integer NOT NULL, data text NOT NULL);
    CREATE TABLE event_sequence (aggregate_id text PRIMARY KEY, seq integer NOT NULL, owner_id text);
    CREATE TABLE event (id text PRIMARY KEY,
        aggregate_id text NOT NULL REFERENCES event_sequence ON DELETE CASCADE,
        seq integer NOT NULL, type text NOT NULL, data text NOT NULL);
    CREATE INDEX session_parent_idx ON session (parent_id);
    CREATE INDEX message_session_time_created_id_idx ON message (session_id, time_created, id);
    CREATE INDEX part_message_id_id_idx ON part (message_id, id);
    CREATE INDEX part_session_idx ON part (session_id);
    CREATE INDEX session_message_session_time_created_id_idx ON session_message (session_id, time_created, id);
    CREATE UNIQUE INDEX event_aggregate_seq_idx ON event (aggregate_id, seq);
    CREATE INDEX event_aggregate_type_seq_idx ON event (aggregate_id, type, seq);";

const MODELS: [(&str, &str); 4] = [
    ("anthropic", "claude-sonnet-4-6"),
    ("anthropic", "claude-opus-4-6"),
    ("anthropic", "claude-haiku-4-5"),
    ("openai", "gpt-5.4"),
];
const PROJECTS: [&str; 4] = ["shop", "billing", "infra", "docs"];
const TOOLS: [&str; 6] = ["read", "read", "bash", "bash", "edit", "grep"];

/// `input` excludes the cache, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub requests: u64,
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl Totals {
    pub fn one(input: u64, output: u64) -> Self {
        Self { requests: 1, input, output, ..Self::default() }
    }

    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.input += other.input;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.output += other.output;
        self.reasoning += other.reasoning;
    }

    pub fn tokens(&self) -> u64 {
        self.input + self.cache_read + self.cache_write + self.output
    }

    /// As OpenCode stores them.
    pub fn stored(&self) -> Value {
        json!({"total": self.tokens(), "input": self.input, "output": self.output - self.reasoning,
               "reasoning": self.reasoning, "cache": {"read": self.cache_read, "write": self.cache_write}})
    }
}

/// A message and its parts, as `opencode export` has them.
#[derive(Clone)]
pub struct Exported {
    pub id: String,
    pub data: Value,
    pub parts: Vec<(String, Value)>,
}

/// While it is open, commits stay in the write-ahead log, as they do while OpenCode runs.
pub struct Database {
    pub connection: Connection,
    pub path: PathBuf,
    /// By model, of every request billed through this value.
    pub totals: BTreeMap<String, Totals>,
    /// The typical size of a tool's output.
    pub payload_bytes: usize,
    /// Whether writes are also logged in `event`, as they are from OpenCode 1.17 on.
    pub logs_events: bool,
    /// Unix milliseconds, starting 30 days ago or at the last message. Each write moves it on a little.
    pub now: i64,
    /// Provider and model of the replies to come.
    pub model: (String, String),
    /// Of the sessions to come.
    pub directory: PathBuf,
    pub random: fastrand::Rng,
    work: PathBuf,
}

impl Database {
    /// Opens the database in `home`, creating it if need be.
    pub fn in_home(home: &Path, seed: u64) -> Self {
        Self::at(home, &home.join(PATH), seed)
    }

    pub fn at(home: &Path, path: &Path, seed: u64) -> Self {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let connection = Connection::open(path).unwrap();
        connection
            .execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")
            .unwrap();
        if !connection.table_exists(None, "session").unwrap() {
            connection.execute_batch(&format!("BEGIN; {SCHEMA} COMMIT")).unwrap();
        }
        let last = "SELECT time_updated FROM message ORDER BY rowid DESC LIMIT 1";
        let last = connection.query_row(last, [], |row| row.get(0)).optional().unwrap();
        let today = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        Self {
            connection,
            path: path.into(),
            totals: BTreeMap::new(),
            payload_bytes: 200,
            logs_events: true,
            now: last.unwrap_or(today - 30 * 86_400_000),
            model: (MODELS[0].0.into(), MODELS[0].1.into()),
            directory: home.join("work/shop"),
            random: fastrand::Rng::with_seed(seed),
            work: home.join("work"),
        }
    }

    /// Adds that many requests, in new sessions of about 40. Returns the totals of all added so far.
    pub fn append(&mut self, mut requests: usize) -> &BTreeMap<String, Totals> {
        while requests > 0 {
            self.connection.execute_batch("BEGIN IMMEDIATE").unwrap();
            let (provider, model) = self.random.choice(MODELS).unwrap();
            self.model = (provider.into(), model.into());
            self.directory = self.work.join(self.random.choice(PROJECTS).unwrap());
            let session = self.session(None);
            for _ in 0..self.random.usize(1..16) {
                let steps = self.random.usize(1..10).min(requests);
                self.turn(&session, steps);
                requests -= steps;
            }
            self.connection.execute_batch("COMMIT").unwrap();
        }
        &self.totals
    }

    /// A prompt and that many requests, of which all but the last call a tool.
    pub fn turn(&mut self, session: &str, requests: usize) {
        if requests > 0 {
            self.prompt(session, "PRIVATE-CANARY prompt");
        }
        for remaining in (0..requests).rev() {
            let reply = self.start_reply(session);
            if remaining > 0 {
                let tool = self.random.choice(TOOLS).unwrap();
                self.tool(session, &reply, tool, json!({"path": "PRIVATE-CANARY"}), "completed");
            }
            let usage = self.random_usage();
            self.finish_step(session, &reply, usage);
            self.complete(session, &reply);
        }
    }

    /// Logs about that many bytes of events that hold no usage.
    pub fn pad_events(&mut self, session: &str, bytes: usize) {
        let info = json!({"id": session, "summary": {"diffs": "x".repeat(bytes.min(50_000))}});
        for _ in 0..bytes.div_ceil(50_000) {
            self.log(session, "session.updated.1", &json!({"info": info}).to_string());
        }
    }

    pub fn random_usage(&mut self) -> Totals {
        let is_openai = self.model.0 == "openai";
        let reasoning = if is_openai { self.random.u64(..500) } else { 0 };
        Totals {
            requests: 1,
            input: self.random.u64(1..3_000),
            cache_read: self.random.u64(..150_000),
            cache_write: if is_openai { 0 } else { self.random.u64(..4_000) },
            output: self.random.u64(1..1_500) + reasoning,
            reasoning,
        }
    }

    pub fn session(&mut self, parent: Option<&str>) -> String {
        let id = self.id("ses");
        self.insert_session(&id, parent, self.now);
        id
    }

    pub fn insert_session(&mut self, id: &str, parent: Option<&str>, created: i64) {
        self.execute(
            "INSERT INTO session (id, project_id, parent_id, slug, directory, title, version, time_created, time_updated)
             VALUES (?1, 'global', ?2, 'slug', ?3, 'PRIVATE-CANARY title', '1.19.5', ?4, ?4)",
            (id, parent, self.directory.to_str(), created),
        );
        self.log(id, "session.created.1", &json!({"info": {"id": id}}).to_string());
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> String {
        self.prompt_of(session, json!({"type": "text", "text": text}))
    }

    pub fn prompt_of(&mut self, session: &str, part: Value) -> String {
        let id = self.id("msg");
        self.write_message(
            session,
            &id,
            &json!({"role": "user", "agent": "build", "time": {"created": self.now}}),
        );
        self.part(session, &id, &part);
        id
    }

    /// A whole request that calls no tool.
    pub fn reply(&mut self, session: &str, usage: Totals) -> String {
        let reply = self.start_reply(session);
        self.finish_step(session, &reply, usage);
        self.complete(session, &reply);
        reply
    }

    pub fn start_reply(&mut self, session: &str) -> String {
        let id = self.id("msg");
        let message = json!({"role": "assistant", "agent": "build", "providerID": self.model.0, "modelID": self.model.1,
            "path": {"cwd": self.directory}, "cost": 0, "tokens": Totals::default().stored(), "time": {"created": self.now}});
        self.write_message(session, &id, &message);
        self.part(session, &id, &json!({"type": "step-start"}));
        self.part(session, &id, &json!({"type": "text", "text": "PRIVATE-CANARY reply"}));
        id
    }

    /// `status` is `running`, `completed` or `error`.
    pub fn tool(&mut self, session: &str, reply: &str, tool: &str, input: Value, status: &str) -> String {
        let id = self.id("prt");
        let output = "PRIVATE-CANARY\n".repeat(self.random.usize(..=self.payload_bytes * 2) / 15);
        let mut part = json!({"type": "tool", "tool": tool, "state": {"status": "running", "input": input}});
        self.write_part(session, reply, &id, &part);
        (part["state"]["status"], part["state"]["output"]) = (status.into(), output.into());
        self.write_part(session, reply, &id, &part);
        id
    }

    pub fn finish_step(&mut self, session: &str, reply: &str, usage: Totals) {
        self.part(session, reply, &json!({"type": "step-finish", "cost": 0, "tokens": usage.stored()}));
        let mut message = self.message(reply);
        self.totals.entry(message["modelID"].as_str().unwrap().into()).or_default().add(usage);
        message["tokens"] = usage.stored();
        self.write_message(session, reply, &message);
    }

    /// Without a step before it, this is an abort.
    pub fn complete(&mut self, session: &str, reply: &str) {
        let mut message = self.message(reply);
        message["time"]["completed"] = self.tick().into();
        self.write_message(session, reply, &message);
    }

    pub fn part(&mut self, session: &str, message: &str, data: &Value) {
        let id = self.id("prt");
        self.write_part(session, message, &id, data);
    }

    pub fn message(&self, id: &str) -> Value {
        self.select("SELECT id, data FROM message WHERE id = ?1", id).remove(0).1
    }

    pub fn export(&self, session: &str) -> Vec<Exported> {
        let messages = self
            .select("SELECT id, data FROM message WHERE session_id = ?1 ORDER BY time_created, id", session);
        let parts = |id: &str| self.select("SELECT id, data FROM part WHERE message_id = ?1 ORDER BY id", id);
        messages.into_iter().map(|(id, data)| Exported { parts: parts(&id), id, data }).collect()
    }

    /// Keeps all ids, and bypasses the event log.
    pub fn import(&mut self, session: &str, created: i64, messages: &[Exported]) {
        let logs_events = std::mem::replace(&mut self.logs_events, false);
        self.insert_session(session, None, created);
        for message in messages {
            self.write_message(session, &message.id, &message.data);
            message.parts.iter().for_each(|(id, part)| self.write_part(session, &message.id, id, part));
        }
        self.logs_events = logs_events;
    }

    /// A new session with copies of `messages`, under new ids.
    pub fn fork(&mut self, messages: &[Exported]) -> String {
        let fork = self.session(None);
        for message in messages {
            let id = self.id("msg");
            self.write_message(&fork, &id, &message.data);
            message.parts.iter().for_each(|(_, part)| self.part(&fork, &id, part));
        }
        fork
    }

    /// Deletes that message and all after it.
    pub fn revert(&mut self, session: &str, from: &str) {
        for message in self.export(session).iter().skip_while(|message| message.id != from) {
            self.execute("DELETE FROM message WHERE id = ?1", [&message.id]);
            self.log(session, "message.removed.1", &json!({"messageID": message.id}).to_string());
        }
    }

    pub fn delete(&mut self, session: &str) {
        self.execute("DELETE FROM session WHERE id = ?1", [session]);
        self.execute("DELETE FROM session_message WHERE session_id = ?1", [session]);
        self.execute("DELETE FROM event_sequence WHERE aggregate_id = ?1", [session]);
    }

    pub fn write_message(&mut self, session: &str, id: &str, data: &Value) {
        let (now, text) = (self.tick(), in_stored_order(data));
        self.execute(
            "INSERT INTO message (id, session_id, time_created, time_updated, data) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO UPDATE SET time_updated = ?4, data = ?5",
            (id, session, data["time"]["created"].as_i64().unwrap_or(now), now, &text),
        );
        self.log(session, "message.updated.1", &format!(r#"{{"info":{{"id":"{id}",{}}}"#, &text[1..]));
    }

    pub fn write_part(&mut self, session: &str, message: &str, id: &str, data: &Value) {
        let (now, text) = (self.tick(), in_stored_order(data));
        self.execute(
            "INSERT INTO part (id, message_id, session_id, time_created, time_updated, data)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5) ON CONFLICT DO UPDATE SET time_updated = ?4, data = ?5",
            (id, message, session, now, &text),
        );
        let event = format!(r#"{{"part":{{"id":"{id}","messageID":"{message}",{}}}"#, &text[1..]);
        self.log(session, "message.part.updated.1", &event);
    }

    /// A row of the second generation, as OpenCode 2 and the `/api/session` of 1.19 write them.
    pub fn write_session_message(&mut self, session: &str, id: &str, kind: &str, data: &Value) {
        let now = self.tick();
        self.execute(
            "INSERT INTO session_message (id, session_id, type, seq, time_created, time_updated, data)
             VALUES (?1, ?2, ?3, ?4, ?5, ?4, ?6) ON CONFLICT DO UPDATE SET time_updated = ?4, data = ?6",
            (id, session, kind, now, data["time"]["created"].as_i64().unwrap_or(now), data.to_string()),
        );
    }

    pub fn log(&mut self, session: &str, kind: &str, data: &str) {
        if self.logs_events {
            let id = self.id("evt");
            self.execute(
                "INSERT INTO event_sequence VALUES (?1, 0, NULL) ON CONFLICT DO UPDATE SET seq = seq + 1",
                [session],
            );
            self.execute(
                "INSERT INTO event SELECT ?1, aggregate_id, seq, ?3, ?4 FROM event_sequence WHERE aggregate_id = ?2",
                (id, session, kind, data),
            );
        }
    }

    pub fn id(&mut self, prefix: &str) -> String {
        format!("{prefix}_{:012x}{:014x}", self.tick(), self.random.u64(..) >> 8)
    }

    pub fn execute(&self, statement: &str, values: impl rusqlite::Params) {
        self.connection.prepare_cached(statement).unwrap().execute(values).unwrap();
    }

    fn tick(&mut self) -> i64 {
        self.now += self.random.i64(1..100);
        self.now
    }

    fn select(&self, query: &str, key: &str) -> Vec<(String, Value)> {
        let mut statement = self.connection.prepare_cached(query).unwrap();
        let rows = statement.query_map([key], |row| Ok((row.get(0)?, row.get::<_, String>(1)?))).unwrap();
        rows.map(Result::unwrap).map(|(id, data)| (id, serde_json::from_str(&data).unwrap())).collect()
    }
}

/// OpenCode writes the fields that say what a row is before its payload.
fn in_stored_order(value: &Value) -> String {
    let Some(object) = value.as_object() else { return value.to_string() };
    let mut fields: Vec<_> = object.iter().collect();
    fields.sort_by_key(|(key, _)| !["type", "role", "time", "tool", "status"].contains(&key.as_str()));
    let fields: Vec<_> =
        fields.iter().map(|(key, value)| format!("{key:?}:{}", in_stored_order(value))).collect();
    format!("{{{}}}", fields.join(","))
}
