//! The second generation of tables: `session_message`, where a reply is one row with all its content.

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::conversation::{Entry, Prompt, Reply, Said, Step, Times, ToolCall, ToolState, Turns};
use super::database::{Database, SessionRow, Table, created_until};
use super::payload::{Text, parse_column};
use super::usage::{Model, Usage};

#[derive(Deserialize)]
struct SessionMessage {
    #[serde(default)]
    time: Times,
    text: Option<Text>,
    /// Of a skill that the person activated.
    name: Option<Text>,
    agent: Option<String>,
    model: Option<Model>,
    tokens: Option<Usage>,
    cost: Option<f64>,
    #[serde(default)]
    content: Vec<Content>,
    /// Of a compaction.
    status: Option<String>,
    /// Present while a failed attempt waits to be made again.
    retry: Option<IgnoredAny>,
    finish: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Content {
    /// Only tool calls have one.
    name: Option<Text>,
    #[serde(default)]
    state: ToolState,
}

/// Feeds `turns` the session's messages up to `until`, newest first.
pub fn read(database: &Database, session: &SessionRow, until: i64, turns: &mut Turns) -> anyhow::Result<()> {
    if !database.has(Table::SessionMessage) {
        return Ok(());
    }
    let mut statement = database.connection.prepare_cached(&format!(
        "SELECT rowid, data, id, time_created, type FROM session_message
         WHERE session_id = ?1 AND {} AND +type IN ('user', 'skill', 'assistant', 'compaction')
         ORDER BY time_created DESC, id DESC",
        created_until(until)
    ))?;
    let mut rows = statement.query((&session.id, until))?;
    while let Some(row) = rows.next()? {
        let id: String = row.get(2)?;
        let message: SessionMessage =
            parse_column(row, 1).with_context(|| format!("message {id} is malformed"))?;
        let has_succeeded = message.finish.is_some() && message.error.is_none() && message.retry.is_none();
        ensure!(message.tokens.is_some() || !has_succeeded, "message {id} has no `tokens`");
        let created = message.time.created.map_or_else(|| row.get(3).unwrap_or_default(), |time| time as i64);
        if session.created.is_some_and(|forked| created < forked)
            && is_in_old_tables(database, &session.id, created)?
        {
            continue;
        }
        let said = match row.get_ref(4)?.as_str()? {
            "user" => Said::Prompt(Prompt::Text(message.text.unwrap_or_default().0)),
            "skill" => Said::Prompt(Prompt::Skill(message.name.unwrap_or_default().0)),
            "compaction" if message.tokens.is_none() && message.status.as_deref() != Some("running") => {
                continue;
            }
            kind => Said::Reply(message.reply(row.get(0)?, kind == "compaction")),
        };
        if !turns.take(Entry { id, created, said }) {
            break;
        }
    }
    Ok(())
}

/// Whether a fork's copy has its original in `message`. The upgrade to OpenCode 2 drops `tokens.total`,
/// without which the copy could count reasoning twice and, having more tokens, replace the original.
fn is_in_old_tables(database: &Database, fork: &str, created: i64) -> rusqlite::Result<bool> {
    const QUERY: &str = "
        WITH RECURSIVE origin (id) AS (
            SELECT fork_session_id FROM session_v2 WHERE id = ?1
            UNION SELECT fork_session_id FROM origin JOIN session_v2 USING (id))
        SELECT 1 FROM message WHERE session_id IN origin AND time_created = ?2";
    Ok(database.links_forks_to_old_tables
        && database.connection.prepare_cached(QUERY)?.exists((fork, created))?)
}

impl SessionMessage {
    fn reply(self, rowid: i64, compaction: bool) -> Reply {
        let completed = self.time.completed.filter(|_| self.retry.is_none()).map(|time| time as i64);
        let calls =
            self.content.into_iter().filter_map(|item| Some(ToolCall::new(item.name?.0, &item.state)));
        let calls: Vec<_> = calls.collect();
        let usage = self.tokens.unwrap_or_default();
        let has_ended = if compaction { self.tokens.is_some() } else { completed.is_some() };
        let is_finished = has_ended && calls.iter().all(Option::is_some);
        let step = Step { usage, cost: self.cost, tools: calls.into_iter().flatten().collect() };
        Reply {
            model: self.model,
            agent: if compaction { Some("compaction".into()) } else { self.agent },
            completed,
            compaction,
            steps: (has_ended || !usage.is_zero()).then_some(step).into_iter().collect(),
            unfinished_rows: (!is_finished).then_some((Table::SessionMessage, rowid)).into_iter().collect(),
            second_generation: true,
        }
    }
}
