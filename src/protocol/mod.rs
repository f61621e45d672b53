//! What crosses the wire between the uploader and the server.

pub mod account;
mod batch;
pub mod components;
mod harness;
mod json;
pub mod limits;
mod merge;
mod money;
mod page;
pub mod sessions;
mod tokens;
pub mod usage;

pub use batch::{
    Batch, BatchAnswer, Call, ComponentKind, Definition, Device, Inventory, Progress, Rejection, Request,
    Scope, ServiceTier, Session, tool_calls,
};
pub use harness::{ComponentHarness, Harness};
pub use merge::Seniority;
pub use money::Money;
pub use page::{Page, Problem};
pub use tokens::Tokens;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
