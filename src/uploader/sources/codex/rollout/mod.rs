//! Turns the lines of one thread's rollout into requests.

mod calls;
mod replay;

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::replay::{Replay, Thread};
use super::line::{self, Call, Item, Kind, Line, McpResult, Meta, Payload};
use super::usage::{Count, Record, Usage};
use super::{search, skills};
use crate::protocol::{ComponentKind, Harness, ServiceTier};
use crate::uploader::sources::lines::{
    Attribution, OpenRequest, Output, Place, Position, Turn, decode, is_at_least, names,
};
use crate::uploader::sources::request_id;

const DEFAULT_PROVIDER: &str = "openai";
const DEFAULT_AGENT: &str = "default";
/// The first release known to write a record for each request.
const WRITES_RECORDS: [u32; 2] = [0, 160];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rollout {
    pub position: Position,
    place: Place,
    has_meta: bool,
    /// The oldest thread that this one is known to descend from.
    origin: String,
    is_fork: bool,
    /// Its history is kept in another thread's file, whose last count it may repeat.
    continues_another: bool,
    /// It descends from another, under a release that writes records, and has none yet: any count so far
    /// may be a copy of a request that was counted by its record.
    awaits_record: bool,
    /// Such a count came in a turn of its own, so it may as well be a request.
    doubts_count: bool,
    agent: Option<String>,
    /// The command that the whole thread answers, and whether its call is yet to be counted.
    command: Option<(String, bool)>,
    branch: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    tier: Option<String>,
    turn_id: Option<String>,
    /// These lines are a copy of another thread's, under new times.
    replaying: bool,
    replay: Replay,
    /// The model calls its tools from a script, so they show only as completed items.
    scripted: bool,
    turn: Turn,
    /// The request whose calls are logged but whose usage, which comes after them, is not yet.
    next: Option<OpenRequest>,
    /// The latest request of this turn.
    latest: Option<OpenRequest>,
    total: Option<Usage>,
    last_record: Option<Usage>,
}

impl Rollout {
    pub fn new(file_name: &str) -> Self {
        let id = names::name(file_name).unwrap_or(names::UNKNOWN).to_owned();
        let place = Place { id: id.clone(), started_at: Timestamp::MAX, ..Place::default() };
        Self { place, origin: id, ..Self::default() }
    }

    pub fn take(&mut self, bytes: &[u8], output: &mut Output<'_>) -> anyhow::Result<()> {
        let kind = line::kind(bytes)?;
        if matches!(
            kind,
            Kind::TokenUsageRecord | Kind::TokenCount | Kind::FunctionCall | Kind::CustomToolCall
        ) {
            search::ensure_whole(bytes)?;
        }
        match kind {
            Kind::SessionMeta => self.meta(serde_json::from_str(&decode(bytes))?, line::time(bytes).ok()),
            Kind::TokenUsageRecord => self.record(bytes, output)?,
            Kind::TokenCount => self.count(bytes, output)?,
            Kind::FunctionCall | Kind::CustomToolCall => self.call(kind, Call(bytes))?,
            Kind::FunctionCallOutput if line::has_failed(bytes) => self.fail(&line::call_id(bytes)?),
            Kind::UserMessage => self.prompt(),
            Kind::Compacted => {
                // Some providers compact without reporting usage, and a request with calls was no summary.
                if let Some(latest) = self.latest.as_mut().filter(|latest| !latest.has_calls()) {
                    latest.edit().compaction = true;
                }
            }
            Kind::EventMsg | Kind::ResponseItem | Kind::Other => {}
            Kind::TaskComplete if !self.replaying => {}
            _ if line::is_irrelevant(kind, bytes) => {}
            Kind::ItemCompleted if let Some(command) = Item::command(bytes)? => self.item(&command, output),
            _ => self.event(kind, serde_json::from_str(&decode(bytes))?, output)?,
        }
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output<'_>) {
        self.replay.flush(self.latest.as_mut(), &self.place, output);
    }

    /// What to tell the person, if some of its usage may not be counted.
    pub fn complaint(&self, path: &Path) -> Option<String> {
        (self.awaits_record && self.doubts_count).then(|| {
            format!(
                "{} is not counted: without usage records, its requests cannot be told from its parent's",
                path.display()
            )
        })
    }

    fn meta(&mut self, Line { payload: meta }: Line<Meta>, written_at: Option<Timestamp>) {
        let identifier = |id: Option<&str>| id.and_then(names::name).map(String::from);
        let spawn = &meta.source["subagent"]["thread_spawn"];
        let parent_id = identifier(meta.parent_thread_id.as_deref().or(spawn["parent_thread_id"].as_str()));
        let id = identifier(meta.id.as_deref()).unwrap_or_else(|| self.place.id.clone());
        self.origin = meta.forked_from_id.clone().or(parent_id.clone()).unwrap_or_else(|| id.clone());
        let (git, provider) = (meta.git.unwrap_or_default(), identifier(meta.model_provider.as_deref()));
        let place = Place {
            id,
            started_at: meta.timestamp.or(written_at).unwrap_or(Timestamp::MAX),
            parent_id,
            directory: meta.cwd,
            remote: git.repository_url.as_deref().map(without_credentials),
            lines: None,
        };
        // Any later one is a copy of its own, or of an ancestor's.
        if std::mem::replace(&mut self.has_meta, true) {
            if place.id != self.place.id {
                (self.is_fork, self.replaying) = (true, true);
                self.replay.ancestors.push(Thread { place, provider });
            }
            return;
        }
        self.place = place;
        self.is_fork = meta.forked_from_id.is_some();
        self.replaying = self.is_fork || self.place.parent_id.is_some();
        self.continues_another = meta.history_base.is_some();
        self.awaits_record = (self.replaying || self.continues_another)
            && is_at_least(meta.cli_version.as_deref(), &WRITES_RECORDS);
        self.branch = git.branch.as_deref().and_then(names::branch);
        self.provider = provider;
        if meta.source["subagent"] == "review" {
            self.command = Some(("review".into(), true));
        } else if meta.thread_source.as_deref() == Some("tui_side_chat") {
            self.command = Some(("side".into(), true));
        } else if self.place.parent_id.is_some() {
            let role = meta.agent_role.as_deref().or(spawn["agent_role"].as_str());
            let role =
                role.or(meta.source["subagent"].as_str()).or(meta.source["subagent"]["other"].as_str());
            self.agent = identifier(role.or(Some(DEFAULT_AGENT)));
        }
    }

    fn event(
        &mut self,
        kind: Kind,
        Line { payload }: Line<Payload<'_>>,
        output: &mut Output<'_>,
    ) -> anyhow::Result<()> {
        let call_id = payload.call_id.as_deref().unwrap_or_default();
        match kind {
            Kind::TaskStarted => self.enter_turn(&payload, output),
            Kind::TaskComplete => self.replay.date(self.latest.as_mut(), payload.completed_at),
            Kind::TurnContext => {
                if self.turn_id.is_none() && payload.turn_id.is_some() {
                    self.enter_turn(&payload, output);
                }
                self.model = payload.model.as_deref().and_then(names::model).or(self.model.take());
            }
            Kind::ThreadSettingsApplied => {
                let settings = payload.thread_settings.context("no settings")?;
                self.model = settings.model.as_deref().and_then(names::model).or(self.model.take());
                let provider = settings.model_provider_id.as_deref().and_then(names::name);
                self.provider = provider.map(Into::into).or(self.provider.take());
                self.tier = settings.service_tier;
            }
            Kind::Message if payload.role.as_deref() == Some("user") => {
                if let Some(skill) = skills::typed(payload.content) {
                    self.turn.typed(ComponentKind::Skill, skill);
                }
            }
            Kind::LocalShellCall => self.next().call(call_id, ComponentKind::Tool, "shell"),
            Kind::WebSearchCall => {
                let next = self.next();
                next.edit().web_searches = next.web_searches.saturating_add(1);
                next.call("", ComponentKind::Tool, "web_search");
            }
            Kind::FunctionCallOutput => {
                if let Some(child) = line::field_of_encoded(payload.output, "agent_id") {
                    self.bequeath(call_id, &child, output);
                }
            }
            Kind::McpToolCallEnd => {
                let result = payload.result.and_then(|result| serde_json::from_str(result.get()).ok());
                let failed =
                    matches!(result, Some(McpResult::Err(_) | McpResult::Ok { is_error: Some(true) }));
                let server = payload.invocation.context("no invocation")?.server;
                self.completed(call_id, ComponentKind::Mcp, &server, failed);
            }
            Kind::ItemCompleted => self.item(payload.item.as_deref().context("no item")?, output),
            _ => {}
        }
        Ok(())
    }

    fn enter_turn(&mut self, payload: &Payload<'_>, output: &mut Output<'_>) {
        self.turn_id = payload.turn_id.as_deref().map(Into::into);
        // The turn before may have been cut short, and have no end of its own.
        self.replay.date(self.latest.as_mut(), payload.started_at);
        self.replay.end_turn(self.latest.take(), &self.place, output);
        self.replaying = self.is_fork && replay::began_before(payload, &self.place);
        // What had no usage by now was aborted, or was inherited and is counted in its own thread.
        (self.next, self.turn) = (None, Turn::default());
        if self.replaying {
            return self.replay.enter(payload, Thread { place: self.place.clone(), provider: None });
        }
        if self.place.parent_id.is_some() {
            self.turn.start(output.recall(&self.place.id).unwrap_or_default());
        }
        if let Some((command, uncounted)) = &mut self.command {
            self.turn.attribution.command = Some(command.clone());
            if std::mem::take(uncounted) {
                self.turn.typed(ComponentKind::Command, command);
            }
        }
    }

    fn prompt(&mut self) {
        // Releases without turn ids start a turn with nothing but its prompt.
        if self.turn_id.is_none() {
            self.turn.start(Attribution::default());
        }
        if self.agent.is_none() {
            self.turn.prompt();
        }
    }

    fn next(&mut self) -> &mut OpenRequest {
        self.next.get_or_insert_with(|| self.turn.next_request())
    }

    fn record(&mut self, bytes: &[u8], output: &mut Output<'_>) -> anyhow::Result<()> {
        let (at, record) = (line::time(bytes)?, Record::parse(bytes)?);
        let usage = record.usage;
        let id = match record.response_id.as_deref().filter(|id| !id.is_empty()) {
            Some(response_id) => request_id(Harness::Codex, &[&response_id]),
            None => request_id(Harness::Codex, &[&record.turn_id.as_deref().context("no id")?, &usage]),
        };
        (self.last_record, self.awaits_record) = (Some(usage), false);
        self.bill(id, at, record.model.as_deref().and_then(names::model), usage, output);
        Ok(())
    }

    /// Counts a `token_count` event, unless it repeats an earlier one or a record.
    fn count(&mut self, bytes: &[u8], output: &mut Output<'_>) -> anyhow::Result<()> {
        let count = Count(bytes);
        let Some(total) = count.total()? else {
            ensure!(count.is_empty()?, "no total");
            return Ok(());
        };
        let previous = self.total.replace(total);
        let inherited = previous.is_none() && self.continues_another;
        self.doubts_count |=
            self.awaits_record && !self.replaying && previous != Some(total) && total.tokens().total() > 0;
        if previous == Some(total) || inherited || self.awaits_record {
            return Ok(());
        }
        let before = previous.or((self.origin == self.place.id).then(Usage::default));
        let usage = count.last()?.or_else(|| total.since(before?)).context("no earlier total")?;
        if usage.tokens().total() == 0
            || self.last_record.take().is_some_and(|last| last.counts() == usage.counts())
        {
            return Ok(());
        }
        let scope: &dyn Display = match &self.turn_id {
            Some(turn_id) => turn_id,
            // Unrelated threads can begin with the same counts, but do not go on to match twice.
            None if usage == total => &self.origin,
            None => &usage,
        };
        let id = request_id(Harness::Codex, &[scope, &total]);
        self.bill(id, line::time(bytes)?, None, usage, output);
        Ok(())
    }

    fn bill(
        &mut self,
        id: String,
        at: Timestamp,
        model: Option<String>,
        usage: Usage,
        output: &mut Output<'_>,
    ) {
        let mut open = self.next.take().unwrap_or_else(|| self.turn.next_request());
        let request = open.edit();
        let model = model.or_else(|| self.model.clone());
        (request.id, request.at, request.tokens) = (id, at, usage.tokens());
        request.model_unknown = model.is_none();
        request.model = model.unwrap_or_else(|| names::UNKNOWN.into());
        request.provider =
            self.replay.provider().or(self.provider.as_deref()).unwrap_or(DEFAULT_PROVIDER).into();
        request.service_tier = match self.tier.as_deref() {
            Some("priority" | "fast") => ServiceTier::Priority,
            Some("flex") => ServiceTier::Flex,
            _ => ServiceTier::Standard,
        };
        // A copy must not lend the original anything of this thread's.
        if !self.replaying {
            (request.agent, request.branch) = (self.agent.clone(), self.branch.clone());
        }
        self.place.started_at = self.place.started_at.min(at);
        if let Some(previous) = self.latest.replace(open) {
            self.replay.close(previous, &self.place, output);
        }
    }
}

fn without_credentials(remote: &str) -> String {
    match remote.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or(rest)),
        None => remote.into(),
    }
}
