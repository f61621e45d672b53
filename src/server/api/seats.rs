use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::server::finance::seats::{self, Seat};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_seats, create_seat)).routes(routes!(replace_seat, delete_seat))
}

/// List seats
///
/// Viewers and admins see everyone's, and others their own.
#[utoipa::path(get, path = "/v1/seats", tag = "Seats", params(Paging, Output),
    responses((status = OK, description = "The seats.", content(
        (Page<Seat, Count> = "application/json"), (String = "text/csv"),
    ))))]
async fn list_seats(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    let columns = &["id", "user", "plan", "usd_per_month", "harness", "provider", "since", "until"];
    page_or_csv("seats", columns, seats::list(&app, &caller).await?, &paging, output).await
}

/// Add a seat
///
/// The requests that it covers get `billing=subscription` and a `cost_usd` of 0, except in closed months.
#[utoipa::path(post, path = "/v1/seats", tag = "Seats", request_body = Seat,
    responses((status = CREATED, description = "As stored.", body = Seat)))]
async fn create_seat(
    State(app): State<App>,
    admin: Admin,
    Body(seat): Body<Seat>,
) -> Result<(StatusCode, Json<Seat>)> {
    Ok((StatusCode::CREATED, Json(seats::create(&app, &admin, seat).await?)))
}

/// Change a seat
#[utoipa::path(put, path = "/v1/seats/{id}", tag = "Seats", params(("id" = i32, Path)), request_body = Seat,
    responses((status = OK, description = "As stored.", body = Seat)))]
async fn replace_seat(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(seat): Body<Seat>,
) -> Result<Json<Seat>> {
    seats::replace(&app, &admin, id, seat).await.map(Json)
}

/// Delete a seat
///
/// Requests are restated as if it had never applied. To end it on a day, give it an `until` instead.
#[utoipa::path(delete, path = "/v1/seats/{id}", tag = "Seats", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")))]
async fn delete_seat(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    seats::delete(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}
