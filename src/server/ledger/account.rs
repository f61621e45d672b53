//! The lock on one user's usage.

use std::sync::Arc;

use jiff::tz::TimeZone;
use sqlx::PgConnection;

use crate::server::org::Organisation;
use crate::server::pricing::PriceBook;
use crate::server::{App, Result};

/// The zone and prices to write under. Read after the lock, so that a change to either
/// is seen by this writer, or else finds this writer's rows when it comes to this user.
pub struct Terms {
    pub zone: TimeZone,
    pub book: Arc<PriceBook>,
}

pub async fn lock(app: &App, transaction: &mut PgConnection, user_ids: &[i32]) -> Result<Terms> {
    let mut user_ids = user_ids.to_vec();
    user_ids.sort_unstable();
    for user_id in user_ids {
        let locking = || sqlx::query("select 1 from accounts where user_id = $1 for update").bind(user_id);
        if locking().fetch_optional(&mut *transaction).await?.is_none() {
            sqlx::query("insert into accounts (user_id) values ($1) on conflict do nothing")
                .bind(user_id)
                .execute(&mut *transaction)
                .await?;
            locking().fetch_one(&mut *transaction).await?;
        }
    }
    let organisation = Organisation::load(&mut *transaction).await?;
    let book = app.prices.book(transaction, organisation.price_version).await?;
    Ok(Terms { zone: organisation.zone()?, book })
}
