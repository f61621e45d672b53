//! Columns and notes that several pages of usage share.

use jiff::Timestamp;

use crate::protocol::usage::{Measures, UsageRow};
use crate::server::org::coverage::DeviceCoverage;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Columns, Link};

pub fn cost(row: &UsageRow) -> Cell {
    Cell::cost(row.measures.cost_usd, row.measures.unpriced_requests)
}

/// The share of the prompts' tokens that was read from a cache.
pub fn cache_hit_rate(measures: &Measures) -> Option<f64> {
    format::ratio(measures.cache_read_tokens, measures.total_tokens - measures.output_tokens)
}

pub fn token_buckets(columns: Columns<'_, UsageRow>) -> Columns<'_, UsageRow> {
    columns
        .figure("Input", |row| Cell::tokens(row.measures.uncached_input_tokens))
        .figure("Cache read", |row| Cell::tokens(row.measures.cache_read_tokens))
        .figure("Cache write", |row| Cell::tokens(row.measures.cache_write_tokens))
        .figure("Output", |row| Cell::tokens(row.measures.output_tokens))
        .figure("Reasoning", |row| Cell::tokens(row.measures.reasoning_tokens))
}

/// Why a total up to `end` may be too low, each linked to the `coverage` page.
pub fn gaps(
    unpriced_requests: i64,
    devices: &[DeviceCoverage],
    end: Timestamp,
    coverage: &Address,
) -> Vec<Link> {
    let silent = devices.iter().filter(|device| device.silent && device.last_seen_at < end).count();
    let gaps = [(unpriced_requests, "unpriced request"), (silent as i64, "silent device")];
    let gaps = gaps.into_iter().filter(|(count, _)| *count > 0);
    gaps.map(|(count, noun)| Link::new(format::counted(count, noun), coverage)).collect()
}
