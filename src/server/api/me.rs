use axum::Json;
use utoipa_axum::routes;

use super::Routes;
use crate::protocol::account::Identity;
use crate::server::org::Caller;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_me))
}

/// Who the token belongs to
#[utoipa::path(get, path = "/v1/me", tag = "Sign-in",
    responses((status = OK, description = "The user, and what an uploader needs to know.", body = Identity)))]
async fn get_me(caller: Caller) -> Json<Identity> {
    Json(Identity {
        role: caller.role(),
        token_expires_at: caller.token.as_ref().map_or(jiff::Timestamp::MAX, |token| token.expires_at),
        renew_token: caller.token.is_some_and(|token| token.is_due_for_renewal()),
        user: caller.email,
        organisation: caller.organisation.name,
        timezone: caller.organisation.timezone,
        remotes: caller.organisation.remotes,
    })
}
