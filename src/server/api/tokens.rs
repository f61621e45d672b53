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
use super::extract::{Body, Query};
use crate::protocol::Page;
use crate::protocol::account::IssuedToken;
use crate::server::org::tokens::{self, Token, TokenRequest};
use crate::server::org::{Caller, users};
use crate::server::paging::{Count, Paging};
use crate::server::{App, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(revoke_current_token))
        .routes(routes!(renew_token))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Holder {
    /// Only the tokens of this address.
    user: Option<String>,
}

/// List tokens
///
/// Everyone's for an admin, else the caller's own. A device's token, or one narrowed below its user's role,
/// sees only itself and those made with it.
#[utoipa::path(get, path = "/v1/tokens", tag = "Sign-in", params(Holder, Paging, Output),
    responses((status = OK, description = "Those that have not expired, newest first.", content(
        (Page<Token, Count> = "application/json"), (String = "text/csv"),
    ))),
)]
async fn list_tokens(
    State(app): State<App>,
    caller: Caller,
    Query((holder, paging, output)): Query<(Holder, Paging, Output)>,
) -> Result<Response> {
    let holder = holder.user.as_deref().map(users::normal_email).transpose()?;
    let mut tokens = tokens::list(&app, &caller).await?;
    tokens.retain(|token| holder.as_ref().is_none_or(|holder| token.user == *holder));
    let columns = &["id", "user", "kind", "name", "scopes", "created_at", "expires_at", "revoked_at"];
    page_or_csv("tokens", columns, tokens, &paging, output).await
}

/// Make an API token
///
/// It allows no more than the caller's own token. Unless that one has the scope `manage`, the new token also
/// ends when the API token that made it expires or is revoked. A device's token can make none.
#[utoipa::path(post, path = "/v1/tokens", tag = "Sign-in",
    request_body(content = TokenRequest, example = json!({ "name": "nightly runs", "scopes": ["upload"], "days": 90 })),
    responses((status = CREATED, description = "The token, which is never shown again.", body = IssuedToken)),
)]
async fn create_token(
    State(app): State<App>,
    caller: Caller,
    Body(request): Body<TokenRequest>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    Ok((StatusCode::CREATED, Json(tokens::create(&app, &caller, request).await?)))
}

/// Revoke a token
///
/// Any that the caller can list. It stops at once on every server, with its renewals.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "Sign-in", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT, description = "Revoked.")),
)]
async fn revoke_token(State(app): State<App>, caller: Caller, Path(id): Path<Uuid>) -> Result<StatusCode> {
    tokens::revoke(&app, &caller, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Revoke the token of this call
#[utoipa::path(delete, path = "/v1/tokens/current", tag = "Sign-in",
    responses((status = NO_CONTENT, description = "Revoked.")),
)]
async fn revoke_current_token(State(app): State<App>, caller: Caller) -> Result<StatusCode> {
    let id = caller.token.as_ref().map(|token| token.id).unwrap_or_default();
    tokens::revoke(&app, &caller, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Renew a device's token
///
/// Call it when `GET /v1/me` says `renew_token`. The token that was sent holds until its own expiry, so it is
/// safe to ask again after a lost answer.
#[utoipa::path(post, path = "/v1/tokens/renew", tag = "Sign-in",
    responses((status = OK, description = "The token to use from now on.", body = IssuedToken)),
)]
async fn renew_token(State(app): State<App>, caller: Caller) -> Result<Json<IssuedToken>> {
    tokens::renew(&app, &caller).await.map(Json)
}
