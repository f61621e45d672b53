//! One session, request by request.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::extract::Path;
use axum::response::Response;
use jiff::tz::TimeZone;

use super::sessions;
use crate::protocol::sessions::{SessionDetail, SessionRow, TimelineEntry};
use crate::protocol::usage::{Billing, Dimension, PriceSource};
use crate::server::Result;
use crate::server::ledger::query::{self, SessionOwner};
use crate::server::paging::Paging;
use crate::server::web::address::segment;
use crate::server::web::colours::{Colour, Colours};
use crate::server::web::format;
use crate::server::web::parts::chart::{Bar, Chart, Measure, Series};
use crate::server::web::parts::{Cell, Page, Stat, Stats, Table, Tone};
use crate::server::web::visit::Visit;

/// A longer session has several requests to a bar.
const MOST_BARS: usize = 160;

pub async fn show(visit: Visit, Path(id): Path<String>) -> Response {
    visit.show(page(&visit, &id).await)
}

async fn page(visit: &Visit, id: &str) -> Result<Page> {
    let (owner, _): (SessionOwner, Paging) = visit.params()?;
    let (detail, colours) =
        tokio::try_join!(query::session(&visit.app, &visit.caller, id, &owner), Colours::load(&visit.app))?;
    let (session, zone) = (&detail.session, visit.now.time_zone());
    let project = format::name(Dimension::Project, session.project.as_deref().unwrap_or_default());
    let started = format::time(session.started_at, zone);
    let page = Page::new(id).caption(format!(
        "{} · {} · {project} · {started}",
        session.harness.label(),
        session.user
    ));
    let page = match &session.parent_id {
        Some(parent) => {
            page.back("The session that started this sub-agent", sessions::address(parent, &session.user))
        }
        None => page.back("Sessions", "/sessions"),
    };
    let source = visit.source(&format!("/v1/sessions/{}", segment(id)), &owner);
    let children = sessions::columns(visit, &colours, "Sub-agents", &detail.children, None).done();
    let children = children
        .source(visit.source("/v1/sessions", serde_json::json!({ "search": id, "user": session.user })));
    Ok(page
        .with(stats(&detail))
        .with(context_chart(&detail, zone))
        .with_row(
            [models(session, &colours), calls(&detail.timeline)].map(|table| table.source(source.clone())),
        )
        .with_all((!detail.children.is_empty()).then_some(children))
        .with(requests(visit, &colours, &detail.timeline)?.source(source)))
}

fn stats(SessionDetail { session, timeline, .. }: &SessionDetail) -> Stats {
    let cost = match (session.cost_with_subagents_usd, session.unpriced_requests) {
        (None, _) => format!("{} records no tokens", session.harness.label()),
        (_, unpriced @ 1..) => format!("without {}", format::counted(unpriced, "unpriced request")),
        (Some(all), _) if Some(all) != session.cost_usd => format!("{} with sub-agents", all.rounded()),
        _ => String::new(),
    };
    let sum = |figure: fn(&TimelineEntry) -> u64| timeline.iter().map(figure).sum::<u64>() as i64;
    let hit_rate = format::ratio(sum(|entry| entry.tokens.cache_read), sum(|entry| entry.tokens.input()));
    let peak =
        timeline.iter().filter(|entry| !entry.from_total).map(|entry| entry.tokens.input() as i64).max();
    let lines = session
        .lines_added
        .zip(session.lines_removed)
        .map(|(added, removed)| format!("+{added} −{removed} lines"));
    Stats(vec![
        Stat::new("Cost", session.cost_usd).note(cost),
        Stat::new("Tokens", session.total_tokens.map(Cell::tokens)),
        Stat::new("Requests", session.requests).note(format::counted(session.prompts, "prompt")),
        Stat::new("Largest context", peak.map(Cell::tokens))
            .note(format::counted(sum(|entry| entry.compaction.into()), "compaction")),
        Stat::new("Cache hit rate", Cell::percent(hit_rate)),
        Stat::new("Duration", format::duration(session.duration_seconds)).note(lines.unwrap_or_default()),
    ])
}

fn context_chart(detail: &SessionDetail, zone: &TimeZone) -> Chart {
    let per_bar = detail.timeline.len().div_ceil(MOST_BARS).max(1);
    let mut children = detail.children.iter().peekable();
    let bar = |(index, entries): (usize, &[TimelineEntry])| {
        let (offset, largest) = entries.iter().enumerate().max_by_key(|(_, entry)| entry.tokens.total())?;
        let last_at = entries.last()?.at;
        let events = [
            (entries.iter().map(|entry| i64::from(entry.prompts)).sum(), "prompt"),
            (entries.iter().filter(|entry| entry.compaction).count() as i64, "compaction"),
            (
                std::iter::from_fn(|| children.next_if(|child| child.started_at <= last_at)).count() as i64,
                "new sub-agent",
            ),
        ];
        let (tokens, time) = (largest.tokens, zone.to_datetime(largest.at));
        Some(Bar {
            tick: time.strftime("%H:%M").to_string(),
            title: format!("Request {} at {}", index * per_bar + offset + 1, time.strftime("%H:%M:%S")),
            href: None,
            values: [tokens.cache_read, tokens.cache_write(), tokens.uncached_input, tokens.output]
                .map(|count| count as i64)
                .into(),
            marks: events
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, noun)| format::counted(count, noun))
                .collect(),
        })
    };
    let series = [
        ("Cache read", Colour::Grey),
        ("Cache write", Colour::Numbered(2)),
        ("Input", Colour::Numbered(3)),
        ("Output", Colour::Numbered(1)),
    ];
    let each = if per_bar == 1 { "one request".into() } else { format!("the largest of {per_bar} requests") };
    Chart {
        title: "Context".into(),
        note: Some(format!("A bar is {each}. Dots mark prompts, compactions and new sub-agents.")),
        measure: Measure::Tokens,
        series: series.map(|(name, colour)| Series { name: name.into(), colour, href: None }).into(),
        bars: detail.timeline.chunks(per_bar).enumerate().filter_map(bar).collect(),
        ..Chart::default()
    }
}

fn models(session: &SessionRow, colours: &Colours) -> Table {
    Table::of("Models", &session.models)
        .text("Model", |row| Cell::from(row.model.as_str()).colour(colours.model(&row.model)))
        .figure("Requests", |row| row.requests)
        .figure("Cost", |row| row.cost_usd)
        .figure("With sub-agents", |row| row.cost_with_subagents_usd)
        .done()
}

fn calls(timeline: &[TimelineEntry]) -> Table {
    let mut tallies = BTreeMap::<_, (i64, i64)>::new();
    for call in timeline.iter().flat_map(|entry| &entry.calls) {
        let (count, failures) = tallies.entry((call.name.as_str(), call.kind)).or_default();
        *count += i64::from(call.count);
        *failures += i64::from(call.failures);
    }
    let mut rows = Vec::from_iter(tallies);
    rows.sort_by_key(|(_, (count, _))| Reverse(*count));
    Table::of("Tools and components", &rows)
        .text("Name", |((name, _), _)| *name)
        .text("Kind", |((_, kind), _)| super::components::kind_label(*kind))
        .figure("Calls", |(_, (count, _))| *count)
        .figure("Failed", |(_, (_, failures))| *failures)
        .done()
        .empty("Nothing was called.")
}

fn requests(visit: &Visit, colours: &Colours, timeline: &[TimelineEntry]) -> Result<Table> {
    let page = visit.paging().list(Vec::from_iter((1_i64..).zip(timeline)))?;
    let tokens = |count: u64| Cell::tokens(count as i64);
    let table = Table::of("Requests", &page.data)
        .text("Request", |(number, entry)| {
            let time = visit.now.time_zone().to_datetime(entry.at);
            Cell::from(format!("{number} · {}", time.strftime("%H:%M:%S")))
                .badge_if(entry.prompts > 0, "prompt", Tone::Good)
                .badge_if(entry.compaction, "compaction", Tone::Warning)
                .badge_if(entry.from_total, "from a total", Tone::Plain)
        })
        .figure("Cost", |(_, entry)| match (entry.billing, entry.price_source) {
            (_, PriceSource::Unpriced) if entry.tokens.total() > 0 => {
                Cell::default().badge("unpriced", Tone::Warning)
            }
            (billing, _) => {
                Cell::from(entry.cost_usd).badge_if(billing == Billing::Subscription, "seat", Tone::Plain)
            }
        })
        .text("Model", |(_, entry)| Cell::from(entry.model.as_str()).colour(colours.model(&entry.model)))
        .figure("Input", |(_, entry)| tokens(entry.tokens.uncached_input))
        .figure("Cache read", |(_, entry)| tokens(entry.tokens.cache_read))
        .figure("Cache write", |(_, entry)| tokens(entry.tokens.cache_write()))
        .figure("Output", |(_, entry)| tokens(entry.tokens.output))
        .text("Under", |(_, entry)| {
            Vec::from_iter([&entry.agent, &entry.command, &entry.skill].into_iter().flatten().cloned())
                .join(" › ")
        })
        .text("Called", |(_, entry)| {
            Vec::from_iter(entry.calls.iter().map(|call| call.name.as_str())).join(", ")
        })
        .done();
    Ok(table.out_of(page.totals.count).pages(&visit.address, &page))
}
