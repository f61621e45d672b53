//! What usage would have cost on another model, or without caching.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::current_book;
use crate::protocol::usage::{Billing, Dimension, PriceSource};
use crate::protocol::{Money, Page, ServiceTier, Tokens};
use crate::server::ledger::Model;
use crate::server::ledger::query::cells::{self, Cell, Cuts};
use crate::server::ledger::query::{Filter, Grouping, Slice};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::pricing::{PriceBook, Quantity, Tariff};
use crate::server::throttle::Work;
use crate::server::{App, Error, Result};

const MOST_GROUPS: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OtherModel {
    /// The model to price the usage on.
    #[param(example = "claude-haiku-4-5")]
    pub on_model: String,
    /// Through which provider. Default: the model's maker.
    pub on_provider: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Groups {
    #[param(example = json!(["agent"]))]
    pub group_by: Vec<Dimension>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ComparisonRow {
    /// Each dimension of `group_by`.
    #[schema(value_type = BTreeMap<String, Option<String>>, example = json!({"agent": "explore"}))]
    pub group: BTreeMap<Dimension, Option<String>>,
    #[serde(flatten)]
    pub comparison: Comparison,
}

/// Requests that a seat covers cost nothing either way: the list figures show what they are worth.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Comparison {
    pub requests: u64,
    pub total_tokens: u64,
    /// Those that lack a price on one side. They count as they are on both.
    pub uncompared_requests: u64,
    pub cost_usd: Money,
    pub what_if_cost_usd: Money,
    /// What the other model would have saved, or what caching did save. It can be below zero.
    pub saving_usd: Money,
    pub list_cost_usd: Money,
    pub what_if_list_cost_usd: Money,
    pub list_saving_usd: Money,
}

impl AddAssign for Comparison {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.total_tokens += other.total_tokens;
        self.uncompared_requests += other.uncompared_requests;
        self.cost_usd += other.cost_usd;
        self.what_if_cost_usd += other.what_if_cost_usd;
        self.saving_usd += other.saving_usd;
        self.list_cost_usd += other.list_cost_usd;
        self.what_if_list_cost_usd += other.what_if_list_cost_usd;
        self.list_saving_usd += other.list_saving_usd;
    }
}

/// The largest saving at list price first.
pub type ComparisonPage = Page<ComparisonRow, Comparison>;

enum Scenario {
    OnModel(Arc<Tariff>),
    /// The tariff of each model id.
    WithoutCache(HashMap<i32, Arc<Tariff>>),
}

/// The same tokens at the same times, on the same service tier where the other model has it.
pub async fn on_model(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    other: &OtherModel,
    group_by: &[Dimension],
    paging: &Paging,
) -> Result<ComparisonPage> {
    caller.reach()?;
    let tariff = other.tariff(&*current_book(app).await?)?;
    compare(app, caller, filter, &Scenario::OnModel(tariff), group_by, paging).await
}

/// Every cache read and write as uncached input, on the request's own model.
pub async fn without_cache(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    group_by: &[Dimension],
    paging: &Paging,
) -> Result<ComparisonPage> {
    let book = current_book(app).await?;
    let tariff = |model: Model| (model.id, book.tariff(&model.provider, &model.recorded, model.resolved()));
    let tariffs = Model::all(&app.database.main).await?.into_iter().map(tariff).collect();
    compare(app, caller, filter, &Scenario::WithoutCache(tariffs), group_by, paging).await
}

impl OtherModel {
    fn tariff(&self, book: &PriceBook) -> Result<Arc<Tariff>> {
        let provider = self.on_provider.clone().or_else(|| book.maker(&self.on_model)).unwrap_or_default();
        let tariff = book.tariff(&provider, &self.on_model, None);
        if tariff.listing.is_none() && tariff.contracts.is_empty() {
            let detail =
                format!("`on_model`: `{}` has no price; check its id and `on_provider`", self.on_model);
            return Err(Error::Invalid(detail));
        }
        Ok(tariff)
    }
}

async fn compare(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    scenario: &Scenario,
    group_by: &[Dimension],
    paging: &Paging,
) -> Result<ComparisonPage> {
    let (window, dimensions) = (paging.window()?, Grouping::by(group_by.iter().copied()).dimensions());
    let _turn = app.throttle.turn(caller.user_id, Work::Query).await?;
    let mut connection = app.database.queries.acquire().await?;
    let mut slice = Slice::resolve(&mut connection, caller, filter).await?;
    cells::bound(&mut connection, &mut slice).await?;

    let mut cuts = Cuts::new(matches!(scenario, Scenario::WithoutCache(_)));
    for tariff in scenario.tariffs() {
        cuts.add(tariff, ServiceTier::Standard, slice.period.start);
        cuts.add(tariff, ServiceTier::Standard, slice.period.end);
    }
    // Runs again in the rare case that a price in mid-period has a band that neither end has.
    let groups = loop {
        let (mut groups, mut needed) = (BTreeMap::<_, Comparison>::new(), cuts.clone());
        cells::each_cell(&mut connection, &slice, &dimensions, &cuts, |cell| {
            let comparison = scenario.compare(&cell, &mut needed);
            *groups.entry(cell.labels).or_default() += comparison;
            match groups.len() > MOST_GROUPS {
                true => Err(Error::Invalid(format!(
                    "the answer passes the limit of {MOST_GROUPS} rows; narrow it"
                ))),
                false => Ok(()),
            }
        })
        .await?;
        if needed == cuts {
            break groups;
        }
        cuts = needed;
    };

    let mut totals = Comparison::default();
    groups.values().for_each(|comparison| totals += *comparison);
    let row = |(labels, comparison)| ComparisonRow {
        group: dimensions.iter().copied().zip(labels).collect(),
        comparison,
    };
    let mut rows: Vec<_> = groups.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.comparison.list_saving_usd));
    Ok(window.cut(rows, totals))
}

impl Scenario {
    fn tariffs(&self) -> Vec<&Arc<Tariff>> {
        match self {
            Self::OnModel(tariff) => vec![tariff],
            Self::WithoutCache(tariffs) => tariffs.values().collect(),
        }
    }

    fn compare(&self, cell: &Cell, needed: &mut Cuts) -> Comparison {
        let change = self.change(cell, needed).filter(|_| cell.is_priced);
        let (cost_change, list_change) = change.unwrap_or_default();
        let cost_change = if cell.billing == Billing::Metered { cost_change } else { Money::ZERO };
        let saving = |change: Money| if matches!(self, Self::OnModel(_)) { -change } else { change };
        Comparison {
            requests: cell.quantity.requests,
            total_tokens: cell.quantity.tokens.total(),
            uncompared_requests: if change.is_none() { cell.quantity.requests } else { 0 },
            cost_usd: cell.cost,
            what_if_cost_usd: cell.cost + cost_change,
            saving_usd: saving(cost_change),
            list_cost_usd: cell.list_cost,
            what_if_list_cost_usd: cell.list_cost + list_change,
            list_saving_usd: saving(list_change),
        }
    }

    /// How much the cost and the list cost would rise.
    fn change(&self, cell: &Cell, needed: &mut Cuts) -> Option<(Money, Money)> {
        let mut quote = |tariff: &Tariff, tier, quantity: &Quantity| {
            needed.add(tariff, tier, cell.at);
            Some(tariff.quote(tier, cell.at, quantity, None))
                .filter(|quote| quote.source != PriceSource::Unpriced)
        };
        match self {
            Self::OnModel(tariff) => {
                let same_tier = quote(tariff, cell.tier, &cell.quantity);
                let other = same_tier.or_else(|| quote(tariff, ServiceTier::Standard, &cell.quantity))?;
                Some((other.cost - cell.cost, other.list_cost - cell.list_cost))
            }
            Self::WithoutCache(tariffs) => {
                let (tariff, used) = (tariffs.get(&cell.model_id)?, cell.quantity.tokens);
                let tokens = Tokens {
                    uncached_input: used.input(),
                    output: used.output,
                    reasoning: used.reasoning,
                    ..Tokens::default()
                };
                // Both at today's rates: the stored cost may be from an older catalogue.
                let cached = quote(tariff, cell.tier, &cell.quantity)?;
                let uncached = quote(tariff, cell.tier, &Quantity { tokens, ..cell.quantity })?;
                Some((uncached.cost - cached.cost, uncached.list_cost - cached.list_cost))
            }
        }
    }
}
