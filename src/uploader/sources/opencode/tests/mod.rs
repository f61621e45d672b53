mod attribution;
#[path = "../../../../../tests/suite/opencode/database.rs"]
mod database;
mod histories;
mod recordings;
mod storage;

use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;

use self::database::{Database, Totals};
use super::Opencode;
use crate::protocol::ComponentKind;
use crate::uploader::environment::Environment;
use crate::uploader::sources::testing::Collected;

/// A home with an empty database, and all that was read from it so far.
struct Laptop {
    database: Database,
    collected: Collected,
    home: TempDir,
}

impl Laptop {
    fn new(seed: u64) -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { database: Database::in_home(home.path(), seed), collected: Collected::default(), home }
    }

    fn environment(&self) -> Environment {
        Environment::at(self.home.path())
    }

    fn read(&mut self) -> &Collected {
        self.collected.read(&Opencode, &self.environment()).unwrap();
        &self.collected
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.home.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

fn read(home: &Path) -> Collected {
    Collected::from(&Opencode, &Environment::at(home))
}

fn by_model(collected: &Collected) -> BTreeMap<String, Totals> {
    let mut totals = BTreeMap::<_, Totals>::new();
    for request in collected.requests().into_iter().filter(|request| request.tokens.total() > 0) {
        let tokens = request.tokens;
        totals.entry(request.model.clone()).or_default().add(Totals {
            requests: 1,
            input: tokens.uncached_input,
            cache_read: tokens.cache_read,
            cache_write: tokens.cache_write(),
            output: tokens.output,
            reasoning: tokens.reasoning,
        });
    }
    totals
}

/// Each component's calls and failures.
fn calls(collected: &Collected) -> Vec<(ComponentKind, &str, u16, u16)> {
    let mut calls = BTreeMap::<_, (u16, u16)>::new();
    for call in collected.requests().into_iter().flat_map(|request| &request.calls) {
        let (count, failures) = calls.entry((call.kind, call.name.as_str())).or_default();
        (*count, *failures) = (*count + call.count, *failures + call.failures);
    }
    calls.into_iter().map(|((kind, name), (count, failures))| (kind, name, count, failures)).collect()
}

fn prompts(collected: &Collected) -> u16 {
    collected.requests().iter().map(|request| request.prompts).sum()
}
