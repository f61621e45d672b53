use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::Routes;
use super::csv::{self, Format, Line, Output};
use super::extract::Query;
use crate::protocol::Page;
use crate::protocol::usage::{Measures, UsageRow};
use crate::server::ledger::query::{self, Filter, Grouping};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::{App, Result};

const MEASURE_COLUMNS: [&str; 10] = [
    "requests",
    "uncached_input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "total_tokens",
    "unpriced_requests",
    "cost_usd",
    "list_cost_usd",
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_usage))
}

/// Tokens and cost
///
/// Sums the usage that the caller may see, by time and by any dimensions. Every breakdown adds up to `totals`.
#[utoipa::path(get, path = "/v1/usage", tag = "Usage",
    params(Filter, Grouping, Paging, Output),
    responses((status = OK, description = "One row per bucket and group that has usage.", content(
        (Page<UsageRow, Measures> = "application/json", example = json!({
            "data": [{
                "model": "claude-sonnet-4-5", "requests": 1, "uncached_input_tokens": 12,
                "cache_read_tokens": 30000, "cache_write_tokens": 900, "output_tokens": 410, "reasoning_tokens": 0,
                "total_tokens": 31322, "unpriced_requests": 0, "cost_usd": "0.018561", "list_cost_usd": "0.018561"
            }],
            "totals": {
                "requests": 1, "uncached_input_tokens": 12, "cache_read_tokens": 30000, "cache_write_tokens": 900,
                "output_tokens": 410, "reasoning_tokens": 0, "total_tokens": 31322, "unpriced_requests": 0,
                "cost_usd": "0.018561", "list_cost_usd": "0.018561"
            },
            "has_more": false, "next_page": null
        })),
        (String = "text/csv"),
    ))),
)]
async fn get_usage(
    State(app): State<App>,
    caller: Caller,
    Query((filter, grouping, paging, output)): Query<(Filter, Grouping, Paging, Output)>,
) -> Result<Response> {
    if output.format == Format::Json {
        return Ok(Json(query::usage(&app, &caller, &filter, &grouping, &paging).await?).into_response());
    }
    let dimensions = grouping.dimensions();
    let edges = grouping.bucket_width.into_iter().flat_map(|_| ["starting_at", "ending_at"]);
    let columns: Vec<_> = edges.chain(dimensions.iter().map(<&str>::from)).chain(MEASURE_COLUMNS).collect();
    let rows = query::stream_usage(&app, &caller, &filter, &grouping).await?;
    csv::download("usage", &columns, rows, move |line, row| {
        for edge in row.starting_at.into_iter().chain(row.ending_at) {
            line.figure(edge);
        }
        for dimension in &dimensions {
            line.text(row.get(*dimension));
        }
        write_measures(line, &row.measures);
    })
    .await
}

fn write_measures(line: &mut Line<'_>, measures: &Measures) {
    line.figure(measures.requests)
        .figure(measures.uncached_input_tokens)
        .figure(measures.cache_read_tokens)
        .figure(measures.cache_write_tokens)
        .figure(measures.output_tokens)
        .figure(measures.reasoning_tokens)
        .figure(measures.total_tokens)
        .figure(measures.unpriced_requests)
        .figure(measures.cost_usd)
        .figure(measures.list_cost_usd);
}
