//! Turns a conversation into requests, each with its identity, agent, command, skill and calls.

use anyhow::Context;
use jiff::Timestamp;

use super::changes::Unfinished;
use super::conversation::{self, Entry, Prompt, Reply, Said, Step, ToolCall};
use super::database::{Database, SessionRow, is_passing};
use super::settings::{InForce, Settings, is_tool_character};
use super::usage::{Model, version_includes_reasoning};
use crate::protocol::{ComponentKind, Harness, Money, Request, Session};
use crate::uploader::components::names::{is_name, model_name};
use crate::uploader::sources::{Bridged, SessionReading, request_id};

/// The provider that has Claude Code make its requests.
const BRIDGE_PROVIDER: &str = "claude-code";
/// Far beyond any real nesting of sub-agents. It ends a loop of parents.
const DEEPEST_SUBAGENT: usize = 16;
/// OpenCode's own name for a call of a tool that does not exist.
const INVALID_TOOL: &str = "invalid";

#[derive(Default)]
pub struct SessionRead {
    /// Absent when it has no requests.
    pub reading: Option<SessionReading>,
    pub unfinished: Vec<Unfinished>,
}

/// Reads the turns from `since` on.
pub fn read_session(
    database: &Database,
    settings: &mut Settings<'_>,
    id: &str,
    since: i64,
) -> anyhow::Result<SessionRead> {
    // A transaction per session is consistent, and too short to hold up OpenCode's checkpoints.
    let _transaction = database.connection.unchecked_transaction()?;
    let session = database.session(id)?;
    let entries = conversation::since(database, &session, since)?;
    if entries.is_empty() {
        return Ok(SessionRead::default());
    }
    let settings = settings.in_force(session.directory.as_deref());
    let walker = Walker { database, settings: &settings, session: &session, depth: 0 };

    let (mut requests, mut bridged, mut unfinished) = (Vec::new(), Vec::new(), Vec::new());
    let mut turn = Turn::default();
    for entry in &entries {
        let Some(reply) = walker.enter(&mut turn, entry)? else { continue };
        for row in &reply.unfinished_rows {
            unfinished.extend(Unfinished::new(database, *row, id, entry.created)?);
        }
        for index in 0..reply.steps.len() {
            let request = walker.request(&mut turn, entry, reply, index)?;
            let is_billed = request.tokens.total() > 0;
            if is_billed && request.provider == BRIDGE_PROVIDER {
                bridged.push(Bridged {
                    request_id: request.id.clone(),
                    completed_at: reply.completed.and_then(instant),
                });
            }
            if is_billed || request.prompts > 0 || !request.calls.is_empty() {
                requests.push(request);
            }
        }
    }
    let Some(first) = requests.first() else { return Ok(SessionRead { reading: None, unfinished }) };
    let started_at = session.created.and_then(instant).unwrap_or(first.at);
    let details = Session {
        parent_id: session.parent_id,
        lines_added: session.lines_added,
        lines_removed: session.lines_removed,
        ..Session::new(Harness::Opencode, session.id, started_at)
    };
    let mut reading = SessionReading { bridged, ..SessionReading::new(details, session.directory) };
    requests.into_iter().for_each(|request| reading.add(request));
    Ok(SessionRead { reading: Some(reading), unfinished })
}

fn instant(milliseconds: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds).ok().filter(|_| milliseconds > 0)
}

#[derive(Default)]
struct Turn {
    command: Option<String>,
    skill: Option<String>,
    /// What was typed since the last reply, for the next request to carry.
    prompts: u16,
    typed: Vec<(ComponentKind, String)>,
    has_reply: bool,
    /// It was copied from the session that this one is a fork of.
    is_copy: bool,
}

struct Walker<'a> {
    database: &'a Database,
    settings: &'a InForce<'a>,
    session: &'a SessionRow,
    depth: usize,
}

impl Walker<'_> {
    /// Brings `turn` up to the start of `entry`.
    fn enter<'e>(&self, turn: &mut Turn, entry: &'e Entry) -> anyhow::Result<Option<&'e Reply>> {
        let prompt = match &entry.said {
            Said::Prompt(prompt) => prompt,
            Said::Reply(reply) => {
                // Prompts belong to their first reply even while that has no request: it may yet get one.
                if std::mem::replace(&mut turn.has_reply, true) {
                    (turn.prompts, turn.typed) = Default::default();
                }
                return Ok(Some(reply));
            }
        };
        // A copied prompt without a reply is answered in the original session.
        let is_copy = self.session.created.is_some_and(|created| entry.created < created);
        if turn.has_reply || turn.is_copy != is_copy {
            *turn = Turn { is_copy, ..Turn::default() };
        }
        if let Some(parent) = &self.session.parent_id {
            (turn.command, turn.skill) = self.inherit(parent, entry.created)?;
            return Ok(None);
        }
        let typed = match prompt {
            Prompt::Text(text) => self.settings.typed(text),
            Prompt::Command(name) => Some((ComponentKind::Command, name.as_str())),
            Prompt::Skill(name) => Some((ComponentKind::Skill, name.as_str())),
            Prompt::Compaction => None,
        };
        if let Some((kind, name)) = typed.filter(|(_, name)| is_name(name)) {
            *(if kind == ComponentKind::Skill { &mut turn.skill } else { &mut turn.command }) =
                Some(name.into());
            turn.typed.push((kind, name.into()));
        }
        turn.prompts =
            turn.prompts.saturating_add(matches!(prompt, Prompt::Text(_) | Prompt::Command(_)).into());
        Ok(None)
    }

    /// The command and skill of the parent's request that was under way at `time`, or else when this
    /// session began: a sub-agent in the background can outlast its caller.
    fn inherit(&self, parent: &str, time: i64) -> anyhow::Result<(Option<String>, Option<String>)> {
        if self.depth == DEEPEST_SUBAGENT {
            return Ok((None, None));
        }
        let parent = self.database.session(parent)?;
        let at = |time| conversation::up_to(self.database, &parent, time).transpose();
        let entries = match at(time).or_else(|| at(self.session.created?)).transpose() {
            // A malformed parent is reported as itself, and costs its sub-agents only their labels.
            Err(error) if !is_passing(&error) => Vec::new(),
            entries => entries?.unwrap_or_default(),
        };
        let walker = Walker { session: &parent, depth: self.depth + 1, ..*self };
        let mut turn = Turn::default();
        for (number, entry) in (1..).zip(&entries) {
            if let Some(earlier) = walker.enter(&mut turn, entry)?.filter(|_| number < entries.len()) {
                earlier.steps.iter().for_each(|step| load_skills(&mut turn, step));
            }
        }
        Ok((turn.command, turn.skill))
    }

    fn request(
        &self,
        turn: &mut Turn,
        entry: &Entry,
        reply: &Reply,
        index: usize,
    ) -> anyhow::Result<Request> {
        let step = &reply.steps[index];
        let at = instant(entry.created).or(self.session.created.and_then(instant));
        let is_named = |model: &&Model| !model.id.is_empty();
        let model = reply.model.as_ref().filter(is_named).or(self.session.model.as_ref().filter(is_named));
        let agent = reply.agent.as_deref().filter(|agent| is_name(agent));
        let stand_in = || agent.or(self.session.agent.as_deref().filter(|agent| is_name(agent)));
        let provider = model.map_or("unknown", |model| &model.provider);
        let includes_reasoning =
            !reply.second_generation && version_includes_reasoning(self.session.version.as_deref(), provider);

        let mut request = Request {
            id: identity(entry.created, reply, index),
            at: at.with_context(|| format!("message {} has no usable time", entry.id))?,
            provider: if provider.is_empty() { "unknown" } else { provider }.into(),
            model: model.map_or_else(
                || stand_in().unwrap_or("opencode-default").into(),
                |model| model_name(&model.id),
            ),
            model_unknown: model.is_none(),
            resolved_model: model
                .and_then(|model| self.settings.model_behind(provider, &model.id))
                .map(Into::into),
            tokens: step.usage.tokens(includes_reasoning),
            harness_cost_usd: step.cost.filter(|cost| *cost > 0.0).and_then(Money::from_float),
            compaction: reply.compaction,
            agent: agent.map(Into::into),
            command: turn.command.clone(),
            skill: turn.skill.clone(),
            prompts: std::mem::take(&mut turn.prompts),
            ..Request::default()
        };
        for (kind, name) in turn.typed.drain(..) {
            request.add_call(kind, &name, false);
        }
        for call in &step.tools {
            let (kind, name) = self.component(call);
            request.add_call(kind, name, call.failed || name == INVALID_TOOL);
        }
        load_skills(turn, step);
        Ok(request)
    }

    /// The model writes these names, so one is used only if it is known to exist or could be nothing else.
    fn component<'c>(&'c self, call: &'c ToolCall) -> (ComponentKind, &'c str) {
        let kind = if call.tool == "skill" { ComponentKind::Skill } else { ComponentKind::Subagent };
        let exists =
            |target: &&str| is_name(target) && (call.target_exists || self.settings.defines(kind, target));
        if let Some(target) = call.target.as_deref().filter(exists) {
            (kind, target)
        } else if let Some(server) = self.settings.server_of(&call.tool) {
            (ComponentKind::Mcp, server)
        } else if is_name(&call.tool) && call.tool.chars().all(is_tool_character) {
            (ComponentKind::Tool, &call.tool)
        } else {
            (ComponentKind::Tool, INVALID_TOOL)
        }
    }
}

fn load_skills(turn: &mut Turn, step: &Step) {
    let loaded = step.tools.iter().filter(|call| call.tool == "skill" && !call.failed);
    if let Some(skill) = loaded.filter_map(|call| call.target.as_ref()).rfind(|name| is_name(name)) {
        turn.skill = Some(skill.clone());
    }
}

/// OpenCode stores no id of the provider's, and a fork renews its own, so these stand in for one.
fn identity(created: i64, reply: &Reply, index: usize) -> String {
    let counts = reply.steps[index].usage.counts();
    let repeats = reply.steps[..index].iter().filter(|earlier| earlier.usage.counts() == counts).count();
    let (provider, model) = reply.model.as_ref().map_or(("", ""), |model| (&model.provider, &model.id));
    let [input, output, reasoning, read, write] = &counts;
    request_id(
        Harness::Opencode,
        &[&created, &provider, &model, input, output, reasoning, read, write, &repeats],
    )
}
