//! Makes one request of a reply, its usage record, its row and its share of a total.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::event::{
    self, Agent, Context, Event, Kind, Prompt, Reply, Shutdown, SideCall, Skill, Start, Tool, UsageRecord,
};
use super::shutdown::{Totals, combine};
use super::table::{Row, row_id};
use crate::protocol::{ComponentKind, Harness, Request, Tokens};
use crate::uploader::sources::lines::{Attribution, OpenRequest, Output, Place, Position, Turn, names};
use crate::uploader::sources::request_id;

const PROVIDER: &str = "github-copilot";
/// A row is written before its reply is logged, but its time may be rounded.
const ROW_SLACK: SignedDuration = SignedDuration::from_secs(1);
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

    /// Whether a row belongs with events that have been left behind, which must then be read again.
    pub fn is_late(&self, row: &Row) -> bool {
        row.at.duration_since(self.abandoned_at) <= ROW_SLACK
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

    fn raise(&mut self, index: usize, tokens: Tokens) -> &mut Request {
        let request = self.open[index].request.edit();
        let raised = combine(request.tokens, tokens, u64::max);
        self.totals.itemised.add(&request.model, 0, combine(raised, request.tokens, u64::saturating_sub));
        request.tokens = raised;
        request
    }

    fn record(&mut self, event: Event<UsageRecord>, output: &mut Output<'_>) {
        let Some(usage) = &event.data.usage else { return };
        self.has_records = true;
        let own_key = usage.is_byok == Some(true);
        self.provider =
            usage.provider_type.as_deref().filter(|_| own_key).and_then(names::name).map(Into::into);
        let accounting = usage.accounting.as_ref();
        let key = usage.api_call_id.as_ref().or_else(|| accounting?.usage_id.as_ref()).unwrap_or(&event.id);
        let index = self.request(&event, key, usage.model.as_deref(), output);
        let payer = accounting.and_then(|accounting| accounting.source_session_id.as_ref());
        let model = usage.model.as_deref().unwrap_or_default();
        let row = row_id(event.agent_id.as_ref().or(payer).unwrap_or(&self.place.id), model, usage.tokens());
        self.discard_row(&row, usage.tokens());
        self.raise(index, usage.tokens()).replaces = Some(row);
        self.open[index].unpaid_since = None;
    }

    fn reply(&mut self, event: Event<Reply>, output: &mut Output<'_>) {
        let key = event.data.api_call_id.as_ref().unwrap_or(&event.id);
        let index = self.request(&event, key, event.data.model.as_deref(), output);
        if let Some(output) = event.data.output_tokens {
            self.raise(index, Tokens { output, ..Tokens::default() });
        }
        self.claim_rows();
    }

    /// Gives each reply without a usage record the last row that its thread wrote while making it.
    fn claim_rows(&mut self) {
        for index in 0..self.open.len() {
            let Open { request, thread, unpaid_since: Some(since), .. } = &self.open[index] else { continue };
            let fits = |row: &Row| {
                !row.compaction
                    && row.agent_id.as_deref().unwrap_or_default() == thread
                    && (request.model_unknown || names::model(&row.model).as_ref() == Some(&request.model))
                    && [0, row.tokens.output].contains(&request.tokens.output)
            };
            let before =
                self.rows.iter().rposition(|row| *since < row.at && row.at <= request.at && fits(row));
            let near = || {
                self.rows
                    .iter()
                    .position(|row| row.at.duration_since(request.at).abs() <= ROW_SLACK && fits(row))
            };
            // A fork's copies have their rows in the original session.
            let Some(found) = before.or_else(near).filter(|_| request.at >= self.place.started_at) else {
                continue;
            };
            let row = self.rows.remove(found);
            self.raise(index, row.tokens).replaces = Some(row.id(&self.place.id));
            self.open[index].unpaid_since = None;
        }
    }

    fn discard_row(&mut self, id: &str, tokens: Tokens) {
        let session = &self.place.id;
        if let Some(found) =
            self.rows.iter().position(|row| row.tokens.output == tokens.output && row.id(session) == id)
        {
            self.rows.remove(found);
        }
    }

    /// A request that answers no prompt and calls nothing.
    fn aside<D>(&self, event: &Event<D>, key: &str, model: Option<&str>, tokens: Tokens) -> OpenRequest {
        let mut request = Request { tokens, ..Request::default() };
        let thread = event.agent_id.as_deref().unwrap_or_default();
        self.describe(&mut request, request_id(Harness::Copilot, &[&key]), event.timestamp, thread, model);
        request.into()
    }

    fn side_call(&mut self, event: Event<SideCall>, output: &mut Output<'_>) {
        let (call, Some(tokens)) = (&event.data, event.data.tokens()) else { return };
        let key = call.model_call.api_id.as_ref().or(call.request_id.as_ref()).unwrap_or(&event.id);
        let mut request = self.aside(&event, key, call.model_call.model.as_deref(), tokens);
        request.flush(&self.place_of(event.agent_id.as_deref().unwrap_or_default(), event.timestamp), output);
        self.side_call = Some(request);
    }

    fn compaction(&mut self, event: Event<UsageRecord>, output: &mut Output<'_>) {
        let Some(usage) = &event.data.usage else { return };
        let (tokens, model) = (usage.tokens(), usage.model.as_deref());
        let same = |call: &mut OpenRequest| {
            (call.tokens.input(), call.tokens.output) == (tokens.input(), tokens.output)
        };
        let key = event.data.request_id.as_ref().unwrap_or(&event.id);
        let mut open = self.side_call.take_if(same).unwrap_or_else(|| self.aside(&event, key, model, tokens));
        let request = open.edit();
        let row = row_id("", model.unwrap_or(&request.model), tokens);
        self.discard_row(&row, tokens);
        (request.compaction, request.replaces) = (true, Some(row));
        open.close(&self.place_of(event.agent_id.as_deref().unwrap_or_default(), event.timestamp), output);
    }

    fn shutdown(&mut self, event: &Event<Shutdown>, output: &mut Output<'_>) {
        for row in self.rows.iter().filter(|row| !row.compaction && row.at <= event.timestamp) {
            self.totals.itemised.add(&row.model, 0, row.tokens);
        }
        let replied: Vec<_> = self.totals.itemised.0.keys().cloned().collect();
        let (remainders, changes) = self.totals.close(&event.data);
        let is_copy = event.timestamp < self.place.started_at && self.place.started_at != Timestamp::MAX;
        if !is_copy && (changes.lines_added > 0 || changes.lines_removed > 0) {
            let (added, removed) = self.place.lines.unwrap_or_default();
            let lines =
                (added.saturating_add(changes.lines_added), removed.saturating_add(changes.lines_removed));
            self.place.lines = Some(lines);
            output.session(&self.place_of("", event.timestamp));
        }
        let lacks_input = self.open.iter().any(|open| open.unpaid_since.is_some());
        self.has_unknown_total |= remainders.is_none() && lacks_input;
        for (model, (requests, tokens)) in remainders.unwrap_or_default().0 {
            let unpaid = |open: &Open| open.unpaid_since.is_some() && open.request.model == model;
            let unpaid: Vec<_> = (0..self.open.len()).filter(|index| unpaid(&self.open[*index])).collect();
            let mut total = self.aside(event, &format!("{}/{model}", event.id), Some(&model), tokens);
            if unpaid.iter().any(|index| self.open[*index].request.tokens.output > 0) {
                self.share_out(&unpaid, tokens);
            } else if !unpaid.is_empty() || (requests > 0 && !replied.contains(&model) && self.last_row == 0)
            {
                // The table may hold a copy's requests under the original session.
                if !(is_copy && self.has_table) {
                    total.edit().from_total = true;
                    total.close(&self.place_of("", event.timestamp), output);
                }
            } else if self.last_row > 0 && !self.has_records && replied.contains(&model) {
                // Rows have paid for it all, so the total must not count if it is ever read without them.
                let id = request_id(Harness::Copilot, &[&total.id, &"itemised"]);
                let replaces = Some(total.id.clone());
                let marker = Request { id, replaces, tokens: Tokens::default(), ..(*total).clone() };
                output.request(&self.place_of("", event.timestamp), marker);
            }
        }
        self.end_process();
        self.release(output);
        self.threads.retain(|agent_id, _| agent_id.is_empty());
    }

    /// Adds a total's remainder to replies that kept only their output, so that their number stays
    /// right. Input goes to one that no component would be charged for, if there is one.
    fn share_out(&mut self, unpaid: &[usize], remainder: Tokens) {
        let is_plain = |request: &Request| [&request.agent, &request.command, &request.skill] == [&None; 3];
        let plain = unpaid.iter().rfind(|index| is_plain(&self.open[**index].request));
        let carrier = plain.or(unpaid.last());
        let mut reasoning = remainder.reasoning;
        for index in unpaid {
            let request = self.open[*index].request.edit();
            if carrier == Some(index) {
                request.tokens = combine(request.tokens, remainder, u64::saturating_add);
                request.from_total = unpaid.len() > 1;
            }
            request.tokens.reasoning = reasoning.min(request.tokens.output);
            reasoning -= request.tokens.reasoning;
        }
    }
}
