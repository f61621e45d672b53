use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::server::org::roster::{self, RosterOptions, RosterOutcome};
use crate::server::org::users::{self, NewUser, User, UserChange};
use crate::server::org::{Admin, Caller, erasure};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

const COLUMNS: &[&str] = &["email", "name", "role", "kind", "team", "created_at", "deactivated_at", "erased"];

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_users, create_user))
        .routes(routes!(get_user, change_user, erase_user))
        .routes(routes!(deactivate_user))
        .routes(routes!(reactivate_user))
        .routes(routes!(import_roster))
}

/// List users
///
/// Everyone for a viewer or an admin, today's team for a lead, and only themselves for a member.
#[utoipa::path(get, path = "/v1/users", tag = "People", params(Paging, Output),
    responses((status = OK, description = "By address.", content(
        (Page<User, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_users(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    page_or_csv("users", COLUMNS, users::list(&app, &caller).await?, &paging, output).await
}

/// Add a person or a service account
#[utoipa::path(post, path = "/v1/users", tag = "People",
    request_body(content = NewUser, example = json!({ "email": "ci@example.com", "name": "CI", "kind": "service" })),
    responses((status = CREATED, description = "The new user.", body = User)),
)]
async fn create_user(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewUser>,
) -> Result<(StatusCode, Json<User>)> {
    Ok((StatusCode::CREATED, Json(users::create(&app, &admin, new).await?)))
}

/// One user
#[utoipa::path(get, path = "/v1/users/{email}", tag = "People",
    params(("email" = String, Path, example = "dev@example.com")),
    responses((status = OK, description = "The user, if the caller may list them.", body = User, example = json!({
        "email": "dev@example.com", "name": null, "role": "member", "kind": "person", "team": "web",
        "created_at": "2026-12-01T10:00:00Z", "deactivated_at": null, "erased": false
    }))),
)]
async fn get_user(State(app): State<App>, caller: Caller, Path(email): Path<String>) -> Result<Json<User>> {
    users::get(&app, &caller, &email).await.map(Json)
}

/// Change a user
///
/// A new role holds at once for the tokens they have. The last admin cannot be given a lower one.
#[utoipa::path(patch, path = "/v1/users/{email}", tag = "People",
    params(("email" = String, Path, example = "dev@example.com")),
    request_body(content = UserChange, example = json!({ "role": "lead" })),
    responses((status = OK, description = "The user as they now are.", body = User)),
)]
async fn change_user(
    State(app): State<App>,
    admin: Admin,
    Path(email): Path<String>,
    Body(change): Body<UserChange>,
) -> Result<Json<User>> {
    users::change(&app, &admin, &email, change).await.map(Json)
}

/// Erase a person
///
/// Deactivates them and removes their name and address, from the audit log too. Their spend stays, under a
/// nameless address. This cannot be undone.
#[utoipa::path(delete, path = "/v1/users/{email}", tag = "People",
    params(("email" = String, Path, example = "leaver@example.com")),
    responses((status = OK, description = "What is left of the user.", body = User)),
)]
async fn erase_user(State(app): State<App>, admin: Admin, Path(email): Path<String>) -> Result<Json<User>> {
    erasure::erase(&app, &admin, &email).await.map(Json)
}

/// Deactivate a user
///
/// Revokes their tokens, at once on every server. Their spend stays. The last admin cannot be deactivated.
#[utoipa::path(post, path = "/v1/users/{email}/deactivate", tag = "People",
    params(("email" = String, Path, example = "leaver@example.com")),
    responses((status = OK, description = "The user as they now are.", body = User)),
)]
async fn deactivate_user(
    State(app): State<App>,
    admin: Admin,
    Path(email): Path<String>,
) -> Result<Json<User>> {
    users::deactivate(&app, &admin, &email).await.map(Json)
}

/// Reactivate a user
///
/// They can sign in again. Their earlier tokens stay revoked.
#[utoipa::path(post, path = "/v1/users/{email}/reactivate", tag = "People",
    params(("email" = String, Path, example = "leaver@example.com")),
    responses((status = OK, description = "The user as they now are.", body = User)),
)]
async fn reactivate_user(
    State(app): State<App>,
    admin: Admin,
    Path(email): Path<String>,
) -> Result<Json<User>> {
    users::reactivate(&app, &admin, &email).await.map(Json)
}

/// Import a roster
///
/// Adds and changes people, teams and memberships from a CSV file, as an HR tool or a spreadsheet saves it.
/// Only an `email` column is needed. Also read: `name`, `team`, `cost centre`, `role`, `since`, `until`,
/// `hire date`, `termination date` and `status`, under these or their usual other headings.
/// An error names its line and changes nothing. Importing a file again changes nothing.
#[utoipa::path(post, path = "/v1/roster", tag = "People", params(RosterOptions),
    request_body(content = String, content_type = "text/csv",
        example = "email,team,cost centre,since\ndev@example.com,web,CC-100,2026-01-01\n"),
    responses((status = OK, description = "What changed, or would.", body = RosterOutcome)),
)]
async fn import_roster(
    State(app): State<App>,
    admin: Admin,
    Query((options,)): Query<(RosterOptions,)>,
    file: Bytes,
) -> Result<Json<RosterOutcome>> {
    roster::import(&app, &admin, &file, options).await.map(Json)
}
