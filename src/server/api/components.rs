use axum::extract::State;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, fetch_page_or_csv};
use super::extract::Query;
use crate::protocol::Page;
use crate::protocol::components::{ComponentRow, ComponentTotals};
use crate::server::ledger::query::{self, ComponentQuery};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::{App, Result};

const COLUMNS: &[&str] = &[
    "kind",
    "name",
    "harness",
    "harnesses",
    "installed",
    "removed",
    "invocations",
    "failures",
    "users",
    "last_used_at",
    "requests",
    "total_tokens",
    "unpriced_requests",
    "cost_usd",
    "models",
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_components))
}

/// List components
///
/// Every sub-agent, command, skill, MCP server, plugin and tool that is defined on a device or has been used.
#[utoipa::path(get, path = "/v1/components", tag = "Usage",
    params(ComponentQuery, Paging, Output),
    responses((status = OK, description = "One row per kind and name.", content(
        (Page<ComponentRow, ComponentTotals> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_components(
    State(app): State<App>,
    caller: Caller,
    Query((query, paging, output)): Query<(ComponentQuery, Paging, Output)>,
) -> Result<Response> {
    let fetch = async |paging| query::components(&app, &caller, &query, &paging).await;
    fetch_page_or_csv("components", COLUMNS, paging, output, fetch).await
}
