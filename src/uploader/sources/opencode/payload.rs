//! Parses a row's JSON from its first bytes where they suffice. Tool output, diffs and attachments are
//! most of a database, and come after the fields that matter here.

use std::fmt;

use rusqlite::blob::Blob;
use rusqlite::{MAIN_DB, Row};
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};

use super::database::{Database, Table};

/// The columns that [`Parser`] expects first. SQLite knows a value's length without reading it.
pub const COLUMNS: &str = "rowid, CASE WHEN octet_length(data) <= 1024 THEN data END";
const HEAD_BYTES: usize = 320;

/// The value, if it came with the row.
pub fn small<'a>(row: &'a Row<'_>) -> Option<&'a [u8]> {
    row.get_ref(1).ok()?.as_bytes().ok()
}

/// Parses rows of one table.
pub struct Parser<'a> {
    database: &'a Database,
    table: Table,
    /// Moving it to another row costs far less than opening one.
    blob: Option<Blob<'a>>,
}

impl<'a> Parser<'a> {
    pub fn new(database: &'a Database, table: Table) -> Self {
        Self { database, table, blob: None }
    }

    /// Reads the whole value only if its head does not parse into something that `suffices`.
    pub fn parse<T: DeserializeOwned>(
        &mut self,
        row: &Row<'_>,
        suffices: impl Fn(&T) -> bool,
    ) -> anyhow::Result<T> {
        if let Some(small) = small(row) {
            return Ok(serde_json::from_slice(small)?);
        }
        let rowid = row.get(0)?;
        // This fails on a value that is not text, which reading it whole then explains.
        let head = self.head(rowid).ok().and_then(|head| serde_json::from_slice(&close(&head)).ok());
        head.filter(suffices).map_or_else(|| parse_whole(self.database, self.table, rowid), Ok)
    }

    fn head(&mut self, rowid: i64) -> rusqlite::Result<[u8; HEAD_BYTES]> {
        let blob = match self.blob.take() {
            Some(mut blob) => blob.reopen(rowid).map(|()| blob)?,
            None => {
                self.database.connection.blob_open(MAIN_DB, <&str>::from(self.table), "data", rowid, true)?
            }
        };
        let mut head = [0; HEAD_BYTES];
        self.blob.insert(blob).read_at_exact(&mut head, 0)?;
        Ok(head)
    }
}

pub fn parse_whole<T: DeserializeOwned>(database: &Database, table: Table, rowid: i64) -> anyhow::Result<T> {
    let mut statement =
        database.connection.prepare_cached(&format!("SELECT data FROM {table} WHERE rowid = ?1"))?;
    statement.query_row([rowid], |row| Ok(parse_column(row, 0)))?
}

pub fn parse_column<T: DeserializeOwned>(row: &Row<'_>, index: usize) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(row.get_ref(index)?.as_bytes()?)?)
}

/// Makes the start of a JSON text whole: cuts it at its last comma and closes what is open there.
fn close(head: &[u8]) -> Vec<u8> {
    let (mut open, mut open_at_cut, mut cut) = (Vec::new(), Vec::new(), 0);
    let (mut in_string, mut escaped) = (false, false);
    for (index, byte) in head.iter().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' => open.push(b'}'),
            b'[' => open.push(b']'),
            b'}' | b']' => _ = open.pop(),
            b',' => {
                cut = index;
                open_at_cut.clone_from(&open);
            }
            _ => {}
        }
    }
    open_at_cut.reverse();
    [&head[..cut], &open_at_cut].concat()
}

/// A JavaScript string, which unlike Rust's may hold half of a surrogate pair.
#[derive(Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;

        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned()))
            }
        }

        deserializer.deserialize_bytes(Lossy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_head_with_a_comma_closes_into_json_that_says_nothing_untrue() {
        let whole = r#"{"type":"tool","a":"x,\"}\\","state":{"n":1234,"list":[1,{"b":"é]"},3],"status":"error"},"z":0}"#;
        for length in 15..whole.len() {
            let head: serde_json::Value =
                serde_json::from_slice(&close(&whole.as_bytes()[..length])).unwrap();
            assert_eq!(head["type"], "tool");
            assert!(head["state"]["n"].is_null() || head["state"]["n"] == 1234, "{head}");
        }
    }
}
