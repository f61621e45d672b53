use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::server::budgets::Signed;
use crate::server::budgets::digests::{self, Digest, DigestChange, NewDigest};
use crate::server::org::Admin;
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_digests, create_digest))
        .routes(routes!(get_digest, change_digest, delete_digest))
        .routes(routes!(send_digest))
}

/// List digests
///
/// Admins only.
#[utoipa::path(get, path = "/v1/digests", tag = "Budgets", params(Paging, Output),
    responses((status = OK, description = "The digests, by name.", content(
        (Page<Digest, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_digests(
    State(app): State<App>,
    admin: Admin,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    let columns = &["id", "name", "every", "hour", "group_by", "top", "filter", "next_at"];
    page_or_csv("digests", columns, digests::list(&app, &admin).await?, &paging, output).await
}

/// Schedule a digest
///
/// A report of each day, week or month, sent to a webhook once that period has ended. Admins only.
#[utoipa::path(post, path = "/v1/digests", tag = "Budgets", request_body = NewDigest,
    responses((status = CREATED, description = "The digest, and its webhook's signing secret.", body = Signed<Digest>)),
)]
async fn create_digest(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewDigest>,
) -> Result<(StatusCode, Json<Signed<Digest>>)> {
    Ok((StatusCode::CREATED, Json(digests::create(&app, &admin, new).await?)))
}

/// One digest
///
/// Admins only.
#[utoipa::path(get, path = "/v1/digests/{id}", tag = "Budgets", params(("id" = i32, Path)),
    responses((status = OK, description = "The digest.", body = Digest)),
)]
async fn get_digest(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<Json<Digest>> {
    digests::get(&app, &admin, id).await.map(Json)
}

/// Change a digest
///
/// Admins only.
#[utoipa::path(patch, path = "/v1/digests/{id}", tag = "Budgets", params(("id" = i32, Path)),
    request_body = DigestChange,
    responses((status = OK, description = "The digest.", body = Digest)),
)]
async fn change_digest(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(change): Body<DigestChange>,
) -> Result<Json<Digest>> {
    digests::change(&app, &admin, id, change).await.map(Json)
}

/// Delete a digest
///
/// Its undelivered messages are dropped. Admins only.
#[utoipa::path(delete, path = "/v1/digests/{id}", tag = "Budgets", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")),
)]
async fn delete_digest(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    digests::delete(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a digest now
///
/// Reports the last period that has ended, and leaves the schedule as it is. Admins only.
#[utoipa::path(post, path = "/v1/digests/{id}/send", tag = "Budgets", params(("id" = i32, Path)),
    responses((status = ACCEPTED, description = "Queued. The digest's `webhook` shows whether it was delivered.")),
)]
async fn send_digest(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    digests::send_now(&app, &admin, id).await.map(|()| StatusCode::ACCEPTED)
}
