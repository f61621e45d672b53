//! The fields of a rollout's line that are read. Everything else is passed over unseen.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde::de::value::BytesDeserializer;
use serde_json::Result;
use serde_json::value::RawValue;

use super::search::{after, field, text};
use super::skills;
use crate::uploader::sources::lines::{Text, find, needle};

/// Enough to hold a line's type and its payload's.
const TYPE_BYTES: usize = 160;
/// Enough to hold the fields that come before a payload's content.
const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub enum Kind {
    SessionMeta,
    TurnContext,
    TokenUsageRecord,
    Compacted,
    EventMsg,
    ResponseItem,
    #[serde(alias = "turn_started")]
    TaskStarted,
    #[serde(alias = "turn_complete", alias = "turn_aborted")]
    TaskComplete,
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
pub struct Line<P> {
    pub payload: P,
}

#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "type")]
    kind: Option<Kind>,
}

impl Kind {
    fn wraps_another(self) -> bool {
        matches!(self, Self::EventMsg | Self::ResponseItem)
    }
}

/// A line's type, or its payload's if it only wraps one.
pub fn kind(line: &[u8]) -> Result<Kind> {
    if let Some(kind) = kind_in_head(&line[..line.len().min(TYPE_BYTES)]) {
        return Ok(kind);
    }
    match serde_json::from_slice::<Typed>(line)?.kind.unwrap_or(Kind::Other) {
        kind if kind.wraps_another() => {
            Ok(serde_json::from_slice::<Line<Typed>>(line)?.payload.kind.unwrap_or(kind))
        }
        kind => Ok(kind),
    }
}

/// For a line as Codex writes it.
fn kind_in_head(head: &[u8]) -> Option<Kind> {
    fn named(text: &[u8]) -> Option<(Kind, &[u8])> {
        let (name, rest) = text.split_at(memchr::memchr(b'"', text)?);
        Some((Kind::deserialize(BytesDeserializer::<serde::de::value::Error>::new(name)).ok()?, rest))
    }
    let outer = after(head, needle!(r#""type":""#))?;
    let wrapped = outer.strip_prefix(br#"response_item","payload":{"type":""#);
    match wrapped.or_else(|| outer.strip_prefix(br#"event_msg","payload":{"type":""#)) {
        Some(inner) => named(inner).filter(|(_, rest)| rest.starts_with(b"\",")),
        None => {
            named(outer).filter(|(kind, rest)| !kind.wraps_another() && rest.starts_with(br#"","payload":"#))
        }
    }
    .map(|(kind, _)| kind)
}

pub fn time(line: &[u8]) -> Result<Timestamp> {
    #[derive(Deserialize)]
    struct Timed {
        timestamp: Timestamp,
    }

    let leading = line
        .strip_prefix(br#"{"timestamp":""#)
        .and_then(|rest| DateTimeParser::new().parse_timestamp(&rest[..memchr::memchr(b'"', rest)?]).ok());
    leading.map_or_else(|| Ok(serde_json::from_slice::<Timed>(line)?.timestamp), Ok)
}

pub fn call_id(line: &[u8]) -> Result<Text<'_>> {
    text(line, needle!(r#""call_id":"#)).map(Option::unwrap_or_default)
}

/// Whether a line can be seen not to matter without parsing it. Most bytes are replies and outputs.
pub fn is_irrelevant(kind: Kind, line: &[u8]) -> bool {
    let head = |needle| find(line, HEAD_BYTES, needle).is_some();
    match kind {
        Kind::Message => !head(needle!("<skill>")),
        Kind::FunctionCallOutput => !head(needle!("agent_id")),
        Kind::ItemCompleted => {
            head(needle!(r#""item":{"type":"AgentMessage""#))
                || head(needle!(r#""item":{"type":"Reasoning""#))
        }
        _ => false,
    }
}

/// Whether the header of a tool's output gives an exit code other than zero.
pub fn has_failed(output_line: &[u8]) -> bool {
    let Some(header) = find(output_line, HEAD_BYTES, needle!(r"\nOutput:")) else { return false };
    [needle!("Process exited with code "), needle!("Exit code: ")].into_iter().any(|label| {
        let code = find(output_line, header, label).map(|start| start + label.needle().len());
        code.is_some_and(|code| output_line.get(code) != Some(&b'0'))
    })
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

/// A line with a call that the model made.
#[derive(Clone, Copy)]
pub struct Call<'a>(pub &'a [u8]);

impl<'a> Call<'a> {
    pub fn name(self) -> Result<Text<'a>> {
        text(self.0, needle!(r#""name":"#)).map(Option::unwrap_or_default)
    }

    pub fn namespace(self) -> Result<Option<Text<'a>>> {
        text(self.0, needle!(r#""namespace":"#))
    }

    pub fn arguments(self) -> Result<Option<&'a RawValue>> {
        field(self.0, needle!(r#""arguments":"#))
    }

    pub fn skills_read(self) -> Result<Vec<String>> {
        Ok(if skills::is_mentioned(self.0) { skills::read_by(self.arguments()?) } else { Vec::new() })
    }
}

/// The payload of any other line.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Payload<'a> {
    pub turn_id: Option<Text<'a>>,
    pub started_at: Option<i64>,
    pub completed_at: Option<i64>,
    pub model: Option<Text<'a>>,
    pub thread_settings: Option<Box<Settings>>,
    pub call_id: Option<Text<'a>>,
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

impl<'a> Item<'a> {
    /// The item of an `item_completed` line, if it is a command. Its output, which comes last, is not looked at.
    pub fn command(line: &'a [u8]) -> Result<Option<Self>> {
        // Without its key, since a needle of over 32 bytes is searched for more slowly.
        let Some(start) = find(line, HEAD_BYTES, needle!(r#":{"type":"CommandExecution""#)) else {
            return Ok(None);
        };
        let item = &line[start..];
        Ok(Some(Self {
            kind: Some("CommandExecution".into()),
            id: text(item, needle!(r#""id":"#))?,
            status: text(item, needle!(r#""status":"#))?,
            command: field(item, needle!(r#""command":"#))?,
            ..Self::default()
        }))
    }
}

/// A string that holds JSON, as a call's arguments and some outputs are.
pub fn field_of_encoded(encoded: Option<&RawValue>, field: &str) -> Option<String> {
    let text: String = serde_json::from_str(encoded?.get()).ok()?;
    Some(serde_json::from_str::<serde_json::Value>(&text).ok()?.get(field)?.as_str()?.into())
}
