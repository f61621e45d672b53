//! One catalogue entry's rates.
//!
//! `genai-prices` gives totals in floating point and keeps its rates to itself. They are recovered
//! here by pricing made-up requests, once per day priced, so that a real request costs a few
//! integer multiplications and its rates can be shown.

use std::ops::Deref;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};
use jiff::Timestamp;

use super::rates::{Band, RateCard, TokenRates};
use crate::protocol::{Money, ServiceTier};

const DAY: i64 = 86_400;
const LONGEST_PROMPT: u64 = 1 << 33;
const MILLION: f64 = 1e6;

pub type SharedCalculator = Arc<dyn Deref<Target = Calculator> + Send + Sync>;

/// A period goes by the second that it starts.
type TierAndPeriod = (ServiceTier, i64);

pub struct Listing {
    pub provider: String,
    pub id: String,
    /// A model id that finds this entry, which its own id need not do.
    reference: String,
    calculator: SharedCalculator,
    /// The seconds of a UTC day at which rates can change, from 0.
    daily_changes: OnceLock<Vec<i64>>,
    /// `None` where the tier has no rates.
    cards: RwLock<HashMap<TierAndPeriod, Option<Arc<RateCard>>>>,
    /// Most periods have the rates of another, which are quicker to confirm than to find.
    distinct_cards: RwLock<Vec<Arc<RateCard>>>,
}

impl Listing {
    pub fn new(calculator: SharedCalculator, found: PriceCalculation, reference: &str) -> Self {
        Self {
            provider: found.provider_id,
            id: found.model_id,
            reference: reference.into(),
            calculator,
            daily_changes: OnceLock::new(),
            cards: RwLock::default(),
            distinct_cards: RwLock::default(),
        }
    }

    pub fn card(&self, tier: ServiceTier, at: Timestamp) -> Option<Arc<RateCard>> {
        let second_of_day = at.as_second().rem_euclid(DAY);
        let change = self.daily_changes().iter().rfind(|change| **change <= second_of_day)?;
        let key = (tier, at.as_second() - second_of_day + change);
        if let Some(card) = self.cards.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return card.clone();
        }
        // For a tier that it has no rates for, the catalogue answers with the standard ones.
        let card = self.find_card(&Probe { listing: self, tier, second: key.1 }).filter(|card| {
            tier == ServiceTier::Standard || self.card(ServiceTier::Standard, at).as_ref() != Some(card)
        });
        self.cards.write().unwrap_or_else(PoisonError::into_inner).insert(key, card.clone());
        card
    }

    /// Dated prices start at a UTC midnight. Off-peak prices are undated, so they show on the first day of 1970.
    pub fn daily_changes(&self) -> &[i64] {
        self.daily_changes.get_or_init(|| {
            let rates = |second: u64| {
                Probe { listing: self, tier: ServiceTier::Standard, second: second as i64 }.rates(1)
            };
            let hours = (0..24).map(|hour| (hour * 3600, (hour * 3600 + 3600).min(DAY as u64 - 1)));
            let changes = hours.flat_map(|(from, to)| steps(from, to, &rates));
            std::iter::once(0).chain(changes.map(|(second, _)| second as i64)).collect()
        })
    }

    fn find_card(&self, probe: &Probe) -> Option<Arc<RateCard>> {
        let mut known = self.distinct_cards.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(card) = known.iter().rfind(|card| probe.confirms(card)) {
            return Some(card.clone());
        }
        let card = Arc::new(probe.card()?);
        known.push(card.clone());
        Some(card)
    }
}

/// Where in `from + 1 ..= to` a step function changes, and to what. It must not return to an earlier value.
fn steps<T: PartialEq>(mut from: u64, to: u64, function: &impl Fn(u64) -> T) -> Vec<(u64, T)> {
    let (mut found, mut current, last) = (Vec::new(), function(from), function(to));
    while current != last {
        let mut changed = to;
        while changed - from > 1 {
            let middle = from.midpoint(changed);
            if function(middle) == current { from = middle } else { changed = middle }
        }
        (from, current) = (changed, function(changed));
        found.push((changed, function(changed)));
    }
    found
}

struct Probe<'a> {
    listing: &'a Listing,
    tier: ServiceTier,
    second: i64,
}

impl Probe<'_> {
    fn card(&self) -> Option<RateCard> {
        let bands = steps(1, LONGEST_PROMPT, &|prompt| self.rates(prompt)).into_iter();
        let band =
            |(prompt, rates): (u64, Option<_>)| Some(Band { above_tokens: prompt - 1, usd_per_mtok: rates? });
        let (usd_per_web_search, usd_per_request) = self.fees()?;
        Some(RateCard {
            usd_per_mtok: self.rates(1)?,
            long_context: bands.map(band).collect::<Option<_>>()?,
            usd_per_web_search,
            usd_per_request,
        })
    }

    fn confirms(&self, card: &RateCard) -> bool {
        let edges = card.long_context.iter().flat_map(|band| [band.above_tokens, band.above_tokens + 1]);
        let mut prompts = [1, LONGEST_PROMPT].into_iter().chain(edges);
        prompts.all(|prompt| self.rates(prompt).as_ref() == Some(card.rates_for(prompt)))
            && self.fees() == Some((card.usd_per_web_search, card.usd_per_request))
    }

    /// The catalogue's counts are inclusive: a cache write is also input, and reasoning also output.
    fn rates(&self, prompt: u64) -> Option<TokenRates> {
        let prompt = prompt as f64;
        let (input, output) = ((UsageKey::INPUT_TOKENS, prompt), (UsageKey::OUTPUT_TOKENS, MILLION));
        let write = (UsageKey::CACHE_WRITE_TOKENS, prompt);
        let plain = self.calculate([input.clone(), output.clone()])?;
        let read_and_reasoning = self.calculate([
            input.clone(),
            (UsageKey::CACHE_READ_TOKENS, prompt),
            output,
            (UsageKey::OUTPUT_REASONING_TOKENS, MILLION),
        ])?;
        let short_write = self.calculate([input.clone(), write.clone()])?;
        let long_write = self.calculate([input, write, (UsageKey::CACHE_WRITE_1H_TOKENS, prompt)])?;

        let input_rate = |price: &PriceCalculation| rate(price.input_price / prompt * MILLION);
        let output = rate(plain.output_price)?;
        Some(TokenRates {
            uncached_input: input_rate(&plain)?,
            cache_read: input_rate(&read_and_reasoning)?,
            cache_write_5m: input_rate(&short_write)?,
            cache_write_1h: input_rate(&long_write)?,
            output,
            reasoning: rate(read_and_reasoning.output_price).filter(|reasoning| *reasoning != output),
        })
    }

    /// Per web search, and per request.
    fn fees(&self) -> Option<(Money, Money)> {
        let request = self.calculate([])?.total_price;
        let with_search = self.calculate([(UsageKey::WEB_SEARCHES, 1.0)])?.total_price;
        Some((rate(with_search - request)?, rate(request)?))
    }

    fn calculate<const N: usize>(&self, usage: [(UsageKey, f64); N]) -> Option<PriceCalculation> {
        let usage = Usage::from(usage);
        let request = PriceRequest::new(&self.listing.reference, &usage)
            .with_provider_id(&self.listing.provider)
            .with_timestamp(Timestamp::from_second(self.second).ok()?);
        let request = match self.tier {
            ServiceTier::Standard => request,
            ServiceTier::Priority => request.with_price_context("service_tier", "priority"),
            ServiceTier::Fast => request.with_price_context("service_tier", "fast"),
            ServiceTier::Flex => request.with_price_context("service_tier", "flex"),
            ServiceTier::Batch => request.with_price_context("processing", "batch"),
        };
        self.listing.calculator.calculate(&request).ok()
    }
}

/// Rounds twice, or floating-point noise would tip a rate that ends in half a billionth either way.
fn rate(dollars: f64) -> Option<Money> {
    Money::from_float(((dollars * 1e11).round() + 0.25) / 1e11)
}
