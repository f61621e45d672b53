//! Whole files for other systems: FOCUS for finance tools, and the ledger for anything else.

mod focus;
mod ledger;
mod roster;

use axum::extract::State;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::extract::Query;
use crate::server::ledger::query::Filter;
use crate::server::org::Caller;
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(export_focus)).routes(routes!(export_ledger))
}

/// Export costs as FOCUS 1.2
///
/// The FinOps Foundation's format, streamed. Usage has a row for each day, person, project and model, and a seat has
/// one for each day. Team, cost centre and user are in `x_Team`, `x_CostCentre` and `x_User`.
#[utoipa::path(get, path = "/v1/exports/focus", tag = "Exports", params(Filter),
    responses((status = OK, description = "The charges that the caller may see.", content((String = "text/csv")))),
)]
async fn export_focus(
    State(app): State<App>,
    caller: Caller,
    Query((filter,)): Query<(Filter,)>,
) -> Result<Response> {
    focus::download(&app, &caller, &filter).await
}

/// Export the ledger
///
/// One line for each request, oldest first, streamed from one snapshot. A transfer that fails part-way is broken
/// off, never ended as if whole.
#[utoipa::path(get, path = "/v1/exports/ledger", tag = "Exports", params(Filter, ledger::Output),
    responses((status = OK, description = "The requests that the caller may see.", content(
        (String = "text/csv"), (String = "application/x-ndjson"),
    ))),
)]
async fn export_ledger(
    State(app): State<App>,
    caller: Caller,
    Query((filter, output)): Query<(Filter, ledger::Output)>,
) -> Result<Response> {
    ledger::download(&app, &caller, &filter, output.format).await
}
