//! Requests that a revert deleted. They were billed, and survive only in the `event` table.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::conversation::{Entry, Reply, Said, Step};
use super::database::{Database, Table};
use super::messages::{Message, Part};
use super::payload::{self, COLUMNS, Parser};
use super::usage::{Model, Usage};

/// The events that delete messages, as an SQL list.
pub const EVENT_TYPES: &str = "'message.removed.1', 'session.next.revert.committed.1'";

/// `message.updated` has an `info`, and `message.part.updated` a `part`.
#[derive(Deserialize)]
struct Updated<M, P> {
    info: Option<M>,
    part: Option<P>,
}

#[derive(Deserialize)]
struct Ids {
    id: Option<String>,
    #[serde(rename = "messageID")]
    message: Option<String>,
}

/// The rowids of the last events for one message and for each of its parts.
#[derive(Default)]
struct LastWrites {
    message: Option<i64>,
    parts: BTreeMap<String, i64>,
}

#[derive(Deserialize)]
struct StepEvent {
    #[serde(rename = "assistantMessageID")]
    message: String,
    timestamp: i64,
    agent: Option<String>,
    model: Option<Model>,
    tokens: Option<Usage>,
    cost: Option<f64>,
}

/// Whether a reverted message may have been created at `time` or later. None is newer than the first
/// message that was written after the last revert.
pub fn may_reach(database: &Database, session: &str, time: i64) -> rusqlite::Result<bool> {
    let query = format!(
        "SELECT 1
         FROM (SELECT max(+seq) AS revert FROM event WHERE aggregate_id = ?1 AND type IN ({EVENT_TYPES}))
         WHERE revert NOT NULL AND ?2 <= coalesce(
             (SELECT CASE WHEN json_valid(data) THEN coalesce(data ->> '$.info.time.created', data ->> 'timestamp') END
              FROM event
              WHERE aggregate_id = ?1 AND seq > revert AND +type IN ('message.updated.1', 'session.next.prompted.1')
              ORDER BY seq LIMIT 1),
             ?2)"
    );
    Ok(database.has(Table::Event) && database.connection.prepare_cached(&query)?.exists((session, time))?)
}

/// Adds what was deleted from `message` to the whole of what is left there.
pub fn add_messages(database: &Database, session: &str, entries: &mut Vec<Entry>) -> anyhow::Result<()> {
    let removed = events::<Ids>(database, session, "message.removed.1")?;
    let mut removed: HashMap<_, _> =
        removed.into_iter().filter_map(|ids| Some((ids.message?, LastWrites::default()))).collect();
    entries.iter().for_each(|entry| _ = removed.remove(&entry.id));
    if removed.is_empty() {
        return Ok(());
    }
    find_last_writes(database, session, &mut removed)?;

    for (id, writes) in removed {
        let load = |rowid| {
            payload::parse_whole::<Updated<Message, Part>>(database, Table::Event, rowid)
                .with_context(|| format!("an event of reverted message {id} is malformed"))
        };
        let Some(message) = writes.message.map(load).transpose()?.and_then(|event| event.info) else {
            continue;
        };
        let parts = writes.parts.into_values().map(load).collect::<anyhow::Result<Vec<_>>>()?;
        let created = message.time.created.unwrap_or_default() as i64;
        let said = message.with_parts(None, parts.into_iter().filter_map(|event| Some((None, event.part?))));
        entries.extend(said.map(|said| Entry { id, created, said }));
    }
    entries.sort_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
    Ok(())
}

fn find_last_writes(
    database: &Database,
    session: &str,
    removed: &mut HashMap<String, LastWrites>,
) -> anyhow::Result<()> {
    let mut statement = database.connection.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM event
         WHERE aggregate_id = ?1 AND +type IN ('message.updated.1', 'message.part.updated.1') ORDER BY seq"
    ))?;
    let mut rows = statement.query([session])?;
    let mut parser = Parser::new(database, Table::Event);
    while let Some(row) = rows.next()? {
        let has_ids = |head: &Updated<Ids, Ids>| match (&head.info, &head.part) {
            (Some(message), _) => message.id.is_some(),
            (_, part) => part.as_ref().is_some_and(|part| part.id.is_some() && part.message.is_some()),
        };
        match parser.parse(row, has_ids).context("an event is malformed")? {
            Updated { info: Some(Ids { id: Some(message), .. }), .. } => {
                if let Some(writes) = removed.get_mut(&message) {
                    writes.message = Some(row.get(0)?);
                }
            }
            Updated { part: Some(Ids { id: Some(part), message: Some(message) }), .. } => {
                if let Some(writes) = removed.get_mut(&message) {
                    writes.parts.insert(part, row.get(0)?);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Adds the replies that were deleted from `session_message`, without their tool calls.
pub fn add_steps(database: &Database, session: &str, entries: &mut Vec<Entry>) -> anyhow::Result<()> {
    if events::<Ids>(database, session, "session.next.revert.committed.1")?.is_empty() {
        return Ok(());
    }
    let ended = events::<StepEvent>(database, session, "session.next.step.ended.2")?;
    let mut ended: HashMap<_, _> = ended.into_iter().map(|event| (event.message.clone(), event)).collect();
    entries.iter().for_each(|entry| _ = ended.remove(&entry.id));
    for start in events::<StepEvent>(database, session, "session.next.step.started.1")? {
        if let Some(end) = ended.remove(&start.message) {
            let reply = Reply {
                model: start.model,
                agent: start.agent,
                completed: Some(end.timestamp),
                steps: vec![Step {
                    usage: end.tokens.unwrap_or_default(),
                    cost: end.cost,
                    tools: Vec::new(),
                }],
                second_generation: true,
                ..Reply::default()
            };
            entries.push(Entry { id: start.message, created: start.timestamp, said: Said::Reply(reply) });
        }
    }
    Ok(())
}

fn events<T: DeserializeOwned>(database: &Database, session: &str, kind: &str) -> anyhow::Result<Vec<T>> {
    if !database.has(Table::Event) {
        return Ok(Vec::new());
    }
    let query = "SELECT data FROM event WHERE aggregate_id = ?1 AND type = ?2 ORDER BY seq";
    let mut statement = database.connection.prepare_cached(query)?;
    let events = statement.query_and_then([session, kind], |row| payload::parse_column(row, 0))?;
    events.collect::<anyhow::Result<_>>().with_context(|| format!("an event `{kind}` is malformed"))
}
