//! A source turns one harness's files into protocol types. It knows nothing of HTTP or of the store.

pub mod claude;
pub mod codex;
pub mod copilot;
pub mod cursor;
pub mod fingerprint;
pub mod lines;
pub mod opencode;
pub mod rows;
pub mod sqlite;
#[cfg(test)]
pub mod testing;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use self::rows::Rows;
use super::environment::Environment;
use crate::protocol::limits::fit;
use crate::protocol::{Harness, Request, Session};

const MOST_THREADS: usize = 4;

pub fn source(harness: Harness) -> &'static dyn Source {
    match harness {
        Harness::Opencode => &opencode::Opencode,
        Harness::Claude => &claude::Claude,
        Harness::Codex => &codex::Codex,
        Harness::Copilot => &copilot::Copilot,
        Harness::Cursor => &cursor::Cursor,
    }
}

pub trait Source: Sync {
    /// Where it looks, to watch and to show. They need not exist.
    fn roots(&self, environment: &Environment) -> Vec<Root>;

    /// Whether a change to this file under a root can mean new usage.
    fn reads(&self, path: &Path) -> bool;

    /// Hands `sink` what changed since `memory` was written, in readings of bounded size.
    /// An error means that some usage could not be looked at; what did reach `sink` is kept.
    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    pub folder: PathBuf,
    pub recursive: bool,
}

/// One source's cursors as of the start of this read. Empty on a first or full read.
pub trait Memory {
    fn get(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>>;

    /// Calls `visit` for each key that starts with `prefix`, in key order.
    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(&str, &[u8])) -> anyhow::Result<()>;
}

/// Readers on several threads share one. Each thread's readings are stored in the order that it gave them.
pub trait Sink: Sync {
    fn take(&self, reading: Reading) -> anyhow::Result<()>;

    /// How far the read has got, in any unit, for the progress bar.
    fn progress(&self, _done: u64, _total: u64) {}
}

/// Stored whole or not at all, so a cursor never gets ahead of its rows.
#[derive(Debug, Default)]
pub struct Reading {
    pub sessions: Vec<SessionReading>,
    /// Values for [`Memory`]. `None` forgets the key.
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
    /// Why a session or file was skipped. `None` withdraws the complaint.
    pub skips: Vec<(String, Option<String>)>,
}

/// A session and any of its requests. What was read before is merged with it, never replaced.
#[derive(Debug)]
pub struct SessionReading {
    /// Its `project` is worked out later, from `directory` and `remote`.
    pub session: Session,
    pub directory: Option<PathBuf>,
    /// The git remote's URL, where the harness records one.
    pub remote: Option<String>,
    pub requests: Rows,
    /// Those of `requests` that Claude Code ran for OpenCode, and so may have recorded too.
    pub bridged: Vec<Bridged>,
}

impl SessionReading {
    pub fn new(mut session: Session, directory: Option<PathBuf>) -> Self {
        fit(&mut session.id);
        session.parent_id.iter_mut().for_each(fit);
        Self { session, directory, remote: None, requests: Rows::default(), bridged: Vec::new() }
    }

    pub fn add(&mut self, mut request: Request) {
        request.session_id.clone_from(&self.session.id);
        self.requests.push(request);
    }
}

/// Claude's record of the request lies between its `at` and `completed_at`.
#[derive(Debug)]
pub struct Bridged {
    pub request_id: String,
    pub completed_at: Option<Timestamp>,
}

/// How many threads to read on, when there is enough work for `shares` of them.
fn threads_for(shares: usize) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    if shares <= 1 { 1 } else { shares.min(cores()).min(MOST_THREADS) }
}

/// A request's id, from recorded fields that survive copying. A stored format: see `docs/architecture.md`.
pub fn request_id(harness: Harness, fields: &[&dyn std::fmt::Display]) -> String {
    use std::fmt::Write;

    let mut text = String::with_capacity(128);
    text.push_str(harness.into());
    for field in fields {
        write!(text, "\0{field}").expect("writing to a string cannot fail");
    }
    let mut digits = [0; 32];
    hex::encode_to_slice(&Sha256::digest(text)[..16], &mut digits).expect("a byte makes two digits");
    str::from_utf8(&digits).expect("digits are text").into()
}
