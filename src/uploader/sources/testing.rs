//! An in-memory stand-in for the store, for the tests of each source.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Memory, Reading, Sink, Source};
use crate::protocol::{Request, Session, Tokens};
use crate::uploader::environment::Environment;

#[derive(Clone, Default)]
pub struct Cursors(pub BTreeMap<String, Vec<u8>>);

impl Cursors {
    pub fn apply(&mut self, changes: Vec<(String, Option<Vec<u8>>)>) {
        apply(&mut self.0, changes);
    }
}

impl Memory for Cursors {
    fn get(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(&str, &[u8])) -> anyhow::Result<()> {
        self.0.iter().filter(|(key, _)| key.starts_with(prefix)).for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

/// Everything read so far, merged as the ledger would merge it.
#[derive(Clone, Default)]
pub struct Collected {
    pub cursors: Cursors,
    pub sessions: BTreeMap<String, Session>,
    pub skips: BTreeMap<String, String>,
    /// How many requests the source has handed over, repeats included.
    pub handed_over: usize,
    seen: BTreeMap<String, Request>,
}

impl Collected {
    pub fn from(source: &dyn Source, environment: &Environment) -> Self {
        let mut collected = Self::default();
        collected.read(source, environment).unwrap();
        collected
    }

    pub fn read(&mut self, source: &dyn Source, environment: &Environment) -> anyhow::Result<()> {
        let readings = Mutex::new(Vec::new());
        let outcome = source.read(environment, &self.cursors, &readings);
        readings.into_inner().unwrap().into_iter().for_each(|reading| self.add(reading));
        outcome
    }

    /// Oldest first, without those that another replaces.
    pub fn requests(&self) -> Vec<&Request> {
        let replaced: Vec<_> = self.seen.values().filter_map(|request| request.replaces.as_ref()).collect();
        let mut requests: Vec<_> =
            self.seen.values().filter(|request| !replaced.contains(&&request.id)).collect();
        requests.sort_by_key(|request| request.at);
        requests
    }

    /// The number of requests with tokens, all their input and all their output.
    pub fn totals(&self) -> (usize, u64, u64) {
        let tokens: Vec<Tokens> = self.requests().iter().map(|request| request.tokens).collect();
        let billed = tokens.iter().filter(|tokens| tokens.total() > 0).count();
        (billed, tokens.iter().map(Tokens::input).sum(), tokens.iter().map(|tokens| tokens.output).sum())
    }

    pub fn add(&mut self, reading: Reading) {
        for read in reading.sessions {
            let id = read.session.id.clone();
            self.sessions.entry(id.clone()).or_insert(read.session.clone()).merge(read.session);
            self.handed_over += read.requests.count();
            for request in read.requests.iter().map(|row| row.request()) {
                let held = self.seen.entry(request.id.clone()).or_insert(request.clone());
                let holder = self.sessions[&held.session_id].seniority();
                held.merge(holder, request, self.sessions[&id].seniority());
            }
        }
        self.cursors.apply(reading.cursors);
        apply(&mut self.skips, reading.skips);
    }
}

impl Sink for Mutex<Vec<Reading>> {
    fn take(&self, reading: Reading) -> anyhow::Result<()> {
        self.lock().unwrap().push(reading);
        Ok(())
    }
}

fn apply<T>(map: &mut BTreeMap<String, T>, changes: Vec<(String, Option<T>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}
