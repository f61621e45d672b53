//! Which entry of the `genai-prices` catalogue a recorded model surely is.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage};
use jiff::Timestamp;

use super::listing::{Listing, SharedCalculator};
use super::model_id::ModelId;
use crate::protocol::ServiceTier;

const BEDROCK: &str = "aws";

static BUNDLED: LazyLock<Arc<Catalogue>> = LazyLock::new(|| Catalogue::new(Arc::new(Calculator::bundled())));

pub struct Catalogue {
    calculator: SharedCalculator,
    /// By provider and id, so that every spelling and every price book shares an entry's rates.
    listings: Mutex<HashMap<(String, String), Arc<Listing>>>,
}

impl Catalogue {
    pub fn bundled() -> Arc<Self> {
        BUNDLED.clone()
    }

    /// Reads version 2 of the `genai-prices` feed.
    pub fn from_json(json: &[u8]) -> Result<Arc<Self>, genai_prices::Error> {
        Ok(Self::new(Arc::new(Box::new(Calculator::from_json(json)?))))
    }

    fn new(calculator: SharedCalculator) -> Arc<Self> {
        Arc::new(Self { calculator, listings: Mutex::default() })
    }

    pub fn models(&self) -> usize {
        self.calculator.providers().map(|provider| provider.models().count()).sum()
    }

    /// The catalogue's id for a provider.
    pub(super) fn provider(&self, recorded: &str) -> Option<&str> {
        Some(self.calculator.find_provider(Some(recorded), None).ok()??.id())
    }

    /// The provider that makes a model.
    pub(super) fn maker(&self, model: &str) -> Option<String> {
        Some(self.sure_match(None, &ModelId::parse("", model).name)?.provider.clone())
    }

    /// The model's one name, if it is a model that we or the catalogue know.
    pub(super) fn name(&self, id: &ModelId) -> Option<String> {
        let (snapshot, undated) = (self.sure_match(None, &id.snapshot), self.sure_match(None, &id.name));
        match (snapshot, undated) {
            // Listed apart from the undated model, as `gpt-4o-2024-05-13` is.
            (Some(snapshot), Some(undated)) if snapshot.id != undated.id => Some(id.dated_name()),
            (None, None) if !id.has_known_family() && !id.has_open_weights() => None,
            _ => Some(id.name.clone()),
        }
    }

    /// The provider's own entry, else that of a provider named in the id, else the maker's.
    pub(super) fn find(&self, provider: &str, id: &ModelId) -> Option<Arc<Listing>> {
        let listed = |provider: Option<&str>, references: &[&str]| {
            let mut matches = references.iter().filter_map(|reference| self.sure_match(provider, reference));
            matches.find(|listing| is_list_price(listing, id))
        };
        if !id.region.is_empty() {
            let unrouted = id.full.rsplit('/').next()?;
            let found = listed(Some(BEDROCK), &[unrouted]).or_else(|| listed(Some(provider), &[unrouted]));
            // Only Bedrock's global endpoint charges what the maker does.
            if found.is_some() || !id.region.starts_with("global.") {
                return found;
            }
            return listed(None, &[&id.snapshot, &id.name]);
        }
        let own = listed(Some(provider), &[&id.full, &id.snapshot, &id.name]);
        if own.is_some() || id.has_open_weights() {
            return own;
        }
        let routed = id.full.split_once('/').and_then(|(route, rest)| listed(Some(route), &[rest]));
        routed.or_else(|| listed(None, &[&id.snapshot, &id.name]))
    }

    /// The catalogue also matches by prefix, which takes `claude-opus-4-6-fast` for `claude-opus-4-6`.
    /// A match is sure if both have the same name, or if the rule that matched takes no longer id.
    fn sure_match(&self, provider: Option<&str>, reference: &str) -> Option<Arc<Listing>> {
        let found = self.loose_match(provider, reference)?;
        let (asked, entry) = (ModelId::parse("", reference), ModelId::parse("", &found.model_id));
        let same_name = asked.name.trim_end_matches("-latest") == entry.name.trim_end_matches("-latest");
        let is_exact_rule = || {
            let longer = self.loose_match(provider, &format!("{reference}-and-more"));
            longer.is_none_or(|longer| longer.model_id != found.model_id)
        };
        let is_sure =
            if asked.floats() { same_name && asked.name != "auto" } else { same_name || is_exact_rule() };
        is_sure.then(|| {
            let mut listings = self.listings.lock().unwrap_or_else(PoisonError::into_inner);
            let listing = listings.entry((found.provider_id.clone(), found.model_id.clone()));
            listing
                .or_insert_with(|| Arc::new(Listing::new(self.calculator.clone(), found, reference)))
                .clone()
        })
    }

    fn loose_match(&self, provider: Option<&str>, reference: &str) -> Option<PriceCalculation> {
        let usage = Usage::default();
        let mut request = PriceRequest::new(reference, &usage);
        request.provider_id = provider;
        self.calculator.calculate(&request).ok()
    }
}

/// An entry that has never had a rate is a subscription's, unless the id itself says that it is free.
fn is_list_price(listing: &Listing, id: &ModelId) -> bool {
    let has_rates = |at| listing.card(ServiceTier::Standard, at).is_some_and(|card| !card.is_free());
    id.full.ends_with(":free") || has_rates(Timestamp::UNIX_EPOCH) || has_rates(Timestamp::MAX)
}
