//! What `GET /v1/components` answers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ComponentHarness, ComponentKind, Harness, Money, Page, Scope};

pub type ComponentPage = Page<ComponentRow, ComponentTotals>;

/// A sub-agent, command, skill, MCP server, plugin or tool. Kind and name are its identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ComponentRow {
    pub kind: ComponentKind,
    pub name: String,
    pub harness: ComponentHarness,
    pub harnesses: Vec<Harness>,
    /// Some device defines it now.
    pub installed: bool,
    /// Some device defined it, and none does now.
    pub removed: bool,
    pub invocations: i64,
    pub failures: i64,
    /// How many people used it.
    pub users: i64,
    pub last_used_at: Option<Timestamp>,
    /// Of the requests made under it. Null for tools, MCP servers and plugins, which make none.
    pub requests: Option<i64>,
    pub total_tokens: Option<i64>,
    pub cost_usd: Option<Money>,
    pub unpriced_requests: Option<i64>,
    /// The models that those requests ran on.
    pub models: Vec<String>,
    pub versions: Vec<ComponentVersion>,
}

impl ComponentRow {
    pub fn is_unused(&self) -> bool {
        self.installed && self.last_used_at.is_none()
    }
}

/// One content of a definition, and who has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ComponentVersion {
    pub hash: Option<String>,
    pub scope: Scope,
    /// The model that the definition asks for.
    pub model: Option<String>,
    /// Empty once everyone has changed or removed it.
    pub users: Vec<String>,
    pub first_seen_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ComponentTotals {
    pub components: i64,
    pub invocations: i64,
    pub failures: i64,
    /// Installed, and not used within the filters.
    pub unused: i64,
}
