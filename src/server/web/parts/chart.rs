//! Stacked bars. Horizontal positions are percentages, so the chart fills any width and its text keeps its size.

use askama::Template;
use serde::Deserialize;

use super::{Cell, Html, Source};
use crate::protocol::Money;
use crate::protocol::usage::Measures;
use crate::server::web::colours::Colour;
use crate::server::web::format;

const MOST_TICKS: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, strum::Display, strum::EnumIter, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Measure {
    #[default]
    Cost,
    Tokens,
}

impl Measure {
    pub fn of(self, measures: &Measures) -> i64 {
        match self {
            Self::Cost => measures.cost_usd.nanos(),
            Self::Tokens => measures.total_tokens,
        }
    }

    fn text(self, value: i64) -> String {
        match self {
            Self::Cost => Money::from_nanos(value).rounded(),
            Self::Tokens => format::count(value),
        }
    }

    fn axis_label(self, value: i64) -> String {
        let short = |number: f64| {
            let text = format::compact(number);
            let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            format!("{}{unit}", digits.parse::<f64>().unwrap_or_default())
        };
        match (self, value as f64 / 1e9) {
            (Self::Tokens, _) => short(value as f64),
            (Self::Cost, dollars) if dollars.fract() == 0.0 => format!("${}", short(dollars)),
            (Self::Cost, _) => self.text(value),
        }
    }

    /// The distance between grid lines: 1, 2 or 5 times a power of ten, and no finer than labels can show.
    fn step(self, peak: i64) -> i64 {
        let finest: i64 = if self == Self::Cost { 10_000_000 } else { 1 };
        let steps = (0..).flat_map(|power| {
            [1, 2, 5].map(|digit| finest.saturating_mul(10_i64.saturating_pow(power)).saturating_mul(digit))
        });
        steps.take(60).find(|step| step.saturating_mul(5) >= peak).unwrap_or(peak)
    }
}

pub struct Series {
    pub name: String,
    pub colour: Colour,
    pub href: Option<String>,
}

#[derive(Default)]
pub struct Bar {
    /// Under the axis.
    pub tick: String,
    /// Above its values, on hover.
    pub title: String,
    pub href: Option<String>,
    /// One for each series.
    pub values: Vec<i64>,
    /// Events, drawn as a dot under the bar and named on hover.
    pub marks: Vec<String>,
}

#[derive(Default, Template)]
#[template(path = "chart.html", whitespace = "minimize")]
pub struct Chart {
    pub title: String,
    pub note: Option<String>,
    pub measure: Measure,
    pub series: Vec<Series>,
    pub bars: Vec<Bar>,
    pub controls: Vec<Html>,
    pub source: Option<Source>,
}

/// Measured from the top, in percent.
struct Segment {
    series: usize,
    top: f64,
    height: f64,
    text: String,
}

impl Bar {
    fn total(&self) -> i64 {
        self.values.iter().sum()
    }
}

impl Chart {
    fn peak(&self) -> i64 {
        self.bars.iter().map(Bar::total).max().unwrap_or_default()
    }

    /// The values of the grid lines, from zero to the top.
    fn scale(&self) -> Vec<i64> {
        let step = self.measure.step(self.peak());
        (0..=(self.peak().max(1) - 1) / step + 1).map(|line| line * step).collect()
    }

    fn slot(&self) -> f64 {
        100.0 / self.bars.len() as f64
    }

    /// A few bars are not made wider than a dozen would be.
    fn bar_width(&self) -> f64 {
        (self.slot() * 0.76).min(7.0)
    }

    fn centre(&self, index: usize) -> f64 {
        self.slot() * (index as f64 + 0.5)
    }

    fn ticks(&self) -> impl Iterator<Item = (usize, &Bar)> {
        self.bars.iter().enumerate().step_by(self.bars.len().div_ceil(MOST_TICKS).max(1))
    }

    fn segments(&self, bar: &Bar, ceiling: &i64) -> Vec<Segment> {
        let mut top = 100.0;
        let segment = |(series, value): (usize, &i64)| {
            let height = height(value, ceiling);
            top -= height;
            Segment { series, top, height, text: self.measure.text(*value) }
        };
        bar.values.iter().enumerate().filter(|(_, value)| **value > 0).map(segment).collect()
    }

    fn legend(&self) -> impl Iterator<Item = Cell> {
        self.series.iter().map(|series| {
            let cell = Cell::from(series.name.as_str()).colour(series.colour);
            series.href.iter().fold(cell, Cell::link)
        })
    }
}

fn height(value: &i64, ceiling: &i64) -> f64 {
    *value as f64 / *ceiling as f64 * 100.0
}

fn percent(position: f64) -> String {
    format!("{}%", (position * 100.0).round() / 100.0 + 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(measure: Measure, peak: i64) -> Vec<String> {
        let chart =
            Chart { measure, bars: vec![Bar { values: vec![peak], ..Bar::default() }], ..Chart::default() };
        chart.scale().into_iter().map(|value| measure.axis_label(value)).collect()
    }

    #[test]
    fn the_axis_reaches_the_tallest_bar_in_round_steps() {
        assert_eq!(labels(Measure::Cost, 1_720_000_000_000), ["$0", "$500", "$1K", "$1.5K", "$2K"]);
        assert_eq!(labels(Measure::Cost, 1_200_000_000), ["$0", "$0.50", "$1", "$1.50"]);
        assert_eq!(labels(Measure::Cost, 3), ["$0", "$0.01"]);
        assert_eq!(labels(Measure::Tokens, 300_000), ["0", "100K", "200K", "300K"]);
    }
}
