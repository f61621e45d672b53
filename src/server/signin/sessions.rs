//! Browser sessions: tokens kept in a cookie.

use axum_extra::extract::cookie::{Cookie, SameSite};
use jiff::SignedDuration;
use sqlx::PgConnection;
use uuid::Uuid;

use super::Client;
use crate::protocol::account::Role;
use crate::server::api::extract::SESSION_COOKIE;
use crate::server::org::tokens::{self, NewToken, TokenInUse, TokenKind};
use crate::server::org::users::UserKind;
use crate::server::org::{Caller, Scope};
use crate::server::{App, Error, Result};

const LIFETIME: SignedDuration = SignedDuration::from_hours(14 * 24);

/// A session that allows whatever the user's role does, now or later.
pub(super) async fn start(
    app: &App,
    transaction: &mut PgConnection,
    user_id: i32,
) -> Result<Cookie<'static>> {
    open(app, transaction, user_id, Scope::of(Role::Admin), &[]).await
}

/// A session with a pasted API token's scopes, which ends with that token.
pub async fn exchange(app: &App, client: Client, pasted: &str) -> Result<Cookie<'static>> {
    client.count_attempt(app)?;
    let caller = tokens::authenticate(app, pasted.trim()).await?;
    let token = token_of_person(&caller)?;
    if token.kind == TokenKind::Browser {
        return Err(Error::Forbidden("a session cannot start another; paste an API token".into()));
    }
    let ancestors = token.lineage()?;
    caller.reach()?;
    let mut transaction = app.database.begin_shared().await?;
    let cookie = open(app, &mut transaction, caller.user_id, caller.scopes, &ancestors).await?;
    transaction.commit().await?;
    Ok(cookie)
}

/// Ends the caller's session on every server. The cookie returned removes it from the browser.
pub async fn end(app: &App, caller: &Caller) -> Result<Cookie<'static>> {
    let write = sqlx::query("delete from tokens where id = $1 and kind = 'browser'")
        .bind(caller.token.as_ref().map(|token| token.id));
    app.database.write_shared(write).await?;
    Ok(removal(app))
}

/// Removes the session's cookie, also where the session has already ended.
pub fn removal(app: &App) -> Cookie<'static> {
    cookie(app, SESSION_COOKIE.into(), String::new(), "/", SignedDuration::ZERO)
}

pub(super) fn token_of_person(caller: &Caller) -> Result<&TokenInUse> {
    caller.token.as_ref().filter(|token| token.user_kind == UserKind::Person).ok_or_else(not_a_person)
}

pub(super) fn not_a_person() -> Error {
    Error::Forbidden("a service account cannot sign in; give it an API token".into())
}

async fn open(
    app: &App,
    connection: &mut PgConnection,
    user_id: i32,
    scopes: Vec<Scope>,
    ancestors: &[Uuid],
) -> Result<Cookie<'static>> {
    let new = NewToken { user_id, kind: TokenKind::Browser, name: None, scopes, lifetime: LIFETIME };
    let (_, issued) = tokens::issue_under(connection, new, ancestors).await?;
    Ok(cookie(app, SESSION_COOKIE.into(), issued.token, "/", LIFETIME))
}

/// Hidden from scripts. Lax, since it must come along when the provider sends the browser back.
pub(super) fn cookie(
    app: &App,
    name: String,
    value: String,
    path: &'static str,
    lifetime: SignedDuration,
) -> Cookie<'static> {
    let is_https = app.settings.public_url.as_ref().is_some_and(|url| url.scheme() == "https");
    let cookie =
        Cookie::build((name, value)).path(path).http_only(true).same_site(SameSite::Lax).secure(is_https);
    cookie.max_age(lifetime.unsigned_abs().try_into().unwrap_or_default()).build()
}
