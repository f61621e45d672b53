use serde::{Deserialize, Serialize};

/// One request's tokens. The first five buckets do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Tokens {
    pub uncached_input: u64,
    pub cache_read: u64,
    /// Cache writes that live five minutes, and those whose lifetime was not recorded.
    pub cache_write_5m: u64,
    pub cache_write_1h: u64,
    /// All output, reasoning included.
    pub output: u64,
    /// The part of `output` spent on reasoning.
    pub reasoning: u64,
}

impl Tokens {
    pub fn cache_write(&self) -> u64 {
        self.cache_write_5m.saturating_add(self.cache_write_1h)
    }

    /// The size of the prompt, which decides long-context tiers.
    pub fn input(&self) -> u64 {
        self.uncached_input.saturating_add(self.cache_read).saturating_add(self.cache_write())
    }

    pub fn total(&self) -> u64 {
        self.input().saturating_add(self.output)
    }
}
