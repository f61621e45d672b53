//! Requests summed by Postgres into groups within which every request has the same rates.
//!
//! Pricing such a sum is pricing each of its requests, without bringing them to the server.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};

use super::plan::Plan;
use super::slice::{Sql, Stored, TEAM, expression};
use super::sums::positions;
use super::{Period, Slice};
use crate::protocol::usage::{Billing, Dimension, PriceSource};
use crate::protocol::{Money, ServiceTier, Tokens};
use crate::server::Result;
use crate::server::ledger::rollups::PROMPT_BANDS;
use crate::server::pricing::{Quantity, Tariff};

const DAY: i64 = 86_400;
const SUMS: [&str; 8] = [
    "uncached_input",
    "cache_read",
    "cache_write_1h",
    "output",
    "reasoning",
    "web_searches",
    "cost",
    "list_cost",
];

/// Where rates may change: in time, and with the length of the prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct Cuts {
    /// Whether rates depend on the request's own model.
    by_model: bool,
    /// Seconds of each UTC day.
    daily: BTreeSet<i64>,
    instants: BTreeSet<Timestamp>,
    /// The shortest prompt of each band.
    prompts: BTreeSet<i64>,
}

impl Cuts {
    pub fn new(by_model: bool) -> Self {
        Self { by_model, daily: [0].into(), instants: BTreeSet::new(), prompts: [0].into() }
    }

    /// The catalogue's bands are known only for a given tier and time.
    pub fn add(&mut self, tariff: &Tariff, tier: ServiceTier, at: Timestamp) {
        self.daily.extend(tariff.listing.iter().flat_map(|listing| listing.daily_changes()));
        let terms = tariff.contracts.iter().map(|contract| &contract.during);
        let terms = terms.chain(tariff.discounts.iter().map(|discount| &discount.during));
        self.instants.extend(terms.flat_map(|during| [during.start, during.end]));
        let listed = tariff.list_card(tier, at);
        let cards = tariff.contracts.iter().map(|contract| &contract.term.card).chain(listed.as_deref());
        let bands = cards.flat_map(|card| &card.long_context);
        self.prompts.extend(bands.filter_map(|band| i64::try_from(band.above_tokens).ok()?.checked_add(1)));
    }

    /// The start of each stretch of `period`.
    fn starts(&self, period: Period) -> Vec<Timestamp> {
        let days = period.start.as_second().div_euclid(DAY)..=period.end.as_second().div_euclid(DAY);
        let daily = days
            .flat_map(|day| self.daily.iter().map(move |second| Timestamp::constant(day * DAY + second, 0)));
        let inside =
            daily.chain(self.instants.iter().copied()).filter(|at| (period.start..period.end).contains(at));
        Vec::from_iter(inside.chain([period.start]).collect::<BTreeSet<_>>())
    }
}

pub struct Cell {
    /// One for each dimension asked for.
    pub labels: Vec<Option<String>>,
    /// 0 unless cut by model.
    pub model_id: i32,
    pub tier: ServiceTier,
    pub at: Timestamp,
    pub quantity: Quantity,
    pub billing: Billing,
    pub is_priced: bool,
    pub cost: Money,
    pub list_cost: Money,
}

/// Narrows the slice to when there are requests at all, so that it has a finite number of days.
pub async fn bound(connection: &mut PgConnection, slice: &mut Slice) -> Result<()> {
    let (start, end): (Option<jiff_sqlx::Timestamp>, Option<jiff_sqlx::Timestamp>) =
        sqlx::query_as("select min(at), max(at) + '1 second' from requests")
            .persistent(false)
            .fetch_one(connection)
            .await?;
    let edge = |edge: Option<jiff_sqlx::Timestamp>| edge.map_or(Period::ALL.start, Into::into);
    slice.period = slice.period.within(Period { start: edge(start), end: edge(end) });
    Ok(())
}

/// A cell may come once from each table.
pub async fn each_cell(
    connection: &mut PgConnection,
    slice: &Slice,
    dimensions: &[Dimension],
    cuts: &Cuts,
    mut take: impl FnMut(Cell) -> Result<()>,
) -> Result<()> {
    let starts = cuts.starts(slice.period);
    let (plan, prompts) = match cuts.prompts.iter().all(|prompt| PROMPT_BANDS.contains(prompt)) {
        true => (Plan::new(slice.period, &starts, None), PROMPT_BANDS.into()),
        false => {
            (Plan { ledger: vec![slice.period], ..Plan::default() }, cuts.prompts.iter().copied().collect())
        }
    };
    let stored = dimensions.iter().map(|dimension| Stored::of(*dimension)).collect();
    let query = CellQuery { slice, stored, by_model: cuts.by_model, starts, prompts };
    let mut sql = query.sql(&plan);
    let mut rows = sql.build().persistent(false).fetch(connection);
    while let Some(row) = rows.try_next().await? {
        take(query.read(&row)?)?;
    }
    Ok(())
}

struct CellQuery<'a> {
    slice: &'a Slice,
    stored: Vec<Stored>,
    by_model: bool,
    starts: Vec<Timestamp>,
    prompts: Vec<i64>,
}

impl CellQuery<'_> {
    fn sql(&self, plan: &Plan) -> Sql {
        let mut sql = Sql::new("select c.*");
        for index in 0..self.stored.len() {
            sql.push(format_args!(", l{index}.label"));
        }
        sql.push(" from (select prompt_band::int, sum(requests)::bigint as requests,");
        sql.push(" sum(cache_write - cache_write_1h)::bigint as cache_write_5m");
        self.push_rest(&mut sql, "usage_quarters", &plan.quarters);
        sql.push(
            " union all select width_bucket(case when from_total then 0 else
                  uncached_input::bigint + cache_read + cache_write_5m + cache_write_1h end, ",
        );
        sql.push_bind(&self.prompts).push(
            ") - 1, count(*) filter (where uncached_input | cache_read | cache_write_5m | cache_write_1h | output <> 0),
             sum(cache_write_5m)",
        );
        self.push_rest(&mut sql, "requests", &plan.ledger);
        sql.push(") c");
        for (index, Stored { labels, .. }) in self.stored.iter().enumerate() {
            sql.push(format_args!(" left join {labels} l{index} on l{index}.id = c.key{index}"));
        }
        sql.push(" where requests > 0 or web_searches > 0");
        sql
    }

    /// What is the same for both tables.
    fn push_rest(&self, sql: &mut Sql, table: &str, periods: &[Period]) {
        for sum in SUMS {
            sql.push(format_args!(", sum({sum})::bigint as {sum}"));
        }
        sql.push(", width_bucket(u.at, ")
            .push_bind(Vec::from_iter(self.starts.iter().map(|at| at.to_sqlx())));
        sql.push(") - 1 as stretch, ").push(if self.by_model { "model_id" } else { "0 as model_id" });
        sql.push(", service_tier, billing, price_source");
        for (index, Stored { column, .. }) in self.stored.iter().enumerate() {
            sql.push(format_args!(", {} as key{index}", expression(column)));
        }
        self.slice.push_from(sql, table, periods, self.stored.iter().any(|stored| stored.column == TEAM));
        sql.push(format_args!(" group by 1, {}", positions(4 + SUMS.len(), 5 + self.stored.len())));
    }

    fn read(&self, row: &PgRow) -> sqlx::Result<Cell> {
        let count = |column: &str| row.try_get::<i64, _>(column).map(|count| count as u64);
        let position = |column: &str| row.try_get::<i32, _>(column).map(|position| position as usize);
        let tokens = Tokens {
            uncached_input: count("uncached_input")?,
            cache_read: count("cache_read")?,
            cache_write_5m: count("cache_write_5m")?,
            cache_write_1h: count("cache_write_1h")?,
            output: count("output")?,
            reasoning: count("reasoning")?,
        };
        let prompt = self.prompts[position("prompt_band")?] as u64;
        let labels = row.len() - self.stored.len()..row.len();
        Ok(Cell {
            labels: labels.map(|index| row.try_get(index)).collect::<Result<_, _>>()?,
            model_id: row.try_get("model_id")?,
            tier: ServiceTier::from_repr(row.try_get("service_tier")?).unwrap_or_default(),
            at: self.starts[position("stretch")?],
            quantity: Quantity {
                requests: count("requests")?,
                tokens,
                web_searches: count("web_searches")?,
                prompt,
            },
            billing: Billing::from_repr(row.try_get("billing")?).unwrap_or_default(),
            is_priced: row.try_get::<i16, _>("price_source")? != PriceSource::Unpriced as i16,
            cost: row.try_get("cost")?,
            list_cost: row.try_get("list_cost")?,
        })
    }
}
