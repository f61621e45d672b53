//! An immutable snapshot of everything that decides a price.

use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock};

use foldhash::HashMap;
use jiff::Timestamp;

use super::catalogue::Catalogue;
use super::rates::Quantity;
use super::tariff::{Quote, Tariff};
use super::terms::Terms;
use crate::protocol::usage::{Arrival, Billing, PriceSource};
use crate::protocol::{Harness, Money, Request};

/// Model ids come from uploaders, so what is remembered of them needs a bound.
const REMEMBERED_MODELS: usize = 10_000;
/// A harness's figure is believed up to $1,000 per million tokens, which no model reaches, plus a dollar of fees.
const PLAUSIBLE_NANOS_PER_TOKEN: u64 = 1_000_000;
const PLAUSIBLE_FEES: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub cost: Money,
    pub list_cost: Money,
    pub source: PriceSource,
    pub billing: Billing,
    pub arrival: Arrival,
}

pub struct PriceBook {
    pub(in crate::server) catalogue: Arc<Catalogue>,
    pub(in crate::server) terms: Terms,
    /// Keyed by hash, so that a look-up allocates nothing.
    tariffs: RwLock<HashMap<u64, Remembered>>,
}

struct Remembered {
    provider: String,
    model: String,
    resolved_model: Option<String>,
    tariff: Arc<Tariff>,
}

impl Default for PriceBook {
    fn default() -> Self {
        Self::new(Catalogue::bundled(), Terms::default())
    }
}

impl PriceBook {
    pub fn new(catalogue: Arc<Catalogue>, terms: Terms) -> Self {
        Self { catalogue, terms, tariffs: RwLock::default() }
    }

    /// `previous` is the stored price of a row that is being corrected or restated.
    pub fn price(
        &self,
        user_id: i32,
        harness: Harness,
        request: &Request,
        previous: Option<&Price>,
    ) -> Price {
        let arrival = match (self.is_closed(request.at), previous) {
            (false, _) => Arrival::OnTime,
            (true, Some(closed)) if closed.arrival == Arrival::OnTime => return *closed,
            (true, _) => Arrival::Late,
        };
        let Quote { cost, source, list_cost, list_source } = self.quote(request);
        let mut seats = self.terms.seats.get(&user_id).into_iter().flatten();
        if seats.any(|seat| seat.includes(harness, &request.provider, request.at)) {
            Price {
                cost: Money::ZERO,
                list_cost,
                source: list_source,
                billing: Billing::Subscription,
                arrival,
            }
        } else {
            Price { cost, list_cost, source, billing: Billing::Metered, arrival }
        }
    }

    pub fn list_cost(&self, request: &Request) -> Money {
        self.quote(request).list_cost
    }

    /// In a closed month a row keeps what it cost, and gains what the correction adds under today's terms.
    pub fn corrected(
        &self,
        user_id: i32,
        harness: Harness,
        before: &Request,
        after: &Request,
        stored: &Price,
    ) -> Price {
        let mut price = self.price(user_id, harness, after, Some(stored));
        let is_frozen = self.is_closed(after.at) && stored.arrival == Arrival::OnTime;
        if is_frozen && stored.source != PriceSource::Unpriced {
            let (old, new) = (self.quote(before), self.quote(after));
            price.list_cost = (price.list_cost + new.list_cost - old.list_cost).max(Money::ZERO);
            if price.billing == Billing::Metered {
                price.cost = (price.cost + new.cost - old.cost).max(Money::ZERO);
            }
        }
        price
    }

    /// The same through any gateway and with or without a date, and never shared by two models.
    pub fn model_name(&self, provider: &str, model: &str, resolved_model: Option<&str>) -> String {
        self.tariff(provider, model, resolved_model).name.clone()
    }

    /// Whether a term for `model` through `provider` would apply to `tariff`.
    pub(in crate::server) fn concerns(
        &self,
        tariff: &Tariff,
        model: Option<&str>,
        provider: Option<&str>,
    ) -> bool {
        tariff.identity.specificity(&self.catalogue, model, provider).is_some()
    }

    /// The provider that makes a model, or the model behind an alias.
    pub(in crate::server) fn maker(&self, model: &str) -> Option<String> {
        self.catalogue.maker(&self.model_name("", model, None))
    }

    fn is_closed(&self, at: Timestamp) -> bool {
        self.terms.closed_months.iter().any(|month| month.contains(&at))
    }

    fn quote(&self, request: &Request) -> Quote {
        if request.model_unknown {
            return Quote::default();
        }
        let ceiling =
            request.tokens.total().saturating_mul(PLAUSIBLE_NANOS_PER_TOKEN).saturating_add(PLAUSIBLE_FEES);
        let estimate =
            request.harness_cost_usd.filter(|cost| *cost > Money::ZERO && cost.nanos() as u64 <= ceiling);
        let tariff = self.tariff(&request.provider, &request.model, request.resolved_model.as_deref());
        tariff.quote(request.service_tier, request.at, &Quantity::from(request), estimate)
    }

    pub(in crate::server) fn tariff(
        &self,
        provider: &str,
        model: &str,
        resolved_model: Option<&str>,
    ) -> Arc<Tariff> {
        let key = (provider, model, resolved_model);
        let tariffs = self.tariffs.read().unwrap_or_else(PoisonError::into_inner);
        let hash = tariffs.hasher().hash_one(key);
        if let Some(found) = tariffs.get(&hash)
            && (found.provider.as_str(), found.model.as_str(), found.resolved_model.as_deref()) == key
        {
            return found.tariff.clone();
        }
        drop(tariffs);

        let tariff = Arc::new(Tariff::new(&self.catalogue, &self.terms, provider, model, resolved_model));
        let mut tariffs = self.tariffs.write().unwrap_or_else(PoisonError::into_inner);
        if tariffs.len() >= REMEMBERED_MODELS {
            tariffs.clear();
        }
        let (provider, model, resolved_model) =
            (provider.into(), model.into(), resolved_model.map(Into::into));
        tariffs.insert(hash, Remembered { provider, model, resolved_model, tariff: tariff.clone() });
        tariff
    }
}
