//! `tollbook report`: the server's rollups in a terminal.

mod tables;

use std::io::Write;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};
use serde_json::Value;
use url::Url;

pub use self::tables::usage_table;
use self::tables::{components_table, sessions_table};
use super::Uploader;
use super::api::Api;
use super::logins::server_url;
use crate::protocol::Page;
use crate::protocol::usage::{BucketWidth, Dimension};

const PAGE_ROWS: usize = 1000;
/// The sessions in a table, unless `--limit` says otherwise.
const RECENT_SESSIONS: usize = 30;

#[derive(clap::Args)]
pub struct ReportOptions {
    #[arg(value_enum, default_value = "total")]
    view: View,
    /// What to group usage by; several may be joined with commas [default for total: model]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, value_name = "DIMENSION")]
    by: Vec<Dimension>,
    /// The first day (2026-03-01), an instant, or a length of time that ends today (7d, 4w, 3mo)
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// The last day, which is included, or an instant, which is not
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// The zone that days are counted in [default: the organisation's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Keep only matching usage, such as team=platform; repeatable
    #[arg(long = "where", value_name = "NAME=VALUE")]
    filters: Vec<String>,
    /// A column of the JSON to sort by, after a - for largest first
    #[arg(long, value_name = "COLUMN", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Show at most this many rows
    #[arg(long, value_name = "ROWS", conflicts_with = "csv")]
    limit: Option<std::num::NonZeroUsize>,
    /// Print the server's answer, with its pages joined
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print every row as CSV
    #[arg(long)]
    csv: bool,
    /// Which server to ask, when signed in to several
    #[arg(long, value_name = "URL", value_parser = server_url)]
    server: Option<Url>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    Total,
    Daily,
    Weekly,
    Monthly,
    Sessions,
    Components,
}

impl View {
    fn path(self) -> &'static str {
        match self {
            Self::Total | Self::Daily | Self::Weekly | Self::Monthly => "v1/usage",
            Self::Sessions => "v1/sessions",
            Self::Components => "v1/components",
        }
    }

    fn bucket_width(self) -> Option<BucketWidth> {
        match self {
            Self::Daily => Some(BucketWidth::Day),
            Self::Weekly => Some(BucketWidth::Week),
            Self::Monthly => Some(BucketWidth::Month),
            Self::Total | Self::Sessions | Self::Components => None,
        }
    }
}

type Query = Vec<(String, String)>;

impl Uploader {
    pub(super) fn report(&self, options: &ReportOptions, output: &mut dyn Write) -> anyhow::Result<()> {
        let api = self.clients.api(&self.login_for(options.server.as_ref())?)?;
        let zone_name = options.timezone.clone().map_or_else(|| api.identity().map(|me| me.timezone), Ok)?;
        let zone = TimeZone::get(&zone_name)
            .ok()
            .with_context(|| format!("`{zone_name}` is not a time zone such as Europe/Paris"))?;
        let mut query = options.query(Timestamp::now().to_zoned(zone.clone()).date())?;
        query.push(("timezone".into(), zone_name));
        if options.csv {
            query.push(("format".into(), "csv".into()));
            std::io::copy(&mut api.get(options.view.path(), &query)?.into_body().into_reader(), output)?;
            return Ok(());
        }
        let all = if options.view == View::Sessions && !options.json { RECENT_SESSIONS } else { usize::MAX };
        let page = fetch(&api, options.view.path(), &query, options.limit.map_or(all, Into::into))?;
        let page = serde_json::to_value(page)?;
        let text = match options.view {
            _ if options.json => format!("{page:#}"),
            View::Sessions => sessions_table(&serde_json::from_value(page)?, &zone),
            View::Components => components_table(&serde_json::from_value(page)?, &zone),
            view => {
                let buckets = view.bucket_width().map(|width| (width, &zone));
                usage_table(&serde_json::from_value(page)?, options.dimensions(), buckets)
            }
        };
        Ok(writeln!(output, "{text}")?)
    }
}

impl ReportOptions {
    fn dimensions(&self) -> &[Dimension] {
        if self.by.is_empty() && self.view == View::Total { &[Dimension::Model] } else { &self.by }
    }

    fn query(&self, today: Date) -> anyhow::Result<Query> {
        ensure!(
            self.by.is_empty() || !matches!(self.view, View::Sessions | View::Components),
            "--by groups only total, daily, weekly and monthly"
        );
        let default_sort = match self.view {
            View::Total => Some("-cost_usd"),
            View::Components => Some("-invocations"),
            _ => None,
        };
        let singles = [
            ("bucket_width", self.view.bucket_width().map(|width| width.to_string())),
            ("starting_at", self.since.as_deref().map(|text| start(text, today)).transpose()?),
            ("ending_at", self.until.as_deref().map(end).transpose()?),
            ("sort", self.sort.as_deref().or(default_sort).map(Into::into)),
        ];
        let mut query: Query =
            singles.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        query.extend(self.dimensions().iter().map(|dimension| ("group_by".into(), dimension.to_string())));
        for filter in &self.filters {
            let (name, value) =
                filter.split_once('=').with_context(|| format!("--where {filter}: expected NAME=VALUE"))?;
            query.push((name.trim().to_lowercase(), value.trim().into()));
        }
        Ok(query)
    }
}

fn start(text: &str, today: Date) -> anyhow::Result<String> {
    match text.trim().to_lowercase().parse::<Span>() {
        // `3m` is minutes, and more likely a slip for `3mo`.
        Ok(length) if length.is_positive() && length.hours(0).minutes(0).seconds(0).fieldwise() == length => {
            Ok(today.tomorrow()?.checked_sub(length)?.to_string())
        }
        _ => edge(text, 0)
            .with_context(|| format!("--since {text}: expected 2026-03-01, an instant, 7d, 4w or 3mo")),
    }
}

fn end(text: &str) -> anyhow::Result<String> {
    edge(text, 1)
        .with_context(|| format!("--until {text}: expected a date such as 2026-03-31, or an instant"))
}

/// An instant as it is, or a date `days_later`.
fn edge(text: &str, days_later: i8) -> Option<String> {
    let text = text.trim();
    let date = || {
        let date =
            ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"].iter().find_map(|format| Date::strptime(format, text).ok());
        // 01/02/26 would pass for a day of the year 1.
        date.filter(|date| date.year() >= 1970)?.checked_add(days_later.days()).ok()
    };
    text.parse::<Timestamp>().ok().map(|instant| instant.to_string()).or_else(|| Some(date()?.to_string()))
}

/// Up to `limit` rows, from as many pages as that takes.
fn fetch(api: &Api, path: &str, query: &Query, limit: usize) -> anyhow::Result<Page<Value, Value>> {
    let (mut rows, mut next) = (Vec::new(), None);
    loop {
        let mut query = query.clone();
        query.push(("limit".into(), (limit - rows.len()).min(PAGE_ROWS).to_string()));
        query.extend(next.map(|token| ("page".into(), token)));
        let mut page: Page<Value, Value> = api.parse(api.get(path, &query)?)?;
        if page.has_more && (page.data.is_empty() || page.next_page.is_none()) {
            bail!("{} promised more rows and gave no way to them", api.server);
        }
        rows.append(&mut page.data);
        if !page.has_more || rows.len() >= limit {
            return Ok(Page { data: rows, ..page });
        }
        next = page.next_page;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_understood_or_refused_but_never_guessed() {
        let today = jiff::civil::date(2026, 3, 9);
        for typed in ["2026-03-03", "2026-3-3", "2026/03/03", "20260303", "7d", "7D", " 1w ", "7 days"] {
            assert_eq!(start(typed, today).unwrap(), "2026-03-03", "{typed}");
        }
        assert_eq!(start("2026-03-03T01:00:00+01:00", today).unwrap(), "2026-03-03T00:00:00Z");
        assert_eq!(end("2026-03-31").unwrap(), "2026-04-01");
        for typed in
            ["01/02/2026", "01/02/26", "3m", "12h", "-7d", "2026-02-30", "2026-03-03 10:00", "soon", ""]
        {
            assert!(start(typed, today).unwrap_err().to_string().contains("expected"), "{typed}");
        }
    }
}
