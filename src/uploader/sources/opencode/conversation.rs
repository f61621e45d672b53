//! A session as prompts and replies, whichever tables it is stored in.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::database::{Database, SessionRow, Table};
use super::usage::{Model, Usage};
use super::{messages, reverted, session_messages};

pub struct Entry {
    pub id: String,
    /// Unix milliseconds. A copy keeps its original's.
    pub created: i64,
    pub said: Said,
}

pub enum Said {
    Prompt(Prompt),
    Reply(Reply),
}

/// What starts a turn.
pub enum Prompt {
    /// What was typed, or what a command or skill expanded to.
    Text(String),
    Command(String),
    Skill(String),
    Compaction,
}

#[derive(Default)]
pub struct Reply {
    pub model: Option<Model>,
    pub agent: Option<String>,
    pub completed: Option<i64>,
    pub compaction: bool,
    /// One per request. A reply that ended without tokens has one of zero, and one under way has none.
    pub steps: Vec<Step>,
    /// Its rows that OpenCode has yet to update in place.
    pub unfinished_rows: Vec<(Table, i64)>,
    /// It is from `session_message`, or that table's events.
    pub second_generation: bool,
}

#[derive(Default)]
pub struct Step {
    pub usage: Usage,
    pub cost: Option<f64>,
    pub tools: Vec<ToolCall>,
}

/// A call that has ended.
pub struct ToolCall {
    pub tool: String,
    pub failed: bool,
    /// The agent or skill that it asked for, which the model may have made up.
    pub target: Option<String>,
    /// OpenCode found `target`.
    pub target_exists: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Times {
    pub created: Option<f64>,
    pub completed: Option<f64>,
}

#[derive(Default, Deserialize)]
pub struct ToolState {
    pub status: Option<ToolStatus>,
    input: Option<Box<RawValue>>,
    metadata: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolStatus {
    Completed,
    Error,
    #[serde(other)]
    UnderWay,
}

impl ToolCall {
    /// The fields of a tool's input that name an agent or a skill.
    pub fn target_fields(tool: &str) -> &'static [&'static str] {
        match tool {
            "task" | "subagent" => &["subagent_type", "agent"],
            "skill" => &["name", "id"],
            _ => &[],
        }
    }

    /// `None` until the call has ended.
    pub fn new(tool: String, state: &ToolState) -> Option<Self> {
        let failed = state.status.filter(|status| *status != ToolStatus::UnderWay)? == ToolStatus::Error;
        let target = text_field(state.input.as_deref(), Self::target_fields(&tool));
        let started_session = || text_field(state.metadata.as_deref(), &["sessionId", "sessionID"]).is_some();
        Some(Self { target_exists: target.is_some() && (!failed || started_session()), tool, failed, target })
    }
}

fn text_field(object: Option<&RawValue>, keys: &[&str]) -> Option<String> {
    let object = object.filter(|_| !keys.is_empty())?;
    let fields: std::collections::HashMap<String, &RawValue> = serde_json::from_str(object.get()).ok()?;
    keys.iter().find_map(|key| serde_json::from_str(fields.get(*key)?.get()).ok())
}

impl Entry {
    pub fn reply(&self) -> Option<&Reply> {
        match &self.said {
            Said::Reply(reply) => Some(reply),
            Said::Prompt(_) => None,
        }
    }

    /// What a reply has in common with its twin in the other generation's tables.
    fn billed(&self) -> impl Iterator<Item = (Option<Model>, [u64; 5])> {
        self.reply().into_iter().flat_map(|reply| {
            let steps = reply.steps.iter().filter(|step| !step.usage.is_zero());
            steps.map(|step| (reply.model.clone(), step.usage.counts()))
        })
    }
}

/// Takes a session's entries, newest first, until it has whole turns back to a given time.
pub struct Turns {
    since: i64,
    entries: Vec<Entry>,
    has_reply: bool,
}

impl Turns {
    /// False once no older entry is needed.
    pub fn take(&mut self, entry: Entry) -> bool {
        let is_reply = entry.reply().is_some();
        let starts_the_span = |later: &Entry| later.reply().is_none() && later.created <= self.since;
        if is_reply && self.has_reply && self.entries.last().is_some_and(starts_the_span) {
            return false;
        }
        self.has_reply |= is_reply;
        self.entries.push(entry);
        true
    }
}

/// The turns that have a message created at `since` or later, oldest first. It may return more.
pub fn since(database: &Database, session: &SessionRow, since: i64) -> anyhow::Result<Vec<Entry>> {
    if since > i64::MIN {
        let [first, second] = stored(database, session, since..=i64::MAX)?;
        // With both generations, twins could lie on either side of `since`.
        if first.is_empty() != second.is_empty() {
            let entries = if first.is_empty() { second } else { first };
            if !reverted::may_reach(database, &session.id, entries[0].created)? {
                return Ok(entries);
            }
        }
    }
    whole(database, session)
}

/// The turn whose reply was under way at `time`, up to that reply. It may start earlier.
pub fn up_to(database: &Database, session: &SessionRow, time: i64) -> anyhow::Result<Option<Vec<Entry>>> {
    let cut = |mut entries: Vec<Entry>| {
        let last = entries.iter().rposition(|entry| entry.reply().is_some() && entry.created <= time)?;
        entries.truncate(last + 1);
        entries[last].reply()?.completed.is_none_or(|completed| completed >= time).then_some(entries)
    };
    let found = stored(database, session, time..=time)?.into_iter().find_map(cut);
    // A reply that a crash left unfinished only seems to be under way, and the true one may be reverted.
    let last = found.as_ref().and_then(|entries| entries.last());
    let is_sure = last.and_then(Entry::reply).is_some_and(|reply| reply.completed.is_some());
    if !is_sure && reverted::may_reach(database, &session.id, last.map_or(i64::MIN, |last| last.created))? {
        return whole(database, session).map(cut);
    }
    Ok(found)
}

/// Of each generation, the turns that overlap `span`, without what was reverted.
fn stored(
    database: &Database,
    session: &SessionRow,
    span: RangeInclusive<i64>,
) -> anyhow::Result<[Vec<Entry>; 2]> {
    let turns = || Turns { since: *span.start(), entries: Vec::new(), has_reply: false };
    let (mut first, mut second) = (turns(), turns());
    messages::read(database, &session.id, *span.end(), &mut first)?;
    session_messages::read(database, session, *span.end(), &mut second)?;
    Ok([first, second].map(|turns| turns.entries.into_iter().rev().collect()))
}

fn whole(database: &Database, session: &SessionRow) -> anyhow::Result<Vec<Entry>> {
    let [mut first, mut second] = stored(database, session, i64::MIN..=i64::MAX)?;
    reverted::add_messages(database, &session.id, &mut first)?;
    reverted::add_steps(database, &session.id, &mut second)?;
    if !first.is_empty() && !second.is_empty() {
        drop_twins(&first, &mut second);
    }
    first.append(&mut second);
    first.sort_by_key(|entry| entry.created);
    Ok(first)
}

/// OpenCode 2 copies the old tables under the same ids and times. Some 1.x versions can write every message
/// to both, under an event's id and at another time. The old tables say more, so theirs is kept.
fn drop_twins(first: &[Entry], second: &mut Vec<Entry>) {
    let ids: HashSet<_> = first.iter().map(|entry| entry.id.as_str()).collect();
    let times: HashSet<_> = first.iter().map(|entry| (entry.created, entry.reply().is_some())).collect();
    let billed: HashSet<_> = first.iter().flat_map(Entry::billed).collect();
    second.retain(|entry| {
        !(entry.id.starts_with("evt_")
            || ids.contains(entry.id.as_str())
            || times.contains(&(entry.created, entry.reply().is_some()))
            || entry.billed().any(|step| billed.contains(&step)))
    });
}
