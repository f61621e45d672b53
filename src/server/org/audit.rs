//! The record of who changed what.

use serde::Serialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::Caller;
use crate::server::Result;

/// Call it in the transaction that makes the change. `action` reads like `price.create`; `detail` holds no secret.
pub async fn record(
    transaction: &mut PgConnection,
    actor: &Caller,
    action: &str,
    detail: impl Serialize + Send + Sync,
) -> Result<()> {
    sqlx::query("insert into audit_log (actor_id, action, detail) values (nullif($1, 0), $2, $3)")
        .bind(actor.user_id)
        .bind(action)
        .bind(Json(detail))
        .execute(transaction)
        .await?;
    Ok(())
}
