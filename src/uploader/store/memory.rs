//! The sources' cursors as they were when a read began.

use std::cell::RefCell;

use anyhow::anyhow;
use rusqlite::{Connection, OptionalExtension};

use super::Store;
use crate::uploader::sources::Memory;

pub struct Snapshot {
    /// In a read transaction of its own, which the read's writes do not reach. `None` if it would be empty.
    connection: Option<Connection>,
    /// Kept here because a source would report it as its own.
    failure: RefCell<Option<rusqlite::Error>>,
}

impl Store {
    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let remembers = self.count("SELECT EXISTS (SELECT 1 FROM cursors)", [])? > 0;
        let connection = self.path.as_ref().filter(|_| remembers).map(Connection::open).transpose()?;
        if let Some(connection) = &connection {
            connection.execute_batch("BEGIN")?;
            connection.query_row("SELECT count(*) FROM settings", [], |_| Ok(()))?;
        }
        Ok(Snapshot { connection, failure: RefCell::default() })
    }
}

impl Snapshot {
    pub fn of<'a>(&'a self, source: &'a str) -> impl Memory {
        Cursors { snapshot: self, source }
    }

    /// Fails if any look-up has.
    pub fn finish(self) -> anyhow::Result<()> {
        self.failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }

    fn query<T: Default>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        self.connection.as_ref().map_or(Ok(T::default()), query).map_err(|error| {
            self.failure.replace(Some(error));
            anyhow!("cannot read the local store")
        })
    }
}

struct Cursors<'a> {
    snapshot: &'a Snapshot,
    source: &'a str,
}

impl Memory for Cursors<'_> {
    fn get(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.snapshot.query(|connection| {
            let mut statement =
                connection.prepare_cached("SELECT value FROM cursors WHERE source = ? AND key = ?")?;
            statement.query_row([self.source, key], |row| row.get(0)).optional()
        })
    }

    fn scan(&self, prefix: &str, visit: &mut dyn FnMut(&str, &[u8])) -> anyhow::Result<()> {
        self.snapshot.query(|connection| {
            let mut statement = connection.prepare_cached(
                "SELECT key, value FROM cursors WHERE source = ? AND key >= ? ORDER BY key",
            )?;
            let mut rows = statement.query([self.source, prefix])?;
            while let Some(row) = rows.next()? {
                let key = row.get_ref(0)?.as_str()?;
                if !key.starts_with(prefix) {
                    break;
                }
                visit(key, row.get_ref(1)?.as_blob()?);
            }
            Ok(())
        })
    }
}
