//! The days that a page covers, and the period that it is compared with.

use jiff::civil::{Date, date};
use jiff::{RoundMode, Span, Timestamp, ToSpan, Unit, Zoned, ZonedRound};
use serde::Deserialize;
use strum::{Display, EnumIter};
use utoipa::{IntoParams, ToSchema};

use crate::protocol::usage::BucketWidth;
use crate::server::ledger::query::bucket_start;
use crate::server::{Error, Result};

pub const PARAMETERS: [&str; 3] = ["period", "from", "to"];
const EARLIEST: Date = date(2000, 1, 1);
const LATEST: Date = date(2099, 12, 31);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Display, EnumIter, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Preset {
    Today,
    ThisWeek,
    LastWeek,
    ThisMonth,
    LastMonth,
    #[serde(rename = "7d")]
    #[strum(serialize = "7d")]
    SevenDays,
    #[default]
    #[serde(rename = "30d")]
    #[strum(serialize = "30d")]
    ThirtyDays,
    #[serde(rename = "90d")]
    #[strum(serialize = "90d")]
    NinetyDays,
    #[serde(rename = "12mo")]
    #[strum(serialize = "12mo")]
    TwelveMonths,
    ThisYear,
}

impl Preset {
    pub fn label(self) -> &'static str {
        match self {
            Self::Today => "Today",
            Self::ThisWeek => "This week",
            Self::LastWeek => "Last week",
            Self::ThisMonth => "This month",
            Self::LastMonth => "Last month",
            Self::SevenDays => "Last 7 days",
            Self::ThirtyDays => "Last 30 days",
            Self::NinetyDays => "Last 90 days",
            Self::TwelveMonths => "Last 12 months",
            Self::ThisYear => "This year",
        }
    }

    /// Its first and last day, and how far back the period before it lies.
    fn days(self, now: &Zoned) -> (Date, Date, Span) {
        let (today, monday) = (now.date(), bucket_start(now, BucketWidth::Week).date());
        let first = today.first_of_month();
        let latest = |days: i32| (today - (days - 1).days(), today, days.days());
        match self {
            Self::Today => latest(1),
            Self::ThisWeek => (monday, today, 1.week()),
            Self::LastWeek => (monday - 1.week(), monday - 1.day(), 1.week()),
            Self::ThisMonth => (first, today, 1.month()),
            Self::LastMonth => (first - 1.month(), first - 1.day(), 1.month()),
            Self::SevenDays => latest(7),
            Self::ThirtyDays => latest(30),
            Self::NinetyDays => latest(90),
            Self::TwelveMonths => (first - 11.months(), today, 1.year()),
            Self::ThisYear => (today.first_of_year(), today, 1.year()),
        }
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
pub struct PeriodChoice {
    period: Option<Preset>,
    from: Option<Date>,
    /// Inclusive, as people write periods.
    to: Option<Date>,
}

#[derive(Clone, Debug)]
pub struct Days {
    pub preset: Option<Preset>,
    pub first: Date,
    pub last: Date,
    pub now: Zoned,
    step: Span,
}

impl Days {
    pub fn chosen(choice: &PeriodChoice, now: Zoned) -> Result<Self> {
        if choice.from.is_none() && choice.to.is_none() {
            let preset = choice.period.unwrap_or_default();
            let (first, last, step) = preset.days(&now);
            return Ok(Self { preset: Some(preset), first, last, now, step });
        }
        let (Some(first), None) = (choice.from, choice.period) else {
            return Err(Error::invalid("give either `period`, or `from` and optionally `to`"));
        };
        let last = choice.to.unwrap_or(now.date().max(first));
        if last < first {
            return Err(Error::Invalid(format!("the period ends on {last}, before it starts on {first}")));
        }
        if first < EARLIEST || last > LATEST {
            return Err(Error::Invalid(format!("the period must lie between {EARLIEST} and {LATEST}")));
        }
        let months = i32::from(last.year() - first.year()) * 12 + i32::from(last.month() - first.month()) + 1;
        let whole_months = first.day() == 1 && last == last.last_of_month();
        let step = if whole_months { months.months() } else { ((last - first).get_days() + 1).days() };
        Ok(Self { preset: None, first, last, now, step })
    }

    pub fn day_after(&self) -> Date {
        self.last + 1.day()
    }

    pub fn midnight(&self, day: Date) -> Zoned {
        day.to_zoned(self.now.time_zone().clone()).expect("the date is in range")
    }

    /// The period before. While this one is under way, only as much of it as has passed of this one.
    pub fn previous(&self) -> (Timestamp, Timestamp) {
        // Whole quarters of an hour are answered from a rollup.
        let quarter = ZonedRound::new().smallest(Unit::Minute).increment(15).mode(RoundMode::Ceil);
        let now = self.now.round(quarter).expect("the time is in range");
        let start = self.midnight(self.first);
        let reached = now.clamp(start.clone(), self.midnight(self.day_after()));
        (self.midnight(self.first - self.step).timestamp(), (&reached - self.step).min(start).timestamp())
    }

    /// The width that gives a chart a readable number of bars.
    pub fn bucket_width(&self) -> BucketWidth {
        match (self.last - self.first).get_days() {
            0..=1 => BucketWidth::Hour,
            2..=92 => BucketWidth::Day,
            93..=300 => BucketWidth::Week,
            _ => BucketWidth::Month,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::params::read_form;

    fn compared(query: &str, now: &str) -> Result<String> {
        let days = Days::chosen(&read_form(query)?, format!("{now}[UTC]").parse().unwrap())?;
        let (start, end) = days.previous();
        Ok(format!("{} {} against {} {}", days.first, days.last, start.strftime("%F"), end.strftime("%F %R")))
    }

    #[test]
    fn a_period_is_compared_with_as_much_of_the_one_before() {
        for (query, expected) in [
            ("", "2026-03-01 2026-03-30 against 2026-01-30 2026-02-28 10:15"),
            ("period=today", "2026-03-30 2026-03-30 against 2026-03-29 2026-03-29 10:15"),
            ("period=last-week", "2026-03-23 2026-03-29 against 2026-03-16 2026-03-23 00:00"),
            ("period=this-month", "2026-03-01 2026-03-30 against 2026-02-01 2026-02-28 10:15"),
            ("period=last-month", "2026-02-01 2026-02-28 against 2026-01-01 2026-02-01 00:00"),
            ("from=2025-10-01&to=2025-12-31", "2025-10-01 2025-12-31 against 2025-07-01 2025-10-01 00:00"),
            ("from=2026-02-10&to=2026-02-12", "2026-02-10 2026-02-12 against 2026-02-07 2026-02-10 00:00"),
            ("from=2026-05-02", "2026-05-02 2026-05-02 against 2026-05-01 2026-05-01 00:00"),
        ] {
            assert_eq!(compared(query, "2026-03-30T10:07").unwrap(), expected, "{query}");
        }
    }

    #[test]
    fn impossible_periods_are_refused() {
        for query in [
            "from=2026-02-02&to=2026-02-01",
            "to=2026-02-01",
            "from=0001-01-01",
            "from=2026-01-01&to=9999-12-31",
            "period=7d&from=2026-01-01",
            "period=soon",
        ] {
            assert!(matches!(compared(query, "2026-03-30T10:07"), Err(Error::Invalid(_))), "{query}");
        }
    }
}
