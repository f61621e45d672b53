//! Which price applies to a model and why, and which models have none.

use foldhash::HashSet;
use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::current_book;
use crate::protocol::ServiceTier;
use crate::protocol::usage::{Dimension, PriceSource, UsagePage};
use crate::server::ledger::query::{self, Filter, Grouping, instant};
use crate::server::org::{Caller, Scope};
use crate::server::paging::Paging;
use crate::server::pricing::terms::RateCard;
use crate::server::{App, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PriceQuestion {
    /// A `model` or a `recorded_model`.
    #[param(example = "claude-sonnet-4-5")]
    pub model: String,
    /// Default: the model's maker.
    pub provider: Option<String>,
    /// An RFC 3339 instant, or a date in the organisation's time zone. Default: now.
    pub at: Option<String>,
    #[serde(default)]
    #[param(inline, required = false)]
    pub service_tier: ServiceTier,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Explanation {
    /// What reports call it.
    pub model: String,
    pub provider: String,
    pub at: Timestamp,
    /// If `unpriced`, a request still gets the harness's own figure where it has one.
    pub price_source: PriceSource,
    /// How the price comes about, a sentence for each step.
    pub reasons: Vec<String>,
    /// What is charged, before any discount.
    pub rates: Option<RateCard>,
    #[schema(value_type = Option<String>)]
    pub discount_percent: Option<Decimal>,
    pub list_rates: Option<RateCard>,
    /// As `provider/id`.
    pub catalogue_entry: Option<String>,
    pub alias_id: Option<i32>,
    pub price_id: Option<i32>,
    pub discount_id: Option<i32>,
}

pub async fn explain(app: &App, caller: &Caller, question: &PriceQuestion) -> Result<Explanation> {
    caller.require(Scope::ReadAll)?;
    let book = current_book(app).await?;
    let at = question.at.as_deref().map(|text| instant("at", text, &book.terms.zone)).transpose()?;
    let (at, tier) = (at.unwrap_or_else(Timestamp::now), question.service_tier);
    let provider = question.provider.clone().or_else(|| book.maker(&question.model)).unwrap_or_default();
    let tariff = book.tariff(&provider, &question.model, None);
    let (list, contract) = (tariff.list_card(tier, at), tariff.contract(tier, at));
    let discount = tariff.discount(at).filter(|_| contract.is_none());
    let entry = tariff.listing.as_ref().map(|listing| format!("{}/{}", listing.provider, listing.id));

    let mut reasons =
        Vec::from_iter(tariff.alias_id.map(|id| format!("Alias {id} says that it is {}.", tariff.name)));
    reasons.push(match (&entry, &list) {
        (Some(entry), Some(_)) => format!("The catalogue lists it as {entry}."),
        (Some(entry), None) => {
            format!("The catalogue lists {entry}, but not its rates for this tier at this time.")
        }
        (None, _) => "No entry in the catalogue is surely this model through this provider.".into(),
    });
    reasons.extend(contract.map(|contract| format!("Contract price {} sets its rates.", contract.id)));
    reasons
        .extend(discount.map(|discount| format!("Discount {} takes {}% off.", discount.id, discount.term)));
    let price_source = match (contract, &list, discount) {
        (Some(_), _, _) | (None, Some(_), Some(_)) => PriceSource::Contract,
        (None, Some(_), None) => PriceSource::Catalogue,
        (None, None, _) => {
            reasons
                .push("Only the harness's own figure can price it: add a contract price or an alias.".into());
            PriceSource::Unpriced
        }
    };
    let list_rates = list.as_deref().cloned();
    let agreed_rates = contract.map(|contract| contract.term.card_beside(list.as_deref()).into_owned());
    Ok(Explanation {
        model: tariff.name.clone(),
        provider,
        at,
        price_source,
        reasons,
        rates: agreed_rates.or_else(|| list_rates.clone()),
        discount_percent: discount.map(|discount| discount.term),
        list_rates,
        catalogue_entry: entry,
        alias_id: tariff.alias_id,
        price_id: contract.map(|contract| contract.id),
        discount_id: discount.map(|discount| discount.id),
    })
}

/// The most tokens first.
pub async fn unpriced(app: &App, caller: &Caller, filter: &Filter, paging: &Paging) -> Result<UsagePage> {
    let filter = Filter { price_source: vec![PriceSource::Unpriced], ..filter.clone() };
    let grouping =
        Grouping::by([Dimension::Provider, Dimension::RecordedModel, Dimension::Model]).dearest_first();
    query::usage(app, caller, &filter, &grouping, paging).await
}

/// The providers and recorded ids that only ever stood in for a model that was not recorded. No term prices them.
pub async fn stand_ins(app: &App) -> Result<HashSet<(String, String)>> {
    let stand_ins =
        sqlx::query_as("select provider, recorded from models group by 1, 2 having bool_and(unknown)");
    Ok(stand_ins.fetch_all(&app.database.main).await?.into_iter().collect())
}
