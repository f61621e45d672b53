//! Finds a field of a line without parsing the rest, which is several times faster.
//!
//! That is sound for the lines that come with every request: they hold no object but Codex's own, and a key
//! cannot occur inside a string.

use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Result};

use crate::uploader::sources::lines::{Text, needle};

/// Fails for a line that a crash cut short, which may have the next one on its end. A search would mix them.
pub fn ensure_whole(line: &[u8]) -> Result<()> {
    let looks_whole = line.ends_with(b"}") && needle!(r#"{"timestamp":"#).find(&line[1..]).is_none();
    if looks_whole { Ok(()) } else { serde_json::from_slice::<IgnoredAny>(line).map(drop) }
}

pub fn after<'a>(line: &'a [u8], label: &Finder<'_>) -> Option<&'a [u8]> {
    Some(&line[label.find(line)? + label.needle().len()..])
}

/// The value after the first `key`, which has its quotes and its colon.
pub fn field<'a, T: Deserialize<'a>>(line: &'a [u8], key: &Finder<'_>) -> Result<Option<T>> {
    after(line, key).map_or(Ok(None), |value| Option::deserialize(&mut Deserializer::from_slice(value)))
}

/// As [`field`], and quicker for a string without escapes.
pub fn text<'a>(line: &'a [u8], key: &Finder<'_>) -> Result<Option<Text<'a>>> {
    let Some(value) = after(line, key) else { return Ok(None) };
    let plain = value.strip_prefix(b"\"").and_then(|text| {
        let end = memchr::memchr2(b'"', b'\\', text).filter(|end| text[*end] == b'"')?;
        str::from_utf8(&text[..end]).ok()
    });
    plain.map_or_else(|| field(line, key), |text| Ok(Some(text.into())))
}
