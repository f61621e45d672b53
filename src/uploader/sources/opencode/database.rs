//! One open database, and which of OpenCode's tables and columns it turns out to have.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator, IntoStaticStr};

use super::usage::Model;
use crate::uploader::sources::sqlite::open_read_only;

/// The tables that hold usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Message,
    Part,
    SessionMessage,
    Event,
}

impl Table {
    fn needed_columns(self) -> &'static [&'static str] {
        match self {
            Self::Message => &["id", "session_id", "time_created", "time_updated", "data"],
            Self::Part => &["id", "message_id", "session_id", "time_updated", "data"],
            Self::SessionMessage => &["id", "session_id", "type", "time_created", "time_updated", "data"],
            Self::Event => &["id", "aggregate_id", "seq", "type", "data"],
        }
    }
}

const SESSION_COLUMNS: [&str; 8] = [
    "time_created",
    "parent_id",
    "directory",
    "version",
    "agent",
    "model",
    "summary_additions",
    "summary_deletions",
];

pub struct Database {
    pub connection: Connection,
    pub tables: Vec<Table>,
    /// Both generations are here, and OpenCode 2 says what each fork came from.
    pub links_forks_to_old_tables: bool,
    /// OpenCode 2's table first, since an upgrade leaves the old one behind.
    session_queries: Vec<String>,
    pub session_tables: Vec<&'static str>,
}

#[derive(Default)]
pub struct SessionRow {
    pub id: String,
    pub created: Option<i64>,
    pub parent_id: Option<String>,
    pub directory: Option<PathBuf>,
    pub version: Option<String>,
    pub agent: Option<String>,
    pub model: Option<Model>,
    pub lines_added: Option<u32>,
    pub lines_removed: Option<u32>,
}

impl Database {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        const ADVICE: &str = "this version of tollbook does not know its layout; upgrade tollbook";
        let connection = open_read_only(path)?;
        let columns_of = |table: &str| -> rusqlite::Result<Vec<String>> {
            let mut statement = connection.prepare_cached("SELECT name FROM pragma_table_info(?1)")?;
            statement.query_map([table], |row| row.get(0))?.collect()
        };
        let any = |query: &str| connection.prepare(query)?.exists([]);

        let mut tables = Vec::new();
        for table in Table::iter() {
            let columns = columns_of(table.into())?;
            match table.needed_columns().iter().find(|needed| !columns.iter().any(|column| column == *needed))
            {
                None => tables.push(table),
                Some(_) if columns.is_empty() => {}
                Some(missing) => bail!("table `{table}` has no column `{missing}`: {ADVICE}"),
            }
        }
        // Before OpenCode filled the log it did not index it, and no query here may scan it.
        if !any("SELECT 1 FROM pragma_index_list('event') AS list, pragma_index_info(list.name) AS key
                 WHERE key.seqno = 0 AND key.name = 'aggregate_id'")?
        {
            tables.retain(|table| *table != Table::Event);
        }
        // OpenCode makes the table of migrations first.
        let is_new =
            !any("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE '%migration%'")?;
        let has_messages = tables.contains(&Table::Message) || tables.contains(&Table::SessionMessage);
        ensure!(has_messages || is_new, "it has no table `message` or `session_message`: {ADVICE}");

        let (mut session_tables, mut session_queries) = (Vec::new(), Vec::new());
        let mut links_forks_to_old_tables = false;
        for table in ["session_v2", "session"] {
            let columns = columns_of(table)?;
            let has = |name: &str| columns.iter().any(|column| column == name);
            if has("id") {
                session_tables.push(table);
                let selected = SESSION_COLUMNS.map(|column| if has(column) { column } else { "NULL" });
                let checkout = if has("project_id") && columns_of("project")?.contains(&"worktree".into()) {
                    "(SELECT nullif(worktree, '/') FROM project WHERE project.id = project_id)"
                } else {
                    "NULL"
                };
                let selected = selected.join(", ");
                session_queries.push(format!("SELECT {selected}, {checkout} FROM {table} WHERE id = ?1"));
                links_forks_to_old_tables |=
                    table == "session_v2" && has("fork_session_id") && tables.contains(&Table::Message);
            }
        }
        connection.set_prepared_statement_cache_capacity(32);
        // Otherwise SQLite plans a statement anew for each value bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // A session's pages are read once, so more than a mebibyte of cache gains nothing.
        connection.pragma_update(None, "cache_size", -1024)?;
        Ok(Self { connection, tables, links_forks_to_old_tables, session_queries, session_tables })
    }

    pub fn has(&self, table: Table) -> bool {
        self.tables.contains(&table)
    }

    /// Those of the two generations' tables of messages that it has.
    pub fn message_tables(&self) -> impl Iterator<Item = Table> {
        [Table::Message, Table::SessionMessage].into_iter().filter(|table| self.has(*table))
    }

    pub fn has_messages(&self, session: &str) -> rusqlite::Result<bool> {
        for table in self.message_tables() {
            let query = format!("SELECT 1 FROM {table} WHERE session_id = ?1");
            if self.connection.prepare_cached(&query)?.exists([session])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Messages can outlive their session's row, and were billed all the same.
    pub fn session(&self, id: &str) -> rusqlite::Result<SessionRow> {
        for query in &self.session_queries {
            let found =
                self.connection.prepare_cached(query)?.query_row([id], |row| Ok(session_row(id, row)));
            if let Some(session) = found.optional()? {
                return Ok(session);
            }
        }
        Ok(SessionRow { id: id.into(), directory: self.directory_of_messages(id)?, ..SessionRow::default() })
    }

    fn directory_of_messages(&self, session: &str) -> rusqlite::Result<Option<PathBuf>> {
        if !self.has(Table::Message) {
            return Ok(None);
        }
        let query =
            "SELECT CASE WHEN json_valid(data) THEN data ->> '$.path.cwd' END AS directory FROM message
                     WHERE session_id = ?1 AND typeof(directory) = 'text'";
        self.connection.query_row(query, [session], |row| row.get(0).map(String::into)).optional()
    }
}

fn session_row(id: &str, row: &Row<'_>) -> SessionRow {
    let text = |index| row.get::<_, String>(index).ok().filter(|text| !text.is_empty());
    // OpenCode deletes the worktrees that it makes, and then only the project tells whose they were.
    let is_lost = |folder: &PathBuf| {
        folder.ancestors().any(|above| above.ends_with("opencode/worktree")) && !folder.exists()
    };
    let directory = text(2).map(PathBuf::from);
    let checkout = text(8).map(PathBuf::from).filter(|_| directory.as_ref().is_none_or(is_lost));
    SessionRow {
        id: id.into(),
        created: row.get(0).ok(),
        parent_id: text(1),
        directory: checkout.or(directory),
        version: text(3),
        agent: text(4),
        model: text(5).and_then(|model| serde_json::from_str(&model).ok()),
        lines_added: row.get(6).ok(),
        lines_removed: row.get(7).ok(),
    }
}

/// The condition that a message was created no later than `?2`, which is `until`. Without a bound it
/// also lets through a `time_created` that is not a number.
pub fn created_until(until: i64) -> &'static str {
    if until == i64::MAX { "?2 NOT NULL" } else { "time_created <= ?2" }
}

/// Whether the fault lies with the database as a whole or with the moment, and not with one session's rows.
pub fn is_passing(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    code.is_some_and(|code| code != ErrorCode::DatabaseCorrupt)
}
