//! People and service accounts.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

use super::{Admin, Caller, Reach, audit, erasure, organisation, text};
use crate::protocol::account::Role;
use crate::protocol::limits::NAME_BYTES;
use crate::server::database::Nullable;
use crate::server::{App, Error, Result};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, sqlx::Type, ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum UserKind {
    #[default]
    Person,
    /// For CI and scheduled runs. It has tokens, and cannot sign in with a browser.
    Service,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct User {
    #[serde(skip)]
    pub id: i32,
    pub email: String,
    pub name: Option<String>,
    pub role: Role,
    pub kind: UserKind,
    /// The team they are in today.
    pub team: Option<String>,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub created_at: Timestamp,
    #[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]
    pub deactivated_at: Option<Timestamp>,
    /// Their name and address have been removed for good.
    pub erased: bool,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    /// A service account's need not receive mail.
    pub email: String,
    pub name: Option<String>,
    /// Default: `member`.
    pub role: Option<Role>,
    /// Default: `person`.
    pub kind: Option<UserKind>,
}

/// Absent fields stay as they are.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    /// A new address. Their usage, teams and tokens follow it.
    pub email: Option<String>,
    /// Empty removes it.
    pub name: Option<String>,
    pub role: Option<Role>,
    pub kind: Option<UserKind>,
}

/// An address as it is stored: trimmed and in lower case.
pub fn normal_email(text: &str) -> Result<String> {
    let email = text.trim().to_lowercase();
    let shaped = email
        .split_once('@')
        .is_some_and(|(name, host)| !name.is_empty() && !host.is_empty() && !host.contains('@'));
    // Also the invisible characters that come along when an address is copied from a page.
    let is_foreign = |character: char| match character.is_ascii() {
        true => !character.is_ascii_graphic() || "<>()[],;:\"\\/".contains(character),
        false => !character.is_alphanumeric(),
    };
    if shaped && !email.contains(is_foreign) && email.len() <= NAME_BYTES {
        return Ok(email);
    }
    let shown = &text[..text.floor_char_boundary(NAME_BYTES)];
    Err(Error::Invalid(format!("`{}` is not an email address", shown.escape_debug())))
}

/// An address that a user may be given.
fn usable_email(text: &str) -> Result<String> {
    let email = normal_email(text)?;
    match email.ends_with(erasure::NAMELESS_HOST) {
        true => {
            Err(Error::Invalid(format!("addresses at {} stand for erased people", erasure::NAMELESS_HOST)))
        }
        false => Ok(email),
    }
}

fn missing(email: &str) -> Error {
    Error::NotFound(format!("there is no user {}", email.trim()))
}

fn taken(email: &str) -> Error {
    Error::Conflict(format!("there is already a user {email}"))
}

pub async fn id_of(database: impl PgExecutor<'_>, email: &str) -> Result<i32> {
    let email = normal_email(email)?;
    let id =
        sqlx::query_scalar("select id from users where email = $1").bind(&email).fetch_optional(database);
    id.await?.ok_or_else(|| missing(&email))
}

macro_rules! select_users {
    ($rest:literal) => {
        concat!(
            "select u.*, u.erased_at is not null as erased, t.name as team
             from users u
             left join memberships m on m.user_id = u.id and m.starts_at <= now() and now() < m.ends_at
             left join teams t on t.id = m.team_id ",
            $rest
        )
    };
}

pub(in crate::server) async fn find(connection: &mut PgConnection, email: &str) -> Result<Option<User>> {
    let user = sqlx::query_as(select_users!("where u.email = $1")).bind(normal_email(email)?);
    Ok(user.fetch_optional(connection).await?)
}

pub(in crate::server) async fn load(connection: &mut PgConnection, email: &str) -> Result<User> {
    find(connection, email).await?.ok_or_else(|| missing(email))
}

/// The users within the caller's reach, by address. A lead's are those in their team today.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<User>> {
    let reach = caller.reach()?;
    let users = sqlx::query_as(select_users!(
        "where $1 or u.id = $3 or $2 and m.team_id in (
             select team_id from memberships where user_id = $3 and starts_at <= now() and now() < ends_at
         )
         order by u.email"
    ));
    let users = users.bind(reach == Reach::Everyone).bind(reach == Reach::Team).bind(caller.user_id);
    Ok(users.fetch_all(&app.database.main).await?)
}

pub async fn get(app: &App, caller: &Caller, email: &str) -> Result<User> {
    let email = normal_email(email)?;
    list(app, caller).await?.into_iter().find(|user| user.email == email).ok_or_else(|| missing(&email))
}

pub async fn create(app: &App, admin: &Admin, new: NewUser) -> Result<User> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let user = insert(&mut transaction, admin, new).await?;
    transaction.commit().await?;
    Ok(user)
}

pub(in crate::server) async fn insert(
    transaction: &mut PgConnection,
    actor: &Caller,
    new: NewUser,
) -> Result<User> {
    let email = usable_email(&new.email)?;
    let name = text::optional_name("name", new.name.as_deref())?;
    let (role, kind) = (new.role.unwrap_or(Role::Member), new.kind.unwrap_or_default());
    let inserted = sqlx::query_as(
        "insert into users (email, name, role, kind) values ($1, $2, $3, $4) on conflict do nothing
         returning *, false as erased, null::text as team",
    );
    let inserted = inserted.bind(&email).bind(&name).bind(role).bind(kind).fetch_optional(&mut *transaction);
    let user = inserted.await?.ok_or_else(|| taken(&email))?;
    let detail = json!({ "user": email, "name": name, "role": role, "kind": kind });
    audit::record(transaction, actor, "user.create", detail).await?;
    Ok(user)
}

/// Creates the user if new, and raises their role to `role` if it is lower. Returns their id.
pub async fn ensure(transaction: &mut PgConnection, admin: &Admin, email: &str, role: Role) -> Result<i32> {
    organisation::lock(transaction).await?;
    let Some(user) = find(transaction, email).await? else {
        let new = NewUser { email: email.into(), role: Some(role), ..NewUser::default() };
        return Ok(insert(transaction, admin, new).await?.id);
    };
    if user.role < role {
        update(transaction, admin, &user, UserChange { role: Some(role), ..UserChange::default() }).await?;
    }
    Ok(user.id)
}

pub async fn change(app: &App, admin: &Admin, email: &str, change: UserChange) -> Result<User> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let before = load(&mut transaction, email).await?;
    let after = update(&mut transaction, admin, &before, change).await?;
    keep_an_admin(&mut transaction, &before).await?;
    transaction.commit().await?;
    Ok(after)
}

/// Follow it with [`keep_an_admin`] if it may lower a role.
pub(in crate::server) async fn update(
    transaction: &mut PgConnection,
    actor: &Caller,
    before: &User,
    change: UserChange,
) -> Result<User> {
    refuse_erased(before)?;
    let mut after = before.clone();
    after.email = usable_email(change.email.as_deref().unwrap_or(&before.email))?;
    after.name = text::optional_name("name", change.name.as_deref().or(before.name.as_deref()))?;
    after.role = change.role.unwrap_or(before.role);
    after.kind = change.kind.unwrap_or(before.kind);
    let mut detail = serde_json::Map::new();
    if after.email != before.email {
        if find(transaction, &after.email).await?.is_some() {
            return Err(taken(&after.email));
        }
        erasure::replace_in_audit_log(transaction, &before.email, &after.email).await?;
        detail.insert(erasure::FORMER_EMAIL.into(), json!(before.email));
    }
    detail.extend((after.name != before.name).then(|| ("name".into(), json!(after.name))));
    detail.extend((after.role != before.role).then(|| ("role".into(), json!(after.role))));
    detail.extend((after.kind != before.kind).then(|| ("kind".into(), json!(after.kind))));
    if detail.is_empty() {
        return Ok(after);
    }
    sqlx::query("update users set email = $2, name = $3, role = $4, kind = $5 where id = $1")
        .bind(after.id)
        .bind(&after.email)
        .bind(&after.name)
        .bind(after.role)
        .bind(after.kind)
        .execute(&mut *transaction)
        .await?;
    if after.kind == UserKind::Service {
        close_ways_in(transaction, after.id, false).await?;
    }
    detail.insert("user".into(), json!(after.email));
    audit::record(transaction, actor, "user.update", detail).await?;
    Ok(after)
}

/// Stops their tokens for good, at once and on every server. Their spend and their teams stay.
pub async fn deactivate(app: &App, admin: &Admin, email: &str) -> Result<User> {
    set_active(app, admin, email, false).await
}

/// Lets them sign in again. Their earlier tokens stay revoked.
pub async fn reactivate(app: &App, admin: &Admin, email: &str) -> Result<User> {
    set_active(app, admin, email, true).await
}

async fn set_active(app: &App, admin: &Admin, email: &str, active: bool) -> Result<User> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let before = load(&mut transaction, email).await?;
    switch(&mut transaction, admin, &before, active).await?;
    keep_an_admin(&mut transaction, &before).await?;
    let after = load(&mut transaction, email).await?;
    transaction.commit().await?;
    Ok(after)
}

pub(super) async fn switch(
    transaction: &mut PgConnection,
    actor: &Caller,
    user: &User,
    active: bool,
) -> Result<()> {
    if user.deactivated_at.is_none() == active {
        return Ok(());
    }
    refuse_erased(user)?;
    sqlx::query("update users set deactivated_at = $2 where id = $1")
        .bind(user.id)
        .bind((!active).then(|| Timestamp::now().to_sqlx()))
        .execute(&mut *transaction)
        .await?;
    // Also on the way back, for a token that was issued while they were being deactivated.
    close_ways_in(transaction, user.id, true).await?;
    let action = if active { "user.reactivate" } else { "user.deactivate" };
    audit::record(transaction, actor, action, json!({ "user": user.email })).await
}

/// Ends the user's sessions, invitation and approvals, and with `all_tokens` their other tokens too.
async fn close_ways_in(transaction: &mut PgConnection, user_id: i32, all_tokens: bool) -> Result<()> {
    sqlx::query("update tokens set revoked_at = $3 where user_id = $1 and ($2 or kind = 'browser') and revoked_at is null")
        .bind(user_id)
        .bind(all_tokens)
        .bind(Timestamp::now().to_sqlx())
        .execute(&mut *transaction)
        .await?;
    for delete in ["delete from invitations where user_id = $1", "delete from logins where user_id = $1"] {
        sqlx::query(delete).bind(user_id).execute(&mut *transaction).await?;
    }
    Ok(())
}

fn refuse_erased(user: &User) -> Result<()> {
    match user.erased {
        true => Err(Error::Conflict("that person has been erased, which cannot be undone".into())),
        false => Ok(()),
    }
}

/// Call it after changing the user who was `before`. A service cannot stand in for the last person.
pub(super) async fn keep_an_admin(transaction: &mut PgConnection, before: &User) -> Result<()> {
    if before.role != Role::Admin || before.deactivated_at.is_some() {
        return Ok(());
    }
    let remains = sqlx::query_scalar(
        "select exists (select from users where role = 'admin' and deactivated_at is null and kind in ('person', $1))",
    );
    match remains.bind(before.kind).fetch_one(transaction).await? {
        true => Ok(()),
        false => Err(Error::Conflict(format!(
            "{} is the last admin; make someone else an admin first",
            before.email
        ))),
    }
}
