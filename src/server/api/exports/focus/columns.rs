//! What each FOCUS column holds.

use std::borrow::Cow;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::Serialize;

use super::{Charge, Statement};
use crate::protocol::Money;
use crate::protocol::usage::{Billing, Dimension, Measures};
use crate::server::api::csv::Line;
use crate::server::finance::Month;

/// Enough for a unit price times its quantity to give the cost to a billionth of a dollar.
const UNIT_PRICE_DECIMALS: u32 = 15;

enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Number(Decimal),
    Time(Timestamp),
}

type Column = (&'static str, for<'a> fn(&Source<'a>) -> Value<'a>);

/// The specification's columns first, as it asks.
const COLUMNS: &[Column] = &[
    ("BilledCost", |source| amount(source.measures.cost_usd)),
    ("BillingAccountId", |_| text("tollbook")),
    ("BillingAccountName", |source| text(&source.statement.account_name)),
    ("BillingCurrency", |_| text("USD")),
    ("BillingPeriodEnd", |source| source.start_of(source.month.next())),
    ("BillingPeriodStart", |source| source.start_of(source.month)),
    ("ChargeCategory", |source| source.for_usage_or_seat("Usage", "Purchase")),
    ("ChargeClass", |_| Value::Null),
    ("ChargeDescription", |source| Value::Text(source.description().into())),
    ("ChargeFrequency", |source| source.for_usage_or_seat("Usage-Based", "Recurring")),
    ("ChargePeriodEnd", |source| Value::Time(source.end)),
    ("ChargePeriodStart", |source| Value::Time(source.start)),
    ("ConsumedQuantity", |source| source.count(source.measures.total_tokens)),
    ("ConsumedUnit", |source| source.for_usage_or_seat("Tokens", "")),
    ("ContractedCost", |source| amount(source.measures.cost_usd)),
    ("ContractedUnitPrice", |source| source.unit_price(source.measures.cost_usd)),
    ("EffectiveCost", |source| amount(source.measures.cost_usd)),
    ("InvoiceId", |_| Value::Null),
    ("InvoiceIssuerName", |source| text(source.provider())),
    ("ListCost", |source| amount(source.measures.list_cost_usd)),
    ("ListUnitPrice", |source| source.unit_price(source.measures.list_cost_usd)),
    ("PricingCategory", |source| text(if source.is_covered() { "Other" } else { "Standard" })),
    ("PricingQuantity", |source| Value::Number(source.quantity().0)),
    ("PricingUnit", |source| text(source.quantity().1)),
    ("ProviderName", |source| text(source.provider())),
    ("PublisherName", |source| text(source.provider())),
    ("ServiceCategory", |_| text("AI and Machine Learning")),
    ("ServiceName", |source| text(source.service())),
    ("ServiceSubcategory", |_| text("Generative AI")),
    ("SkuId", |source| text(source.service())),
    ("SkuMeter", |source| source.for_usage_or_seat("Tokens", "Seats")),
    ("SkuPriceDetails", |_| Value::Null),
    ("SkuPriceId", |source| text(source.service())),
    ("Tags", |source| Value::Text(source.tags().into())),
    ("x_Team", |source| source.dimension(Dimension::Team)),
    ("x_CostCentre", |source| text(source.cost_centre().unwrap_or_default())),
    ("x_User", |source| source.dimension(Dimension::User)),
    ("x_Project", |source| source.dimension(Dimension::Project)),
    ("x_Harness", |source| source.dimension(Dimension::Harness)),
    ("x_Model", |source| source.dimension(Dimension::Model)),
    ("x_Billing", |source| source.dimension(Dimension::Billing)),
    ("x_PriceSource", |source| source.dimension(Dimension::PriceSource)),
    ("x_Arrival", |source| source.dimension(Dimension::Arrival)),
    ("x_Requests", |source| source.count(source.measures.requests)),
    ("x_UnpricedRequests", |source| source.count(source.measures.unpriced_requests)),
    ("x_UncachedInputTokens", |source| source.count(source.measures.uncached_input_tokens)),
    ("x_CacheReadTokens", |source| source.count(source.measures.cache_read_tokens)),
    ("x_CacheWriteTokens", |source| source.count(source.measures.cache_write_tokens)),
    ("x_OutputTokens", |source| source.count(source.measures.output_tokens)),
    ("x_ReasoningTokens", |source| source.count(source.measures.reasoning_tokens)),
];

pub fn names() -> Vec<&'static str> {
    COLUMNS.iter().map(|(name, _)| *name).collect()
}

pub fn write(line: &mut Line<'_>, statement: &Statement, charge: &Charge) {
    let (day_start, day_end) = charge.row.starting_at.zip(charge.row.ending_at).unwrap_or_default();
    // A period that starts or ends within a day holds only that part of the day's usage.
    let (start, end) = match charge.plan {
        Some(_) => (day_start, day_end),
        None => (day_start.max(statement.period.start), day_end.min(statement.period.end)),
    };
    let month = Month::at(start, &statement.zone);
    let source = Source { statement, charge, measures: &charge.row.measures, month, start, end };
    for (_, value) in COLUMNS {
        match value(&source) {
            Value::Null => line.text(None),
            Value::Text(text) => line.text(Some(&text)),
            Value::Number(number) => line.figure(number.normalize()),
            Value::Time(time) => line.figure(format_args!("{time:.0}")),
        };
    }
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

fn amount(money: Money) -> Value<'static> {
    Value::Number(money.dollars())
}

struct Source<'a> {
    statement: &'a Statement,
    charge: &'a Charge,
    measures: &'a Measures,
    month: Month,
    start: Timestamp,
    end: Timestamp,
}

impl<'a> Source<'a> {
    fn get(&self, dimension: Dimension) -> Option<&'a str> {
        self.charge.row.get(dimension).filter(|name| !name.trim().is_empty())
    }

    fn dimension(&self, dimension: Dimension) -> Value<'a> {
        self.get(dimension).map_or(Value::Null, text)
    }

    fn is_seat(&self) -> bool {
        self.charge.plan.is_some()
    }

    fn is_covered(&self) -> bool {
        !self.is_seat() && self.get(Dimension::Billing) == Some(Billing::Subscription.into())
    }

    fn for_usage_or_seat(&self, usage: &'static str, seat: &'static str) -> Value<'a> {
        text(if self.is_seat() { seat } else { usage })
    }

    fn count(&self, count: i64) -> Value<'a> {
        if self.is_seat() { Value::Null } else { Value::Number(count.into()) }
    }

    fn start_of(&self, month: Month) -> Value<'a> {
        Value::Time(self.statement.midnight(month.first_day()))
    }

    /// Never null: where no provider is named, the harness stands for it.
    fn provider(&self) -> &'a str {
        self.get(Dimension::Provider).or(self.get(Dimension::Harness)).unwrap_or_default()
    }

    fn service(&self) -> &'a str {
        self.charge.plan.as_deref().or(self.get(Dimension::Model)).unwrap_or(self.provider())
    }

    fn cost_centre(&self) -> Option<&'a str> {
        self.statement.roster.cost_centre(self.get(Dimension::Team))
    }

    fn quantity(&self) -> (Decimal, &'static str) {
        match self.measures.total_tokens {
            _ if self.is_seat() => (Decimal::ONE, "Seat-Days"),
            // A cost with no tokens, such as that of web searches.
            0 => (Decimal::ONE, "Units"),
            tokens => (Decimal::new(tokens, 6), "1000000 Tokens"),
        }
    }

    /// The mean over the row's kinds of token, which have different rates.
    fn unit_price(&self, cost: Money) -> Value<'a> {
        Value::Number((cost.dollars() / self.quantity().0).round_dp(UNIT_PRICE_DECIMALS))
    }

    fn description(&self) -> String {
        let service = self.service();
        let note = match self.measures.unpriced_requests {
            _ if self.is_seat() => return format!("One day of a seat on {service}"),
            _ if self.is_covered() => ", covered by a seat",
            0 => "",
            _ => ", with no known price: its cost is left out, not zero",
        };
        format!("Use of {service}{note}")
    }

    fn tags(&self) -> String {
        #[derive(Serialize)]
        struct Tags<'a> {
            team: Option<&'a str>,
            cost_centre: Option<&'a str>,
            user: Option<&'a str>,
            project: Option<&'a str>,
        }
        let [team, user, project] =
            [Dimension::Team, Dimension::User, Dimension::Project].map(|by| self.get(by));
        serde_json::to_string(&Tags { team, cost_centre: self.cost_centre(), user, project })
            .unwrap_or_default()
    }
}
