//! Token counts and models as OpenCode stores them, in either generation of its tables.

use serde::{Deserialize, Deserializer};

use crate::protocol::Tokens;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Model {
    #[serde(rename = "providerID", default)]
    pub provider: String,
    #[serde(alias = "modelID", default)]
    pub id: String,
}

/// `input` excludes the cache. Whether `output` includes `reasoning` depends on who wrote it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Usage {
    #[serde(default, deserialize_with = "count")]
    total: u64,
    // Required, so that renamed fields are reported instead of being read as zero.
    #[serde(deserialize_with = "count")]
    input: u64,
    #[serde(deserialize_with = "count")]
    output: u64,
    #[serde(default, deserialize_with = "count")]
    reasoning: u64,
    #[serde(default)]
    cache: Cache,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct Cache {
    #[serde(deserialize_with = "count")]
    read: u64,
    #[serde(deserialize_with = "count")]
    write: u64,
}

/// JavaScript writes `NaN` as null, and some versions subtracted the cache from an input that lacked it.
fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Option::<f64>::deserialize(deserializer)?.unwrap_or_default() as u64)
}

impl Usage {
    /// The stored numbers that every copy of a request keeps.
    pub fn counts(&self) -> [u64; 5] {
        [self.input, self.output, self.reasoning, self.cache.read, self.cache.write]
    }

    pub fn is_zero(&self) -> bool {
        self.counts() == [0; 5]
    }

    /// `presumed_included` decides only where `total` does not say whether `output` includes reasoning.
    pub fn tokens(&self, presumed_included: bool) -> Tokens {
        let mut tokens = Tokens {
            uncached_input: self.input,
            cache_read: self.cache.read,
            cache_write_5m: self.cache.write,
            cache_write_1h: 0,
            output: self.output,
            reasoning: self.reasoning,
        };
        let included = match self.total.checked_sub(tokens.total()) {
            Some(0) => true,
            Some(rest) if rest == self.reasoning => false,
            _ => presumed_included,
        };
        if !included || self.reasoning > self.output {
            tokens.output = self.output.saturating_add(self.reasoning);
        }
        tokens
    }
}

/// Before 1.3.16, `output` included reasoning for all but Google's models.
pub fn version_includes_reasoning(version: Option<&str>, provider: &str) -> bool {
    let numbers = version.and_then(|version| version.split('.').map(|part| part.parse().ok()).collect());
    numbers.is_some_and(|numbers: Vec<u32>| numbers[..] < [1, 3, 16][..]) && !provider.starts_with("google")
}
