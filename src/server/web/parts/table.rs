//! A table with its heading, its pages, and the API call behind it.

use askama::Template;
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded;

use super::{Cell, Html, Link};
use crate::protocol::Page;
use crate::server::web::address::Address;
use crate::server::web::format;

#[derive(Clone, Template)]
#[template(path = "source.html")]
pub struct Source {
    origin: String,
    call: String,
}

impl Source {
    pub fn new(origin: &str, path: &str, params: impl Serialize) -> Self {
        let each = |value| if let Value::Array(values) = value { values } else { vec![value] };
        let mut query = form_urlencoded::Serializer::new(String::new());
        for part in each(serde_json::json!(params)) {
            for (name, values) in part.as_object().into_iter().flatten() {
                for value in each(values.clone()).iter().filter(|value| !value.is_null()) {
                    query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), Into::into));
                }
            }
        }
        let call = format!("{path}?{}", query.finish()).trim_end_matches('?').into();
        Self { origin: origin.into(), call }
    }

    fn csv(&self) -> String {
        format!("{}{}format=csv", self.call, if self.call.contains('?') { '&' } else { '?' })
    }
}

struct Column {
    heading: String,
    class: &'static str,
    /// Where a click on the heading leads, and the order that the column is in now.
    sorting: Option<(Address, Option<&'static str>)>,
    cells: Vec<Cell>,
    total: Cell,
}

#[derive(Default, Template)]
#[template(path = "table.html", whitespace = "minimize")]
pub struct Table {
    title: String,
    note: Option<String>,
    columns: Vec<Column>,
    length: usize,
    has_total: bool,
    compact: bool,
    empty: &'static str,
    controls: Vec<Html>,
    source: Option<Source>,
    position: Option<String>,
    links: Vec<Link>,
}

/// Builds a table a column at a time.
pub struct Columns<'a, Row> {
    table: Table,
    rows: &'a [Row],
    total: Option<&'a Row>,
}

impl Table {
    pub fn of<Row>(title: impl Into<String>, rows: &[Row]) -> Columns<'_, Row> {
        let table =
            Self { title: title.into(), length: rows.len(), empty: "Nothing to show.", ..Self::default() };
        Columns { table, rows, total: None }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// What it says when it has no rows.
    pub fn empty(self, empty: &'static str) -> Self {
        Self { empty, ..self }
    }

    /// For a narrow card: long names are cut short.
    pub fn compact(self) -> Self {
        Self { compact: true, ..self }
    }

    pub fn control(mut self, control: impl Into<Html>) -> Self {
        self.controls.push(control.into());
        self
    }

    pub fn source(self, source: Source) -> Self {
        Self { source: Some(source), ..self }
    }

    pub fn link(mut self, label: impl Into<String>, href: impl ToString) -> Self {
        self.links.push(Link::new(label, href));
        self
    }

    pub fn out_of(self, count: i64) -> Self {
        let position = format!("{} of {}", format::count(self.length as i64), format::count(count));
        Self { position: (count > self.length as i64).then_some(position), ..self }
    }

    pub fn pages<Row, Totals>(mut self, here: &Address, page: &Page<Row, Totals>) -> Self {
        if here.get("page").is_some() {
            self = self.link("First page", here.without(&[]));
        }
        match &page.next_page {
            Some(next) => self.link("Next page", here.with("page", next)),
            None => self,
        }
    }
}

impl<'a, Row> Columns<'a, Row> {
    /// Gives the figures that are added after it a last row, made from `total`.
    pub fn total(mut self, total: &'a Row) -> Self {
        self.table.has_total = self.rows.len() > 1;
        Self { total: Some(total), ..self }
    }

    pub fn text<C: Into<Cell>>(self, heading: impl Into<String>, cell: impl Fn(&'a Row) -> C) -> Self {
        let total = if self.table.columns.is_empty() { "Total".into() } else { Cell::default() };
        self.column(heading.into(), "text", cell, total)
    }

    pub fn figure<C: Into<Cell>>(self, heading: impl Into<String>, cell: impl Fn(&'a Row) -> C) -> Self {
        let total = self.total.map(|total| cell(total).into()).unwrap_or_default();
        self.column(heading.into(), "figure", cell, total)
    }

    /// Text that may run over several lines.
    pub fn prose<C: Into<Cell>>(self, heading: &str, cell: impl Fn(&'a Row) -> C) -> Self {
        self.column(heading.into(), "prose", cell, Cell::default())
    }

    pub fn actions<C: Into<Cell>>(self, cell: impl Fn(&'a Row) -> C) -> Self {
        self.column("Actions".into(), "actions", cell, Cell::default())
    }

    /// Lets the last column be sorted by the API's `field`, given the `sort` in force.
    pub fn sorted(mut self, here: &Address, field: &str, sort: &str) -> Self {
        let descending = format!("-{field}");
        let sorting = match sort {
            _ if sort == descending => (here.with("sort", field), Some("descending")),
            _ => (here.with("sort", descending), (sort == field).then_some("ascending")),
        };
        if let Some(column) = self.table.columns.last_mut() {
            column.sorting = Some(sorting);
        }
        self
    }

    pub fn when(self, condition: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if condition { add(self) } else { self }
    }

    pub fn done(self) -> Table {
        self.table
    }

    fn column<C: Into<Cell>>(
        mut self,
        heading: String,
        class: &'static str,
        cell: impl Fn(&'a Row) -> C,
        total: Cell,
    ) -> Self {
        let cells = self.rows.iter().map(|row| cell(row).into()).collect();
        self.table.columns.push(Column { heading, class, sorting: None, cells, total });
        self
    }
}
