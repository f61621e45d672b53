//! The service: prices batches, keeps them in Postgres and answers queries.
//!
//! `api`, `web` and `mcp` are the three ways in. They hold no SQL, and call the modules beside them.

pub mod api;
mod app;
pub mod budgets;
pub mod citus;
pub mod database;
pub mod demo;
pub mod embedded;
mod error;
pub mod finance;
pub mod http;
mod jobs;
pub mod ledger;
mod mcp;
mod metrics;
pub mod org;
pub mod paging;
pub mod params;
pub mod pricing;
mod secret;
mod settings;
pub mod signin;
mod throttle;
mod web;

pub use app::App;
pub use error::{Error, Result};
pub use settings::Settings;
