//! The service: prices batches, keeps them in Postgres and answers queries.

pub mod embedded;
pub mod pricing;
