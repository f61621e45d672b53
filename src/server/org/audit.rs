//! The record of who changed what.

use futures_util::Stream;
use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::types::Json;
use sqlx::{PgConnection, Postgres};
use utoipa::{IntoParams, ToSchema};

use super::{Admin, Caller, users};
use crate::server::ledger::query::{Filter, Period};
use crate::server::paging::{Count, List, MAX_LIMIT, Paging, Window};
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

/// A checked filter.
struct Selection {
    action: Option<String>,
    actor: Option<String>,
    user: Option<String>,
    period: Period,
}

impl Selection {
    fn new(admin: &Admin, filter: &AuditFilter) -> Result<Self> {
        let AuditFilter { action, actor, user, starting_at, ending_at } = filter.clone();
        Ok(Self {
            action,
            actor: actor.as_deref().map(users::normal_email).transpose()?,
            user: user.as_deref().map(users::normal_email).transpose()?,
            period: Filter { starting_at, ending_at, ..Filter::default() }
                .period(&admin.organisation.zone()?)?,
        })
    }

    fn query(&self, sql: &'static str) -> Query<'_, Postgres, PgArguments> {
        let query = sqlx::query(sql).bind(&self.action).bind(&self.actor).bind(&self.user);
        query.bind(self.period.start.to_sqlx()).bind(self.period.end.to_sqlx())
    }

    async fn entries(&self, app: &App, below_id: i64, window: Window) -> Result<Vec<AuditEntry>> {
        let sql =
            select_entries!("a.*, u.email as actor", "and a.id < $6 order by a.id desc offset $7 limit $8");
        let entries = self.query(sql).bind(below_id).bind(window.offset).bind(window.limit);
        Ok(entries.try_map(|row| sqlx::FromRow::from_row(&row)).fetch_all(&app.database.queries).await?)
    }
}

/// Newest first.
pub async fn list(
    app: &App,
    admin: &Admin,
    filter: &AuditFilter,
    paging: &Paging,
) -> Result<List<AuditEntry>> {
    let (window, selection) = (paging.window()?, Selection::new(admin, filter)?);
    let count = selection.query(select_entries!("count(*)", "")).fetch_one(&app.database.queries).await?;
    let count = sqlx::Row::get(&count, 0);
    Ok(window.page(selection.entries(app, i64::MAX, window).await?, count, Count { count }))
}

/// Every entry once, newest first, whatever is recorded meanwhile.
pub fn stream(
    app: &App,
    admin: &Admin,
    filter: &AuditFilter,
) -> Result<impl Stream<Item = Result<AuditEntry>> + use<>> {
    let (app, selection) = (app.clone(), Selection::new(admin, filter)?);
    Ok(async_stream::try_stream! {
        let mut below_id = i64::MAX;
        loop {
            let entries = selection.entries(&app, below_id, Window { offset: 0, limit: MAX_LIMIT.into() }).await?;
            let Some(oldest) = entries.last() else { break };
            below_id = oldest.id;
            for entry in entries {
                yield entry;
            }
        }
    })
}
