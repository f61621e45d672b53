//! What the person typed, what the model called, and what came of it.

use super::{Lineage, Spawn, Transcript};
use crate::protocol::ComponentKind;
use crate::uploader::sources::claude::line::{AgentResult, Block, BlockKind, Line, Message, Target, Usage};
use crate::uploader::sources::lines::{Attribution, names};

const DEFAULT_AGENT: &str = "general-purpose";
/// How the texts begin that Claude Code writes in the person's name.
const NOT_PROMPTS: [&str; 4] = ["<local-command-", "<bash-", "<task-notification", "[Request interrupted"];

impl Transcript {
    pub(super) fn awaits_agent(&self) -> bool {
        let Some((latest, ..)) = &self.latest else { return false };
        self.spawns
            .iter()
            .rev()
            .take_while(|spawn| latest.has_call(&spawn.call_id))
            .any(|spawn| !spawn.answered)
    }

    pub(super) fn call(&mut self, block: &Block<'_>, target: impl Fn() -> Target) {
        let parent_id = self.agent_id.is_some().then(|| self.place().id);
        let (Some((latest, _, own)), Some(tool)) = (&mut self.latest, block.name.as_deref()) else { return };
        let id = block.id.as_deref().unwrap_or_default();
        match tool {
            "Skill" => {
                if let Some(skill) = target().skill.as_deref().and_then(names::name) {
                    self.turn.loaded(skill);
                    return latest.call(id, ComponentKind::Skill, skill);
                }
            }
            "Agent" | "Task" if !latest.has_call(id) => {
                let agent = target().subagent_type;
                let agent = names::name(agent.as_deref().unwrap_or(DEFAULT_AGENT));
                let attribution = Attribution::of(latest);
                self.spawns.push(Spawn {
                    call_id: id.into(),
                    own_at: own.then(|| latest.at.as_millisecond()),
                    lineage: Lineage {
                        agent: agent.map(Into::into),
                        attribution,
                        parent_id,
                        ..Lineage::default()
                    },
                    answered: false,
                    agent_id: None,
                    last_tokens: None,
                });
                if let Some(agent) = agent {
                    return latest.call(id, ComponentKind::Subagent, agent);
                }
            }
            _ => {}
        }
        match tool.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
            Some((server, _)) => latest.call(id, ComponentKind::Mcp, server),
            None => latest.call(id, ComponentKind::Tool, tool),
        }
    }

    pub(super) fn user(&mut self, line: &Line<'_>, message: &Message<'_>) {
        let mut results =
            message.blocks().iter().filter(|block| block.kind == BlockKind::ToolResult).peekable();
        if results.peek().is_some() {
            return results.for_each(|result| self.result(line, result));
        }
        let opening = message.opening();
        if line.is_meta == Some(true) {
            if line.source_tool_use_id.is_none() {
                let is_skill = opening.starts_with("Base directory for this skill:");
                self.confirm_typed(if is_skill { ComponentKind::Skill } else { ComponentKind::Command });
            }
            return;
        }
        if line.is_compact_summary == Some(true) {
            return;
        }
        self.run_is_open = false;
        self.unfinished = !opening.starts_with("[Request interrupted");
        if self.agent_id.is_some() || line.is_sidechain == Some(true) {
            return;
        }
        let command = opening.starts_with("<command-").then(|| command_name(opening)).flatten();
        let is_built_in_output = self.typed.take().is_some() && line.prompt_source.is_none();
        if let Some(command) = command {
            self.typed = Some(names::name(command).unwrap_or_default().into());
        } else if !is_built_in_output
            && line.prompt_source.as_deref() != Some("system")
            && !NOT_PROMPTS.iter().any(|start| opening.starts_with(start))
        {
            self.turn.start(Attribution::default());
            self.turn.prompt();
        }
    }

    pub(super) fn confirm_typed(&mut self, kind: ComponentKind) {
        if let Some(name) = self.typed.take() {
            self.turn.start(Attribution::default());
            self.turn.prompt();
            self.turn.typed(kind, &name);
        }
    }

    fn result(&mut self, line: &Line<'_>, result: &Block<'_>) {
        let id = result.id.as_deref().unwrap_or_default();
        if let Some((latest, ..)) = self.latest.as_mut().filter(|_| result.is_error == Some(true)) {
            latest.fail(id, &mut self.turn);
        }
        if let Some(spawn) = self.spawns.iter_mut().rfind(|spawn| spawn.call_id == id) {
            spawn.answered = true;
            if let Some(AgentResult { agent_id, usage }) = line.agent_result() {
                (spawn.agent_id, spawn.last_tokens) = (Some(agent_id), usage.as_ref().map(Usage::tokens));
            }
        }
    }
}

fn command_name(opening: &str) -> Option<&str> {
    let (name, _) = opening.split_once("<command-name>")?.1.split_once('<')?;
    Some(name.strip_prefix('/').unwrap_or(name))
}
