//! The first generation of tables: `message` and `part`.

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::conversation::{Entry, Prompt, Reply, Said, Step, Times, ToolCall, ToolState, Turns};
use super::database::{Database, Table, created_until};
use super::payload::{self, COLUMNS, Parser, Text};
use super::usage::{Model, Usage};

#[derive(Deserialize)]
pub struct Message {
    role: Role,
    #[serde(default)]
    pub time: Times,
    #[serde(rename = "providerID")]
    provider: Option<String>,
    #[serde(rename = "modelID")]
    model: Option<String>,
    agent: Option<String>,
    /// The agent, in early versions.
    mode: Option<String>,
    tokens: Option<Usage>,
    cost: Option<f64>,
    finish: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
    /// True on a compaction's reply. A prompt keeps its diffs here.
    #[serde(default, deserialize_with = "is_true")]
    summary: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Part {
    #[serde(rename = "type")]
    kind: PartKind,
    tokens: Option<Usage>,
    cost: Option<f64>,
    tool: Option<Text>,
    #[serde(default)]
    state: ToolState,
    text: Option<Text>,
    synthetic: Option<bool>,
    ignored: Option<bool>,
    command: Option<Text>,
    auto: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum PartKind {
    StepFinish,
    Tool,
    Text,
    File,
    Subtask,
    Compaction,
    #[serde(other)]
    Other,
}

fn is_true<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(<&serde_json::value::RawValue>::deserialize(deserializer)?.get() == "true")
}

/// Feeds `turns` the session's messages up to `until`, newest first.
pub fn read(database: &Database, session: &str, until: i64, turns: &mut Turns) -> anyhow::Result<()> {
    if !database.has(Table::Message) {
        return Ok(());
    }
    let bound = created_until(until);
    let mut statement = database.connection.prepare_cached(&format!(
        "SELECT {COLUMNS}, id, time_created FROM message WHERE session_id = ?1 AND {bound}
         ORDER BY time_created DESC, id DESC"
    ))?;
    let mut parts_query = database
        .has(Table::Part)
        .then(|| {
            database
                .connection
                .prepare_cached(&format!("SELECT {COLUMNS} FROM part WHERE message_id = ?1 ORDER BY id"))
        })
        .transpose()?;
    let mut rows = statement.query((session, until))?;
    let mut parts = Vec::new();
    let [mut message_parser, mut part_parser] =
        [Table::Message, Table::Part].map(|table| Parser::new(database, table));
    while let Some(row) = rows.next()? {
        let id: String = row.get(2)?;
        let is_prompt = |head: &Message| head.role == Role::User && head.time.created.is_some();
        let message =
            message_parser.parse(row, is_prompt).with_context(|| format!("message {id} is malformed"))?;
        if let Some(query) = &mut parts_query {
            let mut rows = query.query([&id])?;
            while let Some(row) = rows.next()? {
                if message.role == Role::Assistant && payload::small(row).is_some_and(is_plainly_idle) {
                    continue;
                }
                let part = part_parser
                    .parse(row, |head: &Part| head.suffices(message.role))
                    .with_context(|| format!("a part of message {id} is malformed"))?;
                parts.push((Some(row.get(0)?), part));
            }
        }
        let has_tokens = message.tokens.is_some() || parts.iter().any(|(_, part)| part.tokens.is_some());
        ensure!(
            has_tokens || message.finish.is_none() || message.error.is_some(),
            "message {id} has no `tokens`"
        );
        let created = message.time.created.map_or_else(|| row.get(3).unwrap_or_default(), |time| time as i64);
        if let Some(said) = message.with_parts(Some(row.get(0)?), parts.drain(..))
            && !turns.take(Entry { id, created, said })
        {
            break;
        }
    }
    Ok(())
}

/// Half of a reply's parts have neither usage nor a call, and mostly show it without being parsed.
fn is_plainly_idle(part: &[u8]) -> bool {
    part.starts_with(br#"{"type":"text""#)
        || part.starts_with(br#"{"type":"reasoning""#)
        || part.ends_with(br#","type":"step-start"}"#)
}

impl Part {
    fn suffices(&self, role: Role) -> bool {
        let names_no_target = |tool: &Text| ToolCall::target_fields(&tool.0).is_empty();
        match self.kind {
            PartKind::Tool => self.state.status.is_some() && self.tool.as_ref().is_some_and(names_no_target),
            PartKind::Text => role != Role::User || self.synthetic == Some(true),
            PartKind::File | PartKind::Other => true,
            PartKind::StepFinish | PartKind::Subtask | PartKind::Compaction => false,
        }
    }
}

impl Message {
    /// The rowids are absent for what only the event log still has.
    pub fn with_parts(
        self,
        rowid: Option<i64>,
        parts: impl Iterator<Item = (Option<i64>, Part)>,
    ) -> Option<Said> {
        match self.role {
            Role::User => prompt(parts.map(|(_, part)| part)).map(Said::Prompt),
            Role::Assistant => Some(Said::Reply(self.reply(rowid, parts))),
            Role::Other => None,
        }
    }

    fn reply(self, rowid: Option<i64>, parts: impl Iterator<Item = (Option<i64>, Part)>) -> Reply {
        let (mut steps, mut tools, mut unfinished_rows) = (Vec::new(), Vec::new(), Vec::new());
        for (rowid, part) in parts {
            match (part.kind, part.tool, part.tokens) {
                (PartKind::Tool, Some(Text(tool)), _) => match ToolCall::new(tool, &part.state) {
                    Some(call) => tools.push(call),
                    None => unfinished_rows.extend(rowid.map(|rowid| (Table::Part, rowid))),
                },
                (PartKind::StepFinish, _, Some(usage)) if !usage.is_zero() => {
                    steps.push(Step { usage, cost: part.cost, tools: std::mem::take(&mut tools) });
                }
                _ => {}
            }
        }
        let completed = self.time.completed.map(|time| time as i64);
        // The message has only its last step's tokens, so they serve only where no step was kept.
        let usage = self.tokens.unwrap_or_default();
        match steps.last_mut() {
            Some(last) if completed.is_some() => last.tools.append(&mut tools),
            None if completed.is_some() || !usage.is_zero() => {
                steps.push(Step { usage, cost: self.cost, tools })
            }
            _ => {}
        }
        unfinished_rows.extend(rowid.filter(|_| completed.is_none()).map(|rowid| (Table::Message, rowid)));
        Reply {
            model: self.model.map(|id| Model { provider: self.provider.unwrap_or_default(), id }),
            agent: self.agent.or(self.mode),
            completed,
            compaction: self.summary,
            steps,
            unfinished_rows,
            second_generation: false,
        }
    }
}

/// `None` for what OpenCode itself says to carry a turn on, as after an automatic compaction.
fn prompt(parts: impl Iterator<Item = Part>) -> Option<Prompt> {
    let (mut text, mut has_attachment) = (None, false);
    for part in parts.filter(|part| part.synthetic != Some(true) && part.ignored != Some(true)) {
        match (part.kind, part.command) {
            (PartKind::Subtask, Some(Text(command))) => return Some(Prompt::Command(command)),
            (PartKind::Compaction, _) => return (part.auto != Some(true)).then_some(Prompt::Compaction),
            (PartKind::Text, _) => text = text.or(part.text),
            (PartKind::File | PartKind::Subtask, _) => has_attachment = true,
            _ => {}
        }
    }
    text.or(has_attachment.then(Text::default)).map(|Text(text)| Prompt::Text(text))
}
