//! The totals that a process writes as it ends, which are all that older releases keep of input.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{CodeChanges, Shutdown};
use crate::protocol::Tokens;

/// Requests and their tokens, per model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sums(pub BTreeMap<String, (u64, Tokens)>);

impl Sums {
    pub fn add(&mut self, model: &str, requests: u64, tokens: Tokens) {
        let sum = self.0.entry(model.into()).or_default();
        *sum = (sum.0.saturating_add(requests), combine(sum.1, tokens, u64::saturating_add));
    }

    pub fn less(mut self, other: &Self) -> Self {
        for (model, sum) in &mut self.0 {
            let (requests, tokens) = other.0.get(model).copied().unwrap_or_default();
            *sum = (sum.0.saturating_sub(requests), combine(sum.1, tokens, u64::saturating_sub));
        }
        self
    }

    pub fn requests(&self) -> u64 {
        self.0.values().fold(0, |sum, (requests, _)| sum.saturating_add(*requests))
    }

    fn covers(&self, other: &Self) -> bool {
        other.clone().less(self).0.values().all(|(requests, tokens)| *requests == 0 && tokens.total() == 0)
    }
}

pub fn combine(one: Tokens, other: Tokens, with: fn(u64, u64) -> u64) -> Tokens {
    Tokens {
        uncached_input: with(one.uncached_input, other.uncached_input),
        cache_read: with(one.cache_read, other.cache_read),
        cache_write_5m: with(one.cache_write_5m, other.cache_write_5m),
        cache_write_1h: with(one.cache_write_1h, other.cache_write_1h),
        output: with(one.output, other.output),
        reasoning: with(one.reasoning, other.reasoning),
    }
}

/// Follows a session's totals from one process to the next.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    previous: (Sums, CodeChanges),
    /// What this process's requests are known to have used.
    pub itemised: Sums,
    /// An earlier process left requests and no total: it was killed, or this session was forked from it.
    interrupted: bool,
}

impl Totals {
    pub fn resume(&mut self) {
        self.interrupted |= std::mem::take(&mut self.itemised).requests() > 0;
    }

    /// What the process used beyond `itemised`, if that can be known, and the lines it changed.
    pub fn close(&mut self, shutdown: &Shutdown) -> (Option<Sums>, CodeChanges) {
        let mut total = Sums::default();
        for (model, metrics) in &shutdown.model_metrics {
            total.add(model, metrics.requests.count, metrics.usage.tokens());
        }
        let changes = shutdown.code_changes.unwrap_or_default();
        let itemised = std::mem::take(&mut self.itemised);
        let mut before = std::mem::replace(&mut self.previous, (total.clone(), changes));
        // Some releases start each process from zero, and nothing but the counts says which.
        if !total.covers(&before.0)
            || total.requests() < before.0.requests().saturating_add(itemised.requests())
        {
            before = Default::default();
        }
        let own = total.less(&before.0);
        let unknown = std::mem::take(&mut self.interrupted) && own.requests() > itemised.requests();
        let changes = CodeChanges {
            lines_added: changes.lines_added.saturating_sub(before.1.lines_added),
            lines_removed: changes.lines_removed.saturating_sub(before.1.lines_removed),
        };
        ((!unknown).then(|| own.less(&itemised)), changes)
    }
}
