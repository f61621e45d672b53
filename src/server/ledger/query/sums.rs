//! The query builder: sums of a slice by stored columns, from the coarsest tables that can give them.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::plan::Plan;
use super::slice::{Sql, TEAM, expression};
use super::{Period, Slice};
use crate::protocol::usage::Measures;

/// In the order that [`read_measures`] expects.
pub const MEASURES: [&str; 9] = [
    "requests",
    "uncached_input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "unpriced_requests",
    "cost_usd",
    "list_cost_usd",
];

pub const TOTAL_TOKENS: &str =
    "uncached_input_tokens + cache_read_tokens + cache_write_tokens + output_tokens";

/// What the daily rollup does not keep.
const FINER_THAN_DAYS: [&str; 5] = ["session_key", "branch_id", "agent_id", "command_id", "skill_id"];

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Days,
    Quarters,
    Ledger,
}

pub struct Sums<'a> {
    pub slice: &'a Slice,
    pub keys: &'a [&'static str],
    /// With any, rows also have `bucket`, counted from 1.
    pub edges: &'a [Timestamp],
    /// Rows also have `prompts`, `tool_calls` and `last_at`.
    pub activity: bool,
}

impl Sums<'_> {
    /// Writes a subquery with the keys and [`MEASURES`]. A group may have a row from each table: sum them again.
    pub fn push(&self, sql: &mut Sql) {
        let mut columns = self.slice.conditions.iter().map(|(column, _)| column).chain(self.keys);
        let days_suffice = !self.activity && !columns.any(|column| FINER_THAN_DAYS.contains(column));
        let plan =
            Plan::new(self.slice.period, self.edges, self.slice.days_zone.as_ref().filter(|_| days_suffice));
        let mut parts =
            vec![(Source::Days, plan.days), (Source::Ledger, plan.ledger), (Source::Quarters, plan.quarters)];
        parts.retain(|(_, periods)| !periods.is_empty());
        if parts.is_empty() {
            parts.push((Source::Quarters, Vec::new()));
        }
        sql.push("(");
        for (index, (source, periods)) in parts.iter().enumerate() {
            sql.push(if index == 0 { "" } else { " union all " });
            self.push_part(sql, *source, periods);
        }
        sql.push(")");
    }

    fn push_part(&self, sql: &mut Sql, source: Source, periods: &[Period]) {
        sql.push("select ");
        if !self.edges.is_empty() {
            sql.push("width_bucket(u.at, ")
                .push_bind(Vec::from_iter(self.edges.iter().map(|edge| edge.to_sqlx())));
            sql.push(") as bucket, ");
        }
        for key in self.keys {
            sql.push(format_args!("{} as {key}, ", expression(key)));
        }
        let (requests, cache_write, last_at) = match source {
            Source::Days | Source::Quarters => ("requests", "cache_write", "last_at"),
            Source::Ledger => (
                "sign(uncached_input | cache_read | cache_write_5m | cache_write_1h | output)::int",
                "cache_write_5m::bigint + cache_write_1h",
                "u.at",
            ),
        };
        sql.push(format_args!(
            "sum({requests})::bigint as requests, sum(uncached_input)::bigint as uncached_input_tokens,
             sum(cache_read)::bigint as cache_read_tokens, sum({cache_write})::bigint as cache_write_tokens,
             sum(output)::bigint as output_tokens, sum(reasoning)::bigint as reasoning_tokens,
             coalesce(sum({requests}) filter (where price_source = 0), 0)::bigint as unpriced_requests,
             sum(cost)::bigint as cost_usd, sum(list_cost)::bigint as list_cost_usd"
        ));
        if self.activity {
            sql.push(", sum(prompts)::bigint as prompts, sum(tool_calls)::bigint as tool_calls");
            sql.push(format_args!(", max({last_at}) as last_at"));
        }
        let table = match source {
            Source::Days => "usage_days",
            Source::Quarters => "usage_quarters",
            Source::Ledger => "requests",
        };
        self.slice.push_from(sql, table, periods, self.keys.contains(&TEAM));
        let groups = self.keys.len() + usize::from(!self.edges.is_empty());
        match groups {
            0 => sql.push(" having count(*) > 0"),
            _ => sql.push(format_args!(" group by {}", positions(1, groups))),
        };
    }
}

/// `first, first + 1, …` for `group by`.
pub fn positions(first: usize, count: usize) -> String {
    Vec::from_iter((first..first + count).map(|position| position.to_string())).join(", ")
}

/// [`MEASURES`], each put through `spell`, as a select list.
pub fn each_measure(spell: impl Fn(&str) -> String) -> String {
    MEASURES.map(spell).join(", ")
}

pub fn read_measures(row: &PgRow, first: usize) -> sqlx::Result<Measures> {
    let mut measures = Measures {
        requests: row.try_get(first)?,
        uncached_input_tokens: row.try_get(first + 1)?,
        cache_read_tokens: row.try_get(first + 2)?,
        cache_write_tokens: row.try_get(first + 3)?,
        output_tokens: row.try_get(first + 4)?,
        reasoning_tokens: row.try_get(first + 5)?,
        unpriced_requests: row.try_get(first + 6)?,
        cost_usd: row.try_get(first + 7)?,
        list_cost_usd: row.try_get(first + 8)?,
        total_tokens: 0,
    };
    measures.total_tokens = measures.uncached_input_tokens
        + measures.cache_read_tokens
        + measures.cache_write_tokens
        + measures.output_tokens;
    Ok(measures)
}

/// Reads what [`push_totals`] wrote at the end of the select list.
pub fn read_totals(row: &PgRow) -> sqlx::Result<(i64, Measures)> {
    let first = row.len() - MEASURES.len();
    Ok((row.try_get(first - 1)?, read_measures(row, first)?))
}

/// Adds the number of groups and the measures over all of them to a grouped select list.
pub fn push_totals(sql: &mut Sql) {
    sql.push(", count(*) over (), ").push(each_measure(|name| format!("(sum(sum({name})) over ())::bigint")));
}
