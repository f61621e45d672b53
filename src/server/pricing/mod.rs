//! What a request costs: the catalogue's list prices, and the organisation's own terms on top.

mod book;
mod catalogue;
mod listing;
mod model_id;
mod rates;
mod tariff;
pub mod terms;

use std::sync::Arc;

pub use book::{Price, PriceBook};
pub use catalogue::Catalogue;

/// A server's copy of the price book.
#[derive(Default)]
pub struct Prices {
    book: Arc<PriceBook>,
}

impl Prices {
    /// The book at `version`, which is `organisation.price_version`.
    pub async fn book(
        &self,
        _connection: &mut sqlx::PgConnection,
        _version: i64,
    ) -> Result<Arc<PriceBook>, sqlx::Error> {
        Ok(self.book.clone())
    }
}

#[cfg(test)]
mod tests;
