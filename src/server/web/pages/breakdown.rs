//! Every team, person, project or model, with its trend.

use serde::Deserialize;
use utoipa::IntoParams;

use super::trend::Trend;
use super::usage_tables::{cache_hit_rate, cost, token_buckets};
use crate::protocol::usage::{Dimension, Measures, UsageRow};
use crate::server::Result;
use crate::server::ledger::query::Grouping;
use crate::server::web::format;
use crate::server::web::parts::chart::Measure;
use crate::server::web::parts::{Cell, Filters, Page, Table};
use crate::server::web::view::View;
use crate::server::web::visit::Visit;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
struct Options {
    measure: Measure,
    sort: Option<String>,
}

pub fn path(dimension: Dimension) -> String {
    format!("/{}", format::plural(dimension).to_lowercase())
}

pub async fn show(visit: Visit, dimension: Dimension) -> Result<Page> {
    let (view, Options { measure, sort }) = View::read(&visit).await?;
    let sort = sort.unwrap_or(if measure == Measure::Cost { "-cost_usd" } else { "-total_tokens" }.into());
    let grouping = Grouping { sort: vec![sort.clone()], ..Grouping::by([dimension]) };
    let earlier = view.previous_filter();
    let (trend, page, before) = tokio::try_join!(
        Trend::load(&view, dimension, measure),
        view.usage(&grouping, &view.paging),
        view.all_usage(&earlier, &grouping),
    )?;

    let total = UsageRow { measures: page.totals, ..UsageRow::default() };
    let previous = |row: &UsageRow| match row.dimensions.is_empty() {
        true => before.totals,
        false => before
            .data
            .iter()
            .find(|old| old.dimensions == row.dimensions)
            .map_or(Measures::default(), |old| old.measures),
    };
    let (here, of_models) = (&visit.address, dimension == Dimension::Model);
    let table = Table::of(format!("By {}", format::singular(dimension).to_lowercase()), &page.data)
        .total(&total)
        .text(format::singular(dimension), |row| view.name(dimension, row.get(dimension)))
        .figure("Cost", cost)
        .sorted(here, "cost_usd", &sort)
        .figure("Change", |row| Cell::change(measure.of(&row.measures), measure.of(&previous(row))))
        .when(!of_models, |columns| {
            columns
                .figure("Share", |row| Cell::share(measure.of(&row.measures), measure.of(&page.totals)))
                .text("Trend", |row| {
                    trend.values.get(row.get(dimension).unwrap_or_default()).map(|values| Cell::trend(values))
                })
        })
        .figure("At list price", |row| row.measures.list_cost_usd)
        .sorted(here, "list_cost_usd", &sort)
        .figure("Requests", |row| row.measures.requests)
        .sorted(here, "requests", &sort)
        .when(of_models, token_buckets)
        .figure("All tokens", |row| Cell::tokens(row.measures.total_tokens))
        .sorted(here, "total_tokens", &sort)
        .figure("Cache hits", |row| Cell::percent(cache_hit_rate(&row.measures)))
        .done()
        .empty("No usage in this period.")
        .source(view.usage_source(&grouping))
        .out_of(trend.sums.len() as i64)
        .pages(here, &page);
    let page = Page::new(format::plural(dimension)).caption(view.caption_with_previous());
    Ok(page.with(Filters::new(&view)).with(trend.chart()).with(table))
}
