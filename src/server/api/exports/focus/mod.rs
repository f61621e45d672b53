//! Costs in the FinOps Open Cost and Usage Specification, version 1.2.

mod columns;

use std::sync::Arc;

use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use strum::IntoEnumIterator;

use super::roster::Roster;
use crate::protocol::Money;
use crate::protocol::usage::{Billing, BucketWidth, Dimension, Measures, UsageRow};
use crate::server::api::csv;
use crate::server::finance::Month;
use crate::server::finance::seats::{self, Seat};
use crate::server::ledger::query::{self, Filter, Grouping, Period};
use crate::server::org::{Caller, teams};
use crate::server::{App, Result};

/// All of these are in the daily rollups, so the export never reads the ledger for whole days.
const DIMENSIONS: [Dimension; 9] = [
    Dimension::User,
    Dimension::Team,
    Dimension::Project,
    Dimension::Harness,
    Dimension::Provider,
    Dimension::Model,
    Dimension::Billing,
    Dimension::PriceSource,
    Dimension::Arrival,
];

/// One day of some usage, or of a seat.
struct Charge {
    /// For a seat, the costs are that day's fee.
    row: UsageRow,
    /// The seat's plan.
    plan: Option<String>,
}

/// What every line of one file shares.
struct Statement {
    account_name: String,
    zone: TimeZone,
    period: Period,
    roster: Roster,
}

pub async fn download(app: &App, caller: &Caller, filter: &Filter) -> Result<Response> {
    let zone = filter.zone(&caller.organisation)?;
    let period = filter.period(&zone)?;
    let seats = seats::list(app, caller).await?;
    let daily = Grouping::by(DIMENSIONS).every(BucketWidth::Day);
    let mut usage = Box::pin(query::stream_usage(app, caller, filter, &daily).await?);
    let first = usage.try_next().await?;
    let usage = stream::iter(first.map(Ok)).chain(usage).map_ok(|row| Charge { row, plan: None });
    let roster = Roster::load(app, caller).await?;
    let statement =
        Arc::new(Statement { account_name: caller.organisation.name.clone(), zone, period, roster });

    let wanted = Vec::from_iter(Dimension::iter().map(|dimension| (dimension, filter.values(dimension))));
    let for_seats = statement.clone();
    let fees = seats.into_iter().flat_map(move |seat| for_seats.fees(&seat));
    let fees = fees.filter(move |charge| wanted.iter().all(|(by, values)| matches(&charge.row, *by, values)));
    let charges = usage.chain(stream::iter(fees).map(Ok));
    csv::download("focus", &columns::names(), charges, move |line, charge| {
        columns::write(line, &statement, &charge)
    })
    .await
}

fn matches(row: &UsageRow, dimension: Dimension, values: &[String]) -> bool {
    let held = row.get(dimension).unwrap_or_default();
    let is_held = |value: &String| match dimension {
        Dimension::Team => teams::is_same(value, held),
        _ => value == held,
    };
    values.is_empty() || values.iter().any(is_held)
}

impl Statement {
    fn midnight(&self, day: Date) -> Timestamp {
        day.to_zoned(self.zone.clone()).map_or(Timestamp::MAX, |midnight| midnight.timestamp())
    }

    /// The seat's days that start within the period: up to today or, where the period has an end, up to the end
    /// of this month, as in the cost report.
    fn fees(&self, seat: &Seat) -> Vec<Charge> {
        let now = Timestamp::now();
        let end = if self.period.end == Period::ALL.end { now } else { self.period.end };
        let first = Month::of(seat.since).max(Month::at(self.period.start, &self.zone));
        let last = Month::at(end.min(now), &self.zone);
        let months = std::iter::successors(Some(first), |month| Some(month.next()));
        let days = months.take_while(|month| *month <= last).flat_map(|month| seat.daily_fees(month));
        let days = days.filter(|(day, _)| (self.period.start..end).contains(&self.midnight(*day)));
        days.map(|(day, fee)| self.fee(seat, day, fee)).collect()
    }

    fn fee(&self, seat: &Seat, day: Date, fee: Money) -> Charge {
        let start = self.midnight(day);
        let team = self.roster.team(&seat.user, start);
        let dimensions = [
            (Dimension::User, Some(seat.user.clone())),
            (Dimension::Team, team.map(str::to_owned)),
            (Dimension::Harness, seat.harness.map(|harness| harness.to_string())),
            (Dimension::Provider, seat.provider.clone()),
            (Dimension::Billing, Some(Billing::Subscription.to_string())),
        ];
        let row = UsageRow {
            starting_at: Some(start),
            ending_at: Some(self.midnight(day.saturating_add(1.day()))),
            measures: Measures { cost_usd: fee, list_cost_usd: fee, ..Measures::default() },
            dimensions: dimensions.into(),
        };
        Charge { row, plan: Some(seat.plan.clone()) }
    }
}
