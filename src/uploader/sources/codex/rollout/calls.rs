//! What the model called, directly or from a script, and what came of it.

use super::{DEFAULT_AGENT, Rollout};
use crate::protocol::ComponentKind;
use crate::uploader::sources::codex::line::{self, Call, Item, Kind};
use crate::uploader::sources::codex::skills;
use crate::uploader::sources::lines::{Attribution, OpenRequest, Output, names};

impl Rollout {
    pub(super) fn call(&mut self, kind: Kind, call: Call<'_>) -> anyhow::Result<()> {
        let tool = &*call.name()?;
        // Begun before any skill is loaded, which only later requests run under.
        self.next();
        if kind == Kind::CustomToolCall && tool == "exec" {
            self.scripted = true;
            return Ok(());
        }
        let (id, namespace) = (&*line::call_id(call.0)?, call.namespace()?);
        if let Some(server) = namespace.as_deref().unwrap_or(tool).strip_prefix("mcp__") {
            self.next().call(id, ComponentKind::Mcp, server.split("__").next().unwrap_or(server));
        } else if tool == "spawn_agent" {
            let agent = line::field_of_encoded(call.arguments()?, "agent_type");
            self.next().call(id, ComponentKind::Subagent, agent.as_deref().unwrap_or(DEFAULT_AGENT));
        } else if let skills @ [_, ..] = &call.skills_read()?[..] {
            for (id, skill) in reads(id, skills) {
                self.next().call(&id, ComponentKind::Skill, skill);
                self.turn.loaded(skill);
            }
        } else {
            self.next().call(id, ComponentKind::Tool, tool);
        }
        Ok(())
    }

    pub(super) fn item(&mut self, item: &Item<'_>, output: &mut Output<'_>) {
        let id = item.id.as_deref().unwrap_or_default();
        let failed = matches!(item.status.as_deref(), Some("failed" | "declined"));
        let (kind, name) = match item.kind.as_deref().unwrap_or_default() {
            "UserMessage" => return self.prompt(),
            "SubAgentActivity" => {
                return item.agent_thread_id.iter().for_each(|child| self.bequeath(id, child, output));
            }
            "CommandExecution" if let skills @ [_, ..] = &skills::read_by(item.command)[..] => {
                return reads(id, skills).for_each(|(read, skill)| {
                    self.completed(&read, ComponentKind::Skill, skill, failed && read == id)
                });
            }
            "CommandExecution" => (ComponentKind::Tool, "exec_command"),
            "McpToolCall" => (ComponentKind::Mcp, item.server.as_deref().unwrap_or_default()),
            "FileChange" => (ComponentKind::Tool, "apply_patch"),
            "ImageView" => (ComponentKind::Tool, "view_image"),
            _ => return,
        };
        self.completed(id, kind, name, failed);
    }

    /// A call has ended. It is counted here only if a script made it.
    pub(super) fn completed(&mut self, id: &str, kind: ComponentKind, name: &str, failed: bool) {
        if self.scripted
            && self.caller(id).is_none()
            && let Some(request) = self.next.as_mut().or(self.latest.as_mut())
        {
            request.call(id, kind, name);
            if kind == ComponentKind::Skill {
                self.turn.loaded(name);
            }
        }
        if failed {
            self.fail(id);
        }
    }

    pub(super) fn fail(&mut self, id: &str) {
        for request in self.next.iter_mut().chain(&mut self.latest) {
            request.fail(id, &mut self.turn);
        }
    }

    fn caller(&self, id: &str) -> Option<&OpenRequest> {
        self.next.iter().chain(&self.latest).find(|request| request.has_call(id))
    }

    /// Leaves a sub-agent the command and skill of the request that started it.
    pub(super) fn bequeath(&self, call_id: &str, child: &str, output: &mut Output<'_>) {
        let attribution = self.caller(call_id).map(|caller| Attribution::of(caller)).unwrap_or_default();
        if !self.replaying && attribution != Attribution::default() && names::name(child).is_some() {
            output.note(child.into(), &attribution);
        }
    }
}

/// A call for each skill that one command reads. The last has the command's id, and so its exit code.
fn reads<'a>(id: &'a str, skills: &'a [String]) -> impl Iterator<Item = (String, &'a str)> {
    skills.iter().map(move |skill| {
        (if Some(skill) == skills.last() { id.into() } else { format!("{id}/{skill}") }, skill.as_str())
    })
}
