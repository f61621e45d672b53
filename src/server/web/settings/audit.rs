use serde_json::Value;

use super::frame;
use crate::server::Result;
use crate::server::org::audit::{self, AuditFilter};
use crate::server::paging::Paging;
use crate::server::web::parts::{Cell, Field, Form, Page, Table};
use crate::server::web::visit::Visit;

pub async fn show(visit: Visit) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let (filter, _): (AuditFilter, Paging) = visit.params()?;
    let (here, listed) = (&visit.address, audit::list(&visit.app, &admin, &filter, &visit.paging()).await?);
    let fields = [
        Field::text("action", "Action").hint("price"),
        Field::text("actor", "By"),
        Field::text("user", "Concerning"),
    ];
    let asked = serde_json::Map::from_iter(
        here.without(&["limit"]).pairs.into_iter().map(|(name, value)| (name, value.into())),
    );
    let table = Table::of("Audit log", &listed.data)
        .text("Action", |entry| Cell::from(entry.action.as_str()).link(here.with("action", &entry.action)))
        .text("When", |entry| Cell::time(entry.at, visit.now.time_zone()))
        .text("By", |entry| {
            Cell::from(entry.actor.as_deref().unwrap_or("the server")).faint(entry.actor.is_none())
        })
        .prose("Detail", |entry| detail(&entry.detail))
        .done()
        .empty("No change matches.")
        .source(visit.source("/v1/audit", asked))
        .out_of(listed.totals.count)
        .pages(here, &listed);
    Ok(page.with(Form::query(here, "Filter", fields.map(Field::optional))).with(table))
}

/// What changed, as `name: value` for each part that has one.
pub fn detail(value: &Value) -> String {
    let part = |(name, value): (&String, &Value)| match value {
        Value::Null => None,
        Value::Object(_) => Some(format!("{name}: ({})", detail(value))),
        _ => Some(format!("{name}: {}", detail(value))),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(detail)).join(", ")),
        Value::Object(parts) => Vec::from_iter(parts.iter().filter_map(part)).join(", "),
        _ => value.to_string(),
    }
}
