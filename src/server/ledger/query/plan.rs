//! Cuts a period into buckets, and picks the coarsest table that answers each part exactly.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, Zoned};

use crate::protocol::usage::BucketWidth;
use crate::server::{Error, Result};

const QUARTER_SECONDS: i64 = 900;
const MAX_BUCKETS: usize = 250_000;
/// With more separate runs of days than this, testing each row against them costs more than days save.
const MAX_DAY_RUNS: usize = 40;

/// From `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Period {
    /// Wider than anything the ledger takes, and narrow enough for date arithmetic never to overflow.
    pub const ALL: Self =
        Self { start: Timestamp::constant(915_148_800, 0), end: Timestamp::constant(32_503_680_000, 0) };

    pub fn new(start: Option<Timestamp>, end: Option<Timestamp>) -> Self {
        // Stored times are whole microseconds, so rounding a bound up keeps every comparison's result.
        let fit = |time: Timestamp| {
            let time = time.clamp(Self::ALL.start, Self::ALL.end);
            time + SignedDuration::from_nanos((-time.subsec_nanosecond()).rem_euclid(1000).into())
        };
        Self { start: start.map_or(Self::ALL.start, fit), end: end.map_or(Self::ALL.end, fit) }
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The largest part made of whole units, given the unit around any instant.
    fn whole(self, around: impl Fn(Timestamp) -> Range<Timestamp>) -> Self {
        let first = around(self.start);
        let start =
            if first.start == self.start || self.start == Self::ALL.start { self.start } else { first.end };
        Self { start, end: if self.end == Self::ALL.end { self.end } else { around(self.end).start } }
    }

    /// What lies before and after `inner`.
    fn outside(self, inner: Self) -> [Self; 2] {
        [Self { end: inner.start, ..self }, Self { start: inner.end, ..self }]
    }
}

pub fn quarter_start(at: Timestamp) -> Timestamp {
    Timestamp::constant(at.as_second() - at.as_second().rem_euclid(QUARTER_SECONDS), 0)
}

pub fn quarter_around(at: Timestamp) -> Range<Timestamp> {
    quarter_start(at)..quarter_start(at) + SignedDuration::from_secs(QUARTER_SECONDS)
}

pub fn day_around(at: Timestamp, zone: &TimeZone) -> Range<Timestamp> {
    let mut start = bucket_start(&at.to_zoned(zone.clone()), BucketWidth::Day);
    let mut end = next_bucket(&start, BucketWidth::Day);
    // Where clocks went back across midnight, a date recurs after the next one has begun.
    if end.timestamp() <= at {
        (start, end) = (end.clone(), next_bucket(&end, BucketWidth::Day));
    }
    start.timestamp()..end.timestamp()
}

/// The start of the hour, day, week or month that holds `at`, which is within [`Period::ALL`].
pub fn bucket_start(at: &Zoned, width: BucketWidth) -> Zoned {
    let date = match width {
        BucketWidth::Hour => {
            return at
                - SignedDuration::new(
                    i64::from(at.minute()) * 60 + i64::from(at.second()),
                    at.subsec_nanosecond(),
                );
        }
        BucketWidth::Day => at.date(),
        BucketWidth::Week => at.date() - at.weekday().to_monday_zero_offset().days(),
        BucketWidth::Month => at.date().first_of_month(),
    };
    date.to_zoned(at.time_zone().clone()).expect("the date is in range")
}

pub fn next_bucket(start: &Zoned, width: BucketWidth) -> Zoned {
    let span = match width {
        // A half-hour change of the clocks makes one longer hour.
        BucketWidth::Hour => {
            let next = start + 1.hour();
            return if next.minute() == 0 { next } else { &next + (60 - next.minute()).minutes() };
        }
        BucketWidth::Day => 1.day(),
        BucketWidth::Week => 1.week(),
        BucketWidth::Month => 1.month(),
    };
    (start.date() + span).to_zoned(start.time_zone().clone()).expect("the date is in range")
}

/// The edges of the buckets that cover `period`: one more than there are buckets.
pub fn edges(period: Period, width: BucketWidth, zone: &TimeZone) -> Result<Vec<Timestamp>> {
    let mut edge = bucket_start(&period.start.to_zoned(zone.clone()), width);
    let mut edges = vec![edge.timestamp()];
    while edge.timestamp() < period.end {
        if edges.len() > MAX_BUCKETS {
            return Err(Error::Invalid(format!(
                "the period passes the limit of {MAX_BUCKETS} buckets; narrow it"
            )));
        }
        edge = next_bucket(&edge, width);
        edges.push(edge.timestamp());
    }
    Ok(edges)
}

/// The parts of a period that each table answers.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub days: Vec<Period>,
    pub quarters: Vec<Period>,
    pub ledger: Vec<Period>,
}

impl Plan {
    /// No rollup row will straddle one of `edges`. `days` is the daily rollups' zone, if they may be used.
    pub fn new(period: Period, edges: &[Timestamp], days: Option<&TimeZone>) -> Self {
        let inner = edges.iter().copied().filter(|edge| period.start < *edge && *edge < period.end);
        let cuts: Vec<_> = [period.start].into_iter().chain(inner).chain([period.end]).collect();
        let mut plan = Self::default();
        for part in cuts.windows(2).map(|cut| Period { start: cut[0], end: cut[1] }) {
            let quarters = split(part, part.whole(quarter_around), &mut plan.ledger);
            let whole_days = days.map_or(Period { end: quarters.start, ..quarters }, |zone| {
                quarters.whole(|at| day_around(at, zone))
            });
            extend(&mut plan.days, split(quarters, whole_days, &mut plan.quarters));
            if plan.days.len() > MAX_DAY_RUNS {
                return Self::new(period, edges, None);
            }
        }
        plan
    }
}

/// Gives `finer` whatever of `part` lies outside `whole`, and returns the rest.
fn split(part: Period, whole: Period, finer: &mut Vec<Period>) -> Period {
    let whole = if whole.is_empty() { Period { start: part.end, ..part } } else { whole };
    part.outside(whole).into_iter().for_each(|rest| extend(finer, rest));
    whole
}

fn extend(runs: &mut Vec<Period>, part: Period) {
    match runs.last_mut() {
        _ if part.is_empty() => {}
        Some(last) if last.end == part.start => last.end = part.end,
        _ => runs.push(part),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(start: &str, end: &str) -> Period {
        Period::new(start.parse().ok(), end.parse().ok())
    }

    fn hours_between(zone: &str, period: Period, width: BucketWidth) -> Vec<f64> {
        let edges = edges(period, width, &TimeZone::get(zone).unwrap()).unwrap();
        edges.windows(2).map(|pair| pair[1].duration_since(pair[0]).as_secs_f64() / 3600.0).collect()
    }

    #[test]
    fn ragged_ends_come_from_finer_tables() {
        let plan =
            Plan::new(period("2026-03-01T22:05:00Z", "2026-03-04T00:20:00Z"), &[], Some(&TimeZone::UTC));
        let expected = Plan {
            days: vec![period("2026-03-02T00:00:00Z", "2026-03-04T00:00:00Z")],
            quarters: vec![
                period("2026-03-01T22:15:00Z", "2026-03-02T00:00:00Z"),
                period("2026-03-04T00:00:00Z", "2026-03-04T00:15:00Z"),
            ],
            ledger: vec![
                period("2026-03-01T22:05:00Z", "2026-03-01T22:15:00Z"),
                period("2026-03-04T00:15:00Z", "2026-03-04T00:20:00Z"),
            ],
        };
        assert_eq!(plan, expected);
    }

    #[test]
    fn all_time_is_read_from_days_in_any_zone() {
        let plan = Plan::new(Period::ALL, &[], Some(&TimeZone::get("Asia/Kathmandu").unwrap()));
        assert_eq!(plan, Plan { days: vec![Period::ALL], ..Plan::default() });
    }

    #[test]
    fn buckets_follow_changes_of_the_clocks() {
        let spring = period("2026-03-07T05:00:00Z", "2026-03-10T04:00:00Z");
        assert_eq!(hours_between("America/New_York", spring, BucketWidth::Day), [24.0, 23.0, 24.0]);
        let no_midnight = period("2026-09-05T04:00:00Z", "2026-09-08T03:00:00Z");
        assert_eq!(hours_between("America/Santiago", no_midnight, BucketWidth::Day), [24.0, 23.0, 24.0]);
        let half_hour = period("2026-04-04T13:00:00Z", "2026-04-04T16:30:00Z");
        assert_eq!(hours_between("Australia/Lord_Howe", half_hour, BucketWidth::Hour), [1.0, 1.5, 1.0]);
    }
}
