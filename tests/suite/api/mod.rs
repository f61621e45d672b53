//! The API as its users see it.

mod chargeback;
mod components;
mod document;
mod fuzzed;
mod limits;
mod local;
mod sessions;
mod usage;
