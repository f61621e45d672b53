//! Every read of usage. A [`Filter`] becomes a [`Slice`], which is narrowed to what its caller may see
//! and is the only way to the tables. REST, CSV, pages, MCP and budgets all come through here.

pub mod cells;
mod components;
mod entries;
mod filter;
pub(super) mod plan;
mod sessions;
mod slice;
mod sums;
mod usage;

pub use components::{ComponentQuery, components};
pub use entries::stream_entries;
pub use filter::{Filter, instant};
pub use plan::{Period, bucket_start, next_bucket};
pub use sessions::{SessionOwner, SessionQuery, session, sessions, stream_sessions};
pub use slice::Slice;
pub use usage::{Grouping, all_usage, model_names, stream_usage, totals, usage};
