//! Components: who defines each, how often it is called, and what was spent under it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, Row};
use strum::EnumString;
use utoipa::IntoParams;

use super::plan::Plan;
use super::slice::Sql;
use super::sums::{Sums, each_measure, read_measures};
use super::{Filter, Period, Slice};
use crate::protocol::components::{ComponentPage, ComponentRow, ComponentTotals, ComponentVersion};
use crate::protocol::usage::Measures;
use crate::protocol::{ComponentHarness, ComponentKind, Harness, Scope};
use crate::server::ledger::dictionary::Dictionary;
use crate::server::ledger::row::StoredCall;
use crate::server::org::Caller;
use crate::server::paging::{Paging, Sort};
use crate::server::throttle::Work;
use crate::server::{App, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ComponentQuery {
    pub kind: Vec<ComponentKind>,
    /// Matches the `harness` that a row shows, exactly: `claude` leaves out what is also under another.
    pub harness: Vec<ComponentHarness>,
    /// An email address.
    pub user: Vec<String>,
    pub team: Vec<String>,
    /// Use within these projects, and the definitions that they hold.
    pub project: Vec<String>,
    /// Counts use from this RFC 3339 instant, or date in `timezone`. Definitions are always today's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_at: Option<String>,
    /// Like `starting_at`, and exclusive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending_at: Option<String>,
    /// An IANA name. Default: the organisation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Only names that hold this text, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// `true`: only what is installed and was never used. `false`: only the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<bool>,
    /// `name`, `invocations`, `failures`, `users`, `total_tokens`, `cost_usd` or `last_used_at`, with `-`
    /// before it for largest first. Default: by kind and name.
    #[param(example = "-cost_usd")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort: Option<String>,
}

#[derive(Clone, Copy, EnumString)]
#[strum(serialize_all = "snake_case")]
enum SortField {
    Name,
    Invocations,
    Failures,
    Users,
    TotalTokens,
    CostUsd,
    LastUsedAt,
}

/// A stored kind and name id.
type Key = (i16, i32);

/// What one of the three sources says of a component.
#[derive(Default)]
struct Tally {
    harnesses: BTreeSet<i16>,
    user_ids: HashSet<i32>,
    last_used_at: Option<Timestamp>,
    invocations: i64,
    failures: i64,
    spent: Measures,
    model_ids: HashSet<i32>,
    versions: Vec<ComponentVersion>,
}

impl Tally {
    fn used(&mut self, harness: i16, user_ids: &[i32], at: Timestamp) -> &mut Self {
        self.harnesses.insert(harness);
        self.user_ids.extend(user_ids);
        self.last_used_at = self.last_used_at.max(Some(at));
        self
    }

    fn absorb(&mut self, other: Self) {
        self.harnesses.extend(other.harnesses);
        self.user_ids.extend(other.user_ids);
        self.last_used_at = self.last_used_at.max(other.last_used_at);
        self.invocations += other.invocations;
        self.failures += other.failures;
        self.spent += &other.spent;
        self.model_ids.extend(other.model_ids);
        self.versions.extend(other.versions);
    }
}

type Tallies = HashMap<Key, Tally>;

pub async fn components(
    app: &App,
    caller: &Caller,
    query: &ComponentQuery,
    paging: &Paging,
) -> Result<ComponentPage> {
    let window = paging.window()?;
    let sort = query.sort.as_deref().map(Sort::parse).transpose()?;
    let ComponentQuery { user, team, project, starting_at, ending_at, timezone, .. } = query.clone();
    let filter = Filter { user, team, project, starting_at, ending_at, timezone, ..Filter::default() };
    let _turn = app.throttle.turn(caller.user_id, Work::Query).await?;
    let pool = &app.database.queries;
    let slice = Slice::resolve(&mut *pool.acquire().await?, caller, &filter).await?;
    let (mut tallies, spent) = tokio::try_join!(calls(pool, &slice), spending(pool, &slice))?;
    for (key, tally) in spent.into_iter().chain(definitions(pool, &slice).await?) {
        tallies.entry(key).or_default().absorb(tally);
    }

    let mut dictionary = Dictionary::default();
    let names = tallies.keys().map(|(_, name_id)| *name_id).collect();
    let models = tallies.values().flat_map(|tally| tally.model_ids.iter().copied()).collect();
    dictionary.learn_ids(&mut *pool.acquire().await?, names, models).await?;
    let rows = tallies.into_iter().filter_map(|(key, tally)| component_row(key, tally, &dictionary));
    let mut rows: Vec<_> = rows.filter(|row| query.matches(row)).collect();
    rows.sort_by(|one, other| {
        let chosen = sort.map_or(std::cmp::Ordering::Equal, |sort| compare(sort, one, other));
        chosen.then_with(|| (one.kind, &one.name).cmp(&(other.kind, &other.name)))
    });
    let totals = ComponentTotals {
        components: rows.len() as i64,
        invocations: rows.iter().map(|row| row.invocations).sum(),
        failures: rows.iter().map(|row| row.failures).sum(),
        unused: rows.iter().filter(|row| row.is_unused()).count() as i64,
    };
    Ok(window.cut(rows, totals))
}

impl ComponentQuery {
    fn matches(&self, row: &ComponentRow) -> bool {
        (self.kind.is_empty() || self.kind.contains(&row.kind))
            && (self.harness.is_empty() || self.harness.contains(&row.harness))
            && self.search.as_ref().is_none_or(|text| row.name.to_lowercase().contains(&text.to_lowercase()))
            && self.unused.is_none_or(|unused| unused == row.is_unused())
    }
}

fn compare(sort: Sort<SortField>, one: &ComponentRow, other: &ComponentRow) -> std::cmp::Ordering {
    let (one, other) = if sort.descending { (other, one) } else { (one, other) };
    match sort.field {
        SortField::Name => one.name.cmp(&other.name),
        SortField::Invocations => one.invocations.cmp(&other.invocations),
        SortField::Failures => one.failures.cmp(&other.failures),
        SortField::Users => one.users.cmp(&other.users),
        SortField::TotalTokens => one.total_tokens.cmp(&other.total_tokens),
        SortField::CostUsd => one.cost_usd.cmp(&other.cost_usd),
        SortField::LastUsedAt => one.last_used_at.cmp(&other.last_used_at),
    }
}

/// Whole days come from their rollup, and what is left of the period from the ledger.
async fn calls(pool: &PgPool, slice: &Slice) -> Result<Tallies> {
    let plan = Plan::new(slice.period, &[], slice.days_zone.as_ref());
    let mut tallies = Tallies::default();
    let mut sql = Sql::new(
        "select kind, name_id, harness, array_agg(user_id), max(last_at), sum(invocations)::bigint, sum(failures)::bigint
         from (select kind, name_id, harness, u.user_id, max(last_at) as last_at,
                      sum(invocations)::bigint as invocations, sum(failures)::bigint as failures",
    );
    slice.push_from(&mut sql, "call_days", &plan.days, false);
    sql.push(" group by 1, 2, 3, 4) by_user group by 1, 2, 3");
    let days = sql.build_query_as::<(i16, i32, i16, Vec<i32>, jiff_sqlx::Timestamp, i64, i64)>();
    for (kind, name_id, harness, user_ids, at, invocations, failures) in
        days.persistent(false).fetch_all(pool).await?
    {
        let tally = tallies.entry((kind, name_id)).or_default().used(harness, &user_ids, at.to_jiff());
        tally.invocations += invocations;
        tally.failures += failures;
    }

    let mut sql = Sql::new("select harness, u.user_id, u.at, calls");
    slice.push_from(&mut sql, "requests", &[plan.quarters, plan.ledger].concat(), false);
    let mut rows =
        sql.build_query_as::<(i16, i32, jiff_sqlx::Timestamp, Vec<u8>)>().persistent(false).fetch(pool);
    while let Some((harness, user_id, at, calls)) = rows.try_next().await? {
        for call in StoredCall::decode(&calls) {
            let tally =
                tallies.entry((call.kind, call.name_id)).or_default().used(harness, &[user_id], at.to_jiff());
            tally.invocations += i64::from(call.count);
            tally.failures += i64::from(call.failures);
        }
    }
    Ok(tallies)
}

async fn spending(pool: &PgPool, slice: &Slice) -> Result<Tallies> {
    let measures = each_measure(|name| format!("sum({name})::bigint"));
    let mut sql = Sql::new(format!(
        "select agent_id, command_id, skill_id, harness, model_id, array_agg(user_id), max(last_at), {measures} from "
    ));
    let keys = ["agent_id", "command_id", "skill_id", "harness", "model_id", "user_id"];
    Sums { slice, keys: &keys, edges: &[], activity: true }.push(&mut sql);
    sql.push(" s where requests > 0 group by 1, 2, 3, 4, 5");
    let mut tallies = Tallies::default();
    for row in sql.build().persistent(false).fetch_all(pool).await? {
        let (user_ids, at): (Vec<i32>, jiff_sqlx::Timestamp) = (row.try_get(5)?, row.try_get(6)?);
        for (index, kind) in
            SPENDERS.into_iter().enumerate().filter(|(index, _)| row.get::<i32, _>(*index) != 0)
        {
            let tally = tallies.entry((kind as i16, row.try_get(index)?)).or_default();
            tally.used(row.try_get(3)?, &user_ids, at.to_jiff()).spent += &read_measures(&row, 7)?;
            tally.model_ids.insert(row.try_get(4)?);
        }
    }
    Ok(tallies)
}

/// The kinds that requests are made under, in the order of their columns.
const SPENDERS: [ComponentKind; 3] = [ComponentKind::Subagent, ComponentKind::Command, ComponentKind::Skill];

async fn definitions(pool: &PgPool, slice: &Slice) -> Result<Tallies> {
    #[derive(sqlx::FromRow)]
    struct Version {
        kind: i16,
        name_id: i32,
        in_project: bool,
        hash: Option<String>,
        model: Option<String>,
        first_seen_at: jiff_sqlx::Timestamp,
        users: Option<Vec<String>>,
        harnesses: Vec<i16>,
        harnesses_now: Option<Vec<i16>>,
    }

    let mut sql = Sql::new(
        "select kind, name_id, in_project, nullif(hash, '') as hash, nullif(model, '') as model,
                min(first_seen_at) as first_seen_at,
                array_agg(distinct email) filter (where removed_at is null) as users,
                array_agg(distinct harness) as harnesses,
                array_agg(distinct harness) filter (where removed_at is null) as harnesses_now
         from (select u.*",
    );
    // Who may see a definition, and whose team it is in, is decided as of now.
    let defined_now = format!("(select *, '{}'::timestamptz as at from definitions)", Timestamp::now());
    slice.push_from(&mut sql, &defined_now, &[Period::ALL], false);
    sql.push(") d join (select id, email from users) owners on owners.id = d.user_id");
    sql.push(" group by 1, 2, 3, 4, 5 order by 6 desc, 4");
    let mut versions: BTreeMap<Key, Vec<Version>> = BTreeMap::new();
    for version in sql.build_query_as::<Version>().persistent(false).fetch_all(pool).await? {
        versions.entry((version.kind, version.name_id)).or_default().push(version);
    }
    let tally = |versions: Vec<Version>| {
        let mut harnesses: BTreeSet<_> =
            versions.iter().flat_map(|version| version.harnesses_now.clone()).flatten().collect();
        if harnesses.is_empty() {
            harnesses.extend(versions.iter().flat_map(|version| &version.harnesses));
        }
        let versions = versions.into_iter().map(|version| ComponentVersion {
            hash: version.hash,
            scope: if version.in_project { Scope::Project } else { Scope::User },
            model: version.model,
            users: version.users.unwrap_or_default(),
            first_seen_at: version.first_seen_at.to_jiff(),
        });
        Tally { harnesses, versions: versions.collect(), ..Tally::default() }
    };
    Ok(versions.into_iter().map(|(key, versions)| (key, tally(versions))).collect())
}

fn component_row((kind, name_id): Key, tally: Tally, dictionary: &Dictionary) -> Option<ComponentRow> {
    let kind = ComponentKind::from_repr(kind)?;
    let harnesses: Vec<_> = tally.harnesses.into_iter().filter_map(Harness::from_repr).collect();
    let installed = tally.versions.iter().any(|version| !version.users.is_empty());
    let spent = SPENDERS.contains(&kind).then_some(tally.spent);
    let models: BTreeSet<_> = tally.model_ids.iter().map(|id| dictionary.model(*id).name.clone()).collect();
    Some(ComponentRow {
        kind,
        name: dictionary.text(name_id)?,
        harness: ComponentHarness::of(&harnesses),
        harnesses,
        installed,
        removed: !installed && !tally.versions.is_empty(),
        invocations: tally.invocations,
        failures: tally.failures,
        users: tally.user_ids.len() as i64,
        last_used_at: tally.last_used_at,
        requests: spent.map(|spent| spent.requests),
        total_tokens: spent.map(|spent| spent.total_tokens),
        cost_usd: spent.map(|spent| spent.cost_usd),
        unpriced_requests: spent.map(|spent| spent.unpriced_requests),
        models: models.into_iter().collect(),
        versions: tally.versions,
    })
}
