//! The organisation: its people and teams, and who may do what.

pub mod audit;
mod caller;
pub mod coverage;
pub mod erasure;
pub mod memberships;
mod minting;
pub mod organisation;
pub mod repairs;
pub mod roster;
pub mod teams;
pub(super) mod text;
pub mod tokens;
pub mod users;

pub use caller::{Admin, Caller, Reach, Scope};
pub use organisation::Organisation;
