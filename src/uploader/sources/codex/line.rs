//! The fields of a rollout's line that are read. Everything else is passed over unseen.

use anyhow::Context;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::protocol::Tokens;
use crate::uploader::sources::lines::{Text, decode, find, needle};

/// Enough to hold a line's type and its payload's.
const TYPE_BYTES: usize = 160;
/// Enough to hold the fields that come before a payload's content.
const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    SessionMeta,
    TurnContext,
    TokenUsageRecord,
    Compacted,
    EventMsg,
    ResponseItem,
    #[serde(alias = "turn_started")]
    TaskStarted,
    ThreadSettingsApplied,
    TokenCount,
    UserMessage,
    ItemCompleted,
    McpToolCallEnd,
    Message,
    FunctionCall,
    CustomToolCall,
    LocalShellCall,
    WebSearchCall,
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Line<'a, P> {
    #[serde(borrow)]
    timestamp: Option<Text<'a>>,
    pub payload: P,
}

impl<P> Line<'_, P> {
    pub fn time(&self) -> anyhow::Result<Timestamp> {
        Ok(self.timestamp.as_deref().context("no time")?.parse()?)
    }
}

#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "type")]
    kind: Option<Kind>,
}

/// A line's type, or its payload's if it only wraps one. As Codex writes lines, the head tells.
pub fn kind(line: &[u8]) -> serde_json::Result<Kind> {
    let after = |start: usize| {
        let mut value = serde_json::Deserializer::from_slice(&line[start..]);
        Kind::deserialize(&mut value).ok()
    };
    let outer = find(line, TYPE_BYTES, needle!(r#""type":""#));
    let payload = find(line, TYPE_BYTES, needle!(r#""payload":"#));
    let quick =
        outer.filter(|outer| Some(*outer) < payload).and_then(|outer| after(outer + r#""type":"#.len()));
    let wraps = |kind| matches!(kind, Kind::EventMsg | Kind::ResponseItem);
    let quick = match quick {
        Some(kind) if wraps(kind) => find(line, TYPE_BYTES, needle!(r#""payload":{"type":""#))
            .and_then(|inner| after(inner + r#""payload":{"type":"#.len())),
        kind => kind,
    };
    match quick {
        Some(kind) => Ok(kind),
        None => match serde_json::from_slice::<Typed>(line)?.kind.unwrap_or(Kind::Other) {
            kind if wraps(kind) => {
                Ok(serde_json::from_slice::<Line<'_, Typed>>(line)?.payload.kind.unwrap_or(kind))
            }
            kind => Ok(kind),
        },
    }
}

/// Whether a line can be seen not to matter without parsing it. Most bytes are replies and outputs.
pub fn is_irrelevant(kind: Kind, line: &[u8]) -> bool {
    let head = |needle| find(line, HEAD_BYTES, needle).is_some();
    match kind {
        Kind::Message => !head(needle!("<skill>")),
        Kind::FunctionCallOutput => !has_failed(line) && !head(needle!("agent_id")),
        Kind::ItemCompleted => {
            head(needle!(r#""item":{"type":"AgentMessage""#))
                || head(needle!(r#""item":{"type":"Reasoning""#))
        }
        _ => false,
    }
}

/// Whether the header of a tool's output gives an exit code other than zero.
pub fn has_failed(output_line: &[u8]) -> bool {
    let header = find(output_line, HEAD_BYTES, needle!(r"\nOutput:")).unwrap_or(HEAD_BYTES);
    [needle!("Process exited with code "), needle!("Exit code: ")].into_iter().any(|label| {
        let code = find(output_line, header, label).map(|start| start + label.needle().len());
        code.is_some_and(|code| output_line.get(code) != Some(&b'0'))
    })
}

/// A command's `item_completed` line without the output, which follows all that is read of it.
pub fn without_output(line: &[u8]) -> Option<String> {
    find(line, HEAD_BYTES, needle!(r#""item":{"type":"CommandExecution""#))?;
    let label = needle!(r#","status":""#);
    let status = label.find(line)? + label.needle().len();
    let end = status + memchr::memchr(b'"', &line[status..])?;
    Some([&decode(&line[..=end]), "}}}"].concat())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub id: Option<String>,
    pub timestamp: Option<Timestamp>,
    pub cwd: Option<String>,
    pub cli_version: Option<String>,
    pub model_provider: Option<String>,
    pub git: Option<Git>,
    pub forked_from_id: Option<String>,
    pub parent_thread_id: Option<String>,
    pub agent_role: Option<String>,
    pub thread_source: Option<String>,
    pub source: serde_json::Value,
    pub history_base: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub struct Git {
    pub branch: Option<String>,
    pub repository_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub turn_id: Option<Text<'a>>,
    pub response_id: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    pub usage: Usage,
}

#[derive(Deserialize)]
pub struct Count {
    pub info: Option<Info>,
}

/// The payload of any other line.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Payload<'a> {
    pub turn_id: Option<Text<'a>>,
    pub started_at: Option<i64>,
    pub model: Option<Text<'a>>,
    pub thread_settings: Option<Box<Settings>>,
    pub call_id: Option<Text<'a>>,
    pub name: Option<Text<'a>>,
    pub namespace: Option<Text<'a>>,
    pub arguments: Option<&'a RawValue>,
    pub output: Option<&'a RawValue>,
    pub content: Option<&'a RawValue>,
    pub role: Option<Text<'a>>,
    pub invocation: Option<Invocation>,
    pub result: Option<&'a RawValue>,
    pub item: Option<Box<Item<'a>>>,
}

#[derive(Deserialize)]
pub struct Settings {
    pub model: Option<String>,
    pub model_provider_id: Option<String>,
    pub service_tier: Option<String>,
}

#[derive(Deserialize)]
pub struct Info {
    pub total_token_usage: Option<Usage>,
    pub last_token_usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

impl Usage {
    pub fn tokens(self) -> Tokens {
        let cached = self.cached_input_tokens.saturating_add(self.cache_write_input_tokens);
        Tokens {
            uncached_input: self.input_tokens.saturating_sub(cached),
            cache_read: self.cached_input_tokens,
            cache_write_5m: self.cache_write_input_tokens,
            cache_write_1h: 0,
            output: self.output_tokens,
            reasoning: self.reasoning_output_tokens,
        }
    }

    /// The counts that every release writes, so that a newer one's copy has the same.
    pub fn counts(self) -> [u64; 3] {
        [self.input_tokens, self.cached_input_tokens, self.output_tokens]
    }

    pub fn key(self) -> String {
        let [input, cached, output] = self.counts();
        format!("{input}/{cached}/{output}")
    }

    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            input_tokens: self.input_tokens.checked_sub(earlier.input_tokens)?,
            cached_input_tokens: self.cached_input_tokens.checked_sub(earlier.cached_input_tokens)?,
            cache_write_input_tokens: self
                .cache_write_input_tokens
                .checked_sub(earlier.cache_write_input_tokens)?,
            output_tokens: self.output_tokens.checked_sub(earlier.output_tokens)?,
            reasoning_output_tokens: self
                .reasoning_output_tokens
                .checked_sub(earlier.reasoning_output_tokens)?,
        })
    }
}

#[derive(Deserialize)]
pub struct Invocation {
    pub server: String,
}

#[derive(Deserialize)]
pub enum McpResult {
    Ok {
        #[serde(rename = "isError", alias = "is_error")]
        is_error: Option<bool>,
    },
    Err(IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Item<'a> {
    #[serde(rename = "type")]
    pub kind: Option<Text<'a>>,
    pub id: Option<Text<'a>>,
    pub status: Option<Text<'a>>,
    pub server: Option<Text<'a>>,
    pub command: Option<&'a RawValue>,
    pub agent_thread_id: Option<Text<'a>>,
}

/// A string that holds JSON, as a call's arguments and some outputs are.
pub fn field_of_encoded(encoded: Option<&RawValue>, field: &str) -> Option<String> {
    let text: String = serde_json::from_str(encoded?.get()).ok()?;
    Some(serde_json::from_str::<serde_json::Value>(&text).ok()?.get(field)?.as_str()?.into())
}

/// The skill that a shell command reads, which is how the model loads one.
pub fn skill_read_by(command: Option<&RawValue>) -> Option<&str> {
    const READERS: [&str; 7] = ["cat", "sed", "head", "nl", "bat", "type", "Get-Content"];

    let command = command?.get();
    let before = &command[..needle!("SKILL.md").find(command.as_bytes())?];
    let step = before.rsplit([';', '&', '|']).next()?;
    let reads = step.split([' ', '"', '\'', '\\']).any(|word| READERS.contains(&word));
    let mut folders =
        before.strip_suffix(['/', '\\'])?.rsplit(['/', '\\', ' ']).filter(|name| !name.is_empty());
    let skill = folders.next()?;
    (reads
        && !step.contains('>')
        && !step.contains("sed -i")
        && folders.take(2).any(|folder| folder == "skills"))
    .then_some(skill)
}

/// The name in the message that Codex adds when the person writes `$name`.
pub fn typed_skill(content: Option<&RawValue>) -> Option<&str> {
    Some(content?.get().split_once(r#""<skill>\n<name>"#)?.1.split_once('<')?.0)
}
