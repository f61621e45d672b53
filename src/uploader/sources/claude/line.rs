//! The fields of a transcript's line that are read. Everything else is passed over unseen.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::protocol::{ServiceTier, Tokens};
use crate::uploader::sources::lines::{Text, find, needle};

/// Enough to hold the fields that come before a line's content.
const HEAD_BYTES: usize = 640;
/// Enough of a message's text to hold a command's name.
const OPENING_BYTES: usize = 400;

/// Whether a line can be seen not to matter without parsing it. Most bytes are tool results, which
/// matter only when they failed or end a sub-agent.
pub fn is_irrelevant(line: &[u8], awaits_agent: bool) -> bool {
    if let Some(kind) = line.strip_prefix(br#"{"type":""#) {
        let read = ["user\"", "assistant\"", "system\"", "cost-state\"", "queue-operation\"", "attachment\""];
        if !read.iter().any(|read| kind.starts_with(read.as_bytes())) {
            return kind.contains(&b'"');
        }
    }
    let head = |needle| find(line, HEAD_BYTES, needle);
    if let Some(start) = head(needle!(r#""role":"user","content":[{"t"#)) {
        let block = &line[start + r#""role":"user","content":[{"#.len()..];
        let is_result =
            block.starts_with(br#""tool_use_id""#) || block.starts_with(br#""type":"tool_result""#);
        return is_result && !awaits_agent && needle!(r#""is_error":true"#).find(line).is_none();
    }
    if head(needle!(r#""role":"assistant""#)).is_some() {
        return false;
    }
    if let Some(start) = head(needle!(r#""attachment":{"type":""#)) {
        let kind = &line[start + r#""attachment":{"type":""#.len()..];
        return !kind.starts_with(b"model_call") && !kind.starts_with(b"queued_command");
    }
    head(needle!(r#""type":"progress""#)).is_some()
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    User,
    Assistant,
    System,
    Attachment,
    CostState,
    QueueOperation,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Line<'a> {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub subtype: Option<Text<'a>>,
    pub timestamp: Option<Timestamp>,
    pub uuid: Option<Text<'a>>,
    pub session_id: Option<Text<'a>>,
    /// On a copy, the session that made the request.
    pub request_session_id: Option<Text<'a>>,
    pub forked_from: Option<ForkedFrom<'a>>,
    pub agent_id: Option<Text<'a>>,
    pub is_sidechain: Option<bool>,
    pub cwd: Option<Text<'a>>,
    pub git_branch: Option<Text<'a>>,
    pub version: Option<Text<'a>>,
    pub request_id: Option<Text<'a>>,
    pub message: Option<Message<'a>>,
    #[serde(rename = "costUSD")]
    pub cost_usd: Option<f64>,
    pub attribution_agent: Option<Text<'a>>,
    pub attribution_skill: Option<Text<'a>>,
    pub is_meta: Option<bool>,
    pub is_compact_summary: Option<bool>,
    pub prompt_source: Option<Text<'a>>,
    #[serde(rename = "sourceToolUseID")]
    pub source_tool_use_id: Option<IgnoredAny>,
    pub attachment: Option<&'a RawValue>,
    /// Tools' inputs and results are long and seldom needed, so they are parsed from here on demand.
    #[serde(skip)]
    json: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        let mut line: Self = serde_json::from_str(json)?;
        line.json = json;
        Ok(line)
    }

    /// What the call in the block at `index` asked for.
    pub fn target(&self, index: usize) -> Option<Target> {
        #[derive(Deserialize)]
        struct Reply<B> {
            message: Blocks<B>,
        }
        #[derive(Deserialize)]
        struct Blocks<B> {
            content: Vec<B>,
        }
        #[derive(Deserialize)]
        struct Call<'a> {
            #[serde(borrow)]
            input: Option<&'a RawValue>,
        }

        let reply: Reply<Call<'_>> = serde_json::from_str(self.json).ok()?;
        serde_json::from_str(reply.message.content.get(index)?.input?.get()).ok()
    }

    pub fn agent_result(&self) -> Option<AgentResult> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer {
            tool_use_result: AgentResult,
        }

        serde_json::from_str(self.json).ok().map(|answer: Answer| answer.tool_use_result)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ForkedFrom<'a> {
    pub session_id: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Message<'a> {
    pub id: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    pub stop_reason: Option<Text<'a>>,
    pub usage: Option<Box<Usage>>,
    content: Option<Content<'a>>,
}

impl<'a> Message<'a> {
    pub fn blocks(&self) -> &[Block<'a>] {
        match &self.content {
            Some(Content::Blocks(blocks)) => blocks,
            _ => &[],
        }
    }

    /// How its text begins.
    pub fn opening(&self) -> &str {
        match &self.content {
            Some(Content::Opening(text)) => text.trim_start(),
            _ => {
                let text = self.blocks().iter().find_map(|block| block.text).map_or("", RawValue::get);
                text[..text.floor_char_boundary(OPENING_BYTES)].trim_start_matches('"')
            }
        }
    }
}

enum Content<'a> {
    Opening(String),
    Blocks(Vec<Block<'a>>),
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrBlocks;

        impl<'de> Visitor<'de> for TextOrBlocks {
            type Value = Content<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("text or blocks")
            }

            fn visit_bytes<E>(self, text: &[u8]) -> Result<Self::Value, E> {
                Ok(Content::Opening(String::from_utf8_lossy(&text[..text.len().min(OPENING_BYTES)]).into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut blocks: A) -> Result<Self::Value, A::Error> {
                let blocks = std::iter::from_fn(|| blocks.next_element().transpose());
                blocks.collect::<Result<_, _>>().map(Content::Blocks)
            }
        }

        // As bytes, because JavaScript writes half a surrogate pair where it cut a text short.
        deserializer.deserialize_bytes(TextOrBlocks)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockKind {
    #[serde(alias = "server_tool_use")]
    ToolUse,
    ToolResult,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Block<'a> {
    #[serde(rename = "type")]
    pub kind: BlockKind,
    #[serde(alias = "tool_use_id")]
    pub id: Option<Text<'a>>,
    pub name: Option<Text<'a>>,
    pub is_error: Option<bool>,
    text: Option<&'a RawValue>,
}

/// The input of the `Skill` and `Agent` tools.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Target {
    #[serde(alias = "command")]
    pub skill: Option<String>,
    pub subagent_type: Option<String>,
}

/// The result of the `Agent` tool.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentResult {
    pub agent_id: String,
    /// Of the sub-agent's last request only.
    pub usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Attachment {
    ModelCall {
        source: Option<String>,
        sent: Option<Sent>,
        came: Option<Box<Came>>,
    },
    /// Something that arrived while the model was working.
    QueuedCommand {
        command_mode: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Sent {
    pub model: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Came {
    pub request_id: Option<String>,
    pub usage: Option<Usage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_creation: Option<Details>,
    output_tokens_details: Option<Details>,
    server_tool_use: Option<Details>,
    service_tier: Option<Tier>,
    speed: Option<Tier>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Details {
    ephemeral_5m_input_tokens: Option<u64>,
    ephemeral_1h_input_tokens: Option<u64>,
    thinking_tokens: Option<u64>,
    web_search_requests: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Tier {
    Fast,
    Priority,
    Batch,
    #[serde(other)]
    Standard,
}

impl Usage {
    pub fn tokens(&self) -> Tokens {
        let split = self.cache_creation.unwrap_or_default();
        let hour = split.ephemeral_1h_input_tokens.unwrap_or(0);
        let minutes = split.ephemeral_5m_input_tokens.unwrap_or(0);
        let written = self.cache_creation_input_tokens.unwrap_or(hour.saturating_add(minutes));
        Tokens {
            uncached_input: self.input_tokens.unwrap_or(0),
            cache_read: self.cache_read_input_tokens.unwrap_or(0),
            cache_write_5m: written.saturating_sub(hour),
            cache_write_1h: hour.min(written),
            output: self.output_tokens.unwrap_or(0),
            reasoning: self.output_tokens_details.and_then(|details| details.thinking_tokens).unwrap_or(0),
        }
    }

    pub fn web_searches(&self) -> u16 {
        self.server_tool_use.and_then(|details| details.web_search_requests).unwrap_or(0)
    }

    pub fn tier(&self) -> ServiceTier {
        match (&self.speed, &self.service_tier) {
            (Some(Tier::Fast), _) => ServiceTier::Fast,
            (_, Some(Tier::Priority)) => ServiceTier::Priority,
            (_, Some(Tier::Batch)) => ServiceTier::Batch,
            _ => ServiceTier::Standard,
        }
    }
}

/// Running totals, written on leaving a session.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CostState {
    pub start_time: i64,
    pub model_usage: BTreeMap<String, ModelUsage>,
    #[serde(default)]
    pub total_lines_added: u32,
    #[serde(default)]
    pub total_lines_removed: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelUsage {
    pub input_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_creation_ephemeral_1h_input_tokens: u64,
    pub output_tokens: u64,
    pub thinking_tokens: u64,
    pub web_search_requests: u64,
}
