//! What `GET /v1/sessions` and `GET /v1/sessions/{id}` answer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::usage::{Billing, Measures, PriceSource};
use super::{Call, Harness, Money, Page, Tokens};

pub type SessionPage = Page<SessionRow, SessionTotals>;

/// A session, with what it spent within the filters. A fork shows only what it spent itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct SessionRow {
    pub id: String,
    pub harness: Harness,
    pub user: String,
    pub project: Option<String>,
    /// For a sub-agent, the session that started it.
    pub parent_id: Option<String>,
    pub started_at: Timestamp,
    /// The time of its last request.
    pub ended_at: Timestamp,
    pub duration_seconds: i64,
    pub prompts: i64,
    pub requests: i64,
    pub tool_calls: i64,
    pub lines_added: Option<u32>,
    pub lines_removed: Option<u32>,
    /// Null where the harness records no token counts.
    pub total_tokens: Option<i64>,
    pub unpriced_requests: i64,
    /// Its own requests only. Null where the harness records no token counts.
    pub cost_usd: Option<Money>,
    /// With its sub-agents, and theirs.
    pub cost_with_subagents_usd: Option<Money>,
    pub models: Vec<SessionModel>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct SessionModel {
    pub model: String,
    pub requests: i64,
    pub total_tokens: i64,
    pub cost_usd: Money,
    pub cost_with_subagents_usd: Money,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct SessionTotals {
    pub sessions: i64,
    #[serde(flatten)]
    pub measures: Measures,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct SessionDetail {
    #[serde(flatten)]
    pub session: SessionRow,
    /// The sub-agents that it started.
    pub children: Vec<SessionRow>,
    /// Its own requests, oldest first.
    pub timeline: Vec<TimelineEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct TimelineEntry {
    pub at: Timestamp,
    pub model: String,
    pub agent: Option<String>,
    pub command: Option<String>,
    pub skill: Option<String>,
    pub tokens: Tokens,
    pub cost_usd: Money,
    pub list_cost_usd: Money,
    pub price_source: PriceSource,
    pub billing: Billing,
    pub prompts: u16,
    pub compaction: bool,
    pub from_total: bool,
    pub calls: Vec<Call>,
}
