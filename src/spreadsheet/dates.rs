//! Dates and times as spreadsheets spell them. What `01/02/2026` means is decided by its column.

use anyhow::{Context, Result, bail};
use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::{DecimalMark, Sheet};

/// How to read a date whose year comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// As much of an instant as a cell gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub date: Date,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

impl Moment {
    /// Reads ISO 8601, `31/01/2026 14:05`, `31-Jan-26`, `Jan 31, 2026, 2:05 PM (UTC-4)` or a serial number.
    pub fn parse(cell: &str, order: DateOrder) -> Option<Self> {
        let cell = cell.trim().to_lowercase();
        let Some(colon) = cell.find(':') else {
            let date = parse_date(&cell, order).map(|date| Self { date, time: None, offset: None });
            return parse_serial(&cell).or(date);
        };
        let before_hour = cell[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
        let (time, zone) = parse_time(&cell[before_hour.len()..])?;
        let offset = if zone.is_empty() { None } else { Some(parse_offset(zone)?) };
        Some(Self { date: parse_date(before_hour, order)?, time: Some(time), offset })
    }

    /// The instant, if the cell gave both a time and an offset.
    pub fn timestamp(self) -> Option<Timestamp> {
        self.offset?.to_timestamp(self.date.to_datetime(self.time?)).ok()
    }
}

impl Sheet {
    /// The order used by a column of dates. Cells that are no dates have no say.
    pub fn date_order(&self, column: &str) -> Result<DateOrder> {
        let (mut day_first, mut month_first, mut either) = (None, None, None);
        for (line, cell) in self.cells(column) {
            let readings =
                [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| Moment::parse(cell, order));
            let witness = match readings {
                [Some(_), None] => &mut day_first,
                [None, Some(_)] => &mut month_first,
                // Nowhere is the month written first with points.
                [Some(one), Some(other)] if one != other && !is_dotted(cell) => &mut either,
                _ => continue,
            };
            witness.get_or_insert((line, cell));
        }
        match (day_first, month_first, either) {
            (Some((line, cell)), Some((other_line, other)), _) => bail!(
                "line {line} puts the day first (`{cell}`) and line {other_line} the month (`{other}`); \
                 write dates as 2026-01-31"
            ),
            (None, None, Some((line, cell))) => {
                bail!("line {line}: `{cell}` may have the day or the month first; write dates as 2026-01-31")
            }
            (None, Some(_), _) => Ok(DateOrder::MonthFirst),
            (_, None, _) => Ok(DateOrder::DayFirst),
        }
    }

    /// A date for each row, `None` where its cell is empty. Without an `order`, the column decides.
    pub fn dates(&self, column: &str, order: Option<DateOrder>) -> Result<Vec<Option<Date>>> {
        let order = order.map_or_else(|| self.date_order(column), Ok)?;
        let parse = |line: u64, cell: &str| {
            let moment = Moment::parse(cell, order);
            Ok(moment
                .with_context(|| format!("line {line}: `{cell}` is not a date such as 2026-01-31"))?
                .date)
        };
        self.rows().iter().map(|row| row.get(column).map(|cell| parse(row.line, cell)).transpose()).collect()
    }
}

fn is_dotted(cell: &str) -> bool {
    cell.trim_start_matches(|character: char| character.is_ascii_digit()).starts_with('.')
}

/// Days since the end of 1899, between 1954 and 2119. Other numbers are unlikely to be dates.
fn parse_serial(cell: &str) -> Option<Moment> {
    let is_plausible = |days: &Decimal| (Decimal::from(20_000)..Decimal::from(80_000)).contains(days);
    let marks = [DecimalMark::Point, DecimalMark::Comma];
    let days = marks.into_iter().filter_map(|mark| mark.parse(cell)).find(is_plausible)?;
    let milliseconds = (days * Decimal::from(86_400_000)).round().to_i64()?;
    let epoch = DateTime::from(date(1899, 12, 30));
    let at = epoch.checked_add(SignedDuration::from_millis(milliseconds)).ok()?;
    Some(Moment { date: at.date(), time: (!days.is_integer()).then(|| at.time()), offset: None })
}

fn parse_date(text: &str, order: DateOrder) -> Option<Date> {
    let mut numbers: Vec<_> = runs(text, |character| character.is_ascii_digit()).collect();
    let mut month_name = None;
    for word in runs(text, |character| character.is_alphabetic()) {
        let is_short_for = |name: &&str| word.len() >= 3 && name.starts_with(word);
        match MONTHS.iter().position(is_short_for) {
            Some(index) if month_name.is_none() => month_name = Some((index + 1).to_string()),
            None if WEEKDAYS.iter().any(is_short_for) || FILLERS.contains(&word) => {}
            _ => return None,
        }
    }
    if let [compact] = numbers[..]
        && compact.len() == 8
    {
        numbers = vec![&compact[..4], &compact[4..6], &compact[6..]];
    }
    let (year, month, day) = match (month_name.as_deref(), &numbers[..], order) {
        (Some(month), &[year, day], _) | (None, &[year, month, day], _) if year.len() == 4 => {
            (year, month, day)
        }
        (Some(month), &[day, year], _)
        | (None, &[day, month, year], DateOrder::DayFirst)
        | (None, &[month, day, year], DateOrder::MonthFirst) => (year, month, day),
        _ => return None,
    };
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year @ 69..) => 1900 + year,
        (2, year) => 2000 + year,
        _ => return None,
    };
    Date::new(year, month.parse().ok()?, day.parse().ok()?).ok()
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const FILLERS: [&str; 13] = ["t", "at", "of", "st", "nd", "rd", "th", "年", "月", "日", "년", "월", "일"];

fn runs(text: &str, belongs: fn(char) -> bool) -> impl Iterator<Item = &str> {
    text.split(move |character| !belongs(character)).filter(|run| !run.is_empty())
}

/// The time at the start of `text`, and what follows it.
fn parse_time(text: &str) -> Option<(Time, &str)> {
    let rest =
        text.trim_start_matches(|character: char| character.is_ascii_digit() || ":.,".contains(character));
    let (hour, after_hour) = text[..text.len() - rest.len()].split_once(':')?;
    let rest = rest.trim_start();
    let (hour, rest) = match (hour.parse::<u8>().ok()?, rest.split_at_checked(2)) {
        (hour @ 1..=12, Some(("am", rest))) => (hour % 12, rest),
        (hour @ 1..=12, Some(("pm", rest))) => (hour % 12 + 12, rest),
        (hour, _) => (hour, rest),
    };
    Some((format!("{hour:02}:{after_hour}").parse().ok()?, rest.trim()))
}

/// Reads `z`, `utc`, `+05:30`, `-0400` or `(utc-4)`. Names such as CST mean several things.
fn parse_offset(zone: &str) -> Option<Offset> {
    let zone = zone.trim_matches(['(', ')']);
    let signed = ["utc", "gmt", "z"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone).trim();
    let (sign, digits) = match signed.split_at_checked(1) {
        None if signed.is_empty() => return Some(Offset::UTC),
        Some(("+", digits)) => (1, digits),
        Some(("-", digits)) => (-1, digits),
        _ => return None,
    };
    let (hours, minutes) = match digits.len() {
        ..=2 => (digits, "0"),
        length => digits.split_once(':').or_else(|| digits.split_at_checked(length - 2))?,
    };
    let minutes = i32::from(hours.parse::<u8>().ok()?) * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(sign * minutes * 60).ok()
}
