use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::Routes;
use super::csv::{self, Format, Output};
use super::extract::Query;
use crate::protocol::Page;
use crate::protocol::sessions::{SessionDetail, SessionRow, SessionTotals};
use crate::server::ledger::query::{self, Filter, SessionOwner, SessionQuery};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::{App, Result};

const SESSION_COLUMNS: &[&str] = &[
    "id",
    "harness",
    "user",
    "project",
    "parent_id",
    "started_at",
    "ended_at",
    "duration_seconds",
    "prompts",
    "requests",
    "tool_calls",
    "lines_added",
    "lines_removed",
    "total_tokens",
    "unpriced_requests",
    "cost_usd",
    "cost_with_subagents_usd",
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_sessions)).routes(routes!(get_session))
}

/// List sessions
///
/// Each row counts only the usage that matches the filters. Sub-agents are rows too, with a `parent_id`.
#[utoipa::path(get, path = "/v1/sessions", tag = "Usage",
    params(Filter, SessionQuery, Paging, Output),
    responses((status = OK, description = "The sessions that have usage.", content(
        (Page<SessionRow, SessionTotals> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_sessions(
    State(app): State<App>,
    caller: Caller,
    Query((filter, query, paging, output)): Query<(Filter, SessionQuery, Paging, Output)>,
) -> Result<Response> {
    match output.format {
        Format::Json => {
            Ok(Json(query::sessions(&app, &caller, &filter, &query, &paging).await?).into_response())
        }
        Format::Csv => {
            let rows = query::stream_sessions(&app, &caller, &filter, &query).await?;
            csv::download_fields("sessions", SESSION_COLUMNS, rows).await
        }
    }
}

/// One session, request by request
///
/// As CSV, it is the timeline alone.
#[utoipa::path(get, path = "/v1/sessions/{id}", tag = "Usage",
    params(("id" = String, Path, description = "The harness's own id."), SessionOwner, Output),
    responses((status = OK, description = "The session, its sub-agents and its timeline.", content(
        (SessionDetail = "application/json"), (String = "text/csv"),
    ))),
)]
async fn get_session(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query((owner, output)): Query<(SessionOwner, Output)>,
) -> Result<Response> {
    let session = query::session(&app, &caller, &id, &owner).await?;
    if output.format == Format::Json {
        return Ok(Json(session).into_response());
    }
    let columns = [
        "at",
        "model",
        "agent",
        "command",
        "skill",
        "uncached_input_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "output_tokens",
        "reasoning_tokens",
        "cost_usd",
        "compaction",
        "calls",
    ];
    csv::download("timeline", &columns, csv::listed(session.timeline), |line, entry| {
        let calls = Vec::from_iter(entry.calls.iter().map(|call| format!("{} x{}", call.name, call.count)));
        line.figure(entry.at).text(Some(&entry.model));
        line.text(entry.agent.as_deref()).text(entry.command.as_deref()).text(entry.skill.as_deref());
        line.figure(entry.tokens.uncached_input)
            .figure(entry.tokens.cache_read)
            .figure(entry.tokens.cache_write());
        line.figure(entry.tokens.output).figure(entry.tokens.reasoning).figure(entry.cost_usd);
        line.figure(entry.compaction).text(Some(&calls.join("; ")));
    })
    .await
}
