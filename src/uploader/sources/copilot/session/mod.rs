//! Makes one request of a reply, its usage record, its row and its share of a total.

mod usage;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{self, Agent, Context, Event, Kind, Prompt, Skill, Start, Tool};
use super::shutdown::Totals;
use super::table::Row;
use crate::protocol::{ComponentKind, Harness, Request, Tokens};
use crate::uploader::sources::lines::{Attribution, OpenRequest, Output, Place, Position, Turn, names};
use crate::uploader::sources::request_id;

const PROVIDER: &str = "github-copilot";
/// Tools whose call is counted under the name that a later event gives.
const SKILL_TOOL: &str = "skill";
const AGENT_TOOL: &str = "task";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub position: Position,
    pub last_row: i64,
    place: Place,
    has_table: bool,
    /// Its requests have usage records, which come and go with its totals.
    has_records: bool,
    branch: Option<String>,
    provider: Option<String>,
    /// By agent id, which is empty for the session's own.
    threads: BTreeMap<String, Thread>,
    /// Each thread's latest request, and all that lack their input count.
    open: Vec<Open>,
    /// Rows that no event has claimed.
    rows: Vec<Row>,
    /// The latest request outside the conversation, which a compaction's event repeats.
    side_call: Option<OpenRequest>,
    totals: Totals,
    /// The last reply that was given up on before its row was seen.
    abandoned_at: Timestamp,
    has_unknown_total: bool,
    has_unreadable_row: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Thread {
    /// For a sub-agent: when it started, and the id of the session that started it.
    origin: Option<(Timestamp, String)>,
    agent: Option<String>,
    model: Option<String>,
    turn: Turn,
    /// Named by the person, ahead of the prompt that it belongs to.
    typed: Vec<(ComponentKind, String)>,
    /// Calls of the skill and task tools, by id, until an event says what they started.
    unnamed: Vec<(String, String)>,
    /// When its latest reply was logged.
    replied_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
struct Open {
    request: OpenRequest,
    thread: String,
    place: Place,
    is_latest: bool,
    /// While its input count is unknown: the time after which its row was written.
    unpaid_since: Option<Timestamp>,
}

impl Session {
    pub fn has_begun(&self) -> bool {
        !self.place.id.is_empty()
    }

    pub fn begin(&mut self, id: &str, has_table: bool) {
        if !self.has_begun() {
            let id = names::name(id).unwrap_or(names::UNKNOWN).into();
            self.place = Place { id, started_at: Timestamp::MAX, ..Place::default() };
        }
        self.has_table = has_table;
    }

    pub fn take_rows(&mut self, rows: Vec<Option<Row>>, context: Context) {
        self.has_unreadable_row |= rows.iter().any(Option::is_none);
        for row in rows.into_iter().flatten() {
            self.last_row = row.number;
            self.place.started_at = self.place.started_at.min(row.at);
            self.rows.push(row);
        }
        if self.place.directory.is_none() {
            self.locate(context);
        }
        self.claim_rows();
    }

    pub fn take(&mut self, line: &[u8], output: &mut Output<'_>) -> anyhow::Result<()> {
        match event::kind(line)? {
            kind @ (Kind::Start | Kind::Resume | Kind::ModelChange) => self.start(kind, event::parse(line)?),
            Kind::ContextChanged => self.locate(event::parse(line)?.data),
            Kind::Prompt => self.prompt(event::parse(line)?),
            Kind::Skill => self.skill(event::parse(line)?),
            Kind::UsageRecord => self.record(event::parse(line)?, output),
            Kind::Reply => self.reply(event::parse(line)?, output),
            Kind::SideCall => self.side_call(event::parse(line)?, output),
            Kind::Compaction => self.compaction(event::parse(line)?, output),
            Kind::ToolStart | Kind::ToolEnd => self.tool(event::parse(line)?),
            Kind::AgentStarted => self.agent_started(event::parse(line)?),
            Kind::AgentSelected | Kind::AgentDeselected => {
                let event: Event<Agent> = event::parse(line)?;
                let agent = event.data.agent_name.as_deref().and_then(names::name);
                self.thread(&event.agent_id).agent = agent.map(Into::into);
            }
            Kind::Shutdown => self.shutdown(&event::parse(line)?, output),
            Kind::Other => {}
        }
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output<'_>) {
        for open in &mut self.open {
            open.request.flush(&open.place, output);
        }
        self.release(output);
        for index in 0..self.rows.len() {
            if !std::mem::replace(&mut self.rows[index].sent, true) {
                let row = &self.rows[index];
                let mut request =
                    Request { tokens: row.tokens, compaction: row.compaction, ..Request::default() };
                let thread = row.agent_id.as_deref().unwrap_or_default();
                self.describe(&mut request, row.id(&self.place.id), row.at, thread, Some(&row.model));
                output.request(&self.place_of(thread, row.at), request);
            }
        }
        let complaint = |what| format!("session {} has {what}; the rest is counted", self.place.id);
        output.complain(self.has_unreadable_row.then(|| complaint("a usage row that cannot be read")));
        output.complain(self.has_unknown_total.then(|| complaint("a total whose previous one is not known")));
    }

    fn thread(&mut self, agent_id: &Option<String>) -> &mut Thread {
        self.threads.entry(agent_id.clone().unwrap_or_default()).or_default()
    }

    fn latest(&mut self, agent_id: &Option<String>) -> Option<(&mut OpenRequest, &mut Thread)> {
        let thread = agent_id.as_deref().unwrap_or_default();
        let open = self.open.iter_mut().rfind(|open| open.is_latest && open.thread == thread)?;
        Some((&mut open.request, self.threads.get_mut(thread)?))
    }

    fn place_of(&self, thread: &str, at: Timestamp) -> Place {
        let started_at = if self.place.started_at == Timestamp::MAX { at } else { self.place.started_at };
        let Some(agent_id) = names::name(thread) else { return Place { started_at, ..self.place.clone() } };
        let origin = self.threads.get(thread).and_then(|thread| thread.origin.clone());
        let (spawned_at, parent_id) = origin.unwrap_or((at, self.place.id.clone()));
        Place {
            id: format!("{}-agent-{agent_id}", self.place.id),
            // A fork's copy of a sub-agent is as much younger as the fork is.
            started_at: started_at.max(spawned_at),
            parent_id: Some(parent_id),
            lines: None,
            ..self.place.clone()
        }
    }

    fn start(&mut self, kind: Kind, event: Event<Start>) {
        if kind == Kind::Start {
            self.place.started_at = event.data.start_time.unwrap_or(event.timestamp);
        } else if kind == Kind::Resume {
            self.totals.resume();
            self.end_process();
        }
        event.data.context.into_iter().for_each(|context| self.locate(context));
        if let Some(model) = event.data.selected_model {
            self.thread(&event.agent_id).model = Some(model);
        }
    }

    fn end_process(&mut self) {
        for open in &mut self.open {
            open.is_latest = false;
            if open.unpaid_since.take().is_some() && open.request.at >= self.place.started_at {
                self.abandoned_at = open.request.at;
            }
        }
    }

    fn locate(&mut self, context: Context) {
        self.branch = context.branch.as_deref().and_then(names::branch);
        if self.place.directory.is_none() || self.threads.is_empty() {
            (self.place.remote, self.place.directory) = (context.remote(), context.cwd);
        }
    }

    fn prompt(&mut self, event: Event<Prompt>) {
        if event.agent_id.is_none() && event.data.source.is_none_or(|source| source == "user") {
            let Thread { turn, typed, .. } = self.thread(&None);
            turn.start(Attribution::default());
            turn.prompt();
            typed.drain(..).for_each(|(kind, name)| turn.typed(kind, &name));
        }
    }

    fn skill(&mut self, Event { agent_id, data: skill, .. }: Event<Skill>) {
        let Some(name) = names::name(&skill.name) else { return };
        let path = skill.path.unwrap_or_default();
        let is_command =
            !path.ends_with("SKILL.md") && path.split(['/', '\\']).any(|part| part == "commands");
        let kind = if is_command { ComponentKind::Command } else { ComponentKind::Skill };
        if skill.trigger.as_deref() == Some("user-invoked") {
            return self.thread(&agent_id).typed.push((kind, name.into()));
        }
        if let Some((request, _)) = self.latest(&agent_id) {
            request.call("", kind, name);
        }
        if !is_command {
            self.thread(&agent_id).turn.loaded(name);
        }
    }

    fn tool(&mut self, Event { agent_id, data: tool, .. }: Event<Tool>) {
        let Some((request, thread)) = self.latest(&agent_id) else { return };
        let id = &tool.tool_call_id;
        let Some(success) = tool.success else {
            return match (tool.mcp_server_name, tool.tool_name.unwrap_or_default()) {
                (Some(server), _) => request.call(id, ComponentKind::Mcp, &server),
                (None, name) if name == SKILL_TOOL || name == AGENT_TOOL => {
                    thread.unnamed.push((id.clone(), name))
                }
                (None, name) => request.call(id, ComponentKind::Tool, &name),
            };
        };
        if !success || tool.shell_execution.and_then(|shell| shell.exit_code).is_some_and(|code| code != 0) {
            for (_, name) in thread.unnamed.iter().filter(|(call, _)| call == id) {
                request.call(id, ComponentKind::Tool, name);
            }
            request.fail(id, &mut thread.turn);
        }
    }

    fn agent_started(&mut self, Event { agent_id, timestamp, data: agent, .. }: Event<Agent>) {
        let call_id = agent.tool_call_id.unwrap_or_default();
        let name = agent.agent_name.as_deref().and_then(names::name);
        let caller =
            self.threads.iter().find(|(_, thread)| thread.unnamed.iter().any(|(id, _)| *id == call_id));
        let caller = caller.map(|(id, _)| id.clone());
        let parent_id = self.place_of(caller.as_deref().unwrap_or_default(), timestamp).id;
        let mut thread = Thread { origin: Some((timestamp, parent_id)), ..Thread::default() };
        if let Some((request, _)) = self.latest(&caller) {
            request.call(&call_id, ComponentKind::Subagent, name.unwrap_or_default());
            thread.turn.start(Attribution::of(request));
        }
        thread.agent = name.map(Into::into);
        self.threads.extend(agent_id.map(|agent_id| (agent_id, thread)));
    }

    fn describe(&self, request: &mut Request, id: String, at: Timestamp, thread: &str, model: Option<&str>) {
        let thread = self.threads.get(thread);
        let model = model.or_else(|| thread?.model.as_deref()).and_then(names::model);
        (request.id, request.at, request.model_unknown) = (id, at, model.is_none());
        request.model = model.unwrap_or_else(|| names::UNKNOWN.into());
        request.provider = self.provider.as_deref().unwrap_or(PROVIDER).into();
        request.branch.clone_from(&self.branch);
        request.agent = thread.and_then(|thread| thread.agent.clone());
    }

    /// Begins a thread's next request, unless `key` is that of its latest. Returns the index into `open`.
    fn request<D>(
        &mut self,
        event: &Event<D>,
        key: &str,
        model: Option<&str>,
        output: &mut Output<'_>,
    ) -> usize {
        let id = request_id(Harness::Copilot, &[&key]);
        if let Some(index) = self.open.iter().rposition(|open| open.request.id == id) {
            return index;
        }
        let name = event.agent_id.clone().unwrap_or_default();
        self.open.iter_mut().filter(|open| open.thread == name).for_each(|open| open.is_latest = false);
        self.release(output);
        let thread = self.thread(&event.agent_id);
        thread.unnamed.clear();
        let mut request = thread.turn.next_request();
        let unpaid_since = Some(std::mem::replace(&mut thread.replied_at, event.timestamp));
        self.describe(request.edit(), id, event.timestamp, &name, model);
        self.totals.itemised.add(&request.model, 1, Tokens::default());
        let place = self.place_of(&name, event.timestamp);
        self.open.push(Open { request, thread: name, place, is_latest: true, unpaid_since });
        self.open.len() - 1
    }

    /// Sends and forgets the requests that nothing more can be learnt about.
    fn release(&mut self, output: &mut Output<'_>) {
        for open in self.open.extract_if(.., |open| !open.is_latest && open.unpaid_since.is_none()) {
            open.request.close(&open.place, output);
        }
    }
}
