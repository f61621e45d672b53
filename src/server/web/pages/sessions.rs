//! The sessions behind the totals.

use crate::protocol::Money;
use crate::protocol::sessions::SessionRow;
use crate::protocol::usage::Dimension;
use crate::server::Result;
use crate::server::ledger::query::{self, SessionQuery};
use crate::server::web::address::{Address, segment};
use crate::server::web::colours::Colours;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Columns, Filters, Page, Stat, Stats, Table, Tone};
use crate::server::web::view::{View, narrowed};
use crate::server::web::visit::Visit;

/// Enough of an id to tell it from its neighbours.
const SHORT_ID: usize = 16;

pub async fn show(visit: Visit) -> Result<Page> {
    let (view, wanted): (_, SessionQuery) = View::read(&visit).await?;
    let page = query::sessions(&visit.app, &visit.caller, &view.filter, &wanted, &view.paging).await?;
    let (count, totals) = (page.totals.sessions, page.totals.measures);
    let mean = totals.cost_usd.nanos().checked_div(count).map(Money::from_nanos);
    let gaps = super::usage_tables::gaps(
        totals.unpriced_requests,
        &[],
        visit.now.timestamp(),
        &view.link("/coverage"),
    );
    let stats = Stats(vec![
        Stat::new("Sessions", count),
        Stat::new("Cost", totals.cost_usd).warnings(gaps),
        Stat::new("Cost per session", mean),
        Stat::new("Requests", totals.requests),
        Stat::new("Tokens", Cell::tokens(totals.total_tokens)),
    ]);
    let sort = wanted.sort.as_deref().unwrap_or("-ended_at");
    let table = columns(&visit, &view.colours, "By session", &page.data, Some(sort))
        .done()
        .note("Each row counts what matches the filters. Sub-agents are rows of their own.")
        .source(visit.source("/v1/sessions", (&view.filter, &wanted)))
        .out_of(count)
        .pages(&visit.address, &page);
    let filters = Filters::new(&view).searching("Session id or project");
    Ok(Page::new("Sessions").caption(view.caption()).with(filters).with(stats).with(table))
}

pub fn address(id: &str, user: &str) -> Address {
    Address::new(&format!("/sessions/{}", segment(id))).with("user", user)
}

/// With `sort`, the headings change it.
pub fn columns<'a>(
    visit: &Visit,
    colours: &Colours,
    title: &str,
    rows: &'a [SessionRow],
    sort: Option<&str>,
) -> Columns<'a, SessionRow> {
    let here = &visit.address;
    let sorted =
        |field| move |columns: Columns<'a, SessionRow>| columns.sorted(here, field, sort.unwrap_or_default());
    let name = |dimension, value: &str| {
        Cell::from(format::name(dimension, value)).link(narrowed(here, dimension, value))
    };
    Table::of(title, rows)
        .text("Session", |row| {
            let short: String = row.id.chars().take(SHORT_ID).collect();
            let id = Cell::from(if short == row.id { short } else { short + "…" })
                .link(address(&row.id, &row.user));
            id.detail(format!(
                "{}{}",
                row.harness.label(),
                if row.parent_id.is_some() { " sub-agent" } else { "" }
            ))
        })
        .figure("Cost", |row| match (row.cost_usd, row.cost_with_subagents_usd) {
            (Some(own), Some(all)) if all != own => Cell::cost(own, row.unpriced_requests)
                .detail(format!("+{} sub-agents", (all - own).rounded())),
            (Some(own), _) => Cell::cost(own, row.unpriced_requests),
            (None, _) => Cell::default().badge("not recorded", Tone::Plain),
        })
        .when(sort.is_some(), sorted("cost_usd"))
        .text("Person and project", |row| {
            name(Dimension::User, &row.user)
                .detail(format::name(Dimension::Project, row.project.as_deref().unwrap_or_default()))
        })
        .text("Model", |row| {
            let main = row.models.iter().max_by_key(|model| (model.cost_usd, model.total_tokens))?;
            let more = (row.models.len() > 1).then(|| format!("and {} more", row.models.len() - 1));
            Some(name(Dimension::Model, &main.model).colour(colours.model(&main.model)).detail(more))
        })
        .figure("Requests", |row| row.requests)
        .when(sort.is_some(), sorted("requests"))
        .figure("Tokens", |row| row.total_tokens.map(Cell::tokens))
        .when(sort.is_some(), sorted("total_tokens"))
        .figure("Last active", |row| {
            Cell::time(row.ended_at, visit.now.time_zone())
                .detail(format!("after {}", format::duration(row.duration_seconds)))
        })
        .when(sort.is_some(), sorted("ended_at"))
}
