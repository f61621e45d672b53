//! How complete the totals are: who has not pushed, and what has no price.

use crate::protocol::usage::{Dimension, UsageRow};
use crate::server::Result;
use crate::server::finance::explain;
use crate::server::ledger::query::Filter;
use crate::server::org::Scope;
use crate::server::org::coverage::{self, Audience, DeviceCoverage, PushStatus};
use crate::server::paging::Paging;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Columns, Filters, Page, Stat, Stats, Switch, Table, Tone};
use crate::server::web::view::View;
use crate::server::web::visit::{PAGE_ROWS, Visit};

#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Listed {
    #[default]
    People,
    Devices,
}

#[derive(Default, serde::Deserialize, utoipa::IntoParams)]
#[serde(default)]
struct Options {
    list: Listed,
}

pub async fn show(visit: Visit) -> Result<Page> {
    let (view, Options { list }) = View::read(&visit).await?;
    let (app, caller, here) = (&visit.app, &visit.caller, &visit.address);
    let audience = Audience::of(&view.filter);
    let listing = async {
        match list {
            Listed::People => people(&view, &audience).await,
            Listed::Devices => devices(&view, &audience).await,
        }
    };
    let (summary, unpriced, listing) = tokio::try_join!(
        coverage::summary(app, caller, &audience, &view.filter),
        unpriced_table(&visit, &view.filter),
        listing,
    )?;
    let out_of = |count: usize, noun| format!("of {} {noun}", format::count(count as i64));
    let stats = Stats(vec![
        Stat::new("Never pushed", summary.never_pushed as i64).note(out_of(summary.people, "people")),
        Stat::new("Silent devices", summary.silent_devices as i64).note(out_of(summary.devices, "devices")),
        Stat::new("Skipped sessions", summary.skipped_sessions).note("could not be read"),
        Stat::new("Rejected rows", summary.rejected_rows).note("held on their devices"),
        Stat::new("Unpriced requests", summary.unpriced_requests)
            .note(format!("{} of the period's", format::percent(summary.unpriced_share))),
    ]);
    let lists = Switch::between(here, "list", list, [Listed::People, Listed::Devices], format::sentence);
    Ok(Page::new("Coverage")
        .caption(format!("Devices as of now, and prices for {}", view.caption()))
        .with(Filters::offering(&view, &[Dimension::Team, Dimension::User]))
        .with(stats)
        .with(unpriced)
        .with(listing.control(lists)))
}

pub async fn unpriced_table(visit: &Visit, filter: &Filter) -> Result<Table> {
    let first = Paging::first(PAGE_ROWS);
    let (unpriced, stand_ins) = tokio::try_join!(
        explain::unpriced(&visit.app, &visit.caller, filter, &first),
        explain::stand_ins(&visit.app),
    )?;
    let key = |row: &UsageRow| {
        let name = |dimension| row.get(dimension).unwrap_or_default().to_owned();
        (name(Dimension::Provider), name(Dimension::RecordedModel))
    };
    let is_stand_in = |row: &UsageRow| stand_ins.contains(&key(row));
    let remedies = |row: &UsageRow| {
        let (provider, model) = key(row);
        let fixing = Address::new("/settings/prices").with("model", model).with("provider", provider);
        Cell::of(
            [("Set a price", "price"), ("Set an alias", "alias")]
                .map(|(label, form)| Cell::from(label).link(format!("{fixing}#{form}"))),
        )
    };
    Ok(Table::of("Unpriced models", &unpriced.data)
        .text("Recorded id", |row| {
            Cell::from(row.get(Dimension::RecordedModel)).badge_if(
                is_stand_in(row),
                "model not recorded",
                Tone::Plain,
            )
        })
        .text("Provider", |row| row.get(Dimension::Provider))
        .figure("Requests", |row| row.measures.requests)
        .figure("Tokens", |row| Cell::tokens(row.measures.total_tokens))
        .when(visit.caller.may(Scope::Manage), |columns| {
            columns.actions(|row| if is_stand_in(row) { Cell::default() } else { remedies(row) })
        })
        .done()
        .note("Their tokens are counted. They add nothing to any cost until they have a price or an alias.")
        .empty("Every request has a price.")
        .source(visit.source("/v1/prices/unpriced", filter)))
}

async fn people(view: &View, audience: &Audience) -> Result<Table> {
    let visit = &view.visit;
    let mut people = coverage::people(&visit.app, &visit.caller, audience).await?;
    people.sort_by_key(|row| {
        (
            row.status == PushStatus::Active,
            row.silent_devices == 0,
            row.skipped_sessions + row.rejected_rows == 0,
        )
    });
    let page = view.paging.list(people)?;
    let table = Table::of("Who is reporting", &page.data)
        .text("Person", |row| view.name(Dimension::User, Some(&row.user)))
        .text("Status", |row| match row.status {
            PushStatus::NeverPushed => Cell::default().badge("never pushed", Tone::Bad),
            PushStatus::Silent => Cell::default().badge("silent", Tone::Warning),
            PushStatus::Active => Cell::default().badge("active", Tone::Good),
        })
        .text("Team", |row| row.team.as_deref())
        .figure("Devices", |row| row.devices as i64)
        .figure("Silent", |row| row.silent_devices as i64)
        .figure("Skipped sessions", |row| row.skipped_sessions)
        .figure("Rejected rows", |row| row.rejected_rows)
        .figure("Last push", |row| Cell::ago(row.last_seen_at))
        .done();
    Ok(table
        .source(visit.source("/v1/coverage/users", audience_params(audience)))
        .out_of(page.totals.count)
        .pages(&visit.address, &page))
}

async fn devices(view: &View, audience: &Audience) -> Result<Table> {
    let visit = &view.visit;
    let mut devices = coverage::devices(&visit.app, &visit.caller, audience).await?;
    devices.sort_by_key(|row| (!row.silent, row.skipped_sessions + row.rejected_rows == 0));
    let page = view.paging.list(devices)?;
    let columns = Table::of("Who is reporting", &page.data)
        .text("Person", |row| view.name(Dimension::User, Some(&row.user)));
    let table = device_columns(columns).done().empty("No device has pushed yet.");
    Ok(table
        .source(visit.source("/v1/coverage/devices", audience_params(audience)))
        .out_of(page.totals.count)
        .pages(&visit.address, &page))
}

pub fn device_columns(columns: Columns<'_, DeviceCoverage>) -> Columns<'_, DeviceCoverage> {
    columns
        .text("Device", |row| Cell::from(row.id.to_string()).badge_if(row.silent, "silent", Tone::Warning))
        .text("System", |row| row.os.as_deref())
        .text("Version", |row| row.version.as_deref())
        .figure("Skipped sessions", |row| row.skipped_sessions)
        .figure("Rejected rows", |row| row.rejected_rows)
        .figure("Last push", |row| Cell::ago(Some(row.last_seen_at)))
}

pub fn audience_params(audience: &Audience) -> serde_json::Value {
    serde_json::json!({ "user": audience.user, "team": audience.team })
}
