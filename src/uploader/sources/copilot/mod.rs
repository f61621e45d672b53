//! GitHub Copilot CLI: a log of events per session, and a table with a row per request.

mod event;
mod session;
mod shutdown;
mod table;
#[cfg(test)]
mod tests;

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use self::session::Session;
use self::table::Table;
use super::lines::{self, Listing, Output, Tail};
use super::{Memory, Reading, Root, Sink, Source};
use crate::protocol::Harness;
use crate::uploader::environment::Environment;

const SESSIONS: &str = "session-state";
const EVENTS: &str = "events.jsonl";
const DATABASE: &str = "session-store.db";

pub struct Copilot;

/// Where one session is recorded. Either half may be missing.
struct Records {
    id: String,
    events: Option<PathBuf>,
    last_row: Option<i64>,
}

impl Source for Copilot {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        let home = home(environment);
        vec![Root { folder: home.join(SESSIONS), recursive: true }, Root { folder: home, recursive: false }]
    }

    fn reads(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name == EVENTS || name.strip_suffix("-wal").unwrap_or(&name) == DATABASE
    }

    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()> {
        let home = home(environment);
        let records = |id: &str| Records { id: id.into(), events: None, last_row: None };
        let mut listing = Listing::default();
        let select = |file: &str, entry: &DirEntry| match file.split_once('/')? {
            (id, EVENTS) => Some((id.to_owned(), lines::stamp(entry), entry.path())),
            _ => None,
        };
        let walked = lines::walk(&home.join(SESSIONS), 1, |_| true, select);
        for (id, stamp, path) in walked.files {
            listing.add(id.clone(), stamp, || records(&id)).events = Some(path);
        }
        listing.unlisted = walked.unlisted;
        let table = Table::at(home.join(DATABASE));
        let mut index = Reading::default();
        match table.last_rows(memory, &mut index) {
            Ok(sessions) => {
                for (id, last_row) in sessions {
                    listing.add(id.clone(), last_row.cast_unsigned(), || records(&id)).last_row =
                        Some(last_row);
                }
            }
            Err(error) => listing.unlisted.push((DATABASE.into(), format!("{error:#}"))),
        }
        if !index.cursors.is_empty() {
            sink.take(index)?;
        }
        lines::read_changed(Harness::Copilot, &listing, memory, sink, |records, session, output| {
            follow(records, &table, session, output)
        })
    }
}

fn home(environment: &Environment) -> PathBuf {
    environment.folder("COPILOT_HOME", ".copilot")
}

fn follow(
    records: &Records,
    table: &Table,
    session: &mut Session,
    output: &mut Output<'_>,
) -> anyhow::Result<()> {
    let open = |position| records.events.as_deref().map(|path| Tail::open(path, position)).transpose();
    let fetch = |after| records.last_row.map(|_| table.rows(&records.id, after)).transpose();
    let (mut tail, mut rows) = (open(session.position)?, fetch(session.last_row)?);
    let is_rewritten = tail.as_ref().is_some_and(Tail::is_at_start)
        || records.last_row.is_some_and(|last_row| last_row < session.last_row);
    let is_behind = rows.iter().flat_map(|(rows, _)| rows).flatten().any(|row| session.is_late(row));
    if session.has_begun() && (is_rewritten || is_behind) {
        *session = Session::default();
        (tail, rows) = (open(session.position)?, fetch(session.last_row)?);
    }
    session.begin(&records.id, table.exists());
    if let Some((rows, context)) = rows {
        session.take_rows(rows, context);
    }
    if let (Some(tail), Some(path)) = (tail, &records.events) {
        session.position = tail.read(|line| session.take(line, output))?;
        output.complain(session.position.complaint(path));
    }
    session.flush(output);
    Ok(())
}
