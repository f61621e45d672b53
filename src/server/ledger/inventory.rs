//! The components that each device defines.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::dictionary::Dictionary;
use super::row::device_key;
use crate::protocol::{Inventory, Scope};
use crate::server::Result;
use crate::server::database::unnested;

/// Makes `inventory` the device's, unless it already has a newer one. What it lacks is marked removed.
pub async fn replace(
    transaction: &mut PgConnection,
    user_id: i32,
    device: Uuid,
    inventory: &Inventory,
    dictionary: &Dictionary,
    now: Timestamp,
) -> Result<()> {
    let newer = sqlx::query(
        "update devices set inventory_at = $3
         where user_id = $1 and id = $2 and (inventory_at is null or inventory_at <= $3)",
    );
    let newer = newer.bind(user_id).bind(device).bind(inventory.scanned_at.to_sqlx());
    if newer.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(());
    }
    sqlx::query(
        "update definitions set removed_at = $3 where user_id = $1 and device = $2 and removed_at is null",
    )
    .bind(user_id)
    .bind(device_key(device))
    .bind(now.to_sqlx())
    .execute(&mut *transaction)
    .await?;
    let definitions = BTreeSet::from_iter(&inventory.definitions);
    let each = || definitions.iter();
    sqlx::query(AssertSqlSafe(format!(
        "insert into definitions
             (user_id, device, first_seen_at, name_id, project_id, kind, harness, in_project, hash, model)
         select $1, $2, $3, {}
         on conflict (user_id, device, name_id, project_id, kind, harness, in_project, hash, model)
         do update set removed_at = null",
        unnested(4..11),
    )))
    .bind(user_id)
    .bind(device_key(device))
    .bind(now.to_sqlx())
    .bind(Vec::from_iter(each().map(|definition| dictionary.id(Some(&definition.name)))))
    .bind(Vec::from_iter(each().map(|definition| dictionary.id(definition.project.as_deref()))))
    .bind(Vec::from_iter(each().map(|definition| definition.kind as i16)))
    .bind(Vec::from_iter(each().map(|definition| definition.harness as i16)))
    .bind(Vec::from_iter(each().map(|definition| definition.scope == Scope::Project)))
    .bind(Vec::from_iter(each().map(|definition| definition.hash.as_deref().unwrap_or_default())))
    .bind(Vec::from_iter(each().map(|definition| definition.model.as_deref().unwrap_or_default())))
    .execute(transaction)
    .await?;
    Ok(())
}
