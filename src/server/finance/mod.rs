//! Money beyond a single request: the organisation's terms and seats, closing a month, and the reports on them.

pub mod catalogue;
mod checks;
pub mod costs;
pub mod explain;
mod month;
pub mod months;
pub mod restatements;
pub mod seat_use;
pub mod seats;
pub mod terms;
pub mod what_if;

use std::sync::Arc;

pub use month::{Month, Months};
use restatements::Extent;
pub use restatements::run_pending;
use serde::Serialize;
use sqlx::{PgConnection, Postgres, Transaction};

use super::org::{Admin, Organisation, audit};
use super::pricing::PriceBook;
use super::{App, Result};

/// Call it in the transaction that changes the organisation's zone: terms and seats start at its midnights.
pub async fn follow_timezone(transaction: &mut PgConnection) -> Result<()> {
    renew_price_version(transaction).await?;
    let has_dates = sqlx::query_scalar(
        "select exists (select from price_terms where kind <> 'alias') or exists (select from seats)
             or exists (select from closed_months)",
    );
    if has_dates.fetch_one(&mut *transaction).await? {
        restatements::schedule(transaction, "organisation.update", None, &Extent::default()).await?;
    }
    Ok(())
}

/// Random rather than counted, so that a database restored under a running server never repeats a version.
async fn renew_price_version(transaction: &mut PgConnection) -> Result<()> {
    sqlx::query("update organisation set price_version = $1")
        .bind(fastrand::i64(1..))
        .execute(transaction)
        .await?;
    Ok(())
}

async fn current_book(app: &App) -> Result<Arc<PriceBook>> {
    let mut connection = app.database.main.acquire().await?;
    let version = Organisation::load(&mut *connection).await?.price_version;
    Ok(app.prices.book(&mut connection, version).await?)
}

/// A change to what the price book holds. They happen one at a time, and each is audited.
struct PriceChange<'a> {
    transaction: Transaction<'static, Postgres>,
    app: &'a App,
    admin: &'a Admin,
    action: String,
    restating: Vec<(Option<i32>, Extent)>,
}

impl<'a> PriceChange<'a> {
    async fn begin(app: &'a App, admin: &'a Admin, thing: &str, verb: &str) -> Result<Self> {
        let mut transaction = app.database.begin_shared().await?;
        renew_price_version(&mut transaction).await?;
        Ok(Self { transaction, app, admin, action: format!("{thing}.{verb}"), restating: Vec::new() })
    }

    /// `user_id` is `None` for everyone.
    async fn restate(&mut self, user_id: Option<i32>, extent: Extent) -> Result<()> {
        let wanted = (user_id, extent);
        if !self.restating.contains(&wanted) {
            restatements::schedule(&mut self.transaction, &self.action, user_id, &wanted.1).await?;
            self.restating.push(wanted);
        }
        Ok(())
    }

    async fn commit(mut self, detail: impl Serialize + Send + Sync) -> Result<()> {
        audit::record(&mut self.transaction, self.admin, &self.action, detail).await?;
        self.transaction.commit().await?;
        self.app.wake_jobs();
        Ok(())
    }
}
