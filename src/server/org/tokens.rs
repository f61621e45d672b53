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

use super::users::UserKind;
use super::{Admin, Caller, Organisation, Scope, audit};
use crate::protocol::account::{IssuedToken, Role};
use crate::server::database::Nullable;
use crate::server::{App, Error, Result, secret};

pub use super::minting::{Grant, TokenRequest, create, grant};

pub const DEVICE_SCOPES: [Scope; 2] = [Scope::Upload, Scope::ReadOwn];
pub const DEVICE_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
/// Tokens that still hold, for one user.
const TOKENS_PER_USER: i64 = 1_000;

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
    pub expires_at: Timestamp,
    /// A newer signing key exists.
    pub key_is_old: bool,
    pub user_role: Role,
    pub user_kind: UserKind,
    ancestors: Vec<Uuid>,
    /// When the first of its ancestors expires.
    #[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]
    ceiling: Option<Timestamp>,
}

impl TokenInUse {
    /// A device's token is due after a third of its life, or once there is a newer key.
    pub fn is_due_for_renewal(&self) -> bool {
        let is_aged = Timestamp::now().duration_until(self.expires_at) < DEVICE_LIFETIME * 2 / 3;
        let can_last_longer = self.ceiling.is_none_or(|ceiling| self.expires_at < ceiling);
        self.kind == TokenKind::Device && (self.key_is_old || is_aged && can_last_longer)
    }

    /// The ancestors of a token made with this one. A session is none: signing out ends nothing else.
    pub fn lineage(&self) -> Result<Vec<Uuid>> {
        match self.kind {
            TokenKind::Api => Ok([&self.ancestors[..], &[self.id]].concat()),
            TokenKind::Browser => Ok(self.ancestors.clone()),
            TokenKind::Device => Err(Error::Forbidden(
                "a device's token cannot make other tokens or sessions; sign in with a browser".into(),
            )),
        }
    }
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

/// A signing key's id and secret.
type Key = (i32, Vec<u8>);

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
    Ok(issue_under(transaction, new, &[]).await?.1)
}

/// As [`issue`], for a token that ends with any of `ancestors`. Also returns its id.
pub async fn issue_under(
    transaction: &mut PgConnection,
    new: NewToken,
    ancestors: &[Uuid],
) -> Result<(Uuid, IssuedToken)> {
    make_room(transaction, new.user_id).await?;
    let key = newest_key(transaction).await?;
    let id = Uuid::new_v4();
    let ends = sqlx::query_scalar("select least($1, min(expires_at)) from tokens where id = any($2)");
    let ends: jiff_sqlx::Timestamp =
        ends.bind(after(new.lifetime)?.to_sqlx()).bind(ancestors).fetch_one(&mut *transaction).await?;
    let inserted = sqlx::query(
        "insert into tokens (id, user_id, key_id, kind, name, scopes, ancestors, expires_at)
         select $1, id, $3, $4, $5, $6, $7, $8 from users where id = $2 and deactivated_at is null",
    )
    .bind(id)
    .bind(new.user_id)
    .bind(key.0)
    .bind(new.kind)
    .bind(&new.name)
    .bind(&new.scopes)
    .bind(ancestors)
    .bind(ends)
    .execute(transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        return Err(Error::Conflict("that user is deactivated; an admin can reactivate them".into()));
    }
    Ok((id, sign(&key, id, new.user_id, &new.scopes, ends.to_jiff())?))
}

/// Drops the user's expired tokens, and refuses one more past the limit.
async fn make_room(transaction: &mut PgConnection, user_id: i32) -> Result<()> {
    // A day late, so that whoever still sends one hears that it expired.
    sqlx::query("delete from tokens where user_id = $1 and expires_at < $2")
        .bind(user_id)
        .bind(after(SignedDuration::from_hours(-24))?.to_sqlx())
        .execute(&mut *transaction)
        .await?;
    let held = sqlx::query_scalar(
        "select count(*) from tokens where user_id = $1 and revoked_at is null and expires_at > now()",
    );
    let held: i64 = held.bind(user_id).fetch_one(transaction).await?;
    if held >= TOKENS_PER_USER {
        return Err(Error::Conflict(format!(
            "that user has the limit of {TOKENS_PER_USER} tokens; revoke some"
        )));
    }
    Ok(())
}

/// For a program that makes tokens at every start, and would in time reach the limit.
pub async fn keep_newest(transaction: &mut PgConnection, user_id: i32, name: &str, count: i64) -> Result<()> {
    let older = sqlx::query(
        "delete from tokens where id in (
             select id from tokens where user_id = $1 and name = $2 order by created_at desc offset $3)",
    );
    older.bind(user_id).bind(name).bind(count).execute(transaction).await?;
    Ok(())
}

/// In whole seconds, as a JWT holds it.
fn after(lifetime: SignedDuration) -> Result<Timestamp> {
    Ok(Timestamp::from_second(Timestamp::now().as_second() + lifetime.as_secs()).context("no such time")?)
}

fn sign(key: &Key, id: Uuid, user_id: i32, scopes: &[Scope], expires_at: Timestamp) -> Result<IssuedToken> {
    let claims = Claims {
        jti: id,
        sub: user_id.to_string(),
        scope: Vec::from_iter(scopes.iter().map(Scope::to_string)).join(" "),
        iat: Timestamp::now().as_second(),
        exp: expires_at.as_second(),
    };
    let mut header = Header::new(Algorithm::HS256);
    header.kid = Some(key.0.to_string());
    let token = EncodingKey::from_secret(&key.1)
        .and_then(|key| jsonwebtoken::encode(&header, &claims, &key))
        .context("cannot sign a token")?;
    Ok(IssuedToken { token, expires_at })
}

/// Signs a device's token again, for a full lifetime. What it sent holds until its own expiry,
/// so a lost answer costs nothing, and both share one id, so revoking either stops both.
pub async fn renew(app: &App, caller: &Caller) -> Result<IssuedToken> {
    let token = caller.token.as_ref().filter(|token| token.kind == TokenKind::Device).ok_or_else(|| {
        Error::Forbidden("only a token from `tollbook login` renews; ask for a new one instead".into())
    })?;
    let expires_at = after(DEVICE_LIFETIME)?.min(token.ceiling.unwrap_or(Timestamp::MAX));
    let mut transaction = app.database.begin_shared().await?;
    sqlx::query("update tokens set expires_at = greatest(expires_at, $2) where id = $1")
        .bind(token.id)
        .bind(expires_at.to_sqlx())
        .execute(&mut *transaction)
        .await?;
    let key = newest_key(&mut transaction).await?;
    transaction.commit().await?;
    sign(&key, token.id, caller.user_id, &caller.scopes, expires_at)
}

/// Nothing is cached, so a revocation or a change of role holds at once on every server.
pub async fn authenticate(app: &App, token: &str) -> Result<Caller> {
    #[derive(sqlx::FromRow)]
    struct Held {
        user_id: i32,
        email: String,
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
    let key_id = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid?.parse::<i32>().ok());
    let held: Option<Held> = sqlx::query_as(
        "select t.id, t.kind, t.expires_at, t.scopes, t.ancestors, a.ceiling,
                coalesce(t.revoked_at, a.revoked_at) is not null as revoked,
                t.user_id, u.email, u.role as user_role, u.kind as user_kind,
                u.deactivated_at is not null as deactivated,
                k.secret, k.id < (select max(id) from signing_keys) as key_is_old, o.*
         from tokens t
         join users u on u.id = t.user_id
         join signing_keys k on k.id = $2 and k.id >= t.key_id
         cross join lateral (
             select min(expires_at) as ceiling, min(revoked_at) as revoked_at from tokens where id = any(t.ancestors)
         ) a
         cross join organisation o
         where t.id = $1",
    )
    .bind(claims.jti)
    .bind(key_id)
    .fetch_optional(&app.database.main)
    .await?;
    let mut held = held.ok_or_else(foreign)?;
    let mut validation = Validation::new(Algorithm::HS256);
    // Checked below, together with the row's expiry.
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
    let signed_until = Timestamp::from_second(claims.exp).map_err(|_| foreign())?;
    held.token.expires_at =
        held.token.expires_at.min(signed_until).min(held.token.ceiling.unwrap_or(signed_until));
    if held.token.expires_at <= Timestamp::now() {
        return Err(refuse("the token has expired"));
    }
    app.throttle.count_request(held.token.id)?;
    held.scopes.retain(|scope| scope.least_role() <= held.token.user_role);
    let Held { user_id, email, scopes, token, organisation, .. } = held;
    Ok(Caller { user_id, email, scopes, token: Some(token), organisation })
}

/// The tokens that a caller may see and revoke, as a condition on `tokens t`, with [`Oversight`] bound first.
macro_rules! overseen {
    () => {
        "($1 or t.user_id = $2 or t.id = $3 or $3 = any(t.ancestors))"
    };
}

/// Whether the caller oversees all tokens, else whose, else which one along with those made with it.
struct Oversight(bool, Option<i32>, Option<Uuid>);

impl Oversight {
    fn of(caller: &Caller) -> Self {
        let token = caller.token.as_ref();
        // A narrowed token, such as one given to an agent, must not end its user's wider ones.
        let is_whole = |token: &&TokenInUse| {
            token.kind != TokenKind::Device
                && Scope::of(token.user_role).into_iter().all(|scope| caller.may(scope))
        };
        Self(
            caller.may(Scope::Manage),
            token.filter(is_whole).map(|_| caller.user_id),
            token.map(|token| token.id),
        )
    }
}

/// Unexpired tokens, newest first: everyone's for an admin, else the caller's own.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<Token>> {
    let Oversight(all, user_id, id) = Oversight::of(caller);
    let tokens = sqlx::query_as(concat!(
        "select t.*, u.email as user from tokens t join users u on u.id = t.user_id where ",
        overseen!(),
        " and t.expires_at > now() order by t.created_at desc, t.id",
    ));
    Ok(tokens.bind(all).bind(user_id).bind(id).fetch_all(&app.database.main).await?)
}

/// An admin may revoke any token, and anyone their own. Those made with it end too.
pub async fn revoke(app: &App, caller: &Caller, id: Uuid) -> Result<()> {
    let Oversight(all, user_id, own_id) = Oversight::of(caller);
    let mut transaction = app.database.begin_shared().await?;
    let owner = sqlx::query_as(concat!(
        "select u.id, u.email from tokens t join users u on u.id = t.user_id where t.id = $4 and ",
        overseen!(),
    ));
    let owner = owner.bind(all).bind(user_id).bind(own_id).bind(id).fetch_optional(&mut *transaction).await?;
    let (owner_id, owner): (i32, String) =
        owner.ok_or_else(|| Error::NotFound(format!("there is no token {id}")))?;
    sqlx::query(
        "update tokens set revoked_at = $3 where user_id = $1 and (id = $2 or $2 = any(ancestors)) and revoked_at is null",
    )
    .bind(owner_id)
    .bind(id)
    .bind(Timestamp::now().to_sqlx())
    .execute(&mut *transaction)
    .await?;
    audit::record(&mut transaction, caller, "token.revoke", json!({ "user": owner, "id": id })).await?;
    Ok(transaction.commit().await?)
}

/// Signs with a new key from now on. Older tokens hold until they expire, unless `revoke_old`.
pub async fn rotate_key(app: &App, admin: &Admin, revoke_old: bool) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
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

async fn newest_key(transaction: &mut PgConnection) -> Result<Key> {
    let newest = sqlx::query_as("select id, secret from signing_keys order by id desc limit 1");
    match newest.fetch_optional(&mut *transaction).await? {
        Some(key) => Ok(key),
        None => add_key(transaction).await,
    }
}

async fn add_key(transaction: &mut PgConnection) -> Result<Key> {
    let insert = sqlx::query_as("insert into signing_keys (secret) values ($1) returning id, secret");
    Ok(insert.bind(secret::random::<64>()?).fetch_one(transaction).await?)
}
