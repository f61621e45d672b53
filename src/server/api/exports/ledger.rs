//! The ledger, a line for each request.

use anyhow::Context;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::roster::Roster;
use crate::protocol::usage::{Arrival, Billing, PriceSource};
use crate::protocol::{Call, Harness, Money, ServiceTier};
use crate::server::api::csv::{self, Line};
use crate::server::ledger::Entry;
use crate::server::ledger::query::{self, Filter};
use crate::server::org::Caller;
use crate::server::{App, Error, Result};

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LedgerFormat {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Output {
    /// CSV, which is the default, or JSON Lines.
    #[param(inline)]
    pub format: LedgerFormat,
}

/// Declares [`Record`], so that a field has one name and one place in both formats.
macro_rules! record {
    ($($field:ident: $kind:ty,)*) => {
        #[derive(Serialize)]
        struct Record<'a> { $($field: $kind,)* }

        impl Record<'_> {
            const COLUMNS: &'static [&'static str] = &[$(stringify!($field)),*];

            fn write(&self, line: &mut Line<'_>) {
                $(self.$field.write(line);)*
            }
        }
    };
}

record! {
    id: Uuid,
    at: Timestamp,
    user: Option<&'a str>,
    team: Option<&'a str>,
    cost_centre: Option<&'a str>,
    harness: Harness,
    session_id: &'a str,
    project: Option<&'a str>,
    branch: Option<&'a str>,
    agent: Option<&'a str>,
    command: Option<&'a str>,
    skill: Option<&'a str>,
    provider: &'a str,
    model: &'a str,
    recorded_model: &'a str,
    service_tier: ServiceTier,
    uncached_input_tokens: u64,
    cache_read_tokens: u64,
    cache_write_5m_tokens: u64,
    cache_write_1h_tokens: u64,
    output_tokens: u64,
    reasoning_tokens: u64,
    web_searches: u16,
    cost_usd: Option<Money>,
    list_cost_usd: Option<Money>,
    harness_cost_usd: Option<Money>,
    price_source: PriceSource,
    billing: Billing,
    arrival: Arrival,
    from_total: bool,
    compaction: bool,
    prompts: u16,
    calls: &'a [Call],
}

impl<'a> Record<'a> {
    fn new(entry: &'a Entry, roster: &'a Roster) -> Self {
        let Entry { request, price, .. } = entry;
        let user = roster.email(entry.user_id);
        let team = user.and_then(|user| roster.team(user, request.at));
        let is_priced = price.source != PriceSource::Unpriced || request.tokens.total() == 0;
        Self {
            id: entry.id,
            at: request.at,
            user,
            team,
            cost_centre: roster.cost_centre(team),
            harness: entry.harness,
            session_id: &request.session_id,
            project: entry.project.as_deref(),
            branch: request.branch.as_deref(),
            agent: request.agent.as_deref(),
            command: request.command.as_deref(),
            skill: request.skill.as_deref(),
            provider: &request.provider,
            model: &entry.model_name,
            recorded_model: &request.model,
            service_tier: request.service_tier,
            uncached_input_tokens: request.tokens.uncached_input,
            cache_read_tokens: request.tokens.cache_read,
            cache_write_5m_tokens: request.tokens.cache_write_5m,
            cache_write_1h_tokens: request.tokens.cache_write_1h,
            output_tokens: request.tokens.output,
            reasoning_tokens: request.tokens.reasoning,
            web_searches: request.web_searches,
            cost_usd: is_priced.then_some(price.cost),
            list_cost_usd: is_priced.then_some(price.list_cost),
            harness_cost_usd: request.harness_cost_usd,
            price_source: price.source,
            billing: price.billing,
            arrival: price.arrival,
            from_total: request.from_total,
            compaction: request.compaction,
            prompts: request.prompts,
            calls: &request.calls,
        }
    }
}

pub async fn download(app: &App, caller: &Caller, filter: &Filter, format: LedgerFormat) -> Result<Response> {
    let mut chunks = Box::pin(query::stream_entries(app, caller, filter).await?);
    let first = chunks.try_next().await?;
    let chunks = stream::iter(first.map(Ok)).chain(chunks);
    let roster = Roster::load(app, caller).await?;
    if let LedgerFormat::Csv = format {
        let entries = chunks.map_ok(csv::listed).try_flatten();
        let write = move |line: &mut Line<'_>, entry| Record::new(&entry, &roster).write(line);
        return csv::download("ledger", Record::COLUMNS, entries, write).await;
    }
    let lines = chunks.map(move |entries| {
        let mut lines = Vec::new();
        for entry in &entries? {
            serde_json::to_writer(&mut lines, &Record::new(entry, &roster)).context("cannot write JSON")?;
            lines.push(b'\n');
        }
        Ok::<_, Error>(lines)
    });
    let headers = [
        (header::CONTENT_TYPE, "application/x-ndjson"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"ledger.jsonl\""),
    ];
    Ok((headers, Body::from_stream(lines.inspect_err(|error| drop(error.problem())))).into_response())
}

trait Cell {
    fn write(&self, line: &mut Line<'_>);
}

macro_rules! figures {
    ($($kind:ty),*) => {$(
        impl Cell for $kind {
            fn write(&self, line: &mut Line<'_>) {
                line.figure(self);
            }
        }
    )*};
}

figures!(Uuid, Timestamp, Harness, ServiceTier, u64, u16, Money, PriceSource, Billing, Arrival, bool);

impl Cell for &str {
    fn write(&self, line: &mut Line<'_>) {
        line.text(Some(self));
    }
}

impl<T: Cell> Cell for Option<T> {
    fn write(&self, line: &mut Line<'_>) {
        match self {
            Some(value) => value.write(line),
            None => "".write(line),
        }
    }
}

/// As JSON, since a name may hold any separator.
impl Cell for &[Call] {
    fn write(&self, line: &mut Line<'_>) {
        let calls = Some(self).filter(|calls| !calls.is_empty());
        line.text(calls.and_then(|calls| serde_json::to_string(calls).ok()).as_deref());
    }
}
