//! Where money could be saved: seats against their use, caching, and other models.

use serde::Deserialize;
use utoipa::IntoParams;

use super::statement::{chosen_month, during, month_name, month_switch};
use crate::protocol::Money;
use crate::protocol::usage::Dimension;
use crate::server::Result;
use crate::server::finance::Months;
use crate::server::finance::seat_use::{self, SeatUseRow};
use crate::server::finance::what_if::{self, ComparisonPage, ComparisonRow, OtherModel};
use crate::server::paging::Paging;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Field, Filters, Form, Link, Page, Stat, Stats, Switch, Table, Tone};
use crate::server::web::view::{View, carried};
use crate::server::web::visit::Visit;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
struct Options {
    by: Option<Dimension>,
    on_model: Option<String>,
}

fn frame(visit: &Visit, caption: String) -> Page {
    let here = &visit.address;
    let tabs = [
        ("Seats", Address::new("/savings")),
        ("Caching", carried(here, "/savings/caching")),
        ("Another model", carried(here, "/savings/what-if")),
    ];
    let links = tabs.map(|(label, address)| Link::new(label, &address).current(address.path == here.path));
    Page::new("Savings").caption(caption).with(Switch::new("Savings", links))
}

pub async fn seats(visit: Visit) -> Result<Page> {
    let (months, _): (Months, Paging) = visit.params()?;
    let month = chosen_month(&visit, months)?;
    let months = Months { month: Some(month), through: None };
    let page = seat_use::report(&visit.app, &visit.caller, months, &visit.paging()).await?;
    let totals = page.totals;
    let stats = Stats(vec![
        Stat::new("Seat fees", totals.fee_usd),
        Stat::new("Their use at list price", totals.list_cost_usd)
            .note(format::counted(totals.requests, "request")),
        Stat::new("Saved by seats", totals.saving_usd).note("against paying by the token"),
    ]);
    let person = |row: &SeatUseRow| {
        let cell = Cell::from(row.user.as_str()).link(during(month, "/").with("user", &row.user));
        cell.badge_if(row.last_used_on.is_none(), "idle", Tone::Warning)
    };
    let table = Table::of("Seats against their use", &page.data)
        .text("Person", person)
        .text("Plan", |row| row.plan.as_str())
        .figure("Saved", |row| row.usage.saving_usd)
        .figure("Fee", |row| row.usage.fee_usd)
        .figure("Use at list price", |row| Cell::cost(row.usage.list_cost_usd, row.usage.unpriced_requests))
        .text("Use against the fee", |row| {
            let ratio = format::ratio(row.usage.list_cost_usd.nanos(), row.usage.fee_usd.nanos())?;
            Some(
                Cell::from(format!("{:.0}%", ratio * 100.0))
                    .bar(ratio, if ratio < 1.0 { Tone::Warning } else { Tone::Good }),
            )
        })
        .figure("Requests", |row| row.usage.requests)
        .figure("Last used", |row| row.last_used_on)
        .done()
        .control(month_switch(&visit, month))
        .empty("Nobody held a seat in this month. Admins add seats under Settings.")
        .source(visit.source("/v1/reports/seats", months))
        .pages(&visit.address, &page);
    let partial = if month.next().first_day() > visit.now.date() {
        ": the whole month's fees against its use so far"
    } else {
        ""
    };
    Ok(frame(&visit, month_name(month) + partial).with(stats).with(table))
}

pub async fn caching(visit: Visit) -> Result<Page> {
    let (view, options): (_, Options) = View::read(&visit).await?;
    let by = options.by.unwrap_or(Dimension::Model);
    let page = what_if::without_cache(&visit.app, &visit.caller, &view.filter, &[by], &view.paging).await?;
    let (stats, table) = comparison(&view, by, &page, "Without caching", "Saved by caching");
    let source = visit.source("/v1/reports/caching", (&view.filter, serde_json::json!({ "group_by": by })));
    Ok(frame(&visit, view.caption()).with(Filters::new(&view)).with(stats).with(table.source(source)))
}

pub async fn what_if(visit: Visit) -> Result<Page> {
    use Dimension::{Agent, Harness, Model, Project, Team, User};
    let (view, options): (_, Options) = View::read(&visit).await?;
    let form = Form::query(&visit.address, "Compare", [Field::text("on_model", "Model").hint("claude-haiku-4-5")])
        .title("What if this usage had run on another model?")
        .note("Each request is priced again with the same tokens. Another model may need more or fewer to do the work.");
    let filters = Filters::offering(&view, &[Team, User, Project, Model, Harness, Agent]);
    let frame = frame(&visit, view.caption()).with(filters).with(form);
    let Some(on_model) = options.on_model else { return Ok(frame) };
    let (by, other) =
        (options.by.unwrap_or(Agent), OtherModel { on_model: on_model.trim().into(), on_provider: None });
    let page =
        match what_if::on_model(&visit.app, &visit.caller, &view.filter, &other, &[by], &view.paging).await {
            Ok(page) => page,
            Err(error) => return Ok(frame.refused(&error)),
        };
    let (stats, table) = comparison(&view, by, &page, &format!("On {on_model}"), "Would save");
    let source = visit.source(
        "/v1/reports/what-if",
        (&view.filter, serde_json::json!({ "on_model": on_model, "group_by": by })),
    );
    Ok(frame.with(stats).with(table.source(source)))
}

fn comparison(
    view: &View,
    by: Dimension,
    page: &ComparisonPage,
    other: &str,
    saving: &str,
) -> (Stats, Table) {
    use Dimension::{Agent, Model, Project, Team, User};
    let (totals, here) = (page.totals, &view.visit.address);
    let left_out = (totals.uncompared_requests > 0).then(|| {
        Link::new(
            format::counted(totals.uncompared_requests as i64, "request") + " not compared",
            view.link("/coverage"),
        )
    });
    let at_list = |amount: Money| format!("{} at list price", amount.rounded());
    let stats = Stats(vec![
        Stat::new("Cost", totals.cost_usd).note(at_list(totals.list_cost_usd)),
        Stat::new(other, totals.what_if_cost_usd).note(at_list(totals.what_if_list_cost_usd)),
        Stat::new(saving, totals.saving_usd)
            .note(at_list(totals.list_saving_usd))
            .warnings(Vec::from_iter(left_out)),
    ]);
    let total = ComparisonRow { group: Default::default(), comparison: totals };
    let table = Table::of(format!("By {}", format::singular(by).to_lowercase()), &page.data)
        .total(&total)
        .text(format::singular(by), |row| view.name(by, row.group.get(&by).and_then(Option::as_deref)))
        .figure(saving, |row| row.comparison.saving_usd)
        .figure("Cost", |row| row.comparison.cost_usd)
        .figure(other, |row| row.comparison.what_if_cost_usd)
        .figure("Requests", |row| row.comparison.requests as i64)
        .figure("Tokens", |row| Cell::tokens(row.comparison.total_tokens as i64))
        .done()
        .control(Switch::between(here, "by", by, [Agent, Model, Team, User, Project], format::singular))
        .empty("No usage in this period.")
        .pages(here, page);
    (stats, table)
}
