//! What a push does to the ledger.

mod batches;
mod orders;
mod pairs;
mod upkeep;
