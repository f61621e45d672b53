//! Calendar months, as `2026-03`.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{IntoParams, ToSchema};

use super::checks::{FIRST_DAY, LAST_DAY};
use crate::server::ledger::query::Filter;
use crate::server::{Error, Result};

const MOST_MONTHS: usize = 120;

/// A month in the organisation's time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, pattern = r"^\d{4}-\d{2}$", example = "2026-03")]
pub struct Month(Date);

impl Month {
    pub fn of(day: Date) -> Self {
        Self(day.first_of_month())
    }

    pub fn at(instant: Timestamp, zone: &TimeZone) -> Self {
        Self::of(zone.to_datetime(instant).date())
    }

    pub fn first_day(self) -> Date {
        self.0
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1.month()))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1.month()))
    }

    pub fn days(self) -> impl Iterator<Item = Date> {
        self.0.series(1.day()).take(self.0.days_in_month() as usize)
    }
}

impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m").fmt(formatter)
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let first = Date::strptime("%Y-%m-%d", format!("{text}-01")).ok();
        let first = first.filter(|first| (FIRST_DAY..=LAST_DAY).contains(first));
        first.map(Self).ok_or_else(|| format!("`{text}` is not a month such as 2026-03"))
    }
}

impl Serialize for Month {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Month {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Which months a report is of.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Months {
    /// Default: this month.
    #[param(inline)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<Month>,
    /// The last month to include. Default: `month`.
    #[param(inline)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<Month>,
}

impl Months {
    pub(super) fn range(self, zone: &TimeZone) -> Result<MonthRange> {
        let first = self.month.unwrap_or_else(|| Month::at(Timestamp::now(), zone));
        let range = MonthRange { first, last: self.through.unwrap_or(first) };
        if first > range.last || range.months().nth(MOST_MONTHS).is_some() {
            return Err(Error::Invalid(format!(
                "from `month` to `through` must be 1 to {MOST_MONTHS} months"
            )));
        }
        Ok(range)
    }
}

/// Consecutive months, the last included.
#[derive(Clone, Copy, Debug)]
pub(super) struct MonthRange {
    first: Month,
    last: Month,
}

impl MonthRange {
    pub fn since(self) -> Date {
        self.first.first_day()
    }

    /// Exclusive.
    pub fn until(self) -> Date {
        self.last.next().first_day()
    }

    pub fn filter(self) -> Filter {
        let (starting_at, ending_at) = (Some(self.since().to_string()), Some(self.until().to_string()));
        Filter { starting_at, ending_at, ..Filter::default() }
    }

    pub fn months(self) -> impl Iterator<Item = Month> {
        std::iter::successors(Some(self.first), move |month| {
            Some(month.next()).filter(|next| *next <= self.last)
        })
    }
}

impl From<Month> for MonthRange {
    fn from(month: Month) -> Self {
        Self { first: month, last: month }
    }
}
