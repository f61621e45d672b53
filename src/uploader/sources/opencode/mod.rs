//! OpenCode's SQLite databases. `docs/opencode.md` says what is read and why.

mod attribution;
mod changes;
mod conversation;
mod database;
mod messages;
mod payload;
mod reverted;
mod session_messages;
mod settings;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use rusqlite::ErrorCode;
use serde::{Deserialize, Serialize};

use self::changes::Position;
use self::database::Database;
use self::settings::Settings;
use super::fingerprint::Fingerprint;
use super::{Memory, Reading, Root, Sink, Source};
use crate::uploader::environment::Environment;

const KEY_PREFIX: &str = "database:";
const REQUESTS_PER_READING: usize = 1_000;

pub struct Opencode;

/// What is remembered of one database.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// Another version of the reader may find more, so it starts again.
    reader: String,
    /// Absent when the files were being written as they were read.
    fingerprint: Option<[Fingerprint; 2]>,
    position: Position,
    skipped: BTreeSet<String>,
}

impl Source for Opencode {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        let databases =
            databases(environment).unwrap_or_default().into_iter().chain(chosen_database(environment));
        let folders = databases.filter_map(|path| path.parent().map(PathBuf::from));
        let folders: BTreeSet<_> = folders.chain([data_folder(environment)]).collect();
        folders.into_iter().map(|folder| Root { folder, recursive: false }).collect()
    }

    // `OPENCODE_DB` can have any name, but every commit to it goes through its `-wal`.
    fn reads(&self, path: &Path) -> bool {
        is_database(path) || path.as_os_str().as_encoded_bytes().ends_with(b"-wal")
    }

    fn read(
        &self,
        environment: &Environment,
        memory: &dyn Memory,
        sink: &mut dyn Sink,
    ) -> anyhow::Result<()> {
        let mut cursors = BTreeMap::new();
        memory.scan(KEY_PREFIX, &mut |key, value| {
            cursors.insert(key.to_owned(), postcard::from_bytes::<Cursor>(value).unwrap_or_default());
        })?;
        let mut settings = Settings::new(environment);
        let mut failures = Vec::new();
        for path in databases(environment)? {
            let key = format!("{KEY_PREFIX}{}", path.display());
            let cursor = cursors.remove(&key).unwrap_or_default();
            if let Err(error) = read_database(&path, key, cursor, &mut settings, sink) {
                failures.push(format!("cannot read {}: {error:#}", path.display()));
            }
        }
        for (key, deleted) in cursors {
            let skips = deleted.skipped.into_iter().map(|session| (session, None)).collect();
            sink.take(Reading { sessions: Vec::new(), cursors: vec![(key, None)], skips })?;
        }
        if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("; "))) }
    }
}

fn data_folder(environment: &Environment) -> PathBuf {
    environment.folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

fn chosen_database(environment: &Environment) -> Option<PathBuf> {
    environment.path("OPENCODE_DB").map(|path| data_folder(environment).join(path))
}

fn is_database(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"opencode") && name.ends_with(b".db")
}

fn databases(environment: &Environment) -> anyhow::Result<BTreeSet<PathBuf>> {
    let folder = data_folder(environment);
    let listed: Vec<_> = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let paths = listed.into_iter().filter(|path| is_database(path)).chain(chosen_database(environment));
    // SQLite keeps the log beside the file that a link leads to.
    let resolve = |path: PathBuf| if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path };
    Ok(paths.filter(|path| path.is_file()).map(resolve).collect())
}

fn read_database(
    path: &Path,
    key: String,
    mut cursor: Cursor,
    settings: &mut Settings<'_>,
    sink: &mut dyn Sink,
) -> anyhow::Result<()> {
    const READER: &str = env!("CARGO_PKG_VERSION");
    if cursor.reader != READER {
        cursor = Cursor { reader: READER.into(), skipped: cursor.skipped, ..Cursor::default() };
    }
    let fingerprint = Fingerprint::of_database(path)?;
    if cursor.fingerprint == Some(fingerprint) {
        return Ok(());
    }
    cursor.fingerprint = fingerprint.iter().all(Fingerprint::is_settled).then_some(fingerprint);

    let database = Database::open(path)?;
    let changed = cursor.position.advance(&database)?;
    let mut reading = Reading::default();
    for session in std::mem::take(&mut cursor.skipped) {
        if database.has_messages(&session)? {
            cursor.skipped.insert(session);
        } else {
            reading.skips.push((session, None));
        }
    }

    let (total, mut requests) = (changed.len() as u64, 0);
    for (done, (session, since)) in (1..).zip(changed) {
        let was_skipped = cursor.skipped.remove(&session);
        let since = if was_skipped { i64::MIN } else { since };
        // A transaction per session is consistent, and too short to hold up OpenCode's checkpoints.
        let transaction = database.connection.unchecked_transaction()?;
        let read = attribution::read_session(&database, settings, &session, since, &mut cursor.position);
        drop(transaction);
        match read {
            Ok(read) => {
                requests += read.as_ref().map_or(0, |read| read.requests.len());
                reading.sessions.extend(read);
                reading.skips.extend(was_skipped.then_some((session, None)));
            }
            Err(error) if is_passing(&error) => return Err(error),
            Err(error) => {
                reading.skips.push((session.clone(), Some(format!("{error:#}, in {}", path.display()))));
                cursor.skipped.insert(session);
            }
        }
        if requests >= REQUESTS_PER_READING {
            sink.take(std::mem::take(&mut reading))?;
            sink.progress(done, total);
            requests = 0;
        }
    }
    reading.cursors.push((key, Some(postcard::to_stdvec(&cursor)?)));
    sink.take(reading)
}

/// Whether the fault lies with the database as a whole or with the moment, and not with one session's rows.
fn is_passing(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    code.is_some_and(|code| code != ErrorCode::DatabaseCorrupt)
}
