//! One value as it is shown, in a table or on its own.

use askama::Template;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::Html;
use crate::protocol::Money;
use crate::server::web::colours::Colour;
use crate::server::web::format;

#[derive(Clone, Copy, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
}

#[derive(Clone, Default, Template)]
#[template(path = "cell.html", whitespace = "suppress")]
pub struct Cell {
    pub text: String,
    /// The figure as the API gives it, where `text` is rounded.
    exact: Option<String>,
    href: Option<String>,
    colour: Option<Colour>,
    faint: bool,
    badges: Vec<(String, Tone)>,
    detail: Option<String>,
    /// A percentage.
    bar: Option<(f64, Tone)>,
    /// The points of a line in a box of 100 by 20.
    trend: Option<String>,
    parts: Vec<Html>,
}

impl Cell {
    pub fn figure(text: String, exact: impl ToString) -> Self {
        let exact = exact.to_string();
        Self { faint: exact == "0", text, exact: Some(exact), ..Self::default() }
    }

    pub fn tokens(tokens: i64) -> Self {
        Self::figure(format::compact(tokens as f64), tokens)
    }

    pub fn percent(ratio: Option<f64>) -> Self {
        ratio.map(format::percent).into()
    }

    /// A cost, which says so when it leaves out requests that have no price.
    pub fn cost(cost: Money, unpriced_requests: i64) -> Self {
        let badge = format!("+{} unpriced", format::count(unpriced_requests));
        let unknown = cost == Money::ZERO && unpriced_requests > 0;
        let cell = if unknown { Self::figure("–".into(), cost) } else { Self::from(cost) };
        cell.badge_if(unpriced_requests > 0, badge, Tone::Warning)
    }

    pub fn share(part: i64, whole: i64) -> Self {
        let ratio = format::ratio(part, whole);
        Self::percent(ratio).bar(ratio.unwrap_or_default(), Tone::Plain)
    }

    /// How far `now` is from `before`.
    pub fn change(now: i64, before: i64) -> Self {
        match format::ratio(now - before, before) {
            _ if now == before => Self::from("no change").faint(true),
            None => Self::from("new").faint(true),
            Some(ratio) if ratio >= 9.0 => format!("↑ {:.0}×", ratio + 1.0).into(),
            Some(ratio) => {
                format!("{} {}", if ratio > 0.0 { '↑' } else { '↓' }, format::percent(ratio.abs())).into()
            }
        }
    }

    pub fn time(at: Timestamp, zone: &TimeZone) -> Self {
        Self::figure(format::time(at, zone), at)
    }

    pub fn ago(at: Option<Timestamp>) -> Self {
        at.map_or(Self::from("never").faint(true), |at| Self::figure(format::ago(at), at))
    }

    pub fn trend(values: &[i64]) -> Self {
        let (peak, steps) =
            (values.iter().copied().fold(1, i64::max) as f64, values.len().max(2) as f64 - 1.0);
        let point = |(index, value): (usize, &i64)| {
            format!("{:.0},{:.0}", index as f64 / steps * 100.0, 19.0 - *value as f64 / peak * 18.0)
        };
        Self {
            trend: Some(Vec::from_iter(values.iter().enumerate().map(point)).join(" ")),
            ..Self::default()
        }
    }

    /// Several things side by side, such as buttons.
    pub fn of(parts: impl IntoIterator<Item = impl Into<Html>>) -> Self {
        Self { parts: parts.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn link(self, href: impl ToString) -> Self {
        Self { href: Some(href.to_string()), ..self }
    }

    pub fn colour(self, colour: impl Into<Option<Colour>>) -> Self {
        Self { colour: colour.into(), ..self }
    }

    pub fn faint(self, faint: bool) -> Self {
        Self { faint, ..self }
    }

    pub fn badge(mut self, text: impl Into<String>, tone: Tone) -> Self {
        self.badges.push((text.into(), tone));
        self
    }

    pub fn badge_if(self, condition: bool, text: impl Into<String>, tone: Tone) -> Self {
        if condition { self.badge(text, tone) } else { self }
    }

    /// A second, smaller line.
    pub fn detail(self, detail: impl Into<Option<String>>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn bar(self, ratio: f64, tone: Tone) -> Self {
        Self { bar: Some(((ratio.clamp(0.0, 1.0) * 1000.0).round() / 10.0, tone)), ..self }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<i64> for Cell {
    fn from(count: i64) -> Self {
        Self::figure(format::count(count), count)
    }
}

impl From<Money> for Cell {
    fn from(amount: Money) -> Self {
        Self::figure(amount.rounded(), amount)
    }
}

impl From<Date> for Cell {
    fn from(date: Date) -> Self {
        Self::figure(format::day(date), date)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self::from("–").faint(true), Into::into)
    }
}
