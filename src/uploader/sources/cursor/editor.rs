//! The editor's own list of conversations. Only `composerData` rows are read: the database's other
//! table holds sign-in tokens, and the `tokenCount` of its messages is sparse or zero.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::uploader::environment::Environment;
use crate::uploader::sources::lines::{Place, names};
use crate::uploader::sources::sqlite::open_read_only;

pub const DATABASE: &str = "state.vscdb";
const FROM_PERSON: u8 = 1;

pub fn folder(environment: &Environment) -> PathBuf {
    let applications = if cfg!(target_os = "macos") {
        environment.home().join("Library/Application Support")
    } else if cfg!(windows) {
        environment.folder("APPDATA", "AppData/Roaming")
    } else {
        environment.folder("XDG_CONFIG_HOME", ".config")
    };
    applications.join("Cursor/User/globalStorage")
}

/// Visits each conversation's id, with a stamp of its row, without loading the row's value.
pub fn list(database: &Path, mut visit: impl FnMut(&str, u64)) -> Result<()> {
    if !database.try_exists()? {
        return Ok(());
    }
    let connection = open_read_only(database)?;
    if !connection.table_exists(None, "cursorDiskKV")? {
        return Ok(());
    }
    let mut statement = connection.prepare(
        "SELECT substr(key, 14), (rowid << 32) + octet_length(value) FROM cursorDiskKV
         WHERE key > 'composerData:' AND key < 'composerData;' AND octet_length(value) > 0",
    )?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        if let Some(id) = names::name(row.get_ref(0)?.as_str()?) {
            visit(id, row.get::<_, i64>(1)? as u64);
        }
    }
    Ok(())
}

pub fn load(database: &Path, id: &str) -> Result<Record> {
    let load = || -> Result<Record> {
        let sql = "SELECT CAST(value AS BLOB) FROM cursorDiskKV WHERE key = 'composerData:' || ?";
        let json: Vec<u8> = open_read_only(database)?.query_row(sql, [id], |row| row.get(0))?;
        // The parser's own message may quote the conversation.
        let record: Record = serde_json::from_slice(&json).ok().context("its layout is not a known one")?;
        anyhow::ensure!(record.began().is_some() || record.prompts().next().is_none(), "it has no time");
        Ok(record)
    };
    load().with_context(|| format!("cannot read conversation {id} in {}", database.display()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    created_at: Value,
    workspace_identifier: Value,
    subagent_info: Value,
    full_conversation_headers_only: Vec<Message>,
    /// Where messages were kept before they got rows of their own.
    conversation: Vec<Message>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Message {
    r#type: u8,
    created_at: Value,
}

impl Record {
    pub fn place(&self, id: &str) -> Place {
        Place {
            id: id.into(),
            // A session's start only ever moves earlier, so the latest time stands for none.
            started_at: self.began().unwrap_or(Timestamp::MAX),
            parent_id: self.subagent_info["parentComposerId"].as_str().and_then(names::name).map(Into::into),
            directory: self.workspace_identifier["uri"]["fsPath"].as_str().map(Into::into),
            ..Place::default()
        }
    }

    /// Older versions do not date a message here, and the conversation's start stands in.
    pub fn prompt_times(&self) -> impl Iterator<Item = Timestamp> {
        self.prompts().filter_map(|prompt| time(&prompt.created_at).or(self.began()))
    }

    fn prompts(&self) -> impl Iterator<Item = &Message> {
        let headers = &self.full_conversation_headers_only;
        let messages = if headers.is_empty() { &self.conversation } else { headers };
        messages.iter().filter(|message| message.r#type == FROM_PERSON)
    }

    fn began(&self) -> Option<Timestamp> {
        time(&self.created_at)
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    match value {
        Value::String(text) => text.parse().ok(),
        _ => Timestamp::from_millisecond(value.as_i64().filter(|milliseconds| *milliseconds > 0)?).ok(),
    }
}
