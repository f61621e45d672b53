//! The record of who changed what.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;
use utoipa::{IntoParams, ToSchema};

use super::{Admin, Caller, users};
use crate::server::ledger::query::Filter;
use crate::server::paging::{Count, List, Paging};
use crate::server::{App, Result};

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub at: Timestamp,
    /// Who did it. Null for the server itself: its command line, or a sign-in that adds or moves someone.
    pub actor: Option<String>,
    /// A kind of thing and what was done to it, such as `membership.create`.
    pub action: String,
    /// What changed. The person concerned, if any, is under `user`.
    #[schema(value_type = Object)]
    pub detail: Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    /// A whole action, or the part before its point: `user.erase` or `user`.
    pub action: Option<String>,
    /// The address of who did it.
    pub actor: Option<String>,
    /// The address of the person concerned.
    pub user: Option<String>,
    /// An RFC 3339 instant, or a date in the organisation's zone.
    pub starting_at: Option<String>,
    /// Like `starting_at`, and exclusive.
    pub ending_at: Option<String>,
}

/// Call it in the transaction that makes the change. `action` reads like `price.create`; `detail` holds no secret.
pub async fn record(
    transaction: &mut PgConnection,
    actor: &Caller,
    action: &str,
    detail: impl Serialize + Send + Sync,
) -> Result<()> {
    insert(transaction, actor, action, detail).await.map(drop)
}

/// As [`record`], and returns the entry's id.
pub(super) async fn insert(
    transaction: &mut PgConnection,
    actor: &Caller,
    action: &str,
    detail: impl Serialize + Send + Sync,
) -> Result<i64> {
    let entry = sqlx::query_scalar(
        "insert into audit_log (actor_id, action, detail) values (nullif($1, 0), $2, $3) returning id",
    );
    Ok(entry.bind(actor.user_id).bind(action).bind(Json(detail)).fetch_one(transaction).await?)
}

macro_rules! select_entries {
    ($columns:literal, $rest:literal) => {
        concat!(
            "select ",
            $columns,
            " from audit_log a left join users u on u.id = a.actor_id
             where ($1::text is null or $1 in (a.action, split_part(a.action, '.', 1)))
               and ($2::text is null or u.email = $2)
               and ($3::text is null or $3 in (a.detail ->> 'user', a.detail ->> 'to_user'))
               and a.at >= $4 and a.at < $5 ",
            $rest
        )
    };
}

/// Newest first.
pub async fn list(
    app: &App,
    admin: &Admin,
    filter: &AuditFilter,
    paging: &Paging,
) -> Result<List<AuditEntry>> {
    let window = paging.window()?;
    let (starting_at, ending_at) = (filter.starting_at.clone(), filter.ending_at.clone());
    let period =
        Filter { starting_at, ending_at, ..Filter::default() }.period(&admin.organisation.zone()?)?;
    let actor = filter.actor.as_deref().map(users::normal_email).transpose()?;
    let user = filter.user.as_deref().map(users::normal_email).transpose()?;
    let matching = |sql| {
        let query = sqlx::query(sql).bind(&filter.action).bind(&actor).bind(&user);
        query.bind(period.start.to_sqlx()).bind(period.end.to_sqlx())
    };
    let count = matching(select_entries!("count(*)", "")).fetch_one(&app.database.queries).await?;
    let count = sqlx::Row::get(&count, 0);
    let entries = matching(select_entries!("a.*, u.email as actor", "order by a.id desc offset $6 limit $7"))
        .bind(window.offset)
        .bind(window.limit)
        .try_map(|row| sqlx::FromRow::from_row(&row))
        .fetch_all(&app.database.queries)
        .await?;
    Ok(window.page(entries, count, Count { count }))
}
