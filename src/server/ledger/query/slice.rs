//! A filter resolved to stored ids and narrowed to what its caller may see.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use jiff_sqlx::ToSqlx;
use sqlx::{AssertSqlSafe, PgConnection, Postgres, QueryBuilder};
use strum::IntoEnumIterator;

use super::{Filter, Period};
use crate::protocol::Harness;
use crate::protocol::usage::{Arrival, Billing, Dimension, PriceSource};
use crate::server::Result;
use crate::server::org::{Caller, Reach};

pub type Sql = QueryBuilder<Postgres>;

/// The one column that usage does not store: it comes from the membership at the row's time.
pub const TEAM: &str = "team_id";

/// Where a dimension is stored, and where its spelling is.
pub struct Stored {
    pub column: &'static str,
    /// A table with `id` and `label`.
    pub labels: String,
}

impl Stored {
    pub fn of(dimension: Dimension) -> Self {
        fn numbered<T: IntoEnumIterator + Copy + ToString>(number: fn(T) -> i16) -> String {
            let rows = T::iter().map(|value| format!("({}, '{}')", number(value), value.to_string()));
            format!("(select * from (values {}) as known (id, label))", Vec::from_iter(rows).join(", "))
        }
        let table = |table, label| format!("(select id, {label} as label from {table})");
        let (column, labels) = match dimension {
            Dimension::Model => ("model_id", table("models", "name")),
            Dimension::RecordedModel => ("model_id", table("models", "recorded")),
            Dimension::Provider => ("model_id", table("models", "provider")),
            Dimension::User => ("user_id", table("users", "email")),
            Dimension::Team => (TEAM, table("teams", "name")),
            Dimension::Project => ("project_id", table("names", "text")),
            Dimension::Branch => ("branch_id", table("names", "text")),
            Dimension::Agent => ("agent_id", table("names", "text")),
            Dimension::Command => ("command_id", table("names", "text")),
            Dimension::Skill => ("skill_id", table("names", "text")),
            Dimension::Harness => ("harness", numbered::<Harness>(|value| value as i16)),
            Dimension::Billing => ("billing", numbered::<Billing>(|value| value as i16)),
            Dimension::PriceSource => ("price_source", numbered::<PriceSource>(|value| value as i16)),
            Dimension::Arrival => ("arrival", numbered::<Arrival>(|value| value as i16)),
        };
        Self { column, labels }
    }
}

/// The rows that one query may touch.
#[derive(Clone)]
pub struct Slice {
    pub period: Period,
    pub zone: TimeZone,
    /// The zone of the daily rollups, unless they are being rebuilt.
    pub(super) days_zone: Option<TimeZone>,
    /// Columns, and the values that each may have.
    pub(super) conditions: Vec<(&'static str, Vec<i64>)>,
    /// For a lead: whose rows they see, and from when until when.
    windows: Option<Vec<(i32, jiff_sqlx::Timestamp, jiff_sqlx::Timestamp)>>,
}

impl Slice {
    pub async fn resolve(connection: &mut PgConnection, caller: &Caller, filter: &Filter) -> Result<Self> {
        let reach = caller.reach()?;
        let zone = filter.zone(&caller.organisation)?;
        let days_zone = caller.organisation.days_ready.then(|| caller.organisation.zone()).transpose()?;
        let mut slice =
            Self { period: filter.period(&zone)?, zone, days_zone, conditions: Vec::new(), windows: None };
        for dimension in Dimension::iter() {
            slice.narrow(connection, dimension, filter.values(dimension)).await?;
        }
        match reach {
            Reach::Everyone => {}
            Reach::Own => slice.conditions.push(("user_id", vec![caller.user_id.into()])),
            Reach::Team => slice.narrow_to_team_of(connection, caller.user_id).await?,
        }
        Ok(slice)
    }

    async fn narrow(
        &mut self,
        connection: &mut PgConnection,
        dimension: Dimension,
        values: Vec<String>,
    ) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let Stored { column, labels } = Stored::of(dimension);
        // Teams are the one thing that people name by hand, in whatever case.
        let test = match dimension {
            Dimension::Team => "lower(label) in (select lower(name) from unnest($1) as name)",
            _ => "label = any($1)",
        };
        let sql = AssertSqlSafe(format!("select id::bigint from {labels} l where {test}"));
        let mut ids: Vec<i64> = sqlx::query_scalar(sql).bind(&values).fetch_all(&mut *connection).await?;
        if values.contains(&String::new()) {
            ids.push(0);
        } else if dimension == Dimension::Team {
            // Implied by the team, and lets the index on users do the work.
            let members = sqlx::query_scalar(
                "select distinct user_id::bigint from memberships where team_id = any($1)",
            );
            self.conditions.push(("user_id", members.bind(&ids).fetch_all(connection).await?));
        }
        self.conditions.push((column, ids));
        Ok(())
    }

    async fn narrow_to_team_of(&mut self, connection: &mut PgConnection, lead_id: i32) -> Result<()> {
        let (start, end) = (Period::ALL.start.to_sqlx(), Period::ALL.end.to_sqlx());
        let mut windows: Vec<(i32, _, _)> = sqlx::query_as(
            "select theirs.user_id, greatest(mine.starts_at, theirs.starts_at, $2), least(mine.ends_at, theirs.ends_at, $3)
             from memberships mine
             join memberships theirs on theirs.team_id = mine.team_id and theirs.user_id <> mine.user_id
             where mine.user_id = $1 and theirs.starts_at < mine.ends_at and mine.starts_at < theirs.ends_at",
        )
        .bind(lead_id)
        .bind(start)
        .bind(end)
        .fetch_all(connection)
        .await?;
        windows.push((lead_id, start, end));
        self.conditions.push(("user_id", windows.iter().map(|window| window.0.into()).collect()));
        self.windows = Some(windows);
        Ok(())
    }

    pub(super) fn with(&self, column: &'static str, values: Vec<i64>) -> Self {
        let mut narrower = self.clone();
        narrower.conditions.push((column, values));
        narrower
    }

    /// Writes `from <table> u where …` for the slice's counted rows within `periods`, with `m.team_id` if `with_team`.
    pub(super) fn push_from(&self, sql: &mut Sql, table: &str, periods: &[Period], with_team: bool) {
        sql.push(format_args!(" from {table} u"));
        if with_team || self.conditions.iter().any(|(column, _)| *column == TEAM) {
            sql.push(" left join memberships m on m.user_id = u.user_id and u.at >= m.starts_at and u.at < m.ends_at");
        }
        sql.push(" where (false");
        for period in periods {
            sql.push(" or true");
            push_bound(sql, ">=", period.start, Period::ALL.start);
            push_bound(sql, "<", period.end, Period::ALL.end);
        }
        sql.push(if table == "requests" { ") and u.state = 0" } else { ")" });
        for (column, values) in &self.conditions {
            sql.push(format_args!(" and {} = any(", expression(column)));
            match *column {
                "session_key" => sql.push_bind(values),
                // In the column's own type, so that Citus can pick shards by it.
                _ => sql.push_bind(Vec::from_iter(values.iter().map(|id| *id as i32))),
            };
            sql.push(")");
        }
        if let Some(windows) = &self.windows {
            let (user_ids, starts, ends): (Vec<_>, Vec<_>, Vec<_>) = windows.iter().copied().collect();
            sql.push(" and exists (select from unnest(").push_bind(user_ids).push(", ").push_bind(starts);
            sql.push(", ").push_bind(ends).push(") as w (user_id, starts_at, ends_at)");
            sql.push(" where w.user_id = u.user_id and u.at >= w.starts_at and u.at < w.ends_at)");
        }
    }
}

fn push_bound(sql: &mut Sql, comparison: &str, bound: Timestamp, unbounded: Timestamp) {
    if bound != unbounded {
        sql.push(format_args!(" and u.at {comparison} ")).push_bind(bound.to_sqlx());
    }
}

pub fn expression(column: &str) -> String {
    if column == TEAM { "coalesce(m.team_id, 0)".into() } else { format!("u.{column}") }
}
