//! Opens an agent's SQLite database without changing or blocking it.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

pub fn open_read_only(path: &Path) -> anyhow::Result<Connection> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}
