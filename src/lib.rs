//! An exact, content-free ledger of what a team's coding agents cost.
//!
//! `uploader` and `server` share `protocol` and two pieces of plumbing, and never import each other.

pub mod outbound;
pub mod protocol;
#[cfg(feature = "server")]
pub mod server;
pub mod spreadsheet;
pub mod uploader;
