//! The pieces that pages are put together from. Each has a template of the same name.

mod cell;
pub mod chart;
mod filters;
mod form;
mod notice;
mod page;
mod stats;
mod table;

use std::fmt;

use askama::Template;
pub use cell::{Cell, Tone};
pub use filters::{Filters, Link, Search, Switch};
pub use form::{Field, Form, Posted};
pub use notice::Notice;
pub use page::Page;
pub use stats::{Stat, Stats};
pub use table::{Columns, Source, Table};

/// Markup that a template wrote, and so escaped. There is no other way to make one.
#[derive(Clone, Default)]
pub struct Html(String);

impl<T: Template> From<T> for Html {
    fn from(template: T) -> Self {
        Self(template.to_string())
    }
}

impl fmt::Display for Html {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl askama::filters::HtmlSafe for Html {}
