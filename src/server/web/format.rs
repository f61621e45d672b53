//! Figures, times and names as people read them.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::protocol::Harness;
use crate::protocol::usage::Dimension;

pub fn count(number: i64) -> String {
    indicatif::HumanCount(number.unsigned_abs()).to_string()
}

/// `1 device`, `2 devices`
pub fn counted(number: i64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Three digits at most: `987`, `12.3K`, `1.50M`.
pub fn compact(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| number >= size * 0.9995) else {
        return format!("{number:.0}");
    };
    let scaled = number / size;
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$}{unit}")
}

pub fn ratio(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn percent(ratio: f64) -> String {
    match ratio * 100.0 {
        small if small > 0.0 && small < 0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

pub fn day(date: Date) -> String {
    date.strftime("%-d %b %Y").to_string()
}

pub fn days(first: Date, last: Date) -> String {
    match (first == last, first.year() == last.year()) {
        (true, _) => day(first),
        (_, true) => format!("{} – {}", first.strftime("%-d %b"), day(last)),
        _ => format!("{} – {}", day(first), day(last)),
    }
}

pub fn time(at: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(at).strftime("%-d %b %Y, %H:%M").to_string()
}

pub fn ago(at: Timestamp) -> String {
    match Timestamp::now().duration_since(at) {
        gap if gap < SignedDuration::from_mins(1) => "just now".into(),
        gap if gap < SignedDuration::from_hours(1) => format!("{} min ago", gap.as_mins()),
        gap if gap < SignedDuration::from_hours(48) => format!("{} h ago", gap.as_hours()),
        gap => format!("{} days ago", gap.as_hours() / 24),
    }
}

pub fn duration(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h {:02} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// `price_source` as `Price source`.
pub fn sentence(name: impl ToString) -> String {
    let mut text = name.to_string().replace('_', " ");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

pub fn singular(dimension: Dimension) -> String {
    if dimension == Dimension::User { "Person".into() } else { sentence(dimension) }
}

pub fn plural(dimension: Dimension) -> String {
    match dimension {
        Dimension::User => "People".into(),
        Dimension::Harness | Dimension::Branch => sentence(dimension) + "es",
        _ => sentence(dimension) + "s",
    }
}

/// One value of a dimension. The empty one stands for usage that has none.
pub fn name(dimension: Dimension, value: &str) -> String {
    match (dimension, value.parse::<Harness>()) {
        _ if value.is_empty() => format!("No {}", singular(dimension).to_lowercase()),
        (Dimension::Harness, Ok(harness)) => harness.label().into(),
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn compact_figures_never_round_up_to_four_digits() {
        let shown = [0.0, 999.0, 1000.0, 9_996.0, 99_960.0, 999_600.0, 1.234e9].map(super::compact);
        assert_eq!(shown, ["0", "999", "1.00K", "10.0K", "100K", "1.00M", "1.23B"]);
    }
}
