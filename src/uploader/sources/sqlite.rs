//! Opens an agent's SQLite database without changing or blocking it.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::fingerprint::Fingerprint;

const READ_ONLY: OpenFlags = OpenFlags::SQLITE_OPEN_READ_ONLY.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Sees commits that are still in the write-ahead log, and never checkpoints it.
pub fn open_read_only(path: &Path) -> anyhow::Result<Connection> {
    let connection = Connection::open_with_flags(path, READ_ONLY)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    match schema_version(&connection) {
        Ok(_) => Ok(connection),
        Err(error) => match error.sqlite_error_code() {
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => open_in_read_only_folder(path),
            _ => Err(error.into()),
        },
    }
}

/// Rises with every change to the tables' definitions, and with every `VACUUM`.
pub fn schema_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "schema_version", |row| row.get(0))
}

/// A reader normally shares the log's index through a `-shm` file. Where there is none and none can be
/// made, no agent has the database open, so a private index and no locks will do.
fn open_in_read_only_folder(path: &Path) -> anyhow::Result<Connection> {
    let mut address = url::Url::from_file_path(std::path::absolute(path)?)
        .map_err(|()| anyhow!("{} is not a local file", path.display()))?;
    let [_, log] = Fingerprint::of_database(path)?;
    address.set_query(Some(match log.size {
        0 => "immutable=1",
        _ if cfg!(windows) => "vfs=win32-none",
        _ => "vfs=unix-none",
    }));
    let connection = Connection::open_with_flags(address.as_str(), READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "locking_mode", "exclusive")?;
    schema_version(&connection)?;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_read_whole_without_a_shared_index() {
        let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let agent = Connection::open(live.path().join("a #1?.db")).unwrap();
        agent.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7 AS n").unwrap();
        let names = ["a #1?.db", "a #1?.db-wal"];
        for name in names {
            std::fs::copy(live.path().join(name), copy.path().join(name)).unwrap();
        }
        let contents = || names.map(|name| std::fs::read(copy.path().join(name)).unwrap());
        let before = contents();

        let reader = open_in_read_only_folder(&copy.path().join(names[0])).unwrap();
        assert_eq!(reader.query_row("SELECT n FROM t", [], |row| row.get(0)), Ok(7));
        drop(reader);
        assert!(contents() == before);
        assert_eq!(copy.path().read_dir().unwrap().count(), 2);
    }
}
