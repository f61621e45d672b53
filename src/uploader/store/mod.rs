//! One server's local store: everything read for it, numbered, and how far it has been sent.

mod bridge;
mod intake;
mod memory;
mod numbers;
mod outbox;
mod places;
mod requests;
mod runs;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

pub use self::intake::Intake;
use self::numbers::Numbers;
pub use self::outbox::{Outgoing, Sending};
use self::places::Places;
use self::runs::Runs;
use super::workspaces::Rules;
use crate::protocol::account::Identity;

const FORMAT: u64 = 1;
/// The files of a database, by what follows its name.
const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

pub struct Store {
    connection: Connection,
    /// `None` for a store that lasts only as long as this value.
    path: Option<PathBuf>,
    /// The highest number given out.
    latest: Cell<i64>,
    /// What `latest` was on opening. Rows above it have not lain on disk to be damaged.
    opened_at: i64,
    places: RefCell<Places>,
    runs: RefCell<Runs>,
    /// `None` until a request is looked for.
    numbers: RefCell<Option<Numbers>>,
    is_rehearsal: bool,
}

/// A stored row no longer parses.
#[derive(Debug, thiserror::Error)]
#[error("a stored row is damaged")]
struct Damaged;

/// What the server last said about the token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Acquaintance {
    pub identity: Identity,
    token_digest: String,
}

impl Acquaintance {
    pub fn new(identity: Identity, token: &str) -> Self {
        Self { identity, token_digest: hex::encode(Sha256::digest(token)) }
    }

    pub fn is_about(&self, token: &str) -> bool {
        self.token_digest == hex::encode(Sha256::digest(token))
    }
}

#[derive(Debug, Serialize)]
pub struct Complaint {
    pub what: String,
    pub reason: String,
}

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let connection = Connection::open(path)?;
        // A power cut may lose the last commits, but rows and cursors go together, so they are read again.
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        Self::start(connection, Some(path.into()))
    }

    /// A store whose changes are all undone when it is dropped. Nothing is created at `path`.
    pub fn rehearsal(path: Option<&Path>) -> anyhow::Result<Self> {
        let store = match path.filter(|path| path.exists()) {
            Some(path) => Self::open(path)?,
            None => {
                let scratch = Connection::open("")?;
                // Fewer, larger writes when it outgrows the cache, and none for undoing what is thrown away.
                scratch.execute_batch(
                    "PRAGMA page_size = 32768; PRAGMA cache_size = -768; PRAGMA journal_mode = OFF",
                )?;
                Self::start(scratch, None)?
            }
        };
        store.connection.execute_batch("BEGIN")?;
        Ok(Self { is_rehearsal: true, ..store })
    }

    /// How many rows are worth holding back to store together. A commit costs far more than a row.
    pub fn rows_per_commit(&self) -> usize {
        if self.is_rehearsal { 400 } else { 2500 }
    }

    fn start(connection: Connection, path: Option<PathBuf>) -> anyhow::Result<Self> {
        connection.set_prepared_statement_cache_capacity(48);
        // Otherwise SQLite plans a statement again whenever new values are bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Pages are copied from the log once for many commits.
        connection.execute_batch("PRAGMA wal_autocheckpoint = 16384")?;
        let mut store = Self {
            connection,
            path,
            latest: Cell::new(0),
            opened_at: 0,
            places: RefCell::default(),
            runs: RefCell::default(),
            numbers: RefCell::default(),
            is_rehearsal: false,
        };
        let format = store.count("PRAGMA user_version", [])?;
        ensure!(format <= FORMAT, "a newer tollbook has written it: upgrade this one");
        if format == 0 {
            // Syncs buy nothing while there is nothing to lose.
            let schema = include_str!("schema.sql");
            store.connection.execute_batch(&format!(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;
                 BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT; PRAGMA synchronous = NORMAL"
            ))?;
        }
        store.opened_at = store.setting("latest")?.unwrap_or(0);
        store.latest.set(store.opened_at);
        Ok(store)
    }

    pub fn is_damage(error: &anyhow::Error) -> bool {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};

        let is_unreadable = |error: &rusqlite::Error| {
            matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..))
                || matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                )
        };
        error.is::<Damaged>() || error.is::<FromSqlError>() || error.downcast_ref().is_some_and(is_unreadable)
    }

    /// Moves a damaged store out of the way, and says where to.
    pub fn set_aside(path: &Path) -> anyhow::Result<PathBuf> {
        let aside = path.with_extension(format!("damaged-{}", Timestamp::now().as_millisecond()));
        for suffix in SUFFIXES {
            let [from, to] = [path, &aside].map(|path| {
                let mut name = path.as_os_str().to_owned();
                name.push(suffix);
                PathBuf::from(name)
            });
            if from.exists() {
                std::fs::rename(&from, to).with_context(|| format!("cannot move {}", from.display()))?;
            }
        }
        Ok(aside)
    }

    pub fn acquaintance(&self) -> anyhow::Result<Option<Acquaintance>> {
        self.setting("acquaintance")
    }

    pub fn set_acquaintance(&self, acquaintance: &Acquaintance) -> anyhow::Result<()> {
        self.set("acquaintance", acquaintance)
    }

    /// When the rules or the readers have changed, makes what they left out be read and sent again.
    /// Says whether they have.
    pub fn adopt(&self, rules: &Rules<'_>) -> anyhow::Result<bool> {
        let named = rules.server.filter(|server| rules.workspaces.names(server));
        let current = serde_json::json!([env!("CARGO_PKG_VERSION"), rules.workspaces, named, rules.remotes]);
        if self.setting("rules")?.as_ref() == Some(&current) {
            return Ok(false);
        }
        self.atomically(|| {
            self.forget_cursors()?;
            self.connection.execute_batch(
                "DELETE FROM left_out WHERE checkout IS NULL; DELETE FROM settings WHERE key = 'inventory'",
            )?;
            self.release("reason IS NULL")?;
            self.set("rules", &current)
        })?;
        Ok(true)
    }

    pub fn forget_cursors(&self) -> anyhow::Result<()> {
        Ok(self.connection.execute_batch("DELETE FROM cursors; DELETE FROM skips")?)
    }

    pub fn is_empty(&self) -> anyhow::Result<bool> {
        Ok(self.count("SELECT EXISTS (SELECT 1 FROM sessions)", [])? == 0)
    }

    pub fn left_out(&self) -> anyhow::Result<u64> {
        self.count("SELECT count(*) FROM left_out", [])
    }

    pub fn skips(&self) -> anyhow::Result<Vec<Complaint>> {
        self.complaints("SELECT source || ' ' || key, reason FROM skips")
    }

    pub fn rejections(&self) -> anyhow::Result<Vec<Complaint>> {
        self.complaints("SELECT id, reason FROM held WHERE reason IS NOT NULL")
    }

    /// Differs for a copy of this store, on this machine or another.
    fn residence(&self) -> Uuid {
        let metadata = self.path.as_ref().and_then(|path| path.metadata().ok());
        #[cfg(unix)]
        let file = metadata.as_ref().map(std::os::unix::fs::MetadataExt::ino);
        #[cfg(not(unix))]
        let file = &self.path;
        let created = metadata.and_then(|metadata| metadata.created().ok());
        let created = created.and_then(|time| Timestamp::try_from(time).ok());
        let machine = std::fs::read_to_string("/etc/machine-id").ok();
        let facts = serde_json::json!([file, created, machine]).to_string();
        Uuid::new_v5(&Uuid::NAMESPACE_OID, facts.as_bytes())
    }

    /// Runs `work` whole or not at all. Numbers may only be drawn inside it.
    fn atomically<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let work = || work().and_then(|value| self.close_run().map(|()| value));
        // It is undone as a whole, and ends at its first failure.
        if self.is_rehearsal {
            return work();
        }
        let before = self.latest.get();
        let transaction = self.connection.unchecked_transaction()?;
        let done = work().and_then(|value| {
            if self.latest.get() != before {
                self.set("latest", &self.latest.get())?;
            }
            transaction.commit()?;
            Ok(value)
        });
        if done.is_err() {
            self.latest.set(before);
            self.places.take();
            self.runs.take();
            self.numbers.take();
        }
        done
    }

    fn next_number(&self) -> i64 {
        self.latest.update(|latest| latest + 1);
        self.latest.get()
    }

    fn setting<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        self.first("SELECT value FROM settings WHERE key = ?", [key], |row| body(row, 0))
    }

    /// Writes nothing when the value is the same, so that an idle push leaves the disk alone.
    fn set(&self, key: &str, value: &impl Serialize) -> anyhow::Result<()> {
        self.run(
            "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2",
            (key, serde_json::to_string(value)?),
        )
    }

    fn complaints(&self, sql: &str) -> anyhow::Result<Vec<Complaint>> {
        self.all(sql, [], |row| Ok(Complaint { what: row.get(0)?, reason: row.get(1)? }))
    }

    fn run(&self, sql: &str, parameters: impl Params) -> anyhow::Result<()> {
        self.connection.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }

    fn count(&self, sql: &str, parameters: impl Params) -> anyhow::Result<u64> {
        let count = self.connection.prepare_cached(sql)?.query_row(parameters, |row| row.get::<_, i64>(0));
        Ok(count.optional()?.unwrap_or(0).unsigned_abs())
    }

    fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnOnce(&Row<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query(parameters)?.next()?.map(convert).transpose()
    }

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnMut(&Row<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_and_then(parameters, convert)?.collect()
    }
}

/// Parses a column of JSON.
fn body<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> anyhow::Result<T> {
    parse(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    Ok(str::from_utf8(json).ok().and_then(|json| serde_json::from_str(json).ok()).ok_or(Damaged)?)
}
