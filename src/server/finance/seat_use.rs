//! Each seat's fee beside what its requests would have cost at list price.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::civil::Date;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Month, Months, seats};
use crate::protocol::usage::{Billing, BucketWidth, Dimension};
use crate::protocol::{Harness, Money, Page};
use crate::server::ledger::query::{self, Filter, Grouping};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::pricing::terms::Cover;
use crate::server::{App, Result};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SeatUseRow {
    pub month: Month,
    pub seat_id: i32,
    pub user: String,
    pub plan: String,
    /// Null for a seat that was idle all month.
    pub last_used_on: Option<Date>,
    #[serde(flatten)]
    pub usage: SeatUse,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct SeatUse {
    pub fee_usd: Money,
    pub requests: i64,
    pub total_tokens: i64,
    pub unpriced_requests: i64,
    pub list_cost_usd: Money,
    /// `list_cost_usd` less `fee_usd`: below zero when paying by the token would have been cheaper.
    pub saving_usd: Money,
}

/// By month, and within one the worst value first.
pub async fn report(
    app: &App,
    caller: &Caller,
    months: Months,
    paging: &Paging,
) -> Result<Page<SeatUseRow, SeatUse>> {
    let (window, zone) = (paging.window()?, caller.organisation.zone()?);
    let range = months.range(&zone)?;
    let seats = seats::list(app, caller).await?;
    let mut rows = HashMap::default();
    let mut covers = HashMap::<&str, Vec<(i32, Cover)>>::default();
    for seat in &seats {
        covers.entry(&seat.user).or_default().push((seat.id, seat.cover(&zone)));
        for month in range.months() {
            let Some(fee_usd) = seat.daily_fees(month).map(|(_, fee)| fee).reduce(|sum, fee| sum + fee)
            else {
                continue;
            };
            let (user, plan, usage) =
                (seat.user.clone(), seat.plan.clone(), SeatUse { fee_usd, ..SeatUse::default() });
            rows.insert(
                (month, seat.id),
                SeatUseRow { month, seat_id: seat.id, user, plan, last_used_on: None, usage },
            );
        }
    }

    let covered = Filter { billing: vec![Billing::Subscription], ..range.filter() };
    let grouping =
        Grouping::by([Dimension::User, Dimension::Harness, Dimension::Provider]).every(BucketWidth::Day);
    for day in query::all_usage(app, caller, &covered, &grouping).await?.data {
        let at = day.starting_at.unwrap_or_default();
        let seat_id = || {
            let harness: Harness = day.get(Dimension::Harness)?.parse().ok()?;
            let (held, provider) = (covers.get(day.get(Dimension::User)?)?, day.get(Dimension::Provider)?);
            held.iter().find(|(_, cover)| cover.includes(harness, provider, at)).map(|(id, _)| *id)
        };
        let Some(row) = seat_id().and_then(|id| rows.get_mut(&(Month::at(at, &zone), id))) else { continue };
        row.last_used_on = row.last_used_on.max(Some(zone.to_datetime(at).date()));
        row.usage.requests += day.measures.requests;
        row.usage.total_tokens += day.measures.total_tokens;
        row.usage.unpriced_requests += day.measures.unpriced_requests;
        row.usage.list_cost_usd += day.measures.list_cost_usd;
    }

    let (mut rows, mut totals) = (Vec::from_iter(rows.into_values()), SeatUse::default());
    for SeatUseRow { usage, .. } in &mut rows {
        usage.saving_usd = usage.list_cost_usd - usage.fee_usd;
        totals.fee_usd += usage.fee_usd;
        totals.requests += usage.requests;
        totals.total_tokens += usage.total_tokens;
        totals.unpriced_requests += usage.unpriced_requests;
        totals.list_cost_usd += usage.list_cost_usd;
        totals.saving_usd += usage.saving_usd;
    }
    rows.sort_by_key(|row| (row.month, row.usage.saving_usd, Reverse(row.usage.fee_usd), row.seat_id));
    Ok(window.cut(rows, totals))
}
