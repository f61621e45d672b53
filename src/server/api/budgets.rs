use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::routes;

use super::Routes;
use super::csv::{Output, page_or_csv};
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::server::budgets::{self, Budget, BudgetChange, NewBudget, Signed};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

const COLUMNS: &[&str] = &[
    "id",
    "name",
    "team",
    "user",
    "project",
    "period",
    "starting_at",
    "ending_at",
    "counted_from",
    "limit_usd",
    "spent_usd",
    "forecast_usd",
    "unpriced_requests",
    "alert_at",
    "alerted",
];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_budgets, create_budget)).routes(routes!(
        get_budget,
        change_budget,
        delete_budget
    ))
}

/// List budgets
///
/// Each has its spend so far and a forecast. Viewers and admins see all budgets, a lead those of their team and its
/// people, and a member their own.
#[utoipa::path(get, path = "/v1/budgets", tag = "Budgets",
    params(Paging, Output),
    responses((status = OK, description = "The budgets, by name.", content(
        (Page<Budget, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_budgets(
    State(app): State<App>,
    caller: Caller,
    Query((paging, output)): Query<(Paging, Output)>,
) -> Result<Response> {
    page_or_csv("budgets", COLUMNS, budgets::list(&app, &caller).await?, &paging, output).await
}

/// Set a budget
///
/// For the organisation, a team, a person or a project. Each threshold alerts once a period. Admins only.
#[utoipa::path(post, path = "/v1/budgets", tag = "Budgets", request_body = NewBudget,
    responses((status = CREATED, description = "The budget, and its webhook's signing secret.", body = Signed<Budget>)),
)]
async fn create_budget(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewBudget>,
) -> Result<(StatusCode, Json<Signed<Budget>>)> {
    Ok((StatusCode::CREATED, Json(budgets::create(&app, &admin, new).await?)))
}

/// One budget
#[utoipa::path(get, path = "/v1/budgets/{id}", tag = "Budgets", params(("id" = i32, Path)),
    responses((status = OK, description = "The budget, its spend so far and its forecast.", body = Budget)),
)]
async fn get_budget(State(app): State<App>, caller: Caller, Path(id): Path<i32>) -> Result<Json<Budget>> {
    budgets::get(&app, &caller, id).await.map(Json)
}

/// Change a budget
///
/// After a limit is raised, thresholds that spend no longer reaches can alert again. Admins only.
#[utoipa::path(patch, path = "/v1/budgets/{id}", tag = "Budgets", params(("id" = i32, Path)),
    request_body = BudgetChange,
    responses((status = OK, description = "The budget, and a signing secret if this gave it a webhook.", body = Signed<Budget>)),
)]
async fn change_budget(
    State(app): State<App>,
    admin: Admin,
    Path(id): Path<i32>,
    Body(change): Body<BudgetChange>,
) -> Result<Json<Signed<Budget>>> {
    budgets::change(&app, &admin, id, change).await.map(Json)
}

/// Delete a budget
///
/// Its undelivered alerts are dropped. Admins only.
#[utoipa::path(delete, path = "/v1/budgets/{id}", tag = "Budgets", params(("id" = i32, Path)),
    responses((status = NO_CONTENT, description = "Deleted.")),
)]
async fn delete_budget(State(app): State<App>, admin: Admin, Path(id): Path<i32>) -> Result<StatusCode> {
    budgets::delete(&app, &admin, id).await.map(|()| StatusCode::NO_CONTENT)
}
