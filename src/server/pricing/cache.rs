//! A server's copy of the price book, read again whenever its version changes.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;
use sqlx::PgConnection;
use sqlx::types::Json;
use tokio::sync::Mutex;

use super::terms::{Alias, ContractPrice, Cover, Discount, Terms, days};
use super::{Catalogue, PriceBook};
use crate::protocol::Harness;

#[derive(Default)]
pub struct Prices {
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    version: i64,
    /// Absent for the bundled catalogue.
    catalogue_sha256: Option<String>,
    book: Arc<PriceBook>,
}

#[derive(sqlx::FromRow)]
struct Stored {
    price_version: i64,
    timezone: String,
    catalogue_sha256: Option<String>,
    /// Left out when it is the one already loaded.
    catalogue: Option<Vec<u8>>,
    prices: Json<Vec<ContractPrice>>,
    discounts: Json<Vec<Discount>>,
    aliases: Json<Vec<Alias>>,
    seats: Json<Vec<StoredSeat>>,
    closed_months: Json<Vec<Date>>,
}

#[derive(Deserialize)]
struct StoredSeat {
    user_id: i32,
    harness: Option<Harness>,
    provider: Option<String>,
    since: Date,
    until: Option<Date>,
}

impl Prices {
    /// The book at `version`, which is `organisation.price_version`, or a later one.
    pub async fn book(&self, connection: &mut PgConnection, version: i64) -> sqlx::Result<Arc<PriceBook>> {
        let mut loaded = self.loaded.lock().await;
        if let Some(loaded) = loaded.as_ref().filter(|loaded| loaded.version == version) {
            return Ok(loaded.book.clone());
        }
        let fresh = load(connection, loaded.as_ref()).await?;
        Ok(loaded.insert(fresh).book.clone())
    }
}

async fn load(connection: &mut PgConnection, earlier: Option<&Loaded>) -> sqlx::Result<Loaded> {
    // One statement, so that everything in it is of one version.
    let stored: Stored = sqlx::query_as(
        "with terms as (select kind, jsonb_agg(term || jsonb_build_object('id', id) order by id) as list
                        from price_terms group by kind)
         select price_version, timezone,
                (select sha256 from price_catalogue) as catalogue_sha256,
                (select content from price_catalogue where sha256 is distinct from $1) as catalogue,
                coalesce((select list from terms where kind = 'price'), '[]') as prices,
                coalesce((select list from terms where kind = 'discount'), '[]') as discounts,
                coalesce((select list from terms where kind = 'alias'), '[]') as aliases,
                (select coalesce(jsonb_agg(seats), '[]') from seats) as seats,
                (select coalesce(jsonb_agg(month), '[]') from closed_months) as closed_months
         from organisation",
    )
    .bind(earlier.and_then(|earlier| earlier.catalogue_sha256.as_deref()))
    .fetch_one(connection)
    .await?;

    let catalogue = match earlier.filter(|earlier| earlier.catalogue_sha256 == stored.catalogue_sha256) {
        Some(earlier) => earlier.book.catalogue.clone(),
        None => {
            let parse = || {
                stored.catalogue.map_or_else(|| Ok(Catalogue::bundled()), |json| Catalogue::from_json(&json))
            };
            tokio::task::spawn_blocking(parse).await.map_err(undecodable)?.map_err(undecodable)?
        }
    };
    let zone = TimeZone::get(&stored.timezone).map_err(undecodable)?;
    let mut seats = foldhash::HashMap::<_, Vec<_>>::default();
    for StoredSeat { user_id, harness, provider, since, until } in stored.seats.0 {
        seats.entry(user_id).or_default().push(Cover {
            harness,
            provider,
            during: days(since, until, &zone),
        });
    }
    let month = |first: &Date| days(*first, first.last_of_month().tomorrow().ok(), &zone);
    let terms = Terms {
        prices: stored.prices.0,
        discounts: stored.discounts.0,
        aliases: stored.aliases.0,
        seats,
        closed_months: stored.closed_months.iter().map(month).collect(),
        zone,
    };
    let book = Arc::new(PriceBook::new(catalogue, terms));
    Ok(Loaded { version: stored.price_version, catalogue_sha256: stored.catalogue_sha256, book })
}

fn undecodable(error: impl std::error::Error + Send + Sync + 'static) -> sqlx::Error {
    sqlx::Error::Decode(error.into())
}
