//! What an organisation has agreed to pay, as its admins state it.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use super::rates::{Band, RateCard, TokenRates};
use crate::protocol::{Harness, Money, ServiceTier};

/// The organisation's own rates for a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ContractPrice {
    #[serde(default)]
    #[schema(read_only)]
    pub id: i32,
    /// A `model` or a `recorded_model`.
    #[schema(example = "claude-sonnet-4-5")]
    pub model: String,
    /// As in `/v1/usage`. Absent: through any provider.
    pub provider: Option<String>,
    #[serde(default)]
    pub service_tier: ServiceTier,
    /// The first day, in the organisation's time zone. A later price for the same model takes over.
    pub since: Date,
    /// The first day on which it no longer applies.
    pub until: Option<Date>,
    pub usd_per_mtok: TokenRates,
    /// Other rates for long prompts.
    #[serde(default)]
    pub long_context: Vec<Band>,
    /// Absent: the catalogue's fee.
    pub usd_per_web_search: Option<Money>,
}

/// A percentage off the list price. It does not apply to a contract price, and discounts do not stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Discount {
    #[serde(default)]
    #[schema(read_only)]
    pub id: i32,
    /// As in `/v1/usage`. Absent: through any provider.
    #[schema(example = "anthropic")]
    pub provider: Option<String>,
    /// A `model` or a `recorded_model`. Absent: every model.
    pub model: Option<String>,
    /// From 0 to 100, with up to four decimal places.
    #[schema(value_type = String, example = "12.5")]
    pub percent: Decimal,
    /// The first day, in the organisation's time zone. A later discount on the same things takes over.
    pub since: Date,
    /// The first day on which it no longer applies.
    pub until: Option<Date>,
}

/// Says which model a recorded id stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    #[serde(default)]
    #[schema(read_only)]
    pub id: i32,
    #[schema(example = "team-default")]
    pub recorded_model: String,
    /// As in `/v1/usage`. Absent: through any provider.
    pub provider: Option<String>,
    /// The real id. With a provider in front (`deepseek/deepseek-chat`), that provider's rates apply.
    #[schema(example = "claude-sonnet-4-5")]
    pub model: String,
}

/// Which of a person's requests a seat covers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cover {
    pub harness: Option<Harness>,
    pub provider: Option<String>,
    pub during: Range<Timestamp>,
}

impl Cover {
    pub fn includes(&self, harness: Harness, provider: &str, at: Timestamp) -> bool {
        self.during.contains(&at)
            && self.harness.is_none_or(|covered| covered == harness)
            && allows(self.provider.as_deref(), provider)
    }
}

/// Everything that a price book holds besides the catalogue.
#[derive(Clone, Debug)]
pub struct Terms {
    pub zone: TimeZone,
    pub prices: Vec<ContractPrice>,
    pub discounts: Vec<Discount>,
    pub aliases: Vec<Alias>,
    /// By user.
    pub seats: foldhash::HashMap<i32, Vec<Cover>>,
    pub closed_months: Vec<Range<Timestamp>>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            zone: TimeZone::UTC,
            prices: Vec::new(),
            discounts: Vec::new(),
            aliases: Vec::new(),
            seats: foldhash::HashMap::default(),
            closed_months: Vec::new(),
        }
    }
}

/// Whether an optional condition lets `name` through.
pub(super) fn allows(condition: Option<&str>, name: &str) -> bool {
    condition.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
}

/// From the start of `since` to the start of `until`.
pub fn days(since: Date, until: Option<Date>, zone: &TimeZone) -> Range<Timestamp> {
    let start = |day: Date| day.to_zoned(zone.clone()).map_or(Timestamp::MAX, |start| start.timestamp());
    start(since)..until.map_or(Timestamp::MAX, start)
}
