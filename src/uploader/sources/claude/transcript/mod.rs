//! Turns the lines of one transcript, a session's or a sub-agent's, into requests.

mod calls;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::line::{self, Attachment, BlockKind, Kind, Line, Message, Usage};
use super::remainder::{Run, Sums, Total};
use crate::protocol::{ComponentKind, Harness, Money, Request, Tokens};
use crate::uploader::sources::lines::{
    Attribution, OpenRequest, Output, Place, Position, Turn, decode, is_at_least, names,
};
use crate::uploader::sources::request_id;

pub const ANTHROPIC: &str = "anthropic";
/// The `agentId` of requests that the session makes for itself, such as compactions.
const HOUSEKEEPING: &str = "model-calls";
/// The first release known to keep a record of each compaction's request.
const RECORDS_COMPACTIONS: [u32; 3] = [2, 1, 358];

/// What a sub-agent gets from the call that started it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub agent: Option<String>,
    pub attribution: Attribution,
    /// The sub-agent that started it, unless the session did.
    pub parent_id: Option<String>,
    /// It was started by a skill that runs apart, and by no tool call.
    pub runs_skill: bool,
    /// The session's folder, whose rules hold wherever the sub-agent runs.
    pub directory: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub call_id: String,
    /// When it was called, unless it is a copy from another session.
    pub own_at: Option<i64>,
    pub lineage: Lineage,
    pub answered: bool,
    pub agent_id: Option<String>,
    pub last_tokens: Option<Tokens>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Transcript {
    pub position: Position,
    pub lineage: Lineage,
    /// The session that the first line names.
    session_id: String,
    pub agent_id: Option<String>,
    /// Absent until a line is known not to be a copy.
    started_at: Option<Timestamp>,
    /// It began by queueing a prompt, which a fork does before it writes its copies.
    began_with_queue: bool,
    pub directory: Option<String>,
    turn: Turn,
    /// Typed, but not yet known to be a command, a skill or a built-in that asks the model nothing.
    typed: Option<String>,
    /// The latest request, the session that made it, and whether that is this one.
    latest: Option<(OpenRequest, Place, bool)>,
    /// The model of a housekeeping request that has been sent.
    sent_model: Option<String>,
    /// The latest reply called a tool, so another is to come.
    pub unfinished: bool,
    pub spawns: Vec<Spawn>,
    pub runs: Vec<Run>,
    run_is_open: bool,
    pub totals: Vec<Total>,
    /// When it was compacted by a release that records the request.
    pub compactions: Vec<i64>,
    pub copied_through: Option<i64>,
    anchor: i64,
    last_at: i64,
}

impl Transcript {
    pub fn new(lineage: Lineage) -> Self {
        let mut transcript = Self::default();
        transcript.turn.start(lineage.attribution.clone());
        Self { lineage, ..transcript }
    }

    pub fn take(&mut self, bytes: &[u8], name: &str, output: &mut Output<'_>) -> anyhow::Result<()> {
        if line::is_irrelevant(bytes, self.awaits_agent()) {
            return Ok(());
        }
        let text = decode(bytes);
        let line = Line::parse(&text)?;
        if line.kind == Kind::Other {
            return Ok(());
        }
        self.locate(&line, name);
        match (line.kind, &line.message) {
            (Kind::Assistant, Some(message)) => self.reply(&line, message, output)?,
            (Kind::User, Some(message)) => self.user(&line, message),
            (Kind::System, _) => self.system(&line),
            (Kind::Attachment, _) => self.attachment(&line, output)?,
            (Kind::CostState, _) => {
                let total = Total::new(serde_json::from_str(&text)?, self.anchor, self.last_at);
                if !self.totals.last().is_some_and(|last| last.repeats(&total)) {
                    self.totals.push(total);
                }
                self.run_is_open = false;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output<'_>) {
        if let Some((request, place, _)) = &mut self.latest {
            request.flush(place, output);
        }
    }

    pub fn provider(&self) -> &str {
        self.latest.as_ref().map_or(ANTHROPIC, |(request, ..)| &request.provider)
    }

    pub fn is_housekeeping(&self) -> bool {
        self.agent_id.as_deref() == Some(HOUSEKEEPING)
    }

    /// Takes the parent's figures for the last request, which older releases left provisional here.
    pub fn finish_with(&mut self, tokens: Tokens) {
        if self.latest.as_ref().is_some_and(|(latest, ..)| latest.tokens.input() == tokens.input()) {
            self.raise(tokens, 0);
        }
    }

    /// This transcript's own session.
    pub fn place(&self) -> Place {
        let last_at = Timestamp::from_millisecond(self.last_at).unwrap_or_default();
        self.place_of(&self.session_id, self.started_at.unwrap_or(last_at))
    }

    fn place_of(&self, session: &str, started_at: Timestamp) -> Place {
        let directory = self.lineage.directory.as_ref().or(self.directory.as_ref()).cloned();
        let place = Place { started_at, directory, ..Place::default() };
        match self.agent_id.as_ref().filter(|_| !self.is_housekeeping()) {
            Some(agent) => {
                let parent_id = self.lineage.parent_id.clone().or_else(|| Some(session.into()));
                Place { id: format!("{session}-agent-{agent}"), parent_id, ..place }
            }
            None => Place { id: session.into(), ..place },
        }
    }

    fn locate(&mut self, line: &Line<'_>, name: &str) {
        if self.session_id.is_empty() {
            self.session_id = identifier(line.session_id.as_deref()).unwrap_or(name).into();
            self.agent_id = identifier(line.agent_id.as_deref()).map(Into::into);
        }
        if self.directory.is_none() {
            self.directory = line.cwd.as_deref().map(Into::into);
        }
        let Some(timestamp) = line.timestamp else { return };
        if self.started_at.is_none() && line.forked_from.is_none() {
            self.started_at = Some(timestamp);
            self.began_with_queue = line.kind == Kind::QueueOperation;
        }
        let at = timestamp.as_millisecond();
        self.last_at = self.last_at.max(at);
        for total in self.totals.iter_mut().rev().take_while(|total| total.at < at && at < total.next) {
            total.next = at;
        }
    }

    fn reply(
        &mut self,
        line: &Line<'_>,
        message: &Message<'_>,
        output: &mut Output<'_>,
    ) -> anyhow::Result<()> {
        let Some(usage) = message.usage.as_ref().filter(|_| message.model.as_deref() != Some("<synthetic>"))
        else {
            self.unfinished = false;
            return Ok(());
        };
        let key = first_id([&message.id, &line.request_id, &line.uuid].map(Option::as_deref));
        self.record(line, key?, message.model.as_deref(), usage, output)?;
        for (index, block) in message.blocks().iter().enumerate() {
            if block.kind == BlockKind::ToolUse {
                self.call(block, || line.target(index).unwrap_or_default());
            }
        }
        self.unfinished = message.stop_reason.as_deref().is_none_or(|reason| reason == "tool_use");
        Ok(())
    }

    /// Begins a request, or adds to the latest: a reply takes one line for each of its blocks.
    fn record(
        &mut self,
        line: &Line<'_>,
        key: &str,
        model: Option<&str>,
        usage: &Usage,
        output: &mut Output<'_>,
    ) -> anyhow::Result<()> {
        let (id, at) = (request_id(Harness::Claude, &[&key]), line.timestamp.context("no time")?);
        if self.latest.as_ref().is_none_or(|(latest, ..)| latest.id != id) {
            self.confirm_typed(ComponentKind::Command);
            let (place, own) = self.maker(line, at);
            let mut open = self.turn.next_request();
            let request = open.edit();
            (request.id, request.at) = (id, at);
            self.describe(request, line, key, model);
            if own && !std::mem::replace(&mut self.run_is_open, true) {
                self.runs.push(Run { at: at.as_millisecond(), sums: Sums::default() });
            }
            if let Some((previous, place, _)) = self.latest.replace((open, place, own)) {
                previous.close(&place, output);
            }
        }
        self.raise(usage.tokens(), usage.web_searches());
        if let Some((latest, ..)) = &mut self.latest
            && latest.service_tier == Default::default()
            && usage.tier() != latest.service_tier
        {
            latest.edit().service_tier = usage.tier();
        }
        Ok(())
    }

    fn describe(&self, request: &mut Request, line: &Line<'_>, key: &str, model: Option<&str>) {
        let model = model.and_then(names::model);
        request.model_unknown = model.is_none();
        request.model = model.unwrap_or_else(|| names::UNKNOWN.into());
        request.provider = provider(&request.model, key).unwrap_or(ANTHROPIC).into();
        request.harness_cost_usd = line.cost_usd.and_then(Money::from_float);
        request.branch = line.git_branch.as_deref().and_then(names::branch);
        let labelled = |label: Option<&str>| label.and_then(names::name).map(String::from);
        request.agent = self.lineage.agent.clone().or_else(|| labelled(line.attribution_agent.as_deref()));
        if self.lineage.runs_skill && request.skill.is_none() {
            request.skill = labelled(line.attribution_skill.as_deref());
        }
    }

    /// The session that made a request, and whether that is this one and not one it was copied from.
    fn maker(&mut self, line: &Line<'_>, at: Timestamp) -> (Place, bool) {
        let forked_from = line.forked_from.as_ref().and_then(|from| from.session_id.as_deref());
        let named = line.request_session_id.as_deref().or(forked_from).or(line.session_id.as_deref());
        let other = identifier(named).filter(|named| *named != self.session_id);
        let own = other.is_none() && !self.predates_queue(at);
        self.anchor = self.anchor.max(at.as_millisecond());
        if !own && self.runs.is_empty() {
            self.copied_through = Some(self.anchor);
            self.started_at.take_if(|started_at| *started_at <= at);
        }
        (other.map_or_else(|| self.place(), |other| self.place_of(other, at)), own)
    }

    fn predates_queue(&self, at: Timestamp) -> bool {
        self.began_with_queue && self.runs.is_empty() && self.started_at.is_some_and(|start| at < start)
    }

    /// Keeps the largest value of each count: early lines hold provisional ones, and some copies zeros.
    fn raise(&mut self, tokens: Tokens, web_searches: u16) {
        let Some((latest, _, own)) = &mut self.latest else { return };
        let held = latest.tokens;
        let cache_write_1h = held.cache_write_1h.max(tokens.cache_write_1h);
        let tokens = Tokens {
            uncached_input: held.uncached_input.max(tokens.uncached_input),
            cache_read: held.cache_read.max(tokens.cache_read),
            cache_write_5m: held.cache_write().max(tokens.cache_write()) - cache_write_1h,
            cache_write_1h,
            output: held.output.max(tokens.output),
            reasoning: held.reasoning.max(tokens.reasoning),
        };
        if tokens == held && web_searches <= latest.web_searches {
            return;
        }
        let mut run = self.runs.last_mut().filter(|_| *own);
        run.iter_mut().for_each(|run| run.sums.count(latest, -1));
        let request = latest.edit();
        (request.tokens, request.web_searches) = (tokens, request.web_searches.max(web_searches));
        run.iter_mut().for_each(|run| run.sums.count(latest, 1));
    }

    fn system(&mut self, line: &Line<'_>) {
        match (line.subtype.as_deref(), line.timestamp) {
            (Some("local_command"), _) => self.typed = None,
            (Some("compact_boundary"), Some(at)) => {
                self.anchor = self.anchor.max(at.as_millisecond());

                // With no request of its own yet, there was nothing to compact but a copy.
                if self.runs.is_empty() && (!self.began_with_queue || self.predates_queue(at)) {
                    self.copied_through = Some(self.anchor);
                } else if is_at_least(line.version.as_deref(), &RECORDS_COMPACTIONS) {
                    self.compactions.push(at.as_millisecond());
                }
            }
            _ => {}
        }
    }

    fn attachment(&mut self, line: &Line<'_>, output: &mut Output<'_>) -> anyhow::Result<()> {
        match serde_json::from_str(line.attachment.context("no attachment")?.get())? {
            Attachment::ModelCall { source, sent, came } => {
                self.sent_model = sent.map(|sent| sent.model).or(self.sent_model.take());
                let Some((Some(usage), key)) = came.map(|came| (came.usage, came.request_id)) else {
                    return Ok(());
                };
                let key = first_id([key.as_deref(), line.uuid.as_deref()])?;
                self.run_is_open = false;
                self.record(line, key, self.sent_model.clone().as_deref(), &usage, output)?;
                if let Some((latest, ..)) = &mut self.latest {
                    latest.edit().compaction = source.is_some_and(|source| source.contains("compact"));
                }
            }
            Attachment::QueuedCommand { command_mode } => {
                if self.agent_id.is_none() && command_mode.as_deref() == Some("prompt") {
                    self.turn.prompt();
                }
            }
            Attachment::Other => {}
        }
        Ok(())
    }
}

/// A gateway may leave an id empty, which would make all its replies one.
fn first_id<'a>(ids: impl IntoIterator<Item = Option<&'a str>>) -> anyhow::Result<&'a str> {
    ids.into_iter().flatten().find(|id| !id.trim().is_empty()).context("no id")
}

fn identifier(text: Option<&str>) -> Option<&str> {
    text.and_then(names::name)
}

/// The cloud that served a request, where the model's or the reply's id shows one.
pub fn provider(model: &str, reply_id: &str) -> Option<&'static str> {
    if reply_id.starts_with("msg_bdrk_") || model.contains("anthropic.") || model.starts_with("arn:") {
        Some("amazon-bedrock")
    } else if reply_id.starts_with("msg_vrtx_") || (model.starts_with("claude-") && model.contains('@')) {
        Some("google-vertex")
    } else {
        None
    }
}
