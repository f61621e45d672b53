//! What each device last said of itself, and how far its rows have arrived.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::PgConnection;

use crate::protocol::Device;
use crate::server::Result;

/// Returns how far the device's rows have arrived. A batch beyond a gap does not move that.
pub async fn record(
    transaction: &mut PgConnection,
    user_id: i32,
    device: &Device,
    now: Timestamp,
) -> Result<u64> {
    let progress = device.progress.unwrap_or_default();
    let [after, through] =
        [progress.after, progress.through].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
    let received: i64 = sqlx::query_scalar(
        "insert into devices as d
             (user_id, id, version, os, first_seen_at, last_seen_at, skipped_sessions, rejected_rows, received_through)
         values ($1, $2, $3, $4, $5, $5, $6, $7, case when $8 = 0 then $9 else 0 end)
         on conflict (user_id, id) do update
         set version = coalesce($3, d.version), os = coalesce($4, d.os), last_seen_at = $5,
             skipped_sessions = $6, rejected_rows = $7,
             received_through = greatest(d.received_through, case when $8 <= d.received_through then $9 end)
         returning received_through",
    )
    .bind(user_id)
    .bind(device.id)
    .bind(&device.version)
    .bind(&device.os)
    .bind(now.to_sqlx())
    .bind(i64::from(device.skipped_sessions))
    .bind(i64::from(device.rejected_rows))
    .bind(after)
    .bind(through)
    .fetch_one(transaction)
    .await?;
    Ok(received as u64)
}
