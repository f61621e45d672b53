//! Usage by time and dimension.

use futures_util::{Stream, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};
use utoipa::IntoParams;

use super::plan::{self, quarter_around};
use super::slice::{Sql, Stored};
use super::sums::{
    MEASURES, Sums, TOTAL_TOKENS, each_measure, positions, push_totals, read_measures, read_totals,
};
use super::{Filter, Period, Slice};
use crate::protocol::usage::{BucketWidth, Dimension, Measures, UsagePage, UsageRow};
use crate::server::org::Caller;
use crate::server::paging::{Paging, Sort, Window};
use crate::server::throttle::Work;
use crate::server::{App, Error, Result};

/// The most rows that [`all_usage`] holds in memory.
const MAX_ROWS: i64 = 500_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Grouping {
    /// Absent: one bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bucket_width: Option<BucketWidth>,
    #[param(example = json!(["model"]))]
    pub group_by: Vec<Dimension>,
    /// A field of the rows, with `-` before it for largest first. Default: by time, then the dimensions.
    #[param(example = json!(["-cost_usd"]))]
    pub sort: Vec<String>,
}

impl Grouping {
    pub fn by(dimensions: impl IntoIterator<Item = Dimension>) -> Self {
        Self { group_by: dimensions.into_iter().collect(), ..Self::default() }
    }

    pub fn every(self, width: BucketWidth) -> Self {
        Self { bucket_width: Some(width), ..self }
    }

    pub fn dearest_first(self) -> Self {
        Self { sort: vec!["-cost_usd".into(), "-total_tokens".into()], ..self }
    }

    /// `group_by` without repeats.
    pub fn dimensions(&self) -> Vec<Dimension> {
        distinct(self.group_by.iter().copied())
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        kept.extend((!kept.contains(&item)).then_some(item));
        kept
    })
}

pub async fn usage(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    grouping: &Grouping,
    paging: &Paging,
) -> Result<UsagePage> {
    page(app, caller, filter, grouping, paging.window()?).await
}

pub async fn totals(app: &App, caller: &Caller, filter: &Filter) -> Result<Measures> {
    Ok(usage(app, caller, filter, &Grouping::default(), &Paging::default()).await?.totals)
}

/// Every row in one page.
pub async fn all_usage(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    grouping: &Grouping,
) -> Result<UsagePage> {
    let page = page(app, caller, filter, grouping, Window { offset: 0, limit: MAX_ROWS }).await?;
    match page.has_more {
        true => {
            Err(Error::Invalid(format!("the answer passes the limit of {MAX_ROWS} rows; narrow its period")))
        }
        false => Ok(page),
    }
}

async fn page(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    grouping: &Grouping,
    window: Window,
) -> Result<UsagePage> {
    let _turn = app.throttle.turn(caller.user_id, Work::Query).await?;
    let mut connection = app.database.queries.acquire().await?;
    let query = UsageQuery::prepare(&mut connection, caller, filter, grouping).await?;
    // Not prepared: the best plan depends on the values.
    let rows = query.sql(Some(window)).build().persistent(false).fetch_all(&mut *connection).await?;
    let (count, totals) = match rows.first() {
        Some(row) => read_totals(row)?,
        None if window.offset == 0 => Default::default(),
        None => {
            let mut first = query.sql(Some(Window { offset: 0, limit: 1 }));
            let first = first.build().persistent(false).fetch_optional(&mut *connection).await?;
            first.as_ref().map(read_totals).transpose()?.unwrap_or_default()
        }
    };
    Ok(window.page(rows.iter().map(|row| query.read(row)).collect::<Result<_>>()?, count, totals))
}

/// Every row, from one snapshot, without holding them in memory.
pub async fn stream_usage(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    grouping: &Grouping,
) -> Result<impl Stream<Item = Result<UsageRow>> + Send + use<>> {
    let turn = app.throttle.turn(caller.user_id, Work::Export).await?;
    let mut connection = app.database.exports.acquire().await?;
    let query = UsageQuery::prepare(&mut connection, caller, filter, grouping).await?;
    Ok(async_stream::try_stream! {
        let _turn = turn;
        let mut sql = query.sql(None);
        let mut rows = sql.build().persistent(false).fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            yield query.read(&row)?;
        }
    })
}

struct UsageQuery {
    slice: Slice,
    dimensions: Vec<Dimension>,
    edges: Vec<Timestamp>,
    order: Vec<String>,
}

impl UsageQuery {
    async fn prepare(
        connection: &mut PgConnection,
        caller: &Caller,
        filter: &Filter,
        grouping: &Grouping,
    ) -> Result<Self> {
        let mut slice = Slice::resolve(connection, caller, filter).await?;
        let mut edges = Vec::new();
        if let Some(width) = grouping.bucket_width {
            let covered = slice.period.within(extent(connection).await?);
            edges = plan::edges(covered, width, &slice.zone)?;
            slice.period = slice.period.within(Period { start: edges[0], end: edges[edges.len() - 1] });
        }
        let dimensions = grouping.dimensions();
        let keys = grouping.bucket_width.map(|_| "starting_at").into_iter();
        let keys: Vec<&str> = keys.chain(dimensions.iter().map(<&str>::from)).collect();
        let mut order = Vec::new();
        for text in &grouping.sort {
            let sort = Sort::<String>::parse(text)?;
            let field = sort.field.as_str();
            let by = match keys.iter().position(|key| *key == field) {
                Some(index) => (index + 1).to_string(),
                None if field == "total_tokens" => format!("sum({TOTAL_TOKENS})"),
                None if MEASURES.contains(&field) => format!("sum({field})"),
                None => {
                    return Err(Error::Invalid(format!(
                        "cannot `sort` by `{text}`: the rows have no such field"
                    )));
                }
            };
            order.push(format!("{by} {} nulls last", sort.direction()));
        }
        order.extend((1..=keys.len()).map(|position| position.to_string()));
        Ok(Self { slice, dimensions, edges, order: distinct(order.into_iter()) })
    }

    fn key_count(&self) -> usize {
        self.dimensions.len() + usize::from(!self.edges.is_empty())
    }

    /// Sums by integer keys first, and only then joins their names. With a window, rows also carry the totals.
    fn sql(&self, window: Option<Window>) -> Sql {
        let stored: Vec<_> = self.dimensions.iter().map(|dimension| Stored::of(*dimension)).collect();
        let mut sql = Sql::new(if self.edges.is_empty() { "select " } else { "select bucket, " });
        for index in 0..stored.len() {
            sql.push(format_args!("l{index}.label collate \"C\", "));
        }
        sql.push(each_measure(|name| format!("sum({name})::bigint")));
        if window.is_some() {
            push_totals(&mut sql);
        }
        let keys = distinct(stored.iter().map(|stored| stored.column));
        Sums { slice: &self.slice, keys: &keys, edges: &self.edges, activity: false }
            .push(sql.push(" from "));
        sql.push(" s");
        for (index, Stored { column, labels }) in stored.iter().enumerate() {
            sql.push(format_args!(" left join {labels} l{index} on l{index}.id = s.{column}"));
        }
        if self.key_count() > 0 {
            sql.push(format_args!(" group by {}", positions(1, self.key_count())));
        }
        // Leaves out groups that only have prompts or calls.
        sql.push(" having sum(requests) <> 0 or sum(list_cost_usd) <> 0 or sum(cost_usd) <> 0");
        if !self.order.is_empty() {
            sql.push(format_args!(" order by {}", self.order.join(", ")));
        }
        if let Some(Window { offset, limit }) = window {
            sql.push(format_args!(" limit {limit} offset {offset}"));
        }
        sql
    }

    fn read(&self, row: &PgRow) -> Result<UsageRow> {
        let bucket = (!self.edges.is_empty())
            .then(|| row.try_get::<i32, _>(0))
            .transpose()?
            .map(|bucket| bucket as usize);
        let labels = self.dimensions.iter().zip(usize::from(bucket.is_some())..);
        Ok(UsageRow {
            starting_at: bucket.map(|bucket| self.edges[bucket - 1]),
            ending_at: bucket.map(|bucket| self.edges[bucket]),
            dimensions: labels
                .map(|(dimension, index)| Ok((*dimension, row.try_get(index)?)))
                .collect::<Result<_>>()?,
            measures: read_measures(row, self.key_count())?,
        })
    }
}

/// The period that holds any usage at all, so that an unbounded query has a finite number of buckets.
async fn extent(connection: &mut PgConnection) -> Result<Period> {
    let (first, last): (Option<jiff_sqlx::Timestamp>, Option<jiff_sqlx::Timestamp>) =
        sqlx::query_as("select min(at), max(at) from usage_quarters")
            .persistent(false)
            .fetch_one(connection)
            .await?;
    let nothing = Period { end: Period::ALL.start, ..Period::ALL };
    Ok(first.zip(last).map_or(nothing, |(first, last)| Period {
        start: first.to_jiff(),
        end: quarter_around(last.to_jiff()).end,
    }))
}

/// Every model's name, in the order first seen.
pub async fn model_names(app: &App) -> Result<Vec<String>> {
    let names = sqlx::query_scalar("select name from models group by name order by min(id)");
    Ok(names.fetch_all(&app.database.main).await?)
}
