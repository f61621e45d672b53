//! `POST /v1/batches`: everything that leaves a developer's machine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, FromRepr, IntoStaticStr};
use uuid::Uuid;

use super::{Harness, Money, Tokens, is_default};

/// Usage from one device. Sending it again, in any order, is safe.
// The server puts raw JSON in place of `S` and `R`, so that a bad row costs only itself. The uploader
// puts its stored text in place of `R`, to send it without parsing it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Batch<S = Session, R = Request> {
    pub device: Device,
    /// The session of every request in this batch, and any other that changed.
    #[serde(default = "Vec::new")]
    pub sessions: Vec<S>,
    #[serde(default = "Vec::new")]
    pub requests: Vec<R>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Inventory>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Device {
    /// Random, made by the uploader.
    pub id: Uuid,
    /// The uploader's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// `linux`, `macos` or `windows`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Sessions and files that the uploader cannot read at present.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_sessions: u32,
    /// Rows that the server has refused and the uploader still holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected_rows: u32,
}

/// Which of the device's numbered rows this batch covers: those above `after`, up to `through`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Progress {
    pub after: u64,
    pub through: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Session {
    /// The harness's own id.
    pub id: String,
    pub harness: Harness,
    pub started_at: Timestamp,
    /// The git remote as `host/owner/repo`, else the folder's own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// For a sub-agent, the session that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines_added: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines_removed: Option<u32>,
}

impl Session {
    pub fn new(harness: Harness, id: String, started_at: Timestamp) -> Self {
        Self {
            id,
            harness,
            started_at,
            project: None,
            parent_id: None,
            lines_added: None,
            lines_removed: None,
        }
    }
}

/// One billed request. A row without tokens is not counted as a request: it only carries its
/// `prompts` and `calls`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Request {
    /// The same for every copy of this request, on any machine.
    pub id: String,
    pub session_id: String,
    pub at: Timestamp,
    pub provider: String,
    /// As the harness wrote it.
    pub model: String,
    pub tokens: Tokens,
    /// The real id behind an alias in `model`, from the harness's configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_model: Option<String>,
    /// No model was recorded: `model` is a stand-in, and is never priced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model_unknown: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_tier: ServiceTier,
    #[serde(default, skip_serializing_if = "is_default")]
    pub web_searches: u16,
    /// The harness's own estimate, used when no better price is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness_cost_usd: Option<Money>,
    /// Known only from a running total, so it may stand for several requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_total: bool,
    /// It summarised the conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compaction: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The command that started its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The skill last loaded by an earlier request of its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// How many of the person's prompts it was the first to answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompts: u16,
    /// The components it called, and on a turn's first request the command or skill that was typed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Raised when a reader is fixed, so that the new reading replaces the old.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u8,
    /// The id of a worse record of this same request, which is a duplicate from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// `id` is unique only among its sender's requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub personal_id: bool,
}

impl Request {
    /// Counts one more call of a component.
    pub fn add_call(&mut self, kind: ComponentKind, name: &str, failed: bool) {
        let call = self.call_mut(kind, name);
        call.count = call.count.saturating_add(1);
        call.failures = call.failures.saturating_add(failed.into());
    }

    pub fn call_mut(&mut self, kind: ComponentKind, name: &str) -> &mut Call {
        let found = self.calls.iter().position(|call| call.kind == kind && call.name == name);
        let index = found.unwrap_or_else(|| {
            self.calls.push(Call { kind, name: name.into(), count: 0, failures: 0 });
            self.calls.len() - 1
        });
        &mut self.calls[index]
    }
}

// The numbers are stored: never reuse one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display, FromRepr)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i16)]
pub enum ServiceTier {
    #[default]
    Standard = 0,
    Priority = 1,
    /// Anthropic's fast mode.
    Fast = 2,
    Flex = 3,
    Batch = 4,
}

/// How often one request called one component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Call {
    pub kind: ComponentKind,
    /// For `mcp`, the server's name.
    pub name: String,
    pub count: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: u16,
}

// The numbers are stored: never reuse one.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    FromRepr,
    IntoStaticStr,
)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i16)]
pub enum ComponentKind {
    /// Any agent definition.
    Subagent = 1,
    Command = 2,
    Skill = 3,
    Mcp = 4,
    Plugin = 5,
    Tool = 6,
}

impl ComponentKind {
    pub fn is_tool(self) -> bool {
        matches!(self, Self::Tool | Self::Mcp)
    }
}

/// How many of `calls` were to tools, an MCP server's included.
pub fn tool_calls(calls: &[Call]) -> u32 {
    calls.iter().filter(|call| call.kind.is_tool()).map(|call| u32::from(call.count)).sum()
}

/// Every component defined on the device. What an earlier inventory had and this one lacks was removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Inventory {
    /// An inventory older than the device's last one is ignored.
    pub scanned_at: Timestamp,
    pub definitions: Vec<Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Definition {
    pub kind: ComponentKind,
    pub name: String,
    pub harness: Harness,
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The model that the definition asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Of the definition's content, to tell versions apart. Absent where the content may hold secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

/// Whether a definition is the person's own or belongs to a project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    User,
    Project,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct BatchAnswer {
    /// Requests that were new.
    pub accepted: u64,
    /// Requests that changed a row the sender already had.
    pub corrected: u64,
    /// Requests that changed nothing.
    pub duplicates: u64,
    /// Requests, sessions and definitions that were not stored. The rest of the batch was.
    pub rejected: Vec<Rejection>,
    /// How far this device's numbered rows have arrived without a gap.
    #[serde(default)]
    pub received_through: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Rejection {
    pub id: String,
    pub reason: String,
}
