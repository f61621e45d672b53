//! One-time links that sign a person in, for organisations without a provider.

use axum_extra::extract::cookie::Cookie;
use jiff::{SignedDuration, Timestamp};
use jiff_sqlx::ToSqlx;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{Client, sessions};
use crate::protocol::account::Role;
use crate::server::org::users::{self, UserKind};
use crate::server::org::{Admin, Scope, audit, organisation};
use crate::server::{App, Error, Result, secret};

const LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct Invitation {
    pub user: String,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub expires_at: Timestamp,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct IssuedInvitation {
    pub user: String,
    /// The page to open, relative to the server's address. Shown only this once.
    pub path: String,
    /// The whole link, if the server knows its public address.
    pub url: Option<String>,
    pub expires_at: Timestamp,
}

/// Replaces the person's earlier link. A new address makes a new member.
pub async fn create(app: &App, admin: &Admin, email: &str) -> Result<IssuedInvitation> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    users::ensure(&mut transaction, admin, email, Role::Member).await?;
    let user = users::load(&mut transaction, email).await?;
    if user.kind == UserKind::Service {
        return Err(sessions::not_a_person());
    }
    if user.deactivated_at.is_some() {
        return Err(Error::Conflict(format!("{} is deactivated; reactivate them first", user.email)));
    }
    // Whoever holds the link can use it.
    Scope::of(user.role).into_iter().try_for_each(|scope| admin.require(scope))?;
    let (secret, expires_at) = (secret::generate()?, Timestamp::now() + LIFETIME);
    sqlx::query(
        "insert into invitations (user_id, secret_hash, expires_at) values ($1, $2, $3)
         on conflict (user_id) do update set secret_hash = $2, expires_at = $3",
    )
    .bind(user.id)
    .bind(secret::hash(&secret))
    .bind(expires_at.to_sqlx())
    .execute(&mut *transaction)
    .await?;
    audit::record(&mut transaction, admin, "invitation.create", json!({ "user": user.email })).await?;
    transaction.commit().await?;
    let path = format!("/invite/{secret}");
    let url = app.settings.public_url.as_ref().and_then(|base| base.join(&path).ok()).map(String::from);
    Ok(IssuedInvitation { user: user.email, path, url, expires_at })
}

/// Those that are neither used nor expired.
pub async fn list(app: &App, _: &Admin) -> Result<Vec<Invitation>> {
    let invitations = sqlx::query_as(
        "select u.email as user, i.expires_at from invitations i join users u on u.id = i.user_id
         where i.expires_at > now() order by u.email",
    );
    Ok(invitations.fetch_all(&app.database.main).await?)
}

pub async fn withdraw(app: &App, admin: &Admin, email: &str) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
    let user = users::load(&mut transaction, email).await?;
    let delete = sqlx::query("delete from invitations where user_id = $1").bind(user.id);
    if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(Error::NotFound(format!("{} has no invitation", user.email)));
    }
    audit::record(&mut transaction, admin, "invitation.withdraw", json!({ "user": user.email })).await?;
    Ok(transaction.commit().await?)
}

/// Whom a link would sign in. This does not use it up.
pub async fn look_up(app: &App, client: Client, secret: &str) -> Result<Invitation> {
    client.count_attempt(app)?;
    let invitation = sqlx::query_as(
        "select u.email as user, i.expires_at from invitations i join users u on u.id = i.user_id
         where i.secret_hash = $1 and i.expires_at > now()",
    );
    invitation.bind(secret::hash(secret)).fetch_optional(&app.database.main).await?.ok_or_else(spent)
}

/// Uses the link up, and returns the session's cookie.
pub async fn redeem(app: &App, client: Client, secret: &str) -> Result<Cookie<'static>> {
    client.count_attempt(app)?;
    let mut transaction = app.database.begin_shared().await?;
    let user_id = sqlx::query_scalar(
        "delete from invitations where secret_hash = $1 and expires_at > $2 returning user_id",
    )
    .bind(secret::hash(secret))
    .bind(Timestamp::now().to_sqlx())
    .fetch_optional(&mut *transaction)
    .await?;
    let cookie = sessions::start(app, &mut transaction, user_id.ok_or_else(spent)?).await?;
    transaction.commit().await?;
    Ok(cookie)
}

fn spent() -> Error {
    Error::NotFound("this link has been used, replaced or has expired; ask an admin for a new one".into())
}
