//! Finds the sessions that changed, at a cost that follows the change.
//!
//! No `time_updated` is indexed, but SQLite gives each new row a rowid above all that remain. So while
//! a row that was there last time is still in its place, everything inserted since lies above it,
//! however many rowids were freed and reused. Rows that OpenCode will update in place are watched singly.

use std::collections::HashMap;

use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use super::database::{Database, Table};
use super::reverted;
use crate::uploader::sources::sqlite::schema_version;

/// Crashes leave rows unfinished for good, so only the newest are watched.
const WATCHED_ROWS: usize = 128;

#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    /// Absent before the first read.
    schema_version: Option<i64>,
    /// Of each table, the last row and a few ever further below it.
    landmarks: Vec<Mark>,
    unfinished: Vec<Unfinished>,
}

/// One state of one row.
#[derive(PartialEq, Serialize, Deserialize)]
struct Mark {
    table: Table,
    rowid: i64,
    state: Option<String>,
}

/// A row that OpenCode has yet to update in place, as it was when its session was read.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    mark: Mark,
    session: String,
    created: i64,
}

impl Unfinished {
    pub fn new(
        database: &Database,
        (table, rowid): (Table, i64),
        session: &str,
        created: i64,
    ) -> rusqlite::Result<Option<Self>> {
        Ok(Mark::at_or_below(database, table, rowid)?.map(|mark| Self {
            mark,
            session: session.into(),
            created,
        }))
    }
}

impl Mark {
    fn at_or_below(database: &Database, table: Table, rowid: i64) -> rusqlite::Result<Option<Self>> {
        let state = match table {
            Table::Event => "id",
            _ => "concat_ws(' ', id, time_updated, octet_length(data))",
        };
        let query =
            format!("SELECT rowid, {state} FROM {table} WHERE rowid <= ?1 ORDER BY rowid DESC LIMIT 1");
        let mut statement = database.connection.prepare_cached(&query)?;
        statement
            .query_row([rowid], |row| Ok(Self { table, rowid: row.get(0)?, state: row.get(1).ok() }))
            .optional()
    }

    fn holds(&self, database: &Database) -> rusqlite::Result<bool> {
        Ok(Self::at_or_below(database, self.table, self.rowid)?.as_ref() == Some(self))
    }
}

/// For each session, the creation time of its oldest changed message.
#[derive(Default)]
struct Changed(HashMap<String, i64>);

impl Changed {
    fn add(&mut self, session: &str, since: i64) {
        match self.0.get_mut(session) {
            Some(known) => *known = since.min(*known),
            None => _ = self.0.insert(session.into(), since),
        }
    }

    /// `query` selects a session and a time. An unusable time stands for the whole session.
    fn add_rows(
        &mut self,
        database: &Database,
        query: &str,
        values: impl rusqlite::Params,
    ) -> rusqlite::Result<()> {
        let mut statement = database.connection.prepare(query)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            if let Ok(session) = row.get_ref(0)?.as_str() {
                self.add(session, row.get(1).unwrap_or(i64::MIN));
            }
        }
        Ok(())
    }
}

impl Position {
    /// Moves to the present. Returns each session that changed on the way, newest first, with the
    /// creation time of its oldest changed message.
    pub fn advance(&mut self, database: &Database) -> rusqlite::Result<Vec<(String, i64)>> {
        let transaction = database.connection.unchecked_transaction()?;
        let schema_version = Some(schema_version(&database.connection)?);
        let mut changed = Changed::default();
        // A migration or a vacuum may have rewritten any row.
        if self.schema_version != schema_version || !self.collect(database, &mut changed)? {
            self.unfinished.clear();
            // A revert can leave a session with events alone.
            for table in &database.session_tables {
                changed.add_rows(database, &format!("SELECT id, NULL FROM {table}"), [])?;
            }
            for table in database.message_tables() {
                changed.add_rows(database, &format!("SELECT DISTINCT session_id, NULL FROM {table}"), [])?;
            }
        }
        self.schema_version = schema_version;
        self.landmarks = landmarks(database)?;
        drop(transaction);

        let mut sessions = Vec::with_capacity(changed.0.len());
        for (session, since) in changed.0 {
            sessions.push((database.session(&session)?.created, session, since));
        }
        sessions.sort_unstable_by(|one, other| other.cmp(one));
        Ok(sessions.into_iter().map(|(_, session, since)| (session, since)).collect())
    }

    /// Has a later [`Self::advance`] report the session once this row is written again.
    pub fn watch(&mut self, row: Unfinished) {
        self.unfinished
            .retain(|other| (other.mark.table, other.mark.rowid) != (row.mark.table, row.mark.rowid));
        self.unfinished.insert(self.unfinished.partition_point(|other| other.created > row.created), row);
        self.unfinished.truncate(WATCHED_ROWS);
    }

    /// False when no landmark is left in some table, as when the database was replaced.
    fn collect(&mut self, database: &Database, changed: &mut Changed) -> rusqlite::Result<bool> {
        for &table in &database.tables {
            let Some(above) = self.highest_standing(database, table)? else { return Ok(false) };
            let query = match table {
                Table::Message | Table::SessionMessage => {
                    format!("SELECT session_id, time_created FROM {table} WHERE rowid > ?1")
                }
                Table::Part if !database.has(Table::Message) => continue,
                Table::Part => "SELECT message.session_id, message.time_created
                     FROM part CROSS JOIN message ON message.id = part.message_id WHERE part.rowid > ?1"
                    .into(),
                // A revert can reach back any distance. Other events belong to the latest turn.
                Table::Event => format!(
                    "SELECT aggregate_id, CASE WHEN type NOT IN ({}) THEN {} END FROM event WHERE rowid > ?1",
                    reverted::EVENT_TYPES,
                    i64::MAX
                ),
            };
            changed.add_rows(database, &query, [above])?;
        }
        for row in std::mem::take(&mut self.unfinished) {
            if row.mark.holds(database)? {
                self.unfinished.push(row);
            } else {
                changed.add(&row.session, row.created);
            }
        }
        Ok(true)
    }

    fn highest_standing(&self, database: &Database, table: Table) -> rusqlite::Result<Option<i64>> {
        let mut was_empty = true;
        for mark in self.landmarks.iter().filter(|mark| mark.table == table) {
            if mark.holds(database)? {
                return Ok(Some(mark.rowid));
            }
            was_empty = false;
        }
        Ok(was_empty.then_some(i64::MIN))
    }
}

fn landmarks(database: &Database) -> rusqlite::Result<Vec<Mark>> {
    let mut marks = Vec::new();
    for &table in &database.tables {
        let (mut rowid, mut stride) = (i64::MAX, 1_i64);
        while let Some(mark) = Mark::at_or_below(database, table, rowid)? {
            (rowid, stride) = (mark.rowid.saturating_sub(stride), stride.saturating_mul(4));
            marks.push(mark);
            if rowid < 1 {
                break;
            }
        }
    }
    Ok(marks)
}
