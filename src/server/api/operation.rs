//! What a load balancer and Prometheus ask for.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::Routes;
use crate::server::org::{Caller, Organisation, Scope};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_health)).routes(routes!(get_readiness)).routes(routes!(get_metrics))
}

/// Is the process up
#[utoipa::path(get, path = "/healthz", tag = "Operation", security(()),
    responses((status = OK, description = "It is.", body = String)))]
async fn get_health() -> &'static str {
    "ok\n"
}

/// Can it reach Postgres
#[utoipa::path(get, path = "/readyz", tag = "Operation", security(()),
    responses((status = OK, description = "It can.", body = String)))]
async fn get_readiness(State(app): State<App>) -> Result<&'static str> {
    Organisation::load(&app.database.main).await.map(|_| "ok\n")
}

/// Prometheus metrics
///
/// This process's own counts. Needs a viewer's token.
#[utoipa::path(get, path = "/metrics", tag = "Operation",
    responses((status = OK, description = "OpenMetrics text.", body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(State(app): State<App>, caller: Caller) -> Result<impl IntoResponse> {
    caller.require(Scope::ReadAll)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], app.metrics.render()))
}
