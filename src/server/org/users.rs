//! People and service accounts.

use serde_json::json;
use sqlx::{PgConnection, PgExecutor};

use super::{Admin, audit};
use crate::protocol::account::Role;
use crate::protocol::limits::NAME_BYTES;
use crate::server::{Error, Result};

/// An address as it is stored: trimmed and in lower case.
pub fn normal_email(text: &str) -> Result<String> {
    let email = text.trim().to_lowercase();
    let shaped = email.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty());
    let plain = !email.contains(|character: char| character.is_whitespace() || character.is_control());
    if shaped && plain && email.len() <= NAME_BYTES {
        return Ok(email);
    }
    Err(Error::Invalid(format!("`{}` is not an email address", text.escape_debug())))
}

pub async fn id_of(database: impl PgExecutor<'_>, email: &str) -> Result<i32> {
    let email = normal_email(email)?;
    let id =
        sqlx::query_scalar("select id from users where email = $1").bind(&email).fetch_optional(database);
    id.await?.ok_or_else(|| Error::NotFound(format!("there is no user {email}")))
}

/// Creates the user if new, and raises their role to `role` if it is lower. Returns their id.
pub async fn ensure(transaction: &mut PgConnection, admin: &Admin, email: &str, role: Role) -> Result<i32> {
    let email = normal_email(email)?;
    let changed = sqlx::query(
        "insert into users (email, role) values ($1, $2)
         on conflict (email) do update set role = excluded.role
         where array_position($3, users.role) < array_position($3, excluded.role)",
    )
    .bind(&email)
    .bind(role)
    .bind(<Role as strum::IntoEnumIterator>::iter().map(<&str>::from).collect::<Vec<_>>())
    .execute(&mut *transaction)
    .await?;
    if changed.rows_affected() > 0 {
        audit::record(transaction, admin, "user.grant", json!({ "user": email, "role": role })).await?;
    }
    id_of(transaction, &email).await
}
