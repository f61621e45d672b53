use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::protocol::account::{IssuedToken, LoginClaim, PendingLogin};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{Count, List, Paging};
use crate::server::signin::invitations::{self, Invitation, IssuedInvitation};
use crate::server::signin::{Client, logins};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(start_login))
        .routes(routes!(claim_login))
        .routes(routes!(approve_login))
        .routes(routes!(deny_login))
        .routes(routes!(list_invitations, create_invitation))
        .routes(routes!(withdraw_invitation))
}

/// Start signing a device in
///
/// Show the person `user_code`, send them to `approval_path`, and poll `POST /v1/logins/token`.
#[utoipa::path(post, path = "/v1/logins", tag = "Sign-in", security(()),
    responses((status = CREATED, description = "The login, which waits for 15 minutes.", body = PendingLogin, example = json!({
        "device_code": "a-long-secret", "user_code": "BCDF-GHJK", "approval_path": "/approve?code=BCDF-GHJK",
        "expires_at": "2026-12-01T10:15:00Z", "poll_seconds": 2
    }))),
)]
async fn start_login(State(app): State<App>, client: Client) -> Result<(StatusCode, Json<PendingLogin>)> {
    Ok((StatusCode::CREATED, Json(logins::start(&app, client).await?)))
}

/// Claim a device's token
///
/// A login that was denied gets 403, and one that has expired or been claimed 404.
#[utoipa::path(post, path = "/v1/logins/token", tag = "Sign-in", security(()),
    request_body(content = LoginClaim, example = json!({ "device_code": "a-long-secret" })),
    responses(
        (status = OK, description = "A token that can upload, and read its owner's usage.", body = IssuedToken),
        (status = ACCEPTED, description = "Not yet approved. Ask again after `poll_seconds`."),
    ),
)]
async fn claim_login(
    State(app): State<App>,
    client: Client,
    Body(claim): Body<LoginClaim>,
) -> Result<Response> {
    let issued = logins::claim(&app, client, &claim.device_code).await?;
    Ok(issued.map_or_else(|| StatusCode::ACCEPTED.into_response(), |issued| Json(issued).into_response()))
}

/// Approve a device
///
/// It then uploads and reads as the caller, who must be a person with the scopes `upload` and `read_own`.
#[utoipa::path(post, path = "/v1/logins/{user_code}/approve", tag = "Sign-in",
    params(("user_code" = String, Path, example = "BCDF-GHJK")),
    responses((status = NO_CONTENT, description = "Approved.")),
)]
async fn approve_login(
    State(app): State<App>,
    caller: Caller,
    Path(code): Path<String>,
) -> Result<StatusCode> {
    logins::approve(&app, &caller, &code).await.map(|()| StatusCode::NO_CONTENT)
}

/// Deny a device
#[utoipa::path(post, path = "/v1/logins/{user_code}/deny", tag = "Sign-in",
    params(("user_code" = String, Path, example = "BCDF-GHJK")),
    responses((status = NO_CONTENT, description = "Denied.")),
)]
async fn deny_login(State(app): State<App>, caller: Caller, Path(code): Path<String>) -> Result<StatusCode> {
    logins::deny(&app, &caller, &code).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewInvitation {
    /// An email address. A new one makes a new member.
    user: String,
}

/// Invite a person
///
/// Makes a link that signs them in once, within seven days, and replaces their earlier one. Send it yourself:
/// the server sends no mail.
#[utoipa::path(post, path = "/v1/invitations", tag = "Sign-in",
    request_body(content = NewInvitation, example = json!({ "user": "dev@example.com" })),
    responses((status = CREATED, description = "The link, which is never shown again.", body = IssuedInvitation)),
)]
async fn create_invitation(
    State(app): State<App>,
    admin: Admin,
    Body(new): Body<NewInvitation>,
) -> Result<(StatusCode, Json<IssuedInvitation>)> {
    Ok((StatusCode::CREATED, Json(invitations::create(&app, &admin, &new.user).await?)))
}

/// List invitations
#[utoipa::path(get, path = "/v1/invitations", tag = "Sign-in", params(Paging),
    responses((status = OK, description = "Those that are neither used nor expired.", body = Page<Invitation, Count>)),
)]
async fn list_invitations(
    State(app): State<App>,
    admin: Admin,
    Query((paging,)): Query<(Paging,)>,
) -> Result<Json<List<Invitation>>> {
    paging.list(invitations::list(&app, &admin).await?).map(Json)
}

/// Withdraw an invitation
#[utoipa::path(delete, path = "/v1/invitations/{email}", tag = "Sign-in",
    params(("email" = String, Path, example = "dev@example.com")),
    responses((status = NO_CONTENT, description = "The link no longer works.")),
)]
async fn withdraw_invitation(
    State(app): State<App>,
    admin: Admin,
    Path(email): Path<String>,
) -> Result<StatusCode> {
    invitations::withdraw(&app, &admin, &email).await.map(|()| StatusCode::NO_CONTENT)
}
