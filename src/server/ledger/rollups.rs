//! Sums of the ledger, changed in the same transaction as the rows that they sum.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use jiff_sqlx::ToSqlx;
use sqlx::{AssertSqlSafe, PgConnection, Row as _};

use super::query::plan::{day_around, quarter_start};
use super::row::{Row, State, StoredCall};
use crate::server::Result;
use crate::server::database::unnested;

pub const TABLES: [&str; 3] = ["usage_quarters", "usage_days", "call_days"];

const USAGE_SUMS: [&str; 8] =
    ["requests", "uncached_input", "cache_read", "cache_write", "output", "reasoning", "cost", "list_cost"];

/// The shortest prompt of each band that quarters keep apart: those at which the large providers' rates change.
/// A stored format: a change needs every quarter rebuilt.
pub const PROMPT_BANDS: [i64; 6] = [0, 100_001, 200_000, 200_001, 256_001, 272_001];

/// Changes to one user's rollups.
pub struct Rollups {
    user_id: i32,
    zone: TimeZone,
    /// Rows come in runs of one day, and finding a day's edges is slow.
    last_day: Range<Timestamp>,
    quarters: Rollup<13, 12>,
    days: Rollup<6, 8>,
    calls: Rollup<4, 2>,
}

impl Rollups {
    pub fn new(user_id: i32, zone: TimeZone) -> Self {
        let [quarters, days, calls] = TABLES;
        let day_keys = ["model_id", "project_id", "harness", "billing", "price_source", "arrival"];
        let finer_keys =
            ["session_key", "branch_id", "agent_id", "command_id", "skill_id", "service_tier", "prompt_band"];
        Self {
            user_id,
            zone,
            last_day: Range::default(),
            quarters: Rollup::new(
                quarters,
                join(day_keys, finer_keys),
                join(USAGE_SUMS, ["prompts", "tool_calls", "cache_write_1h", "web_searches"]),
            ),
            days: Rollup::new(days, day_keys, USAGE_SUMS),
            calls: Rollup::new(
                calls,
                ["project_id", "harness", "kind", "name_id"],
                ["invocations", "failures"],
            ),
        }
    }

    pub fn add(&mut self, row: &Row) {
        self.count(row, 1);
    }

    pub fn remove(&mut self, row: &Row) {
        self.count(row, -1);
    }

    fn count(&mut self, row: &Row, sign: i64) {
        if row.state != State::Live {
            return;
        }
        let at = row.time();
        if !self.last_day.contains(&at) {
            self.last_day = day_around(at, &self.zone);
        }
        let day = self.last_day.start;
        let (project, harness) = (row.project_id.into(), row.harness.into());
        for call in StoredCall::decode(&row.calls) {
            let key = [project, harness, call.kind.into(), call.name_id.into()];
            self.calls.count(day, key, [call.count.into(), call.failures.into()], sign, at);
        }
        let cache_write = i64::from(row.cache_write_5m) + i64::from(row.cache_write_1h);
        let [input, cache_read, output, reasoning] =
            [row.uncached_input, row.cache_read, row.output, row.reasoning].map(i64::from);
        let requests = i64::from(input + cache_read + cache_write + output > 0);
        let sums = [requests, input, cache_read, cache_write, output, reasoning, row.cost, row.list_cost];
        let [billing, price_source, arrival] = [row.billing, row.price_source, row.arrival].map(i64::from);
        let day_key = [row.model_id.into(), project, harness, billing, price_source, arrival];
        self.days.count(day, day_key, sums, sign, at);
        let [branch, agent, command, skill] =
            [row.branch_id, row.agent_id, row.command_id, row.skill_id].map(i64::from);
        let band = PROMPT_BANDS.partition_point(|shortest| *shortest <= row.prompt()) as i64 - 1;
        let key =
            join(day_key, [row.session_key, branch, agent, command, skill, row.service_tier.into(), band]);
        let finer_sums =
            [row.prompts.into(), row.tool_calls.into(), row.cache_write_1h.into(), row.web_searches.into()];
        self.quarters.count(quarter_start(at), key, join(sums, finer_sums), sign, at);
    }

    /// Adds the changes to the tables, and forgets them.
    pub async fn apply(&mut self, transaction: &mut PgConnection) -> Result<()> {
        self.quarters.apply(transaction, self.user_id).await?;
        self.days.apply(transaction, self.user_id).await?;
        self.calls.apply(transaction, self.user_id).await
    }

    /// How many rows of the tables differ from these sums.
    pub async fn differences(mut self, transaction: &mut PgConnection) -> Result<usize> {
        Ok(self.quarters.differences(transaction, self.user_id).await?
            + self.days.differences(transaction, self.user_id).await?
            + self.calls.differences(transaction, self.user_id).await?)
    }
}

fn join<T: Copy, const A: usize, const B: usize, const BOTH: usize>(a: [T; A], b: [T; B]) -> [T; BOTH] {
    const { assert!(A + B == BOTH) };
    std::array::from_fn(|index| if index < A { a[index] } else { b[index - A] })
}

struct Rollup<const KEYS: usize, const SUMS: usize> {
    table: &'static str,
    keys: [&'static str; KEYS],
    sums: [&'static str; SUMS],
    cells: HashMap<(Timestamp, [i64; KEYS]), Cell<SUMS>>,
}

struct Cell<const SUMS: usize> {
    sums: [i64; SUMS],
    last_at: Timestamp,
}

impl<const KEYS: usize, const SUMS: usize> Rollup<KEYS, SUMS> {
    fn new(table: &'static str, keys: [&'static str; KEYS], sums: [&'static str; SUMS]) -> Self {
        Self { table, keys, sums, cells: HashMap::default() }
    }

    fn count(&mut self, start: Timestamp, key: [i64; KEYS], sums: [i64; SUMS], sign: i64, at: Timestamp) {
        let cell = self.cells.entry((start, key)).or_insert(Cell { sums: [0; SUMS], last_at: start });
        for (total, amount) in cell.sums.iter_mut().zip(sums) {
            *total = total.saturating_add(sign * amount);
        }
        if sign > 0 {
            cell.last_at = cell.last_at.max(at);
        }
    }

    async fn apply(&mut self, transaction: &mut PgConnection, user_id: i32) -> Result<()> {
        let mut cells: Vec<_> = self.cells.drain().filter(|(_, cell)| cell.sums != [0; SUMS]).collect();
        if cells.is_empty() {
            return Ok(());
        }
        cells.sort_unstable_by_key(|(key, _)| *key);
        let (table, keys, sums) = (self.table, self.keys.join(", "), self.sums.join(", "));
        let arrays = unnested(2..KEYS + SUMS + 4);
        let additions = self.sums.map(|sum| format!("{sum} = r.{sum} + excluded.{sum}")).join(", ");
        let mut upsert = sqlx::query(AssertSqlSafe(format!(
            "insert into {table} as r (user_id, at, last_at, {keys}, {sums}) select $1, {arrays}
             on conflict (user_id, at, {keys})
             do update set last_at = greatest(r.last_at, excluded.last_at), {additions}"
        )))
        .bind(user_id)
        .bind(Vec::from_iter(cells.iter().map(|((start, _), _)| start.to_sqlx())))
        .bind(Vec::from_iter(cells.iter().map(|(_, cell)| cell.last_at.to_sqlx())));
        for index in 0..KEYS {
            upsert = upsert.bind(Vec::from_iter(cells.iter().map(|((_, key), _)| key[index])));
        }
        for index in 0..SUMS {
            upsert = upsert.bind(Vec::from_iter(cells.iter().map(|(_, cell)| cell.sums[index])));
        }
        upsert.execute(&mut *transaction).await?;

        // An emptied row would show as a group with nothing in it.
        let reduced = cells.iter().filter(|(_, cell)| cell.sums.iter().any(|sum| *sum < 0));
        let reduced: HashSet<_> = reduced.map(|((start, _), _)| *start).collect();
        if !reduced.is_empty() {
            let empty = self.sums.map(|sum| format!("{sum} = 0")).join(" and ");
            sqlx::query(AssertSqlSafe(format!(
                "delete from {table} where user_id = $1 and at = any($2) and {empty}"
            )))
            .persistent(false)
            .bind(user_id)
            .bind(Vec::from_iter(reduced.into_iter().map(ToSqlx::to_sqlx)))
            .execute(transaction)
            .await?;
        }
        Ok(())
    }

    async fn differences(&mut self, transaction: &mut PgConnection, user_id: i32) -> Result<usize> {
        let (table, keys, sums) = (self.table, self.keys.join(", "), self.sums.join(", "));
        let sql =
            format!("select at, array[{keys}]::bigint[], array[{sums}] from {table} where user_id = $1");
        let mut stored = sqlx::query(AssertSqlSafe(sql)).bind(user_id).fetch(transaction);
        while let Some(row) = stored.try_next().await? {
            let start = row.try_get::<jiff_sqlx::Timestamp, _>(0)?.to_jiff();
            self.count(start, row.try_get(1)?, row.try_get(2)?, -1, start);
        }
        Ok(self.cells.values().filter(|cell| cell.sums != [0; SUMS]).count())
    }
}
