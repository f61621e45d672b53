//! Signed, expiring, revocable tokens.

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use jiff_sqlx::ToSqlx;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::PgConnection;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Admin, Caller, Organisation, Scope, audit, users};
use crate::protocol::account::{IssuedToken, Role};
use crate::server::database::Nullable;
use crate::server::{App, Error, Result};

pub const LONGEST_DAYS: u16 = 3650;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, sqlx::Type, ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum TokenKind {
    /// For scripts and services.
    Api,
    /// An uploader's, which renews itself while in use.
    Device,
    /// A dashboard session, kept in a cookie.
    Browser,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct TokenInUse {
    pub id: Uuid,
    pub kind: TokenKind,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub created_at: Timestamp,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub expires_at: Timestamp,
    /// A newer signing key exists.
    pub key_is_old: bool,
}

pub struct NewToken {
    pub user_id: i32,
    pub kind: TokenKind,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    pub lifetime: SignedDuration,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct Token {
    pub id: Uuid,
    pub user: String,
    pub kind: TokenKind,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub created_at: Timestamp,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub expires_at: Timestamp,
    #[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]
    pub revoked_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    jti: Uuid,
    sub: String,
    scope: String,
    iat: i64,
    exp: i64,
}

/// Stores and signs a token. The caller has checked that it may.
pub async fn issue(transaction: &mut PgConnection, new: NewToken) -> Result<IssuedToken> {
    let (key_id, secret) = newest_key(transaction).await?;
    let (id, now) = (Uuid::new_v4(), Timestamp::now());
    let expires_at =
        Timestamp::from_second(now.as_second() + new.lifetime.as_secs()).context("no such time")?;
    let inserted = sqlx::query(
        "insert into tokens (id, user_id, key_id, kind, name, scopes, expires_at)
         select $1, id, $3, $4, $5, $6, $7 from users where id = $2 and deactivated_at is null",
    )
    .bind(id)
    .bind(new.user_id)
    .bind(key_id)
    .bind(new.kind)
    .bind(&new.name)
    .bind(&new.scopes)
    .bind(expires_at.to_sqlx())
    .execute(transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        return Err(Error::Conflict("that user is deactivated; an admin can reactivate them".into()));
    }
    let scope = new.scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(" ");
    let sub = new.user_id.to_string();
    let claims = Claims { jti: id, sub, scope, iat: now.as_second(), exp: expires_at.as_second() };
    let token = EncodingKey::from_secret(&secret)
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key))
        .context("cannot sign a token")?;
    Ok(IssuedToken { token, expires_at })
}

/// What `token create` asks for.
#[derive(clap::Args)]
pub struct Grant {
    /// Whose token it is. A new address makes a new user
    #[arg(long, value_name = "EMAIL")]
    pub user: String,
    /// Gives the user at least this role, and the token at most this role [default for a new user: member]
    #[arg(long)]
    pub role: Option<Role>,
    /// Narrows the token to these scopes
    #[arg(long, value_delimiter = ',')]
    pub scope: Vec<Scope>,
    /// What it is for
    #[arg(long)]
    pub name: Option<String>,
    /// Days until it expires
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..=LONGEST_DAYS.into()))]
    pub days: u16,
}

pub async fn grant(app: &App, admin: &Admin, grant: Grant) -> Result<IssuedToken> {
    let mut transaction = app.database.main.begin().await?;
    let user_id =
        users::ensure(&mut transaction, admin, &grant.user, grant.role.unwrap_or(Role::Member)).await?;
    let held = sqlx::query_scalar("select role from users where id = $1").bind(user_id);
    let held: Role = held.fetch_one(&mut *transaction).await?;
    let mut scopes = Scope::of(grant.role.filter(|role| *role < held).unwrap_or(Role::Admin));
    scopes.retain(|scope| grant.scope.is_empty() || grant.scope.contains(scope));
    let detail = json!({ "user": users::normal_email(&grant.user)?, "name": grant.name, "scopes": scopes });
    audit::record(&mut transaction, admin, "token.create", detail).await?;
    let lifetime = SignedDuration::from_hours(24 * i64::from(grant.days));
    let new = NewToken { user_id, kind: TokenKind::Api, name: grant.name, scopes, lifetime };
    let issued = issue(&mut transaction, new).await?;
    transaction.commit().await?;
    Ok(issued)
}

/// Nothing is cached, so a revocation or a change of role holds at once on every server.
pub async fn authenticate(app: &App, token: &str) -> Result<Caller> {
    #[derive(sqlx::FromRow)]
    struct Held {
        user_id: i32,
        email: String,
        role: Role,
        scopes: Vec<Scope>,
        secret: Vec<u8>,
        revoked: bool,
        deactivated: bool,
        #[sqlx(flatten)]
        token: TokenInUse,
        #[sqlx(flatten)]
        organisation: Organisation,
    }

    let refuse = |why: &str| Error::Unauthenticated(format!("{why}; sign in again or ask for a new one"));
    let foreign = || refuse("the token is not one that this server issued");
    // Read unverified only to find the key that verifies it.
    let claims: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| foreign())?;
    let held: Option<Held> = sqlx::query_as(
        "select t.id, t.kind, t.created_at, t.expires_at, t.scopes, t.revoked_at is not null as revoked,
                t.user_id, u.email, u.role, u.deactivated_at is not null as deactivated,
                k.secret, k.id < (select max(id) from signing_keys) as key_is_old, o.*
         from tokens t
         join users u on u.id = t.user_id
         join signing_keys k on k.id = t.key_id
         cross join organisation o
         where t.id = $1",
    )
    .bind(claims.jti)
    .fetch_optional(&app.database.main)
    .await?;
    let mut held = held.ok_or_else(foreign)?;
    let mut validation = Validation::new(Algorithm::HS256);
    // The row's expiry is checked below: it can be brought forward.
    validation.validate_exp = false;
    DecodingKey::from_secret(&held.secret)
        .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation))
        .map_err(|_| foreign())?;
    if held.deactivated {
        return Err(Error::Unauthenticated("the token's user has been deactivated".into()));
    }
    if held.revoked {
        return Err(refuse("the token has been revoked"));
    }
    if held.token.expires_at <= Timestamp::now() {
        return Err(refuse("the token has expired"));
    }
    app.throttle.count_request(held.token.id)?;
    held.scopes.retain(|scope| scope.least_role() <= held.role);
    let Held { user_id, email, scopes, token, organisation, .. } = held;
    Ok(Caller { user_id, email, scopes, token: Some(token), organisation })
}

/// Unexpired tokens, newest first: everyone's for an admin, else the caller's own.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<Token>> {
    let tokens = sqlx::query_as(
        "select t.*, u.email as user from tokens t join users u on u.id = t.user_id
         where ($1 or t.user_id = $2) and t.expires_at > now()
         order by t.created_at desc, t.id",
    );
    Ok(tokens.bind(caller.may(Scope::Manage)).bind(caller.user_id).fetch_all(&app.database.main).await?)
}

/// An admin may revoke any token, and anyone their own.
pub async fn revoke(app: &App, caller: &Caller, id: Uuid) -> Result<()> {
    let mut transaction = app.database.main.begin().await?;
    let revoked = sqlx::query(
        "update tokens set revoked_at = coalesce(revoked_at, $4) where id = $1 and ($2 or user_id = $3)",
    )
    .bind(id)
    .bind(caller.may(Scope::Manage))
    .bind(caller.user_id)
    .bind(Timestamp::now().to_sqlx())
    .execute(&mut *transaction)
    .await?;
    if revoked.rows_affected() == 0 {
        return Err(Error::NotFound(format!("there is no token {id}")));
    }
    audit::record(&mut transaction, caller, "token.revoke", json!({ "id": id })).await?;
    Ok(transaction.commit().await?)
}

/// Signs with a new key from now on. Older tokens hold until they expire, unless `revoke_old`.
pub async fn rotate_key(app: &App, admin: &Admin, revoke_old: bool) -> Result<()> {
    let mut transaction = app.database.main.begin().await?;
    let (key_id, _) = add_key(&mut transaction).await?;
    sqlx::query("update tokens set revoked_at = coalesce(revoked_at, $3) where $1 and key_id < $2")
        .bind(revoke_old)
        .bind(key_id)
        .bind(Timestamp::now().to_sqlx())
        .execute(&mut *transaction)
        .await?;
    audit::record(&mut transaction, admin, "key.rotate", json!({ "revoke_old": revoke_old })).await?;
    Ok(transaction.commit().await?)
}

async fn newest_key(transaction: &mut PgConnection) -> Result<(i32, Vec<u8>)> {
    let newest = sqlx::query_as("select id, secret from signing_keys order by id desc limit 1");
    match newest.fetch_optional(&mut *transaction).await? {
        Some(key) => Ok(key),
        None => add_key(transaction).await,
    }
}

async fn add_key(transaction: &mut PgConnection) -> Result<(i32, Vec<u8>)> {
    let mut secret = [0; 64];
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let insert = sqlx::query_as("insert into signing_keys (secret) values ($1) returning id, secret");
    Ok(insert.bind(secret).fetch_one(transaction).await?)
}
