//! The fields of an event that are read. Everything else is passed over unseen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocol::Tokens;

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Kind {
    #[serde(rename = "session.start")]
    Start,
    #[serde(rename = "session.resume")]
    Resume,
    #[serde(rename = "session.context_changed")]
    ContextChanged,
    #[serde(rename = "session.model_change")]
    ModelChange,
    #[serde(rename = "session.usage_record")]
    UsageRecord,
    #[serde(rename = "session.compaction_complete")]
    Compaction,
    #[serde(rename = "session.shutdown")]
    Shutdown,
    #[serde(rename = "model.model_call_success")]
    SideCall,
    #[serde(rename = "user.message")]
    Prompt,
    #[serde(rename = "assistant.message")]
    Reply,
    #[serde(rename = "tool.execution_start")]
    ToolStart,
    #[serde(rename = "tool.execution_complete")]
    ToolEnd,
    #[serde(rename = "skill.invoked")]
    Skill,
    #[serde(rename = "subagent.started")]
    AgentStarted,
    #[serde(rename = "subagent.selected")]
    AgentSelected,
    #[serde(rename = "subagent.deselected")]
    AgentDeselected,
    #[serde(other)]
    Other,
}

/// An event's type. As Copilot writes events, it comes first and nothing more is parsed.
pub fn kind(line: &[u8]) -> serde_json::Result<Kind> {
    #[derive(Deserialize)]
    struct Typed {
        #[serde(rename = "type")]
        kind: Kind,
    }

    match line.strip_prefix(br#"{"type":"#) {
        Some(rest) => Kind::deserialize(&mut serde_json::Deserializer::from_slice(rest)),
        None => Ok(serde_json::from_slice::<Typed>(line)?.kind),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event<D> {
    #[serde(default)]
    pub id: String,
    pub timestamp: Timestamp,
    /// Absent for the session's own events.
    pub agent_id: Option<String>,
    pub data: D,
}

pub fn parse<D: DeserializeOwned>(line: &[u8]) -> serde_json::Result<Event<D>> {
    serde_json::from_slice(line)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub start_time: Option<Timestamp>,
    #[serde(alias = "newModel")]
    pub selected_model: Option<String>,
    pub context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Context {
    pub cwd: Option<String>,
    pub repository: Option<String>,
    pub repository_host: Option<String>,
    pub host_type: Option<String>,
    pub branch: Option<String>,
}

impl Context {
    pub fn remote(&self) -> Option<String> {
        let usual = (self.host_type.as_deref() == Some("github")).then_some("github.com");
        Some(format!("https://{}/{}", self.repository_host.as_deref().or(usual)?, self.repository.as_ref()?))
    }
}

/// Input includes what was cached, and output includes reasoning.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub model: Option<String>,
    #[serde(alias = "input")]
    pub input_tokens: Option<u64>,
    #[serde(alias = "output")]
    pub output_tokens: Option<u64>,
    #[serde(alias = "cachedInput")]
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub api_call_id: Option<String>,
    pub is_byok: Option<bool>,
    pub provider_type: Option<String>,
    pub accounting: Option<Accounting>,
}

impl Usage {
    pub fn tokens(&self) -> Tokens {
        let (read, written) = (self.cache_read_tokens.unwrap_or(0), self.cache_write_tokens.unwrap_or(0));
        Tokens {
            uncached_input: self.input_tokens.unwrap_or(0).saturating_sub(read.saturating_add(written)),
            cache_read: read,
            cache_write_5m: written,
            cache_write_1h: 0,
            output: self.output_tokens.unwrap_or(0),
            reasoning: self.reasoning_tokens.unwrap_or(0),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accounting {
    pub source_session_id: Option<String>,
    pub usage_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRecord {
    #[serde(alias = "compactionTokensUsed")]
    pub usage: Option<Usage>,
    pub request_id: Option<String>,
}

/// A request outside the conversation: a compaction or a side question.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SideCall {
    pub model_call: ModelCall,
    pub request_id: Option<String>,
    response_usage: Option<ChatUsage>,
}

#[derive(Deserialize)]
pub struct ModelCall {
    pub model: Option<String>,
    pub api_id: Option<String>,
}

#[derive(Deserialize)]
struct ChatUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<ChatDetails>,
    completion_tokens_details: Option<ChatDetails>,
}

#[derive(Deserialize)]
struct ChatDetails {
    cached_tokens: Option<u64>,
    cache_creation_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl SideCall {
    pub fn tokens(&self) -> Option<Tokens> {
        let usage = self.response_usage.as_ref()?;
        let prompt = usage.prompt_tokens_details.as_ref();
        let usage = Usage {
            input_tokens: usage.prompt_tokens,
            output_tokens: usage.completion_tokens,
            cache_read_tokens: prompt.and_then(|details| details.cached_tokens),
            cache_write_tokens: prompt.and_then(|details| details.cache_creation_tokens),
            reasoning_tokens: usage
                .completion_tokens_details
                .as_ref()
                .and_then(|details| details.reasoning_tokens),
            ..Usage::default()
        };
        Some(usage.tokens())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub api_call_id: Option<String>,
    pub model: Option<String>,
    pub output_tokens: Option<u64>,
}

#[derive(Deserialize)]
pub struct Prompt {
    /// Set when it was not the person who wrote it.
    pub source: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub tool_call_id: String,
    pub tool_name: Option<String>,
    pub mcp_server_name: Option<String>,
    pub success: Option<bool>,
    pub shell_execution: Option<ShellExecution>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShellExecution {
    pub exit_code: Option<i64>,
}

#[derive(Deserialize)]
pub struct Skill {
    pub name: String,
    pub path: Option<String>,
    pub trigger: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub tool_call_id: Option<String>,
    pub agent_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shutdown {
    #[serde(default)]
    pub model_metrics: BTreeMap<String, ModelMetrics>,
    pub code_changes: Option<CodeChanges>,
}

#[derive(Deserialize)]
pub struct ModelMetrics {
    #[serde(default)]
    pub requests: RequestCount,
    pub usage: Usage,
}

#[derive(Default, Deserialize)]
pub struct RequestCount {
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CodeChanges {
    pub lines_added: u32,
    pub lines_removed: u32,
}
