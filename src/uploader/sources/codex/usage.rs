//! The lines that say what a request used.

use std::fmt;

use atoi::FromRadix10;
use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Result;

use super::line::Line;
use super::search::{after, field, text};
use crate::protocol::Tokens;
use crate::uploader::sources::lines::{Text, needle};

/// A `token_usage_record` line.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub response_id: Option<Text<'a>>,
    pub turn_id: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    pub usage: Usage,
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self> {
        Self::as_written(line).map_or_else(|| Ok(serde_json::from_slice::<Line<Self>>(line)?.payload), Ok)
    }

    /// For one whose names come before its usage, and no other object does. Its id makes the turn needless.
    fn as_written(line: &'a [u8]) -> Option<Self> {
        let payload = after(line, needle!(r#""payload":{"#))?;
        let (names, objects) = payload.split_at(memchr::memchr(b'{', payload)?);
        let usage = Usage::as_written(objects).filter(|_| names.ends_with(br#""usage":"#))?;
        let id = text(names, needle!(r#""response_id":"#)).ok()?.filter(|id| !id.is_empty())?;
        let key = needle!(r#""model":"#);
        let model = text(names, key).ok().filter(|model| model.is_some() || key.find(objects).is_none())?;
        Some(Self { response_id: Some(id), turn_id: None, model, usage })
    }
}

/// A `token_count` event. Many repeat the one before, which the total alone tells.
pub struct Count<'a>(pub &'a [u8]);

impl Count<'_> {
    pub fn total(&self) -> Result<Option<Usage>> {
        usage(self.0, needle!(r#""total_token_usage":"#))
    }

    pub fn last(&self) -> Result<Option<Usage>> {
        usage(self.0, needle!(r#""last_token_usage":"#))
    }

    /// For one without a total: whether it is whole, and says that it has no counts.
    pub fn is_empty(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Counts {
            info: Option<IgnoredAny>,
        }

        Ok(serde_json::from_slice::<Line<Counts>>(self.0)?.payload.info.is_none())
    }
}

fn usage(line: &[u8], key: &Finder<'_>) -> Result<Option<Usage>> {
    after(line, key).and_then(Usage::as_written).map_or_else(|| field(line, key), |usage| Ok(Some(usage)))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    input_tokens: u64,
    #[serde(default)]
    cached_input_tokens: u64,
    #[serde(default)]
    cache_write_input_tokens: u64,
    output_tokens: u64,
    #[serde(default)]
    reasoning_output_tokens: u64,
}

impl Usage {
    /// For the object that `json` starts with, if it is spelt as Codex spells it. Each request has three.
    fn as_written(mut json: &[u8]) -> Option<Self> {
        let json = &mut json;
        let usage = Self {
            input_tokens: number_after(json, br#"{"input_tokens":"#)?,
            cached_input_tokens: number_after(json, br#","cached_input_tokens":"#)?,
            cache_write_input_tokens: number_after(json, br#","cache_write_input_tokens":"#).unwrap_or(0),
            output_tokens: number_after(json, br#","output_tokens":"#)?,
            reasoning_output_tokens: number_after(json, br#","reasoning_output_tokens":"#)?,
        };
        number_after(json, br#","total_tokens":"#)?;
        json.starts_with(b"}").then_some(usage)
    }

    pub fn tokens(self) -> Tokens {
        let cached = self.cached_input_tokens.saturating_add(self.cache_write_input_tokens);
        Tokens {
            uncached_input: self.input_tokens.saturating_sub(cached),
            cache_read: self.cached_input_tokens,
            cache_write_5m: self.cache_write_input_tokens,
            cache_write_1h: 0,
            output: self.output_tokens,
            reasoning: self.reasoning_output_tokens,
        }
    }

    /// The counts that every release writes, so that a newer one's copy has the same.
    pub fn counts(self) -> [u64; 3] {
        [self.input_tokens, self.cached_input_tokens, self.output_tokens]
    }

    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            input_tokens: self.input_tokens.checked_sub(earlier.input_tokens)?,
            cached_input_tokens: self.cached_input_tokens.checked_sub(earlier.cached_input_tokens)?,
            cache_write_input_tokens: self
                .cache_write_input_tokens
                .checked_sub(earlier.cache_write_input_tokens)?,
            output_tokens: self.output_tokens.checked_sub(earlier.output_tokens)?,
            reasoning_output_tokens: self
                .reasoning_output_tokens
                .checked_sub(earlier.reasoning_output_tokens)?,
        })
    }
}

/// Moves past `label` and the whole number that follows it, if `json` starts with them.
fn number_after<const N: usize>(json: &mut &[u8], label: &[u8; N]) -> Option<u64> {
    let rest = json.strip_prefix(label)?;
    // No more digits than fit. Of a longer number some are left over, where a label is expected.
    let (number, digits) = u64::from_radix_10(&rest[..rest.len().min(u64::MAX.ilog10() as usize)]);
    (digits > 0).then(|| {
        *json = &rest[digits..];
        number
    })
}

/// As it goes into a request's id.
impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, cached, output] = self.counts();
        write!(formatter, "{input}/{cached}/{output}")
    }
}
