use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::Routes;
use super::extract::Body;
use crate::server::org::organisation::{self, OrganisationChange};
use crate::server::org::{Admin, Caller, Organisation};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_organisation, change_organisation))
}

/// The organisation's settings
#[utoipa::path(get, path = "/v1/organisation", tag = "Organisation",
    responses((status = OK, description = "Its name, time zone and projects.", body = Organisation, example = json!({
        "name": "Acme", "timezone": "Europe/Berlin", "days_ready": true, "remotes": ["example.com/acme"]
    }))),
)]
async fn get_organisation(caller: Caller) -> Json<Organisation> {
    Json(caller.organisation)
}

/// Change the organisation's settings
///
/// A new time zone moves the start of every day, month and membership, past ones too.
#[utoipa::path(patch, path = "/v1/organisation", tag = "Organisation",
    request_body(content = OrganisationChange, example = json!({ "name": "Acme", "timezone": "Europe/Berlin" })),
    responses((status = OK, description = "The settings as they now are.", body = Organisation)),
)]
async fn change_organisation(
    State(app): State<App>,
    admin: Admin,
    Body(change): Body<OrganisationChange>,
) -> Result<Json<Organisation>> {
    organisation::change(&app, &admin, change).await.map(Json)
}
