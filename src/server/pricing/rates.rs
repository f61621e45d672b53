//! The arithmetic: tokens times rates, in integers, rounded once.

use std::ops::Add;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::protocol::{Money, Request, Tokens};

const MILLION: i128 = 1_000_000;

/// Dollars per million tokens of each bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRates {
    pub uncached_input: Money,
    pub cache_read: Money,
    pub cache_write_5m: Money,
    pub cache_write_1h: Money,
    pub output: Money,
    /// Absent: as `output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Money>,
}

/// The rates of requests whose prompt is longer than `above_tokens`. They apply to the whole request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Band {
    pub above_tokens: u64,
    pub usd_per_mtok: TokenRates,
}

/// Every rate of one model, on one service tier, at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct RateCard {
    pub usd_per_mtok: TokenRates,
    /// By rising `above_tokens`.
    pub long_context: Vec<Band>,
    pub usd_per_web_search: Money,
    pub usd_per_request: Money,
}

/// What is charged for: one request, or several whose prompts fall in the same band.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    pub requests: u64,
    pub tokens: Tokens,
    pub web_searches: u64,
    /// The prompt length that picks the band.
    pub prompt: u64,
}

impl From<&Request> for Quantity {
    fn from(request: &Request) -> Self {
        Self {
            requests: (request.tokens.total() > 0).into(),
            tokens: request.tokens,
            web_searches: request.web_searches.into(),
            // A running total adds up many prompts, none of which need have been long.
            prompt: if request.from_total { 0 } else { request.tokens.input() },
        }
    }
}

/// An amount before rounding, in millionths of a billionth of a dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge(i128);

impl Charge {
    pub fn rounded(self) -> Money {
        divide(self.0, MILLION)
    }

    /// Takes `percent` off, to four decimal places of it, and only then rounds.
    pub fn discounted(self, percent: Decimal) -> Money {
        let millionths_off = (percent * Decimal::from(10_000)).to_i128().unwrap_or(0);
        divide(self.0.saturating_mul(MILLION - millionths_off), MILLION * MILLION)
    }
}

fn divide(amount: i128, divisor: i128) -> Money {
    Money::from_nanos((amount.saturating_add(divisor / 2) / divisor).try_into().unwrap_or(i64::MAX))
}

impl From<Money> for Charge {
    fn from(amount: Money) -> Self {
        Self(i128::from(amount.nanos()) * MILLION)
    }
}

impl Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl RateCard {
    pub fn rates_for(&self, prompt: u64) -> &TokenRates {
        let band = self.long_context.iter().rfind(|band| prompt > band.above_tokens);
        band.map_or(&self.usd_per_mtok, |band| &band.usd_per_mtok)
    }

    pub fn charge(&self, quantity: &Quantity) -> Charge {
        let (rates, tokens) = (self.rates_for(quantity.prompt), &quantity.tokens);
        let reasoning = tokens.reasoning.min(tokens.output);
        let per_million = |count: u64, rate: Money| Charge(i128::from(count) * i128::from(rate.nanos()));
        let each = |count: u64, fee: Money| Charge(per_million(count, fee).0.saturating_mul(MILLION));
        per_million(tokens.uncached_input, rates.uncached_input)
            + per_million(tokens.cache_read, rates.cache_read)
            + per_million(tokens.cache_write_5m, rates.cache_write_5m)
            + per_million(tokens.cache_write_1h, rates.cache_write_1h)
            + per_million(tokens.output - reasoning, rates.output)
            + per_million(reasoning, rates.reasoning.unwrap_or(rates.output))
            + each(quantity.web_searches, self.usd_per_web_search)
            + each(quantity.requests, self.usd_per_request)
    }

    pub fn is_free(&self) -> bool {
        self.usd_per_mtok == TokenRates::default()
    }
}
