use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::server::org::memberships::{self, Membership, MembershipChange, MembershipFilter, NewMembership};
use crate::server::org::teams::{self, NewTeam, Team, TeamChange};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_teams, create_team))
        .routes(routes!(change_team, delete_team))
        .routes(routes!(list_memberships, create_membership))
        .routes(routes!(change_membership, delete_membership))
}

/// List teams
///
/// All of them for a viewer or an admin, else those that the caller has been in.
#[utoipa::path(get, path = "/v1/teams", tag = "Teams", params(Paging, Output),
    responses((status = OK, description = "By name.", content(
        (Page<Team, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_teams(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    page_or_csv(
        "teams",
        &["name", "cost_centre", "members"],
        teams::list(&app, &caller).await?,
        &paging,
        output,
    )
    .await
}

/// Add a team
#[utoipa::path(post, path = "/v1/teams", tag = "Teams",
    request_body(content = NewTeam, example = json!({ "name": "web", "cost_centre": "CC-100" })),
    responses((status = CREATED, description = "The new team.", body = Team)),
)]
async fn create_team(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewTeam>,
) -> Result<(StatusCode, Json<Team>)> {
    Ok((StatusCode::CREATED, Json(teams::create(&app, &admin, new).await?)))
}

/// Rename a team or set its cost centre
#[utoipa::path(patch, path = "/v1/teams/{name}", tag = "Teams",
    params(("name" = String, Path, example = "web")),
    request_body(content = TeamChange, example = json!({ "cost_centre": "CC-200" })),
    responses((status = OK, description = "The team as it now is.", body = Team)),
)]
async fn change_team(
    State(app): State<App>,
    admin: Admin,
    Path(name): Path<String>,
    Body(change): Body<TeamChange>,
) -> Result<Json<Team>> {
    teams::change(&app, &admin, &name, change).await.map(Json)
}

/// Delete a team
///
/// Refused while it has memberships, past ones too, since usage is charged through them.
#[utoipa::path(delete, path = "/v1/teams/{name}", tag = "Teams",
    params(("name" = String, Path, example = "web")),
    responses((status = NO_CONTENT, description = "Deleted.")),
)]
async fn delete_team(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Result<StatusCode> {
    teams::delete(&app, &admin, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List memberships
///
/// All of them for a viewer or an admin. Others get their own, and a lead also their teammates'.
#[utoipa::path(get, path = "/v1/memberships", tag = "Teams", params(MembershipFilter, Paging, Output),
    responses((status = OK, description = "By user and date.", content(
        (Page<Membership, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_memberships(
    State(app): State<App>,
    caller: Caller,
    Query((filter, paging, output)): Query<(MembershipFilter, Paging, Output)>,
) -> Result<Response> {
    let memberships = memberships::list(&app, &caller, &filter).await?;
    page_or_csv("memberships", &["id", "user", "team", "since", "until"], memberships, &paging, output).await
}

/// Put someone in a team
///
/// A person is in one team at a time, so this ends the membership before it. Usage from before `since` stays
/// with the team they were in then.
#[utoipa::path(post, path = "/v1/memberships", tag = "Teams",
    request_body(content = NewMembership, example = json!({ "user": "dev@example.com", "team": "web", "since": "2026-12-01" })),
    responses((status = CREATED, description = "The membership that holds on `since`.", body = Membership, example = json!({
        "id": 1, "user": "dev@example.com", "team": "web", "since": "2026-12-01", "until": null
    }))),
)]
async fn create_membership(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewMembership>,
) -> Result<(StatusCode, Json<Membership>)> {
    Ok((StatusCode::CREATED, Json(memberships::create(&app, &admin, new).await?)))
}

/// Correct or end a membership
///
/// Refused if it would then share a day with another of the same person's.
#[utoipa::path(patch, path = "/v1/memberships/{id}", tag = "Teams",
    params(("id" = i32, Path, example = 1)),
    request_body(content = MembershipChange, example = json!({ "until": "2027-01-01" })),
    responses((status = OK, description = "The membership as it now is.", body = Membership)),
)]
async fn change_membership(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(change): Body<MembershipChange>,
) -> Result<Json<Membership>> {
    memberships::change(&app, &admin, id, change).await.map(Json)
}

/// Delete a membership
///
/// The person's usage on its days then has no team.
#[utoipa::path(delete, path = "/v1/memberships/{id}", tag = "Teams",
    params(("id" = i32, Path, example = 1)),
    responses((status = NO_CONTENT, description = "Deleted.")),
)]
async fn delete_membership(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    memberships::delete(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}
