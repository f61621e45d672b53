//! What a week or a month will have cost by its end.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan, Zoned};
use serde::Serialize;
use utoipa::ToSchema;

use super::BudgetPeriod;
use super::cadence::{Cadence, Span};
use crate::protocol::Money;
use crate::protocol::usage::{BucketWidth, Measures, UsageRow};
use crate::server::ledger::query::{self, Filter, Grouping};
use crate::server::org::Caller;
use crate::server::{App, Result};

const HISTORY_DAYS: i32 = 28;

/// Usage by the first day of its bucket.
pub(super) type Series = BTreeMap<Date, Measures>;

/// The current week or month: what it has cost, and where it is heading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Outlook {
    pub starting_at: Timestamp,
    pub ending_at: Timestamp,
    /// The period's `cost_usd` so far. Seat fees are not part of it.
    pub spent_usd: Money,
    /// Requests with no known price, which add nothing to `spent_usd`.
    pub unpriced_requests: i64,
    /// `spent_usd`, plus for each remaining day the mean of that weekday over the last four weeks.
    /// Null unless there is usage in those weeks before today.
    pub forecast_usd: Option<Money>,
}

/// The outlook for the usage that matches `filter`, whose own dates are ignored.
pub async fn forecast(app: &App, caller: &Caller, filter: &Filter, period: BudgetPeriod) -> Result<Outlook> {
    let now = Timestamp::now().to_zoned(filter.zone(&caller.organisation)?);
    let (start, end) = days_needed(&now);
    let daily = Grouping::default().every(BucketWidth::Day);
    let rows = query::all_usage(app, caller, &filter.clone().between(start, end), &daily).await?.data;
    let days = rows.iter().filter_map(|row| Some((first_day(row, &now)?, row.measures))).collect();
    Ok(Outlook::of(&days, &now, period))
}

pub(super) fn first_day(row: &UsageRow, now: &Zoned) -> Option<Date> {
    Some(now.time_zone().to_datetime(row.starting_at?).date())
}

/// Covers the history, this week and this month.
pub(super) fn days_needed(now: &Zoned) -> (Timestamp, Timestamp) {
    let history = Span::around(&(now - HISTORY_DAYS.days()), Cadence::Day);
    let (week, month) = (Span::around(now, Cadence::Week), Span::around(now, Cadence::Month));
    (history.start.min(month.start).timestamp(), week.end.max(month.end).timestamp())
}

impl Outlook {
    pub(super) fn of(days: &Series, now: &Zoned, period: BudgetPeriod) -> Self {
        let span = Span::around(now, period);
        let mut spent = Measures::default();
        days.range(span.first_day()..span.end.date()).for_each(|(_, day)| spent += day);
        Self {
            starting_at: span.start.timestamp(),
            ending_at: span.end.timestamp(),
            spent_usd: spent.cost_usd,
            unpriced_requests: spent.unpriced_requests,
            forecast_usd: still_to_come(days, now, span.end.date()).map(|rest| spent.cost_usd + rest),
        }
    }
}

/// Goes by weekday, because a straight line through a month that opens on a weekend says almost nothing.
fn still_to_come(days: &Series, now: &Zoned, end: Date) -> Option<Money> {
    let today = now.date();
    // Days before the first usage are not idle ones: there was nothing to record yet.
    let (first, _) = days.range(today - HISTORY_DAYS.days()..today).next()?;
    let (mut by_weekday, mut overall) = ([(0.0, 0.0); 7], (0.0, 0.0));
    let weekday = |day: Date| day.weekday().to_monday_zero_offset() as usize;
    for day in first.series(1.day()).take_while(|day| *day < today) {
        let cost = days.get(&day).map_or(0, |day| day.cost_usd.nanos()) as f64;
        for (sum, count) in [&mut by_weekday[weekday(day)], &mut overall] {
            (*sum, *count) = (*sum + cost, *count + 1.0);
        }
    }
    let usual = |day: Date| {
        let (sum, count) = Some(by_weekday[weekday(day)]).filter(|seen| seen.1 > 0.0).unwrap_or(overall);
        sum / count
    };
    let Span { start: dawn, end: midnight, .. } = Span::around(now, Cadence::Day);
    let left_of_today = midnight.duration_since(now).div_duration_f64(midnight.duration_since(&dawn));
    let later: f64 = today.series(1.day()).skip(1).take_while(|day| *day < end).map(usual).sum();
    let cents = ((usual(today) * left_of_today + later) / 1e7).round() as i64;
    Some(Money::from_nanos(cents.saturating_mul(10_000_000)))
}

#[cfg(test)]
mod tests {
    use jiff::civil::{Weekday, date};

    use super::*;

    fn series(first: Date, last: Date, dollars: impl Fn(Date) -> i64) -> Series {
        let cost = |day| Measures {
            cost_usd: Money::from_nanos(dollars(day) * 1_000_000_000),
            ..Measures::default()
        };
        first.series(1.day()).take_while(|day| *day <= last).map(|day| (day, cost(day))).collect()
    }

    fn figures(days: &Series, now: &str, period: BudgetPeriod) -> (String, Option<String>) {
        let outlook = Outlook::of(days, &now.parse().unwrap(), period);
        (outlook.spent_usd.to_string(), outlook.forecast_usd.map(|amount| amount.to_string()))
    }

    #[test]
    fn a_month_that_opens_on_a_weekend_is_forecast_from_its_working_days() {
        let working =
            |day: Date| 10 * i64::from(!matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday));
        let days = series(date(2026, 6, 1), date(2026, 8, 2), working);
        let now = "2026-08-02T18:00[Europe/Berlin]";
        assert_eq!(figures(&days, now, BudgetPeriod::Month), ("0".into(), Some("210".into())));
        assert_eq!(figures(&days, now, BudgetPeriod::Week), ("50".into(), Some("50".into())));
    }

    #[test]
    fn a_short_history_is_not_diluted_by_the_days_before_it() {
        let days = series(date(2026, 9, 21), date(2026, 9, 22), |_| 8);
        let (spent, forecast) = figures(&days, "2026-09-23T12:00[UTC]", BudgetPeriod::Month);
        assert_eq!((spent.as_str(), forecast.as_deref()), ("16", Some("76")));
    }

    #[test]
    fn a_first_day_gives_no_forecast() {
        let days = series(date(2026, 9, 23), date(2026, 9, 23), |_| 8);
        assert_eq!(figures(&days, "2026-09-23T00:05[UTC]", BudgetPeriod::Week), ("8".into(), None));
    }
}
