//! Sub-agents, commands, skills and tools: which are used, and what they cost.

use serde::Deserialize;
use strum::IntoEnumIterator;
use utoipa::{IntoParams, ToSchema};

use crate::protocol::components::ComponentRow;
use crate::protocol::usage::Dimension;
use crate::protocol::{ComponentHarness, ComponentKind, Money};
use crate::server::ledger::query::{self, ComponentQuery, Filter};
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Filters, Link, Page, Stat, Stats, Switch, Table, Tone};
use crate::server::web::view::{View, narrowed};
use crate::server::web::visit::Visit;
use crate::server::{Error, Result};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
struct Options {
    kind: Vec<ComponentKind>,
    harness: Vec<ComponentHarness>,
    unused: Option<Unused>,
    search: Option<String>,
    sort: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Unused {
    Period,
    Ever,
}

pub fn kind_label(kind: ComponentKind) -> String {
    match kind {
        ComponentKind::Subagent => "Sub-agent".into(),
        ComponentKind::Mcp => "MCP server".into(),
        _ => format::sentence(kind),
    }
}

pub async fn show(visit: Visit) -> Result<Page> {
    use Dimension::{Project, Team, User};
    let (view, Options { kind, harness, unused, search, sort }) = View::read(&visit).await?;
    let offered = [Team, User, Project];
    if let Some(other) =
        Dimension::iter().find(|other| !offered.contains(other) && !view.filter.values(*other).is_empty())
    {
        return Err(Error::Invalid(format!("components cannot be filtered by `{other}`")));
    }
    let Filter { user, team, project, mut starting_at, mut ending_at, timezone, .. } = view.filter.clone();
    let ever = unused == Some(Unused::Ever);
    if ever {
        (starting_at, ending_at) = (None, None);
    }
    let order = sort.unwrap_or("-cost_usd".into());
    let (unused, sort) = (unused.map(|_| true), Some(order.clone()));
    let wanted = ComponentQuery {
        kind,
        harness,
        user,
        team,
        project,
        starting_at,
        ending_at,
        timezone,
        search,
        unused,
        sort,
    };
    let page = query::components(&visit.app, &visit.caller, &wanted, &view.paging).await?;

    let here = &visit.address;
    let stats = Stats(vec![
        Stat::new("Components", page.totals.components),
        Stat::new("Uses", page.totals.invocations),
        Stat::new(
            "Failure rate",
            Cell::percent(format::ratio(page.totals.failures, page.totals.invocations)),
        ),
        Stat::new("Installed and unused", page.totals.unused),
    ]);
    let harnesses = ComponentHarness::facets().map(|harness| (<&str>::from(harness), harness.label().into()));
    let table = Table::of("By component", &page.data)
        .text("Name", |row| name(here, row))
        .figure("Cost", |row| {
            row.cost_usd.map(|cost| Cell::cost(cost, row.unpriced_requests.unwrap_or_default()))
        })
        .sorted(here, "cost_usd", &order)
        .figure("Per use", |row| row.cost_usd?.nanos().checked_div(row.invocations).map(Money::from_nanos))
        .figure("Uses", |row| row.invocations)
        .sorted(here, "invocations", &order)
        .figure("Failed", |row| row.failures)
        .sorted(here, "failures", &order)
        .figure("People", |row| row.users)
        .sorted(here, "users", &order)
        .text("Kind", |row| kind_label(row.kind))
        .text("Harness", |row| row.harness.label())
        .figure("Last used", |row| row.last_used_at.map(|at| Cell::ago(Some(at))))
        .sorted(here, "last_used_at", &order)
        .done()
        .control(facet(
            here,
            "unused",
            "All",
            [("period", "Unused in this period".into()), ("ever", "Never used".into())],
        ))
        .control(facet(here, "harness", "Any harness", harnesses))
        .empty("No component matches.")
        .source(visit.source("/v1/components", &wanted))
        .out_of(page.totals.components)
        .pages(here, &page);
    Ok(Page::new("Components")
        .caption(if ever { "All time".into() } else { view.caption() })
        .with(Filters::offering(&view, &offered).searching("Component name"))
        .with(facet(
            here,
            "kind",
            "All kinds",
            ComponentKind::iter().map(|kind| (kind.into(), kind_label(kind) + "s")),
        ))
        .with(stats)
        .with(table))
}

fn facet(
    here: &Address,
    name: &'static str,
    all: &str,
    values: impl IntoIterator<Item = (&'static str, String)>,
) -> Switch {
    let all = Link::new(all, here.without(&[name])).current(here.get(name).is_none());
    let link = |(value, label)| {
        Link::new(label, here.with(name, value)).current(here.values(name).any(|chosen| chosen == value))
    };
    Switch::new(name, [all].into_iter().chain(values.into_iter().map(link)))
}

fn name(here: &Address, row: &ComponentRow) -> Cell {
    let versions = row.versions.iter().filter(|version| !version.users.is_empty()).count();
    let cell = Cell::from(row.name.as_str())
        .badge_if(row.is_unused(), "unused", Tone::Warning)
        .badge_if(row.removed, "removed", Tone::Plain)
        .badge_if(versions > 1, format!("{versions} versions"), Tone::Plain);
    let dimension = match row.kind {
        ComponentKind::Subagent => Dimension::Agent,
        ComponentKind::Command => Dimension::Command,
        ComponentKind::Skill => Dimension::Skill,
        ComponentKind::Mcp | ComponentKind::Plugin | ComponentKind::Tool => return cell,
    };
    cell.link(narrowed(here, dimension, &row.name))
}
