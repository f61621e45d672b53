use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::Routes;
use super::extract::Query;
use crate::protocol::Page;
use crate::server::finance::Month;
use crate::server::finance::months::{self, ClosedMonth};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, List, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_closed_months))
        .routes(routes!(close_month))
        .routes(routes!(reopen_month))
}

/// List closed months
#[utoipa::path(get, path = "/v1/months", tag = "Months", params(Paging),
    responses((status = OK, description = "Newest first.", body = Page<ClosedMonth, Count>)))]
async fn list_closed_months(
    State(app): State<App>,
    caller: Caller,
    Query((paging,)): Query<(Paging,)>,
) -> Result<Json<List<ClosedMonth>>> {
    months::list(&app, &caller, &paging).await.map(Json)
}

/// Close a month
///
/// Finishes any restatement first. From then on the month's requests keep their prices, its cost report
/// keeps its figures, and what arrives for it is late. Closing it again changes nothing.
#[utoipa::path(post, path = "/v1/months/{month}/close", tag = "Months", params(("month" = Month, Path)),
    responses((status = OK, description = "It is closed.", body = ClosedMonth)))]
async fn close_month(
    State(app): State<App>,
    admin: Admin,
    Path(month): Path<Month>,
) -> Result<Json<ClosedMonth>> {
    months::close(&app, &admin, month).await.map(Json)
}

/// Reopen a month
///
/// Its requests are restated under today's catalogue and terms, and none is late any more.
#[utoipa::path(post, path = "/v1/months/{month}/reopen", tag = "Months", params(("month" = Month, Path)),
    responses((status = NO_CONTENT, description = "It is open.")))]
async fn reopen_month(State(app): State<App>, admin: Admin, Path(month): Path<Month>) -> Result<StatusCode> {
    months::reopen(&app, &admin, month).await.map(|()| StatusCode::NO_CONTENT)
}
