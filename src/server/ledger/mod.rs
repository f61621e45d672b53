//! The ledger of requests and its rollups: the only code that reads or writes them.

mod account;
mod devices;
mod dictionary;
mod entry;
mod ingest;
mod inventory;
pub mod query;
mod rebuild;
mod rewrite;
mod rollups;
mod row;
mod sessions;
mod settle;
mod validate;

pub use dictionary::Model;
pub use entry::Entry;
pub use ingest::ingest;
pub use rebuild::{check, follow_timezone, rebuild, user_ids};
pub use rewrite::{Change, Selection, rewrite};
pub use validate::read_batch;
