//! What a request costs: the catalogue's list prices, and the organisation's own terms on top.
//!
//! This is the arithmetic. `finance` is where admins change what goes into it.

mod book;
mod cache;
mod catalogue;
mod listing;
mod model_id;
mod rates;
mod tariff;
pub mod terms;

pub use book::{Price, PriceBook};
pub use cache::Prices;
pub use catalogue::Catalogue;
pub(super) use rates::Quantity;
pub(super) use tariff::Tariff;

#[cfg(test)]
mod tests;
