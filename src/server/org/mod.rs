//! The organisation: its people and teams, and who may do what.

pub mod audit;
mod caller;
pub mod organisation;
pub mod tokens;
pub mod users;

pub use caller::{Admin, Caller, Reach, Scope};
pub use organisation::Organisation;
