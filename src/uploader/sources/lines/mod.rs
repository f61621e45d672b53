//! What the harnesses that append to JSON Lines logs have in common.

mod listing;
pub mod names;
mod output;
mod reader;
#[cfg(test)]
pub mod testing;
mod tracking;
mod turn;

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

pub use listing::{Listing, stamp, walk};
use memchr::memmem::Finder;
pub use output::{Output, Place};
pub use reader::{Position, Tail};
use serde::Deserialize;
pub use tracking::read_changed;
pub use turn::{Attribution, OpenRequest, Turn};

/// A JSON string, borrowed from its line unless it has escapes.
#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A line as text. Checking it once costs far less than the JSON parser's check of every key and value.
pub fn decode(line: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(line).0
}

/// Where `needle` first occurs within the first `limit` bytes of a line, for telling without parsing
/// that it cannot matter. A needle with a bare quote never matches inside a JSON string.
pub fn find(line: &[u8], limit: usize, needle: &Finder<'_>) -> Option<usize> {
    needle.find(&line[..line.len().min(limit)])
}

/// A searcher for a fixed needle, built once.
macro_rules! needle {
    ($text:literal) => {{
        use memchr::memmem::Finder;
        static FINDER: std::sync::LazyLock<Finder<'static>> = std::sync::LazyLock::new(|| Finder::new($text));
        &*FINDER
    }};
}
pub(crate) use needle;

/// Whether a dotted version is `release` or a later one.
pub fn is_at_least(version: Option<&str>, release: &[u32]) -> bool {
    let numbers = version.unwrap_or_default().split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.ge(release.iter().copied())
}

/// For noticing change. Should another build hash differently, logs are merely read again.
fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
