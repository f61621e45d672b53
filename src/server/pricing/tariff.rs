//! Everything that prices one recorded model through one provider.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use rust_decimal::Decimal;

use super::catalogue::Catalogue;
use super::listing::Listing;
use super::model_id::ModelId;
use super::rates::{Charge, Quantity, RateCard};
use super::terms::{Terms, allows, days};
use crate::protocol::usage::PriceSource;
use crate::protocol::{Money, ServiceTier};

pub struct Tariff {
    /// Our name for the model.
    pub name: String,
    pub identity: Identity,
    pub alias_id: Option<i32>,
    pub listing: Option<Arc<Listing>>,
    /// The id is the listed model's with `-fast` after it.
    fast_mode: bool,
    /// In rising order of precedence, as `discounts` is.
    pub contracts: Vec<Dated<Contract>>,
    pub discounts: Vec<Dated<Decimal>>,
}

pub struct Dated<T> {
    pub id: i32,
    pub during: Range<Timestamp>,
    pub term: T,
    specificity: Specificity,
}

/// How closely a term names the model, then whether it names the provider.
pub type Specificity = (Closeness, bool);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    AnyModel,
    SameModel,
    SameId,
}

/// What a term can call a recorded model.
pub struct Identity {
    provider: String,
    recorded: String,
    /// The real id behind `recorded`.
    full: String,
    name: String,
}

impl Identity {
    /// `None` if a term for `model` through `provider` is not about this one.
    pub fn specificity(
        &self,
        catalogue: &Catalogue,
        model: Option<&str>,
        provider: Option<&str>,
    ) -> Option<Specificity> {
        allows(provider, &self.provider).then_some(())?;
        let closeness = model.map_or(Some(Closeness::AnyModel), |model| self.closeness(catalogue, model))?;
        Some((closeness, provider.is_some()))
    }

    /// A term that spells out a gateway or a region is for that id alone.
    fn closeness(&self, catalogue: &Catalogue, model: &str) -> Option<Closeness> {
        let id = ModelId::parse("", model);
        // The catalogue is slow to ask, and a model's name always starts with its id's.
        let may_be_same = !id.has_prefix() && self.name.starts_with(&id.name);
        if may_be_same && catalogue.name(&id).as_deref().unwrap_or(&id.full) == self.name {
            return Some(Closeness::SameModel);
        }
        (model.eq_ignore_ascii_case(&self.recorded) || id.full == self.full).then_some(Closeness::SameId)
    }
}

pub struct Contract {
    tier: ServiceTier,
    pub card: RateCard,
    states_search_fee: bool,
}

/// What some usage costs if it is paid for by the token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quote {
    pub cost: Money,
    pub source: PriceSource,
    pub list_cost: Money,
    pub list_source: PriceSource,
}

impl Tariff {
    pub fn new(
        catalogue: &Catalogue,
        terms: &Terms,
        provider: &str,
        model: &str,
        resolved: Option<&str>,
    ) -> Self {
        let aliases = terms.aliases.iter().filter(|alias| {
            alias.recorded_model.eq_ignore_ascii_case(model) && allows(alias.provider.as_deref(), provider)
        });
        let alias = aliases.max_by_key(|alias| alias.provider.is_some());
        let real = alias.map(|alias| alias.model.as_str()).or(resolved).unwrap_or(model);
        let route = alias.and(real.split_once('/')).filter(|(route, _)| catalogue.provider(route).is_some());
        let (seller, sold) = route.unwrap_or((provider, real));
        let id = ModelId::parse(seller, sold);

        let listing = catalogue.find(seller, &id);
        let in_fast_mode = id.full.strip_suffix("-fast").filter(|_| listing.is_none());
        let fast_listing =
            in_fast_mode.and_then(|base| catalogue.find(seller, &ModelId::parse(seller, base)));

        let known_name = catalogue.name(&id);
        let name = known_name.clone().unwrap_or_else(|| id.name.clone());
        let identity = Identity { provider: provider.into(), recorded: model.into(), full: id.full, name };
        let specificity =
            |model: Option<&str>, provider: Option<&str>| identity.specificity(catalogue, model, provider);
        let contracts = in_precedence(terms.prices.iter().filter_map(|price| {
            let specificity = specificity(Some(&price.model), price.provider.as_deref())?;
            let card = RateCard {
                usd_per_mtok: price.usd_per_mtok,
                long_context: price.long_context.clone(),
                usd_per_web_search: price.usd_per_web_search.unwrap_or_default(),
                usd_per_request: Money::ZERO,
            };
            let states_search_fee = price.usd_per_web_search.is_some();
            let term = Contract { tier: price.service_tier, card, states_search_fee };
            Some(Dated {
                id: price.id,
                during: days(price.since, price.until, &terms.zone),
                term,
                specificity,
            })
        }));
        let discounts = in_precedence(terms.discounts.iter().filter_map(|discount| {
            let specificity = specificity(discount.model.as_deref(), discount.provider.as_deref())?;
            let during = days(discount.since, discount.until, &terms.zone);
            Some(Dated { id: discount.id, during, term: discount.percent, specificity })
        }));

        let is_known = known_name.is_some()
            || contracts.iter().any(|contract| contract.specificity.0 == Closeness::SameModel);
        Self {
            name: if is_known { &identity.name } else { real }.into(),
            identity,
            alias_id: alias.map(|alias| alias.id),
            fast_mode: fast_listing.is_some(),
            listing: listing.or(fast_listing),
            contracts,
            discounts,
        }
    }

    pub fn list_card(&self, tier: ServiceTier, at: Timestamp) -> Option<Arc<RateCard>> {
        self.listing.as_ref()?.card(if self.fast_mode { ServiceTier::Fast } else { tier }, at)
    }

    pub fn contract(&self, tier: ServiceTier, at: Timestamp) -> Option<&Dated<Contract>> {
        self.contracts.iter().rfind(|contract| contract.term.tier == tier && contract.during.contains(&at))
    }

    pub fn discount(&self, at: Timestamp) -> Option<&Dated<Decimal>> {
        self.discounts.iter().rfind(|discount| discount.during.contains(&at))
    }

    /// `estimate` is the harness's own figure.
    pub fn quote(
        &self,
        tier: ServiceTier,
        at: Timestamp,
        quantity: &Quantity,
        estimate: Option<Money>,
    ) -> Quote {
        let list_card = self.list_card(tier, at);
        let list = match &list_card {
            Some(card) => Some((card.charge(quantity), PriceSource::Catalogue)),
            None => estimate.map(|estimate| (Charge::from(estimate), PriceSource::Harness)),
        };
        let agreed = match self.contract(tier, at) {
            Some(contract) => {
                Some(contract.term.card_beside(list_card.as_deref()).charge(quantity).rounded())
            }
            None => {
                list.zip(self.discount(at)).map(|((charge, _), discount)| charge.discounted(discount.term))
            }
        };
        let agreed = agreed.map(|cost| (cost, PriceSource::Contract));
        let list = list.map(|(charge, source)| (charge.rounded(), source));
        let ((cost, source), (list_cost, list_source)) =
            (agreed.or(list).unwrap_or_default(), list.or(agreed).unwrap_or_default());
        Quote { cost, source, list_cost, list_source }
    }
}

impl Contract {
    /// Its rates, with the catalogue's fee for a web search unless it states one.
    pub fn card_beside(&self, list: Option<&RateCard>) -> Cow<'_, RateCard> {
        match list.filter(|_| !self.states_search_fee) {
            Some(list) => {
                Cow::Owned(RateCard { usd_per_web_search: list.usd_per_web_search, ..self.card.clone() })
            }
            None => Cow::Borrowed(&self.card),
        }
    }
}

fn in_precedence<T>(terms: impl Iterator<Item = Dated<T>>) -> Vec<Dated<T>> {
    let mut terms: Vec<_> = terms.collect();
    terms.sort_by_key(|term| (term.specificity, term.during.start, term.id));
    terms
}
