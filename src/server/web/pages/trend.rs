//! Usage over a period, split by one dimension.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Zoned};
use strum::IntoEnumIterator;

use crate::protocol::usage::{BucketWidth, Dimension, Measures};
use crate::server::Result;
use crate::server::ledger::query::{Grouping, bucket_start, next_bucket};
use crate::server::web::colours::Colour;
use crate::server::web::parts::Switch;
use crate::server::web::parts::chart::{Bar, Chart, Measure, Series};
use crate::server::web::view::{View, narrowed};
use crate::server::web::{format, period};

/// With more than this, the smallest are drawn as one.
const MOST_SERIES: usize = 9;

pub struct Trend<'a> {
    view: &'a View,
    dimension: Dimension,
    measure: Measure,
    grouping: Grouping,
    starts: Vec<Zoned>,
    /// Each value's figure in each bucket.
    pub values: BTreeMap<String, Vec<i64>>,
    /// Each value's sums over the whole period.
    pub sums: BTreeMap<String, Measures>,
}

impl<'a> Trend<'a> {
    pub async fn load(view: &'a View, dimension: Dimension, measure: Measure) -> Result<Self> {
        let (days, width) = (&view.days, view.days.bucket_width());
        let (first, end) = (bucket_start(&days.midnight(days.first), width), days.midnight(days.day_after()));
        let starts = std::iter::successors(Some(first), |start| Some(next_bucket(start, width)));
        let starts: Vec<_> = starts.take_while(|start| *start < end).collect();
        let grouping = Grouping::by([dimension]).every(width);
        let (mut values, mut sums) = (BTreeMap::new(), BTreeMap::<_, Measures>::new());
        for row in view.all_usage(&view.filter, &grouping).await?.data {
            let name = row.get(dimension).unwrap_or_default();
            let bucket =
                starts.partition_point(|start| Some(start.timestamp()) <= row.starting_at).saturating_sub(1);
            values.entry(name.to_owned()).or_insert_with(|| vec![0; starts.len()])[bucket] +=
                measure.of(&row.measures);
            *sums.entry(name.to_owned()).or_default() += &row.measures;
        }
        Ok(Self { view, dimension, measure, grouping, starts, values, sums })
    }

    pub fn chart(&self) -> Chart {
        let Self { view, dimension, measure, .. } = *self;
        let mut ranked: Vec<_> =
            self.values.iter().filter(|(name, _)| measure.of(&self.sums[*name]) > 0).collect();
        ranked.sort_by_key(|(name, _)| Reverse(measure.of(&self.sums[*name])));
        let rest = ranked.split_off(if ranked.len() > MOST_SERIES { MOST_SERIES - 1 } else { ranked.len() });
        let named = ranked.iter().enumerate().map(|(rank, (name, _))| Series {
            name: format::name(dimension, name),
            colour: view.colours.fixed(dimension, name).unwrap_or(Colour::Numbered(rank)),
            href: Some(narrowed(&view.visit.address, dimension, name).to_string()),
        });
        let others = Series { name: format!("{} others", rest.len()), colour: Colour::Grey, href: None };
        let bars = self.starts.iter().enumerate().map(|(bucket, start)| {
            let others = (!rest.is_empty()).then(|| rest.iter().map(|(_, values)| values[bucket]).sum());
            Bar {
                values: ranked.iter().map(|(_, values)| values[bucket]).chain(others).collect(),
                ..self.bar(start)
            }
        });
        let unit = match view.days.bucket_width() {
            BucketWidth::Hour => "hour",
            BucketWidth::Day => "day",
            BucketWidth::Week => "week",
            BucketWidth::Month => "month",
        };
        let measures =
            Switch::between(&view.visit.address, "measure", measure, Measure::iter(), format::sentence);
        Chart {
            title: format!("{} per {unit}", format::sentence(measure)),
            measure,
            series: named.chain((!rest.is_empty()).then_some(others)).collect(),
            bars: bars.collect(),
            controls: vec![measures.into()],
            source: Some(view.usage_source(&self.grouping)),
            ..Chart::default()
        }
    }

    /// A bucket's labels, and the link that narrows the period to it.
    fn bar(&self, start: &Zoned) -> Bar {
        let (days, width) = (&self.view.days, self.view.days.bucket_width());
        let first = start.date().max(days.first);
        let last = (next_bucket(start, width) - SignedDuration::from_secs(1)).date().min(days.last);
        let (tick, title) = match width {
            BucketWidth::Hour => ("%H:%M", start.strftime("%a %-d %b, %H:%M").to_string()),
            BucketWidth::Day => ("%-d %b", start.strftime("%a %-d %b %Y").to_string()),
            BucketWidth::Week => ("%-d %b", format::days(first, last)),
            BucketWidth::Month => ("%b %Y", format::days(first, last)),
        };
        let narrowed =
            self.view.visit.address.without(&period::PARAMETERS).with("from", first).with("to", last);
        let href = (width != BucketWidth::Hour).then(|| narrowed.to_string());
        Bar { tick: start.strftime(tick).to_string(), title, href, ..Bar::default() }
    }
}
