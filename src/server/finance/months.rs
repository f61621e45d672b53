//! Closing a month, after which its requests keep their prices and its cost report its figures.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde::Serialize;
use serde_json::json;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::restatements::{self, Extent};
use super::{Month, PriceChange, costs};
use crate::server::ledger::{self, Change, Selection};
use crate::server::org::{Admin, Caller};
use crate::server::paging::{List, Paging};
use crate::server::{App, Error, Result};

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct ClosedMonth {
    pub month: Month,
    pub closed_at: Timestamp,
}

/// Newest first.
pub async fn list(app: &App, caller: &Caller, paging: &Paging) -> Result<List<ClosedMonth>> {
    caller.reach()?;
    let rows = sqlx::query_as::<_, (jiff_sqlx::Date, jiff_sqlx::Timestamp)>(
        "select month, closed_at from closed_months order by month desc",
    );
    let rows = rows.fetch_all(&app.database.main).await?.into_iter();
    paging.list(
        rows.map(|(day, at)| ClosedMonth { month: Month::of(day.into()), closed_at: at.into() }).collect(),
    )
}

/// Closing it again changes nothing, and finishes a close that was interrupted.
pub async fn close(app: &App, admin: &Admin, month: Month) -> Result<ClosedMonth> {
    if month >= Month::at(Timestamp::now(), &admin.organisation.zone()?) {
        return Err(Error::Conflict(format!("{month} has not ended, so it cannot be closed yet")));
    }
    stop_pricing(app, admin, month).await?;
    await_pushes(app).await?;
    let figures = costs::closing_figures(app, admin, month).await?;
    let keeping = sqlx::query_scalar::<_, jiff_sqlx::Timestamp>(
        "update closed_months set figures = coalesce(figures, $2) where month = $1 returning closed_at",
    );
    let mut transaction = app.database.begin_shared().await?;
    let keeping = keeping.bind(month.first_day().to_sqlx()).bind(Json(figures));
    let closed_at = keeping.fetch_optional(&mut *transaction).await?;
    let closed_at = closed_at.ok_or_else(|| Error::Conflict(format!("{month} was reopened meanwhile")))?;
    transaction.commit().await?;
    Ok(ClosedMonth { month, closed_at: closed_at.into() })
}

/// Its requests are priced under today's terms, and none is late any more.
pub async fn reopen(app: &App, admin: &Admin, month: Month) -> Result<()> {
    let mut change = PriceChange::begin(app, admin, "month", "reopen").await?;
    let reopening =
        sqlx::query("delete from closed_months where month = $1").bind(month.first_day().to_sqlx());
    if reopening.execute(&mut *change.transaction).await?.rows_affected() == 0 {
        return Err(Error::NotFound(format!("{month} is not closed")));
    }
    let (since, until) = (Some(month.first_day()), Some(month.next().first_day()));
    change.restate(None, Extent { since, until, ..Extent::default() }).await?;
    change.commit(json!({ "month": month })).await
}

/// Every earlier change reaches the month first, or it would be frozen half restated.
async fn stop_pricing(app: &App, admin: &Admin, month: Month) -> Result<()> {
    loop {
        restatements::run_pending(app).await?;
        let mut change = PriceChange::begin(app, admin, "month", "close").await?;
        if restatements::any_pending(&mut change.transaction).await? {
            change.transaction.rollback().await?;
            continue;
        }
        let closing = sqlx::query("insert into closed_months (month) values ($1) on conflict do nothing");
        let closed = closing.bind(month.first_day().to_sqlx()).execute(&mut *change.transaction).await?;
        return match closed.rows_affected() {
            0 => Ok(change.transaction.rollback().await?),
            _ => change.commit(json!({ "month": month })).await,
        };
    }
}

/// A push that read the book before the close is on time. It holds its user's lock, which this waits for.
async fn await_pushes(app: &App) -> Result<()> {
    let no_rows = Selection { ending_at: Some(Timestamp::UNIX_EPOCH), ..Selection::default() };
    for user_id in ledger::user_ids(app).await? {
        ledger::rewrite(app, user_id, &no_rows, Change::Reprice).await?;
    }
    Ok(())
}
