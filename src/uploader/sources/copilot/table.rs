//! `assistant_usage_events`: a row per request, with no id of the request.

use std::path::PathBuf;

use anyhow::Context as _;
use jiff::{Timestamp, civil, tz};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::event::{Context, Usage};
use crate::protocol::{Harness, Tokens};
use crate::uploader::sources::fingerprint::Fingerprint;
use crate::uploader::sources::{Memory, Reading, request_id, sqlite};

const INDEX: &str = "table";

pub struct Table {
    path: PathBuf,
    fingerprint: Option<[Fingerprint; 2]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub number: i64,
    pub at: Timestamp,
    pub agent_id: Option<String>,
    pub model: String,
    pub tokens: Tokens,
    pub compaction: bool,
    /// It has been sent under its own id, which its event will replace.
    pub sent: bool,
}

impl Row {
    pub fn id(&self, session: &str) -> String {
        let payer = if self.compaction { "" } else { self.agent_id.as_deref().unwrap_or(session) };
        row_id(payer, &self.model, self.tokens)
    }
}

/// The id of a row, from what its event knows too, so that either can be read without the other.
/// `payer` is the session or sub-agent, and empty for a compaction, whose event names neither.
pub fn row_id(payer: &str, model: &str, tokens: Tokens) -> String {
    let Tokens { uncached_input, cache_read, cache_write_5m, output, .. } = tokens;
    request_id(Harness::Copilot, &[&payer, &model, &uncached_input, &cache_read, &cache_write_5m, &output])
}

impl Table {
    pub fn at(path: PathBuf) -> Self {
        Self { fingerprint: Fingerprint::of_database(&path).ok(), path }
    }

    pub fn exists(&self) -> bool {
        self.fingerprint.is_some()
    }

    /// Each session with rows, and its last row's number. An unchanged database is not opened.
    pub fn last_rows(
        &self,
        memory: &dyn Memory,
        reading: &mut Reading,
    ) -> anyhow::Result<Vec<(String, i64)>> {
        let Some(fingerprint) = self.fingerprint else { return Ok(Vec::new()) };
        let known = memory.get(INDEX)?.and_then(|index| postcard::from_bytes(&index).ok());
        if let Some((_, sessions)) = known.filter(|(known, _): &([Fingerprint; 2], _)| *known == fingerprint)
        {
            return Ok(sessions);
        }
        let sessions: Vec<(String, i64)> = self.query(|database| {
            if !database.table_exists(None, "assistant_usage_events")? {
                return Ok(Vec::new());
            }
            let sql = "SELECT session_id, max(id) FROM assistant_usage_events GROUP BY session_id";
            database.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
        })?;
        reading.cursors.push((INDEX.into(), Some(postcard::to_stdvec(&(fingerprint, &sessions))?)));
        Ok(sessions)
    }

    /// A session's rows after number `after`, with `None` for one that cannot be read, and where it ran.
    pub fn rows(&self, session: &str, after: i64) -> anyhow::Result<(Vec<Option<Row>>, Context)> {
        self.query(|database| {
            // Columns differ by release. This table holds nothing private.
            let sql = "SELECT * FROM assistant_usage_events WHERE session_id = ? AND id > ? ORDER BY id";
            let mut statement = database.prepare(sql)?;
            let rows = statement.query_map((session, after), |row| Ok(read_row(row).ok()))?;
            let rows = rows.collect::<Result<_, _>>()?;
            let sql = "SELECT cwd, repository, host_type, branch FROM sessions WHERE id = ?";
            let context = database.query_row(sql, [session], |row| {
                let (cwd, repository, host_type, branch) = row.try_into()?;
                Ok(Context { cwd, repository, repository_host: None, host_type, branch })
            });
            Ok((rows, context.unwrap_or_default()))
        })
    }

    fn query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> anyhow::Result<T> {
        let answer = sqlite::open_read_only(&self.path).and_then(|database| Ok(query(&database)?));
        answer.with_context(|| format!("cannot read {}", self.path.display()))
    }
}

fn read_row(row: &rusqlite::Row<'_>) -> anyhow::Result<Row> {
    fn optional<T: rusqlite::types::FromSql>(
        row: &rusqlite::Row<'_>,
        column: &str,
    ) -> rusqlite::Result<Option<T>> {
        row.as_ref().column_index(column).map_or(Ok(None), |index| row.get(index))
    }
    let count = |column| optional::<u32>(row, column).map(|count| count.map(u64::from));
    let usage = Usage {
        input_tokens: count("input_tokens")?,
        output_tokens: count("output_tokens")?,
        cache_read_tokens: count("cache_read_tokens")?,
        cache_write_tokens: count("cache_write_tokens")?,
        reasoning_tokens: count("reasoning_tokens")?,
        ..Usage::default()
    };
    let created_at: String = row.get("created_at")?;
    // The column's default is SQLite's own spelling, in UTC without saying so.
    let at = created_at
        .parse()
        .or_else(|_| tz::Offset::UTC.to_timestamp(created_at.parse::<civil::DateTime>()?))?;
    Ok(Row {
        number: row.get("id")?,
        at,
        agent_id: optional(row, "agent_id")?,
        model: row.get("model")?,
        tokens: usage.tokens(),
        compaction: optional::<String>(row, "initiator")?.as_deref() == Some("compaction"),
        sent: false,
    })
}
