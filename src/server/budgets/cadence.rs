//! The days, weeks and months that budgets and digests go by.

use jiff::Zoned;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::protocol::usage::BucketWidth;
use crate::server::ledger::query::{bucket_start, next_bucket};

/// A week from Monday or a calendar month, in the organisation's zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, sqlx::Type, ToSchema)]
#[sqlx(type_name = "text")]
pub enum BudgetPeriod {
    #[serde(rename = "1w")]
    #[sqlx(rename = "1w")]
    Week,
    #[serde(rename = "1mo")]
    #[sqlx(rename = "1mo")]
    Month,
}

/// A day, a week from Monday or a calendar month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type, ToSchema)]
#[sqlx(type_name = "text")]
pub enum Cadence {
    #[serde(rename = "1d")]
    #[sqlx(rename = "1d")]
    Day,
    #[serde(rename = "1w")]
    #[sqlx(rename = "1w")]
    Week,
    #[serde(rename = "1mo")]
    #[sqlx(rename = "1mo")]
    Month,
}

impl From<BudgetPeriod> for Cadence {
    fn from(period: BudgetPeriod) -> Self {
        match period {
            BudgetPeriod::Week => Self::Week,
            BudgetPeriod::Month => Self::Month,
        }
    }
}

impl Cadence {
    pub(super) fn width(self) -> BucketWidth {
        match self {
            Self::Day => BucketWidth::Day,
            Self::Week => BucketWidth::Week,
            Self::Month => BucketWidth::Month,
        }
    }
}

/// One particular day, week or month.
#[derive(Clone, Debug)]
pub(super) struct Span {
    cadence: Cadence,
    pub start: Zoned,
    pub end: Zoned,
}

impl Span {
    pub fn around(at: &Zoned, cadence: impl Into<Cadence>) -> Self {
        let cadence = cadence.into();
        let start = bucket_start(at, cadence.width());
        Self { cadence, end: next_bucket(&start, cadence.width()), start }
    }

    pub fn previous(&self) -> Self {
        Self::around(&(&self.start - jiff::SignedDuration::from_secs(1)), self.cadence)
    }

    pub fn first_day(&self) -> Date {
        self.start.date()
    }

    /// For a sentence: "March 2027", "the week of 1 March 2027".
    pub fn name(&self) -> String {
        let format = match self.cadence {
            Cadence::Day => "%A %-d %B %Y",
            Cadence::Week => "the week of %-d %B %Y",
            Cadence::Month => "%B %Y",
        };
        self.start.strftime(format).to_string()
    }
}
