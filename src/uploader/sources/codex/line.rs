//! The fields of a rollout's line that are read. Everything else is passed over unseen.
//!
//! The lines that come with every request hold no object but Codex's own, and a key cannot occur inside a
//! string. So their few fields are searched for and parsed alone, which is faster than parsing the line.

use std::fmt;

use atoi::FromRadix10;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde::de::value::BytesDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Result};

use crate::protocol::Tokens;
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

/// Fails for a line that a crash cut short, which may have the next one on its end. A search would mix them.
pub fn ensure_whole(line: &[u8]) -> Result<()> {
    let looks_whole = line.ends_with(b"}") && needle!(r#"{"timestamp":"#).find(&line[1..]).is_none();
    if looks_whole { Ok(()) } else { serde_json::from_slice::<IgnoredAny>(line).map(drop) }
}

fn after<'a>(line: &'a [u8], label: &Finder<'_>) -> Option<&'a [u8]> {
    Some(&line[label.find(line)? + label.needle().len()..])
}

/// The value after the first `key`, which has its quotes and its colon.
fn field<'a, T: Deserialize<'a>>(line: &'a [u8], key: &Finder<'_>) -> Result<Option<T>> {
    after(line, key).map_or(Ok(None), |value| Option::deserialize(&mut Deserializer::from_slice(value)))
}

fn usage(line: &[u8], key: &Finder<'_>) -> Result<Option<Usage>> {
    let Some(value) = after(line, key) else { return Ok(None) };
    match Usage::as_written(value) {
        None => Option::deserialize(&mut Deserializer::from_slice(value)),
        usage => Ok(usage),
    }
}

fn text<'a>(line: &'a [u8], key: &Finder<'_>) -> Result<Option<Text<'a>>> {
    let Some(value) = after(line, key) else { return Ok(None) };
    let plain = value.strip_prefix(b"\"").and_then(|text| {
        let end = memchr::memchr2(b'"', b'\\', text).filter(|end| text[*end] == b'"')?;
        str::from_utf8(&text[..end]).ok()
    });
    plain.map_or_else(
        || Option::deserialize(&mut Deserializer::from_slice(value)),
        |text| Ok(Some(text.into())),
    )
}

pub fn time(line: &[u8]) -> Result<Option<Timestamp>> {
    let leading = line
        .strip_prefix(br#"{"timestamp":""#)
        .and_then(|rest| DateTimeParser::new().parse_timestamp(&rest[..memchr::memchr(b'"', rest)?]).ok());
    leading.map_or_else(|| field(line, needle!(r#""timestamp":"#)), |at| Ok(Some(at)))
}

pub fn turn_id(line: &[u8]) -> Result<Option<Text<'_>>> {
    text(line, needle!(r#""turn_id":"#))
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
    let header = find(output_line, HEAD_BYTES, needle!(r"\nOutput:")).unwrap_or(HEAD_BYTES);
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

pub struct Record<'a> {
    pub response_id: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    pub usage: Option<Usage>,
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self> {
        Ok(Self {
            response_id: text(line, needle!(r#""response_id":"#))?,
            model: text(line, needle!(r#""model":"#))?,
            usage: usage(line, needle!(r#""usage":"#))?,
        })
    }
}

/// A `token_count` event. Many repeat the one before, which the total alone tells.
pub struct Count<'a>(pub &'a [u8]);

impl Count<'_> {
    pub fn total(&self) -> Result<Option<Usage>> {
        usage(self.0, needle!(r#""total_token_usage":"#))
    }

    pub fn last(&self) -> Result<Option<Usage>> {
        usage(self.0, needle!(r#""last_token_usage":"#))
    }

    /// For one without a total: whether it is whole, and says that it has no counts.
    pub fn is_empty(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Counts {
            info: Option<IgnoredAny>,
        }

        Ok(serde_json::from_slice::<Line<Counts>>(self.0)?.payload.info.is_none())
    }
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

    pub fn skill_read(self) -> Result<Option<&'a str>> {
        Ok(if mentions_skill(self.0) { skill_read_by(self.arguments()?) } else { None })
    }
}

fn mentions_skill(text: &[u8]) -> bool {
    needle!("SKILL.md").find(text).is_some()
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
    /// For the object that `json` starts with, if it is spelt as Codex spells it. Each request has three.
    fn as_written(mut json: &[u8]) -> Option<Self> {
        let json = &mut json;
        let usage = Self {
            input_tokens: number_after(json, br#"{"input_tokens":"#)?,
            cached_input_tokens: number_after(json, br#","cached_input_tokens":"#)?,
            cache_write_input_tokens: number_after(json, br#","cache_write_input_tokens":"#).unwrap_or(0),
            output_tokens: number_after(json, br#","output_tokens":"#)?,
            reasoning_output_tokens: number_after(json, br#","reasoning_output_tokens":"#)?,
        };
        number_after(json, br#","total_tokens":"#)?;
        json.starts_with(b"}").then_some(usage)
    }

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

/// Moves past `label` and the whole number that follows it, if `json` starts with them.
fn number_after<const N: usize>(json: &mut &[u8], label: &[u8; N]) -> Option<u64> {
    let rest = json.strip_prefix(label)?;
    // No more digits than fit. Of a longer number some are left over, where a label is expected.
    let (number, digits) = u64::from_radix_10(&rest[..rest.len().min(u64::MAX.ilog10() as usize)]);
    (digits > 0).then(|| {
        *json = &rest[digits..];
        number
    })
}

/// As it goes into a request's id.
impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, cached, output] = self.counts();
        write!(formatter, "{input}/{cached}/{output}")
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

impl<'a> Item<'a> {
    /// The item of an `item_completed` line, if it is a command. Its output, which comes last, is not looked at.
    pub fn command(line: &'a [u8]) -> Result<Option<Self>> {
        let Some(start) = find(line, HEAD_BYTES, needle!(r#"m":{"type":"CommandExecution""#)) else {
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
