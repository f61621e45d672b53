use axum::extract::State;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, fetch_page_or_csv};
use super::extract::Query;
use crate::protocol::Page;
use crate::server::finance::Months;
use crate::server::finance::costs::{self, CostGrouping, CostRow, Costs};
use crate::server::finance::seat_use::{self, SeatUse, SeatUseRow};
use crate::server::finance::what_if::{self, Comparison, ComparisonRow, Groups, OtherModel};
use crate::server::ledger::query::Filter;
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::{App, Result};

const COST_COLUMNS: &[&str] = &[
    "month",
    "closed",
    "team",
    "cost_centre",
    "metered_usd",
    "seat_fees_usd",
    "total_usd",
    "late_usd",
    "adjustments_usd",
    "seat_adjustments_usd",
    "unpriced_requests",
];
const SEAT_COLUMNS: &[&str] = &[
    "month",
    "seat_id",
    "user",
    "plan",
    "last_used_on",
    "fee_usd",
    "requests",
    "total_tokens",
    "unpriced_requests",
    "list_cost_usd",
    "saving_usd",
];
const COMPARISON_COLUMNS: &[&str] = &[
    "requests",
    "total_tokens",
    "uncompared_requests",
    "cost_usd",
    "what_if_cost_usd",
    "saving_usd",
    "list_cost_usd",
    "what_if_list_cost_usd",
    "list_saving_usd",
];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_cost_report))
        .routes(routes!(get_seat_report))
        .routes(routes!(get_what_if))
        .routes(routes!(get_caching_report))
}

/// Cost per team and month
///
/// Metered spend plus seat fees. A seat's fee goes to its holder's team on each day.
#[utoipa::path(get, path = "/v1/reports/costs", tag = "Reports", params(Months, CostGrouping, Paging, Output),
    responses((status = OK, description = "By month, then name.", content(
        (Page<CostRow, Costs> = "application/json"), (String = "text/csv"),
    ))))]
async fn get_cost_report(
    State(app): State<App>,
    caller: Caller,
    Query((months, grouping, paging, output)): Query<(Months, CostGrouping, Paging, Output)>,
) -> Result<Response> {
    let fetch = async |paging| costs::report(&app, &caller, months, grouping.group_by, &paging).await;
    fetch_page_or_csv("costs", COST_COLUMNS, paging, output, fetch).await
}

/// Each seat's use
///
/// Its fee beside what its requests would have cost at list price. Viewers and admins see everyone's
/// seats, and others their own.
#[utoipa::path(get, path = "/v1/reports/seats", tag = "Reports", params(Months, Paging, Output),
    responses((status = OK, description = "By month, and within one the worst value first.", content(
        (Page<SeatUseRow, SeatUse> = "application/json"), (String = "text/csv"),
    ))))]
async fn get_seat_report(
    State(app): State<App>,
    caller: Caller,
    Query((months, paging, output)): Query<(Months, Paging, Output)>,
) -> Result<Response> {
    let fetch = async |paging| seat_use::report(&app, &caller, months, &paging).await;
    fetch_page_or_csv("seats", SEAT_COLUMNS, paging, output, fetch).await
}

/// Usage on another model
///
/// Prices each request as if it had gone to `on_model` with the same tokens at the same time.
#[utoipa::path(get, path = "/v1/reports/what-if", tag = "Reports", params(OtherModel, Filter, Groups, Paging, Output),
    responses((status = OK, description = "The largest saving first.", content(
        (Page<ComparisonRow, Comparison> = "application/json"), (String = "text/csv"),
    ))))]
async fn get_what_if(
    State(app): State<App>,
    caller: Caller,
    Query((other, filter, groups, paging, output)): Query<(OtherModel, Filter, Groups, Paging, Output)>,
) -> Result<Response> {
    let names = comparison_columns(&groups);
    let columns = Vec::from_iter(names.iter().map(String::as_str));
    let fetch =
        async |paging| what_if::on_model(&app, &caller, &filter, &other, &groups.group_by, &paging).await;
    fetch_page_or_csv("what-if", &columns, paging, output, fetch).await
}

/// What caching saved
///
/// Prices each request as if its cache reads and writes had been uncached input.
#[utoipa::path(get, path = "/v1/reports/caching", tag = "Reports", params(Filter, Groups, Paging, Output),
    responses((status = OK, description = "The largest saving first.", content(
        (Page<ComparisonRow, Comparison> = "application/json"), (String = "text/csv"),
    ))))]
async fn get_caching_report(
    State(app): State<App>,
    caller: Caller,
    Query((filter, groups, paging, output)): Query<(Filter, Groups, Paging, Output)>,
) -> Result<Response> {
    let names = comparison_columns(&groups);
    let columns = Vec::from_iter(names.iter().map(String::as_str));
    let fetch =
        async |paging| what_if::without_cache(&app, &caller, &filter, &groups.group_by, &paging).await;
    fetch_page_or_csv("caching", &columns, paging, output, fetch).await
}

fn comparison_columns(groups: &Groups) -> Vec<String> {
    let keys = groups.group_by.iter().map(|dimension| format!("group.{dimension}"));
    keys.chain(COMPARISON_COLUMNS.iter().map(ToString::to_string)).collect()
}
