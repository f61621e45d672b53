//! A page's headline figures.

use askama::Template;

use super::{Cell, Link};

#[derive(Template)]
#[template(path = "stats.html", whitespace = "minimize")]
pub struct Stats(pub Vec<Stat>);

pub struct Stat {
    label: String,
    value: Cell,
    change: Option<Cell>,
    note: Option<String>,
    /// Why the figure may be too low.
    warnings: Vec<Link>,
}

impl Stat {
    pub fn new(label: impl Into<String>, value: impl Into<Cell>) -> Self {
        Self { label: label.into(), value: value.into(), change: None, note: None, warnings: Vec::new() }
    }

    pub fn change(self, change: Cell) -> Self {
        Self { change: Some(change), ..self }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn warnings(self, warnings: Vec<Link>) -> Self {
        Self { warnings, ..self }
    }
}
