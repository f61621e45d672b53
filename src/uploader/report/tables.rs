//! The server's answers as aligned tables.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use indicatif::HumanCount;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::protocol::Money;
use crate::protocol::components::ComponentPage;
use crate::protocol::sessions::SessionPage;
use crate::protocol::usage::{BucketWidth, Dimension, Measures, UsagePage};
use crate::uploader::summary::counted;

const ABSENT: &str = "-";

/// A row for each group of `page`, and their total. `buckets` is how it was cut by time, if it was.
pub fn usage_table(page: &UsagePage, by: &[Dimension], buckets: Option<(BucketWidth, &TimeZone)>) -> String {
    if page.data.is_empty() {
        return "No usage.".into();
    }
    let period = buckets.map(|(width, zone)| match width {
        BucketWidth::Hour => ("Hour", "%F %R", zone),
        BucketWidth::Day => ("Day", "%F", zone),
        BucketWidth::Week => ("Week of", "%F", zone),
        BucketWidth::Month => ("Month", "%Y-%m", zone),
    });
    let mut names: Vec<String> = period.iter().map(|(name, ..)| name.to_string()).collect();
    names.extend(by.iter().map(|dimension| heading(dimension.into())));
    let mut figures = vec!["Requests", "Input", "Cache read", "Cache write", "Output", "Total", "Cost"];
    // Where it differs, a seat or a contract price is in play.
    let with_list_cost = page.totals.list_cost_usd != page.totals.cost_usd;
    figures.extend(with_list_cost.then_some("At list price"));

    let mut total = vec![String::new(); names.len()];
    total.iter_mut().take(1).for_each(|first| *first = "Total".into());
    let rows = page.data.iter().map(|row| {
        let start = period.map(|(_, format, zone)| time(row.starting_at, format, zone));
        let groups = by.iter().map(|dimension| row.get(*dimension).unwrap_or(ABSENT).to_owned());
        (start.into_iter().chain(groups).collect(), &row.measures)
    });
    let rows = rows.chain([(total, &page.totals)]).map(|(mut cells, sums): (Vec<String>, &Measures)| {
        let Measures { requests, uncached_input_tokens, cache_read_tokens, cache_write_tokens, .. } = *sums;
        let input = [uncached_input_tokens, cache_read_tokens, cache_write_tokens];
        cells.extend(
            [requests].into_iter().chain(input).chain([sums.output_tokens, sums.total_tokens]).map(number),
        );
        let costs = [sums.cost_usd].into_iter().chain(with_list_cost.then_some(sums.list_cost_usd));
        cells.extend(costs.map(|amount| cost(Some(amount), requests, sums.unpriced_requests)));
        cells
    });
    let mut text = render(&names, &figures, rows) + &unpriced_note(page.totals.unpriced_requests);
    if page.has_more {
        text += "\n\nThe total includes rows that are not shown.";
    }
    text
}

pub(super) fn sessions_table(page: &SessionPage, zone: &TimeZone) -> String {
    if page.data.is_empty() {
        return "No sessions.".into();
    }
    let rows = page.data.iter().map(|row| {
        vec![
            time(Some(row.ended_at), "%F %R", zone),
            row.id.clone(),
            row.user.clone(),
            row.harness.to_string(),
            row.project.as_deref().unwrap_or(ABSENT).into(),
            number(row.prompts),
            number(row.requests),
            row.total_tokens.map_or("unknown".into(), number),
            cost(row.cost_usd, row.requests, row.unpriced_requests),
        ]
    });
    let names = ["Last active", "Session", "User", "Harness", "Project"].map(String::from);
    let sums = &page.totals.measures;
    format!(
        "{}\n\n{} of {}, which together cost {}.{}",
        render(&names, &["Prompts", "Requests", "Tokens", "Cost"], rows),
        page.data.len(),
        counted(page.totals.sessions.unsigned_abs(), "session"),
        sums.cost_usd.rounded(),
        unpriced_note(sums.unpriced_requests)
    )
}

pub(super) fn components_table(page: &ComponentPage, zone: &TimeZone) -> String {
    if page.data.is_empty() {
        return "No components.".into();
    }
    let rows = page.data.iter().map(|row| {
        vec![
            row.kind.to_string(),
            row.name.clone(),
            row.harness.label().into(),
            time(row.last_used_at, "%F", zone),
            number(row.invocations),
            number(row.failures),
            number(row.users),
            cost(row.cost_usd, row.requests.unwrap_or(0), row.unpriced_requests.unwrap_or(0)),
        ]
    });
    let names = ["Kind", "Name", "Harness", "Last used"].map(String::from);
    let partly_priced = page.data.iter().any(|row| row.unpriced_requests > Some(0));
    format!(
        "{}\n\n{} of {}; {} installed and unused.{}",
        render(&names, &["Uses", "Failures", "People", "Cost"], rows),
        page.data.len(),
        counted(page.totals.components.unsigned_abs(), "component"),
        number(page.totals.unused),
        if partly_priced { "\nA cost after > leaves out requests with no known price." } else { "" }
    )
}

/// Names on the left and figures on the right.
fn render(names: &[String], figures: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('-')));
    table.set_header(names.iter().map(String::as_str).chain(figures.iter().copied()));
    // Names come from other people's machines, and must not steer this terminal.
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| cell.replace(char::is_control, " "))));
    for column in table.column_iter_mut() {
        column.set_padding((if column.index == 0 { 0 } else { 2 }, 0));
        if column.index >= names.len() {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn heading(name: &str) -> String {
    let (first, rest) = name.split_at(1);
    first.to_uppercase() + &rest.replace('_', " ")
}

fn number(value: i64) -> String {
    HumanCount(value.unsigned_abs()).to_string()
}

fn time(at: Option<Timestamp>, format: &str, zone: &TimeZone) -> String {
    at.map_or(ABSENT.into(), |at| at.to_zoned(zone.clone()).strftime(format).to_string())
}

/// What could not be priced never reads as free.
fn cost(amount: Option<Money>, requests: i64, unpriced: i64) -> String {
    match amount {
        None => ABSENT.into(),
        Some(amount) if unpriced == 0 => amount.rounded(),
        Some(_) if unpriced >= requests => "unpriced".into(),
        Some(amount) => format!("> {}", amount.rounded()),
    }
}

fn unpriced_note(unpriced: i64) -> String {
    match unpriced {
        0 => String::new(),
        _ => format!(
            "\n\nCosts leave out {} with no known price.",
            counted(unpriced.unsigned_abs(), "request")
        ),
    }
}
