//! The first page: what was spent, how that moved, and on what.

use futures_util::future::try_join_all;
use serde::Deserialize;
use utoipa::IntoParams;

use super::trend::Trend;
use super::usage_tables::{cache_hit_rate, cost, gaps, token_buckets};
use super::{breakdown, sessions};
use crate::protocol::Money;
use crate::protocol::usage::{Dimension, UsagePage, UsageRow};
use crate::server::Result;
use crate::server::budgets::{self, BudgetPeriod, Outlook};
use crate::server::ledger::query::{self, Grouping, SessionQuery};
use crate::server::org::Reach;
use crate::server::org::coverage::{self, Audience, DeviceCoverage};
use crate::server::paging::Paging;
use crate::server::web::format;
use crate::server::web::parts::chart::Measure;
use crate::server::web::parts::{Cell, Filters, Notice, Page, Stat, Stats, Switch, Table};
use crate::server::web::view::View;
use crate::server::web::visit::Visit;

const TOP_ROWS: u32 = 6;
const MODEL_ROWS: u32 = 15;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
struct Options {
    measure: Measure,
    stack: Option<Dimension>,
}

pub async fn show(visit: Visit) -> Result<Page> {
    use Dimension::{Harness, Model, Project, Team, User};
    let (view, options): (_, Options) = View::read(&visit).await?;
    let (app, caller, filter) = (&visit.app, &visit.caller, &view.filter);
    let stack = options.stack.unwrap_or(Model);
    let (by_person, by_model) = (Grouping::by([User]).dearest_first(), Grouping::by([Model]).dearest_first());
    let dearest = SessionQuery { sort: Some("-cost_usd".into()), search: None };
    let (top, top_models) = (Paging::first(TOP_ROWS), Paging::first(MODEL_ROWS));
    let (before, audience, ranked) = (view.previous_filter(), Audience::of(filter), ranked(&view)?);
    let others = ranked
        .iter()
        .filter(|dimension| **dimension != User)
        .map(async |dimension| view.usage(&Grouping::by([*dimension]).dearest_first(), &top).await);
    let others = try_join_all(Vec::from_iter(others));
    // The slowest first: only a few of a person's queries run at a time.
    let (top_sessions, trend, outlook, people, people_before, models, others, devices) = tokio::try_join!(
        query::sessions(app, caller, filter, &dearest, &top),
        Trend::load(&view, stack, options.measure),
        budgets::forecast(app, caller, filter, BudgetPeriod::Month),
        view.all_usage(filter, &by_person),
        view.all_usage(&before, &by_person),
        view.usage(&by_model, &top_models),
        others,
        coverage::devices(app, caller, &audience),
    )?;
    if devices.is_empty() && people.data.is_empty() && visit.address.pairs.is_empty() {
        let page = Page::new("Overview").caption("No usage has arrived yet.");
        return Ok(page.with(Notice::connect(&visit)));
    }

    let mut chart = trend.chart();
    chart.controls.push(
        Switch::between(
            &visit.address,
            "stack",
            stack,
            [Model, Team, User, Project, Harness],
            format::singular,
        )
        .into(),
    );
    let mut others = others.iter();
    let rankings = ranked.iter().filter_map(|dimension| {
        Some(ranking(&view, *dimension, if *dimension == User { &people } else { others.next()? }))
    });
    let sessions =
        sessions::columns(&view.visit, &view.colours, "Dearest sessions", &top_sessions.data, None).done();
    let sessions = sessions.source(visit.source("/v1/sessions", (filter, &dearest)));
    let all_sessions = view.link("/sessions").with("sort", "-cost_usd");
    Ok(Page::new(title(&view))
        .caption(view.caption_with_previous())
        .with(Filters::new(&view))
        .with(stats(&view, &people, &people_before, &outlook, &devices))
        .with(chart)
        .with(model_table(&view, &models).source(view.usage_source(&by_model)))
        .with_row(rankings)
        .with(sessions.out_of(top_sessions.totals.sessions).link("All sessions", all_sessions)))
}

/// The one thing that the page is narrowed to, if there is just one.
fn title(view: &View) -> String {
    let each = |dimension| {
        view.filter.values(dimension).into_iter().map(move |value| format::name(dimension, &value))
    };
    let names = Vec::from_iter(<Dimension as strum::IntoEnumIterator>::iter().flat_map(each));
    <[String; 1]>::try_from(names).map_or("Overview".into(), |[name]| name)
}

/// The three breakdowns that say most, given what the filters have already settled.
fn ranked(view: &View) -> Result<Vec<Dimension>> {
    use Dimension::{Agent, Branch, Command, Harness, Project, Skill, Team, User};
    let settled = |dimension| view.filter.values(dimension).len() == 1;
    let one_person = settled(User) || view.visit.caller.reach()? == Reach::Own;
    let useful = |dimension: &Dimension| match dimension {
        _ if settled(*dimension) => false,
        Team | User => !one_person,
        Branch => settled(Project),
        _ => true,
    };
    Ok([Team, User, Project, Branch, Agent, Harness, Command, Skill]
        .into_iter()
        .filter(useful)
        .take(3)
        .collect())
}

fn stats(
    view: &View,
    people: &UsagePage,
    before: &UsagePage,
    outlook: &Outlook,
    devices: &[DeviceCoverage],
) -> Stats {
    let compared = |label, figure: fn(&UsagePage) -> i64, cell: fn(i64) -> Cell| {
        let (now, then) = (figure(people), figure(before));
        let stat = Stat::new(label, cell(now)).change(Cell::change(now, then));
        if then > 0 { stat.note(format!("from {}", cell(then).text)) } else { stat }
    };
    let end = view.days.midnight(view.days.day_after()).timestamp();
    let hit_rate = Stat::new("Cache hit rate", Cell::percent(cache_hit_rate(&people.totals)));
    let hit_rate = match cache_hit_rate(&people.totals).zip(cache_hit_rate(&before.totals)) {
        Some((now, then)) => hit_rate
            .change(
                format!(
                    "{} {:.1} pts",
                    if now < then { '↓' } else { '↑' },
                    ((now * 1e3).round() - (then * 1e3).round()).abs() / 10.0
                )
                .into(),
            )
            .note(format!("from {}", format::percent(then))),
        None => hit_rate,
    };
    Stats(vec![
        compared("Cost", |page| page.totals.cost_usd.nanos(), |nanos| Money::from_nanos(nanos).into())
            .warnings(gaps(people.totals.unpriced_requests, devices, end, &view.link("/coverage"))),
        compared("Tokens", |page| page.totals.total_tokens, Cell::tokens),
        compared("Requests", |page| page.totals.requests, Cell::from),
        compared("Active people", |page| page.data.len() as i64, Cell::from),
        hit_rate,
        Stat::new(view.days.now.strftime("%B forecast").to_string(), outlook.forecast_usd)
            .note(format!("{} so far", outlook.spent_usd.rounded())),
    ])
}

fn model_table(view: &View, models: &UsagePage) -> Table {
    let total = UsageRow { measures: models.totals, ..UsageRow::default() };
    let columns = Table::of("Models", &models.data)
        .total(&total)
        .text("Model", |row| view.name(Dimension::Model, row.get(Dimension::Model)))
        .figure("Cost", cost)
        .figure("Share", |row| Cell::share(row.measures.cost_usd.nanos(), total.measures.cost_usd.nanos()))
        .when(total.measures.list_cost_usd != total.measures.cost_usd, |columns| {
            columns.figure("At list price", |row| row.measures.list_cost_usd)
        })
        .figure("Requests", |row| row.measures.requests);
    let table =
        token_buckets(columns).figure("All tokens", |row| Cell::tokens(row.measures.total_tokens)).done();
    let table = table.empty("No usage in this period.");
    if models.has_more { table.link("All models", view.link("/models")) } else { table }
}

fn ranking(view: &View, dimension: Dimension, page: &UsagePage) -> Table {
    let table = Table::of(format::plural(dimension), &page.data[..page.data.len().min(TOP_ROWS as usize)])
        .text(format::singular(dimension), |row| {
            let mut name = view.name(dimension, row.get(dimension));
            // In a narrow card, the host would crowd out the part that tells projects apart.
            if let Some((_, path)) = name.text.split_once('/').filter(|_| dimension == Dimension::Project) {
                name.text = path.into();
            }
            name
        })
        .figure("Cost", |row| {
            if row.measures.cost_usd == Money::ZERO { cost(row) } else { row.measures.cost_usd.into() }
        })
        .figure("Share", |row| {
            Cell::percent(format::ratio(row.measures.cost_usd.nanos(), page.totals.cost_usd.nanos()))
        })
        .done()
        .compact()
        .empty("No usage in this period.")
        .source(view.usage_source(&Grouping::by([dimension]).dearest_first()));
    table.link(
        format!("All {}", format::plural(dimension).to_lowercase()),
        view.link(&breakdown::path(dimension)),
    )
}
