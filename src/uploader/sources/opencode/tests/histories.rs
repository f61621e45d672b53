//! Random histories, read a little at a time.

use serde_json::json;

use super::database::Exported;
use super::*;
use crate::uploader::sources::testing::Cursors;

/// A reply under way, which later moves finish one write at a time.
enum Pending {
    Started { session: String, reply: String, second_generation: bool },
    Stepped { session: String, reply: String },
}

struct History {
    laptop: Laptop,
    /// What a full read saw at each moment that the laptop was read.
    full_reads: Collected,
    random: fastrand::Rng,
    sessions: Vec<String>,
    pending: Vec<Pending>,
    exports: Vec<(String, Vec<Exported>)>,
    backup: Option<Vec<u8>>,
    /// Whether it is read before anything is destroyed, so that all that was billed must be found.
    attentive: bool,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut laptop = Laptop::new(seed);
        laptop.write(".config/opencode/commands/ship.md", "Ship the release of $ARGUMENTS");
        laptop.database.logs_events = !seed.is_multiple_of(3);
        laptop.database.payload_bytes = 800;
        Self {
            sessions: vec![laptop.database.session(None)],
            laptop,
            full_reads: Collected::default(),
            random: fastrand::Rng::with_seed(!seed),
            pending: Vec::new(),
            exports: Vec::new(),
            backup: None,
            attentive: seed.is_multiple_of(2),
        }
    }

    fn read(&mut self) {
        self.laptop.read();
        self.full_reads.cursors = Cursors::default();
        self.full_reads.read(&Opencode, &self.laptop.environment()).unwrap();
    }

    fn play(&mut self) {
        let session = self.random.choice(&self.sessions).unwrap().clone();
        let database = &mut self.laptop.database;
        match self.random.u8(..40) {
            0..3 => self.sessions.push(database.session(None)),
            3..5 => {
                database.prompt(&session, "Ship the release of May");
                let caller = database.start_reply(&session);
                let child = database.session(Some(&session));
                database.turn(&child, 2);
                self.pending.push(Pending::Started { session, reply: caller, second_generation: false });
            }
            5..10 => {
                database.turn(&session, self.random.usize(1..4));
            }
            10..13 => {
                database.prompt(&session, self.random.choice(["Hello", "Ship the release of June"]).unwrap());
            }
            13..18 => self.start(session),
            18..26 => self.finish(),
            26..29 => {
                let messages = database.export(&session);
                self.sessions.push(database.fork(&messages[..self.random.usize(..=messages.len())]));
            }
            29..31 => self.exports.push((session.clone(), database.export(&session))),
            31..33 => {
                let is_absent = |(session, _): &&(String, _)| !self.sessions.contains(session);
                if let Some((session, messages)) = self.exports.iter().find(is_absent) {
                    database.import(
                        session,
                        messages.first().map_or(1, |first| first.data["time"]["created"].as_i64().unwrap()),
                        messages,
                    );
                    self.sessions.push(session.clone());
                }
            }
            33 => database.execute("VACUUM", []),
            _ => self.destroy(&session),
        }
    }

    fn start(&mut self, session: String) {
        let database = &mut self.laptop.database;
        let second_generation = self.random.u8(..4) == 0;
        let session = if second_generation { format!("{session} through the API") } else { session };
        let reply = if second_generation {
            let prompt = database.id("msg");
            database.write_session_message(
                &session,
                &prompt,
                "user",
                &json!({"time": {"created": database.now}}),
            );
            let reply = database.id("msg");
            database.write_session_message(
                &session,
                &reply,
                "assistant",
                &json!({"time": {"created": database.now}}),
            );
            reply
        } else {
            let reply = database.start_reply(&session);
            database.tool(&session, &reply, "skill", json!({"name": "tidy"}), "completed");
            reply
        };
        self.pending.push(Pending::Started { session, reply, second_generation });
    }

    fn finish(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let database = &mut self.laptop.database;
        let usage = database.random_usage();
        match self.pending.swap_remove(self.random.usize(..self.pending.len())) {
            Pending::Started { reply, second_generation: true, .. } => {
                let finished = json!({"model": {"id": "m"}, "tokens": usage.stored(), "time": {"completed": database.now}});
                let update = "UPDATE session_message SET data = json_patch(data, ?2) WHERE id = ?1";
                database.execute(update, (reply, finished.to_string()));
                database.totals.entry("m".into()).or_default().add(usage);
            }
            Pending::Started { session, reply, .. } if self.random.u8(..4) > 0 => {
                database.finish_step(&session, &reply, usage);
                self.pending.push(Pending::Stepped { session, reply });
            }
            Pending::Started { session, reply, .. } | Pending::Stepped { session, reply } => {
                database.complete(&session, &reply)
            }
        }
    }

    fn destroy(&mut self, session: &str) {
        let choice = self.random.u8(..8);
        let is_logged_revert = choice < 4 && self.laptop.database.logs_events;
        if self.attentive && !is_logged_revert {
            self.read();
        }
        self.pending.retain(
            |(Pending::Started { session: other, .. } | Pending::Stepped { session: other, .. })| {
                other != session
            },
        );
        let database = &mut self.laptop.database;
        match choice {
            0..4 => {
                if let Some(message) = self.random.choice(database.export(session)) {
                    // An imported message has no events to be recovered from.
                    if self.attentive && self.exports.iter().any(|(exported, _)| exported == session) {
                        self.read();
                    }
                    self.laptop.database.revert(session, &message.id);
                }
            }
            4..7 => {
                database.delete(session);
                self.sessions.retain(|other| other != session);
            }
            _ => self.swap_with_backup(),
        }
        if self.sessions.is_empty() {
            self.sessions.push(self.laptop.database.session(None));
        }
    }

    /// Replaces the database with an earlier copy of itself.
    fn swap_with_backup(&mut self) {
        let database = &mut self.laptop.database;
        database.connection = rusqlite::Connection::open_in_memory().unwrap();
        let log = database.path.with_extension("db-wal");
        assert!(!log.exists(), "closing the database checkpoints it");
        if let Some(backup) = self.backup.replace(std::fs::read(&database.path).unwrap()) {
            std::fs::write(&database.path, backup).unwrap();
        }
        database.connection = Database::in_home(self.laptop.home.path(), 0).connection;
        let mut sessions =
            database.connection.prepare("SELECT id FROM session WHERE parent_id IS NULL").unwrap();
        self.sessions = sessions.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        self.pending.clear();
    }
}

#[test]
fn reading_only_what_changed_finds_all_that_full_reads_would_have() {
    for seed in 0..12 {
        let mut history = History::new(seed);
        for _ in 0..70 {
            history.play();
            if history.random.u8(..3) == 0 {
                history.read();
            }
        }
        history.read();

        let (collected, full_reads) = (&history.laptop.collected, &history.full_reads);
        assert_eq!(by_model(collected), by_model(full_reads), "seed {seed}");
        for (found, expected) in collected.requests().into_iter().zip(full_reads.requests()) {
            assert_eq!(found, expected, "seed {seed}");
        }
        assert_eq!(collected.requests().len(), full_reads.requests().len(), "seed {seed}");
        assert_eq!(collected.skips, BTreeMap::new(), "seed {seed}");
        if history.attentive {
            assert_eq!(by_model(collected), history.laptop.database.totals, "seed {seed}");
        }
    }
}
