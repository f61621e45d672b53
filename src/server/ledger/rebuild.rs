//! Sums the ledger afresh, a user at a time, to check or to replace their rollups.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection};

use super::account::{self, Terms};
use super::rollups::{Rollups, TABLES};
use super::row::{COLUMNS, Row};
use crate::server::database::retrying_deadlocks;
use crate::server::org::Organisation;
use crate::server::{App, Result};

/// Every user, and so everyone who has usage or is about to.
pub async fn user_ids(app: &App) -> Result<Vec<i32>> {
    Ok(sqlx::query_scalar("select id from users order by id").fetch_all(&app.database.main).await?)
}

/// How many of the user's rollup rows differ from the ledger.
pub async fn check(app: &App, user_id: i32) -> Result<usize> {
    let mut transaction = app.database.main.begin().await?;
    let terms = account::lock(app, &mut transaction, &[user_id]).await?;
    let differences =
        sum_ledger(&mut transaction, user_id, &terms).await?.differences(&mut transaction).await?;
    transaction.commit().await?;
    Ok(differences)
}

pub async fn rebuild(app: &App, user_id: i32) -> Result<()> {
    retrying_deadlocks(|| replace_rollups(app, user_id)).await
}

async fn replace_rollups(app: &App, user_id: i32) -> Result<()> {
    let mut transaction = app.database.main.begin().await?;
    let terms = account::lock(app, &mut transaction, &[user_id]).await?;
    for table in TABLES {
        let delete = sqlx::query(AssertSqlSafe(format!("delete from {table} where user_id = $1")));
        delete.bind(user_id).execute(&mut *transaction).await?;
    }
    sum_ledger(&mut transaction, user_id, &terms).await?.apply(&mut transaction).await?;
    Ok(transaction.commit().await?)
}

async fn sum_ledger(transaction: &mut PgConnection, user_id: i32, terms: &Terms) -> Result<Rollups> {
    let mut rollups = Rollups::new(user_id, terms.zone.clone());
    let sql = AssertSqlSafe(format!("select {} from requests u where user_id = $1 order by at", *COLUMNS));
    let mut rows = sqlx::query_as::<_, Row>(sql).persistent(false).bind(user_id).fetch(transaction);
    while let Some(row) = rows.try_next().await? {
        rollups.add(&row);
    }
    Ok(rollups)
}

/// After a change of the organisation's zone, rebuilds every user's days. Until then queries read quarters.
pub async fn follow_timezone(app: &App) -> Result<()> {
    let organisation = Organisation::load(&app.database.main).await?;
    if organisation.days_ready {
        return Ok(());
    }
    for user_id in user_ids(app).await? {
        rebuild(app, user_id).await?;
    }
    // A zone changed again meanwhile, even back to this one, has moved `price_version` too.
    let ready =
        sqlx::query("update organisation set days_ready = true where timezone = $1 and price_version = $2")
            .bind(&organisation.timezone)
            .bind(organisation.price_version);
    app.database.write_shared(ready).await
}
