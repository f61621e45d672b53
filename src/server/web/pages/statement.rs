//! A month's costs by team, as finance books them.

use super::usage_tables::gaps;
use crate::protocol::Money;
use crate::protocol::usage::Dimension;
use crate::server::finance::costs::{self, CostGroup, CostGrouping, CostRow};
use crate::server::finance::{Month, Months, months};
use crate::server::org::Scope;
use crate::server::org::coverage::{self, Audience};
use crate::server::paging::{MAX_LIMIT, Paging};
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Field, Form, Link, Notice, Page, Posted, Stat, Stats, Switch, Table};
use crate::server::web::visit::Visit;
use crate::server::{Error, Result};

const MONTHS_OFFERED: usize = 6;

pub fn chosen_month(visit: &Visit, months: Months) -> Result<Month> {
    match months.through {
        Some(_) => Err(Error::invalid("this page shows one `month`; the API takes `through`")),
        None => Ok(months.month.unwrap_or(Month::of(visit.now.date()))),
    }
}

/// The months around `chosen`, up to this one.
pub fn month_switch(visit: &Visit, chosen: Month) -> Switch {
    let latest = chosen.next().next().min(Month::of(visit.now.date())).max(chosen);
    let mut months = Vec::from_iter(
        std::iter::successors(Some(latest), |month| Some(month.previous())).take(MONTHS_OFFERED),
    );
    months.reverse();
    Switch::between(&visit.address, "month", chosen, months, |month| {
        month.first_day().strftime("%b %Y").to_string()
    })
}

pub fn month_name(month: Month) -> String {
    month.first_day().strftime("%B %Y").to_string()
}

/// The page at `path`, for the days of `month`.
pub fn during(month: Month, path: &str) -> Address {
    Address::new(path).with("from", month.first_day()).with("to", month.first_day().last_of_month())
}

pub async fn show(visit: Visit, _: Posted) -> Result<Page> {
    let (app, caller, here) = (&visit.app, &visit.caller, &visit.address);
    let (months, grouping): (Months, CostGrouping) = visit.params()?;
    let month = chosen_month(&visit, months)?;
    let (months, all, everyone) =
        (Months { month: Some(month), through: None }, Paging::first(MAX_LIMIT), Audience::default());
    let (mut report, closed, devices) = tokio::try_join!(
        costs::report(app, caller, months, grouping.group_by, &all),
        months::list(app, caller, &all),
        coverage::devices(app, caller, &everyone),
    )?;
    report.data.sort_by_key(|row| std::cmp::Reverse(row.costs.total_usd));
    let closed_at = closed.data.iter().find(|closed| closed.month == month).map(|closed| closed.closed_at);
    let end = month
        .next()
        .first_day()
        .to_zoned(visit.now.time_zone().clone())
        .map_err(anyhow::Error::from)?
        .timestamp();

    let (totals, by_team) = (report.totals, matches!(grouping.group_by, CostGroup::Team));
    let mut stats = vec![
        Stat::new("Total", totals.total_usd).warnings(gaps(
            totals.unpriced_requests,
            &devices,
            end,
            &during(month, "/coverage"),
        )),
        Stat::new("Metered", totals.metered_usd).note("paid by the token"),
        Stat::new("Seat fees", totals.seat_fees_usd).note("subscriptions"),
    ];
    let since_close = [
        ("Arrived late", totals.late_usd),
        ("Adjustments", totals.adjustments_usd + totals.seat_adjustments_usd),
    ];
    stats.extend(closed_at.iter().flat_map(|_| since_close).map(|(label, amount): (_, Money)| {
        Stat::new(label, amount).note("since the close, not in the total")
    }));
    let total = CostRow { month, closed: closed_at.is_some(), team: None, cost_centre: None, costs: totals };
    let groups = [("Team", "team", by_team), ("Cost centre", "cost_centre", !by_team)];
    let table = Table::of("Chargeback", &report.data)
        .total(&total)
        .when(by_team, |columns| {
            columns.text("Team", |row| {
                let team = row.team.as_deref().unwrap_or_default();
                Cell::from(format::name(Dimension::Team, team)).link(during(month, "/").with("team", team))
            })
        })
        .text("Cost centre", |row| row.cost_centre.as_deref())
        .figure("Total", |row| Cell::cost(row.costs.total_usd, row.costs.unpriced_requests))
        .figure("Share", |row| Cell::share(row.costs.total_usd.nanos(), totals.total_usd.nanos()))
        .figure("Metered", |row| row.costs.metered_usd)
        .figure("Seat fees", |row| row.costs.seat_fees_usd)
        .when(total.closed, |columns| {
            columns
                .figure("Arrived late", |row| row.costs.late_usd)
                .figure("Adjustments", |row| row.costs.adjustments_usd + row.costs.seat_adjustments_usd)
        })
        .done()
        .empty("Nothing was spent in this month.")
        .control(Switch::new(
            "group",
            groups.map(|(label, value, current)| {
                Link::new(label, here.with("group_by", value)).current(current)
            }),
        ))
        .source(visit.source("/v1/reports/costs", (months, &grouping)));
    let dates = Address::new("/v1/exports/focus")
        .with("starting_at", month.first_day())
        .with("ending_at", month.next().first_day());
    let over = end <= visit.now.timestamp();
    let (state, form) = match closed_at {
        Some(at) => (
            format!("closed on {}", format::time(at, visit.now.time_zone())),
            Form::new("reopen", "Reopen the month", [Field::hidden("month", month)])
                .note("Reopening brings late usage, adjustments and changes of price into the total.")
                .confirm("Reopen this month? Its figures may change."),
        ),
        None => (
            if over { "not closed yet" } else { "in progress" }.into(),
            Form::new("close", "Close the month", [Field::hidden("month", month)])
                .note("Closing fixes these figures. Prices no longer change them, and usage that arrives later is shown apart."),
        ),
    };
    Ok(Page::new("Statement")
        .caption(format!("{} ({}), {state}", month_name(month), caller.organisation.timezone))
        .with(month_switch(&visit, month))
        .with(Stats(stats))
        .with(table.link("Download as FOCUS", dates))
        .with_all((over && caller.may(Scope::Manage)).then_some(form)))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin, month) = (&visit.app, &visit.caller.admin()?, posted.required("month")?);
    match posted.action.as_str() {
        "close" => drop(months::close(app, admin, month).await?),
        "reopen" => months::reopen(app, admin, month).await?,
        _ => return Err(posted.unknown()),
    }
    Ok(None)
}
