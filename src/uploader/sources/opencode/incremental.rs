//! Reads one database from where it was left.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;

use serde::{Deserialize, Serialize};

use super::attribution::{self, SessionRead};
use super::changes::Position;
use super::database::{Database, is_passing};
use super::settings::Settings;
use crate::uploader::environment::Environment;
use crate::uploader::sources::fingerprint::Fingerprint;
use crate::uploader::sources::{Reading, Sink, threads_for};

const READER: &str = env!("CARGO_PKG_VERSION");
const REQUESTS_PER_READING: usize = 250;
/// Fewer sessions than this do not pay for another thread and its connection.
const SESSIONS_PER_THREAD: usize = 32;

/// What is remembered of one database.
#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    /// Another version of the reader may find more, so it starts again.
    reader: String,
    /// Absent when the files were being written as they were read.
    fingerprint: Option<[Fingerprint; 2]>,
    position: Position,
    pub skipped: BTreeSet<String>,
}

/// Hands `sink` what changed since `cursor`, and last of all the new cursor, under `key`.
pub fn read(
    environment: &Environment,
    path: &Path,
    key: String,
    mut cursor: Cursor,
    sink: &dyn Sink,
) -> anyhow::Result<()> {
    if cursor.reader != READER {
        cursor = Cursor { reader: READER.into(), skipped: cursor.skipped, ..Cursor::default() };
    }
    let fingerprint = Fingerprint::of_database(path)?;
    if cursor.fingerprint == Some(fingerprint) {
        return Ok(());
    }
    cursor.fingerprint = fingerprint.iter().all(Fingerprint::is_settled).then_some(fingerprint);

    let database = Database::open(path)?;
    let mut changed = cursor.position.advance(&database)?;
    let mut reading = Reading::default();
    for session in std::mem::take(&mut cursor.skipped) {
        if database.has_messages(&session)? {
            cursor.skipped.insert(session);
        } else {
            reading.skips.push((session, None));
        }
    }
    for (_, since) in changed.iter_mut().filter(|(session, _)| cursor.skipped.contains(session)) {
        *since = i64::MIN;
    }

    let (mut done, mut requests) = (0, 0);
    read_sessions(environment, path, database, &changed, &mut |session, read| {
        match read {
            Ok(read) => {
                requests += read.reading.as_ref().map_or(0, |reading| reading.requests.count());
                reading.sessions.extend(read.reading);
                reading.skips.extend(cursor.skipped.take(session).map(|session| (session, None)));
                read.unfinished.into_iter().for_each(|row| cursor.position.watch(row));
            }
            Err(error) if is_passing(&error) => return Err(error),
            Err(error) => {
                reading.skips.push((session.into(), Some(format!("{error:#}, in {}", path.display()))));
                cursor.skipped.insert(session.into());
            }
        }
        done += 1;
        if requests >= REQUESTS_PER_READING {
            sink.take(std::mem::take(&mut reading))?;
            sink.progress(done, changed.len() as u64);
            requests = 0;
        }
        Ok(())
    })?;
    reading.cursors.push((key, Some(postcard::to_stdvec(&cursor)?)));
    sink.take(reading)
}

/// Calls `take` for each session, roughly in their order, until it fails.
fn read_sessions(
    environment: &Environment,
    path: &Path,
    database: Database,
    sessions: &[(String, i64)],
    take: &mut dyn FnMut(&str, anyhow::Result<SessionRead>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let next = AtomicUsize::new(0);
    let reader = |database: Database| {
        let (mut settings, next) = (Settings::new(environment), &next);
        std::iter::from_fn(move || {
            let (session, since) = sessions.get(next.fetch_add(1, Ordering::Relaxed))?;
            Some((session, attribution::read_session(&database, &mut settings, session, *since)))
        })
    };
    if sessions.len() < 2 * SESSIONS_PER_THREAD {
        return reader(database).try_for_each(|(session, read)| take(session, read));
    }

    let threads = threads_for(sessions.len() / SESSIONS_PER_THREAD);
    let others = (1..threads).map(|_| Database::open(path)).collect::<anyhow::Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(SESSIONS_PER_THREAD);
        for mut reader in others.into_iter().chain([database]).map(reader) {
            let sender = sender.clone();
            scope.spawn(move || reader.try_for_each(|read| sender.send(read).ok()));
        }
        drop(sender);
        receiver.into_iter().try_for_each(|(session, read)| take(session, read))
    })
}
