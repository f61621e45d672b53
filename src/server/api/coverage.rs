use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::Query;
use crate::protocol::Page;
use crate::server::ledger::query::Filter;
use crate::server::org::coverage::{self, Audience, CoverageSummary, DeviceCoverage, UserCoverage};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

const USER_COLUMNS: &[&str] = &[
    "user",
    "name",
    "kind",
    "team",
    "status",
    "last_seen_at",
    "devices",
    "silent_devices",
    "skipped_sessions",
    "rejected_rows",
];
const DEVICE_COLUMNS: &[&str] = &[
    "id",
    "user",
    "version",
    "os",
    "first_seen_at",
    "last_seen_at",
    "silent",
    "skipped_sessions",
    "rejected_rows",
];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_coverage))
        .routes(routes!(list_user_coverage))
        .routes(routes!(list_device_coverage))
        .routes(routes!(forget_device))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UnpricedPeriod {
    /// For the unpriced share: an RFC 3339 instant, or a date in the organisation's zone. Absent: unbounded.
    starting_at: Option<String>,
    /// Like `starting_at`, and exclusive.
    ending_at: Option<String>,
}

/// How complete the totals are
///
/// Counts who is not sending, and what could not be read or priced, among those whose usage the caller may see.
#[utoipa::path(get, path = "/v1/coverage", tag = "Coverage", params(Audience, UnpricedPeriod),
    responses((status = OK, description = "People and devices as of now.", body = CoverageSummary, example = json!({
        "people": 40, "never_pushed": 2, "silent_people": 1, "devices": 45, "silent_devices": 3,
        "skipped_sessions": 0, "rejected_rows": 0, "requests": 20000, "unpriced_requests": 50, "unpriced_share": 0.0025
    }))),
)]
async fn get_coverage(
    State(app): State<App>,
    caller: Caller,
    Query((audience, period)): Query<(Audience, UnpricedPeriod)>,
) -> Result<Json<CoverageSummary>> {
    let UnpricedPeriod { starting_at, ending_at } = period;
    let (user, team) = (audience.user.clone(), audience.team.clone());
    let filter = Filter { starting_at, ending_at, user, team, ..Filter::default() };
    coverage::summary(&app, &caller, &audience, &filter).await.map(Json)
}

/// Who is sending
#[utoipa::path(get, path = "/v1/coverage/users", tag = "Coverage", params(Audience, Paging, Output),
    responses((status = OK, description = "Those who never pushed first, then the silent.", content(
        (Page<UserCoverage, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_user_coverage(
    State(app): State<App>,
    caller: Caller,
    Query((audience, paging, output)): Query<(Audience, Paging, Output)>,
) -> Result<Response> {
    page_or_csv("coverage", USER_COLUMNS, coverage::people(&app, &caller, &audience).await?, &paging, output)
        .await
}

/// List devices
///
/// Each with its uploader's version, and what it could not read or send.
#[utoipa::path(get, path = "/v1/coverage/devices", tag = "Coverage", params(Audience, Paging, Output),
    responses((status = OK, description = "The longest silent first.", content(
        (Page<DeviceCoverage, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_device_coverage(
    State(app): State<App>,
    caller: Caller,
    Query((audience, paging, output)): Query<(Audience, Paging, Output)>,
) -> Result<Response> {
    page_or_csv(
        "devices",
        DEVICE_COLUMNS,
        coverage::devices(&app, &caller, &audience).await?,
        &paging,
        output,
    )
    .await
}

/// Forget a retired device
///
/// It no longer counts as silent. Its usage and its token stay, and it is listed again if it pushes again.
#[utoipa::path(delete, path = "/v1/users/{email}/devices/{id}", tag = "Coverage",
    params(("email" = String, Path, example = "dev@example.com"), ("id" = Uuid, Path)),
    responses((status = NO_CONTENT, description = "Forgotten.")),
)]
async fn forget_device(
    State(app): State<App>,
    admin: Admin,
    Path((email, id)): Path<(String, Uuid)>,
) -> Result<StatusCode> {
    coverage::forget_device(&app, &admin, &email, id).await.map(|()| StatusCode::NO_CONTENT)
}
