//! The sessions behind the totals.

use std::collections::BTreeMap;

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use futures_util::Stream;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, Row};
use strum::{EnumString, IntoEnumIterator};
use utoipa::IntoParams;

use super::entries::first_entries;
use super::plan::quarter_around;
use super::slice::Sql;
use super::sums::{Sums, TOTAL_TOKENS, each_measure, read_measures};
use super::{Filter, Period, Slice};
use crate::protocol::sessions::{
    SessionDetail, SessionModel, SessionPage, SessionRow, SessionTotals, TimelineEntry,
};
use crate::protocol::usage::Measures;
use crate::protocol::{Harness, Session};
use crate::server::ledger::Entry;
use crate::server::ledger::row::session_key;
use crate::server::ledger::sessions::{self as stored, SessionRef};
use crate::server::org::Caller;
use crate::server::paging::{Paging, Sort, Window};
use crate::server::throttle::Work;
use crate::server::{App, Error, Result};

const MAX_TIMELINE: usize = 100_000;
const SESSIONS_PER_CHUNK: usize = 2_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// `cost_usd`, `total_tokens`, `requests`, `started_at` or `ended_at`, with `-` before it for largest
    /// first. Default: `-ended_at`.
    #[param(example = "-cost_usd")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort: Option<String>,
    /// Only sessions whose id, parent's id or project holds this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SessionOwner {
    /// Whose session, where an imported one gave two people the same id. Default: whoever stopped using it first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
enum SortField {
    CostUsd,
    TotalTokens,
    Requests,
    StartedAt,
    EndedAt,
}

/// What one session spent within a slice.
#[derive(Default)]
struct Spent {
    models: BTreeMap<String, Measures>,
    prompts: i64,
    tool_calls: i64,
    last_at: Timestamp,
}

/// Sub-agents are sessions too, so the rows' own costs add up to the total.
pub async fn sessions(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    query: &SessionQuery,
    paging: &Paging,
) -> Result<SessionPage> {
    let (window, sort) = (paging.window()?, query.sort()?);
    let _turn = app.throttle.turn(caller.user_id, Work::Query).await?;
    let mut connection = app.database.queries.acquire().await?;
    let slice = Slice::resolve(&mut connection, caller, filter).await?;
    let listed = query.narrow(&mut connection, &slice).await?;
    let (found, mut sessions) = rank(&mut connection, &listed, sort, window).await?;
    if found.is_empty() && window.offset > 0 {
        (_, sessions) = rank(&mut connection, &listed, sort, Window { offset: 0, limit: 1 }).await?;
    }
    let totals = SessionTotals { sessions, measures: total(&mut connection, &listed).await? };
    let children = descendants(&mut connection, &found).await?;
    Ok(window.page(describe(&mut connection, &slice, &found, &children).await?, sessions, totals))
}

/// Every session once, in the order that they had when the download began.
pub async fn stream_sessions(
    app: &App,
    caller: &Caller,
    filter: &Filter,
    query: &SessionQuery,
) -> Result<impl Stream<Item = Result<SessionRow>> + Send + use<>> {
    let sort = query.sort()?;
    let turn = app.throttle.turn(caller.user_id, Work::Export).await?;
    let mut connection = app.database.exports.acquire().await?;
    let slice = Slice::resolve(&mut connection, caller, filter).await?;
    let listed = query.narrow(&mut connection, &slice).await?;
    let (found, _) = rank(&mut connection, &listed, sort, Window::ALL).await?;
    let app = app.clone();
    Ok(async_stream::try_stream! {
        let _turn = turn;
        for chunk in found.chunks(SESSIONS_PER_CHUNK) {
            // Given back between chunks, so that a slow download holds none.
            let mut connection = app.database.queries.acquire().await?;
            let children = descendants(&mut connection, chunk).await?;
            let rows = describe(&mut connection, &slice, chunk, &children).await?;
            drop(connection);
            for row in rows {
                yield row;
            }
        }
    })
}

pub async fn session(app: &App, caller: &Caller, id: &str, owner: &SessionOwner) -> Result<SessionDetail> {
    let _turn = app.throttle.turn(caller.user_id, Work::Query).await?;
    let mut connection = app.database.queries.acquire().await?;
    let filter = Filter { user: owner.user.iter().cloned().collect(), ..Filter::default() };
    let slice = Slice::resolve(&mut connection, caller, &filter).await?;
    let candidates =
        slice.with("session_key", Harness::iter().map(|harness| session_key(harness, id)).collect());
    let first_left = Sort { field: SortField::EndedAt, descending: false };
    let (found, _) = rank(&mut connection, &candidates, first_left, Window { offset: 0, limit: 1 }).await?;
    let missing = || Error::NotFound(format!("there is no session `{id}` that you may see"));
    let &(user_id, key) = found.first().ok_or_else(missing)?;

    let children = descendants(&mut connection, &found).await?;
    let family: Vec<_> =
        found.iter().chain(children.get(&(user_id, key)).into_iter().flatten()).copied().collect();
    let mut rows = describe(&mut connection, &slice, &family, &children).await?.into_iter();
    let session = rows.next().ok_or_else(missing)?;

    // The ledger has no index by session, so its rows are found by their user and time.
    let mut own = slice.with("user_id", vec![user_id.into()]).with("session_key", vec![key]);
    let first =
        sqlx::query_scalar("select min(at) from usage_quarters where user_id = $1 and session_key = $2");
    let first: Option<jiff_sqlx::Timestamp> =
        first.persistent(false).bind(user_id).bind(key).fetch_one(&mut *connection).await?;
    own.period = Period::new(first.map(Into::into), Some(quarter_around(session.ended_at).end));
    let mut entries = first_entries(&mut connection, &own, MAX_TIMELINE).await?;
    // Some rows exist only to replace another.
    entries.retain(|Entry { request, .. }| {
        request.tokens.total() > 0 || request.prompts > 0 || !request.calls.is_empty()
    });
    let timeline = entries.into_iter().map(timeline_entry).collect();
    Ok(SessionDetail { session, children: rows.collect(), timeline })
}

impl SessionQuery {
    fn sort(&self) -> Result<Sort<SortField>> {
        Sort::parse(self.sort.as_deref().unwrap_or("-ended_at"))
    }

    /// The search gives keys only: whose sessions the caller may see is still the slice's to say.
    async fn narrow(&self, connection: &mut PgConnection, slice: &Slice) -> Result<Slice> {
        let Some(text) = &self.search else { return Ok(slice.clone()) };
        let keys = sqlx::query_scalar(
            "select key from sessions s left join names n on n.id = project_id
             where strpos(lower(concat_ws(' ', s.id, parent_id, n.text)), lower($1)) > 0",
        );
        Ok(slice.with("session_key", keys.bind(text).fetch_all(connection).await?))
    }
}

/// One window of the slice's sessions, and how many there are. Postgres sums only what they are sorted by.
async fn rank(
    connection: &mut PgConnection,
    slice: &Slice,
    sort: Sort<SortField>,
    Window { offset, limit }: Window,
) -> Result<(Vec<SessionRef>, i64)> {
    let mut sql = Sql::new("select s.user_id, s.session_key, count(*) over () from ");
    Sums { slice, keys: &["user_id", "session_key"], edges: &[], activity: true }.push(&mut sql);
    sql.push(" s");
    let by = match sort.field {
        SortField::CostUsd => "sum(cost_usd)".into(),
        SortField::TotalTokens => format!("sum({TOTAL_TOKENS})"),
        SortField::Requests => "sum(requests)".into(),
        SortField::EndedAt => "max(last_at)".into(),
        SortField::StartedAt => {
            sql.push(" join sessions on sessions.user_id = s.user_id and sessions.key = s.session_key");
            "min(started_at)".into()
        }
    };
    sql.push(format_args!(
        " group by 1, 2 order by {by} {}, 1, 2 limit {limit} offset {offset}",
        sort.direction()
    ));
    let rows: Vec<(i32, i64, i64)> = sql.build_query_as().persistent(false).fetch_all(connection).await?;
    Ok((rows.iter().map(|row| (row.0, row.1)).collect(), rows.first().map_or(0, |row| row.2)))
}

async fn total(connection: &mut PgConnection, slice: &Slice) -> Result<Measures> {
    let measures = each_measure(|name| format!("coalesce(sum({name}), 0)::bigint"));
    let mut sql = Sql::new(format!("select {measures} from "));
    Sums { slice, keys: &[], edges: &[], activity: false }.push(&mut sql);
    Ok(read_measures(&sql.push(" s").build().persistent(false).fetch_one(connection).await?, 0)?)
}

/// The children of `roots`, of those children and so on, oldest first.
async fn descendants(
    connection: &mut PgConnection,
    roots: &[SessionRef],
) -> Result<HashMap<SessionRef, Vec<SessionRef>>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::default();
    let mut seen: HashSet<_> = roots.iter().copied().collect();
    let mut parents = roots.to_vec();
    while !parents.is_empty() {
        let (user_ids, keys): (Vec<_>, Vec<_>) = parents.drain(..).unzip();
        let found: Vec<(i32, i64, i64)> = sqlx::query_as(
            "select user_id, parent_key, key
             from unnest($1, $2) as parents (user_id, parent_key) join sessions using (user_id, parent_key)
             order by started_at",
        )
        .persistent(false)
        .bind(user_ids)
        .bind(keys)
        .fetch_all(&mut *connection)
        .await?;
        for (user_id, parent, key) in found {
            children.entry((user_id, parent)).or_default().push((user_id, key));
            parents.extend(seen.insert((user_id, key)).then_some((user_id, key)));
        }
    }
    Ok(children)
}

/// A row for each of `wanted` that has anything in the slice, in the same order.
async fn describe(
    connection: &mut PgConnection,
    slice: &Slice,
    wanted: &[SessionRef],
    children: &HashMap<SessionRef, Vec<SessionRef>>,
) -> Result<Vec<SessionRow>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let keys = wanted.iter().chain(children.values().flatten()).map(|(_, key)| *key);
    let spent = spending(connection, &slice.with("session_key", keys.collect())).await?;
    let sessions = stored::load(connection, wanted.iter().copied().collect()).await?;
    let user_ids = Vec::from_iter(wanted.iter().map(|(user_id, _)| *user_id));
    let emails = sqlx::query_as("select id, email from users where id = any($1)").bind(user_ids);
    let emails: HashMap<i32, String> = emails.fetch_all(connection).await?.into_iter().collect();
    let row = |session: &SessionRef| {
        let mut family = vec![*session];
        let mut seen = HashSet::from_iter([*session]);
        for index in 0.. {
            let Some(member) = family.get(index) else { break };
            family.extend(children.get(member).into_iter().flatten().filter(|child| seen.insert(**child)));
        }
        let below = family[1..].iter().filter_map(|member| spent.get(member));
        let held = sessions.get(session).context("usage has no session")?;
        Ok(session_row(held.session.clone(), emails[&session.0].clone(), &spent[session], below))
    };
    wanted.iter().filter(|session| spent.contains_key(session)).map(row).collect()
}

async fn spending(connection: &mut PgConnection, slice: &Slice) -> Result<HashMap<SessionRef, Spent>> {
    let measures = each_measure(str::to_owned);
    let mut sql = Sql::new(format!(
        "select user_id, session_key, models.name, prompts, tool_calls, last_at, {measures} from "
    ));
    Sums { slice, keys: &["user_id", "session_key", "model_id"], edges: &[], activity: true }.push(&mut sql);
    sql.push(" s join models on models.id = s.model_id");
    let mut spending: HashMap<_, Spent> = HashMap::default();
    for row in sql.build().persistent(false).fetch_all(connection).await? {
        let spent = spending.entry((row.try_get(0)?, row.try_get(1)?)).or_default();
        *spent.models.entry(row.try_get(2)?).or_default() += &read_measures(&row, 6)?;
        spent.prompts += row.try_get::<i64, _>(3)?;
        spent.tool_calls += row.try_get::<i64, _>(4)?;
        spent.last_at = spent.last_at.max(row.try_get::<jiff_sqlx::Timestamp, _>(5)?.to_jiff());
    }
    Ok(spending)
}

fn session_row<'a>(
    session: Session,
    user: String,
    own: &'a Spent,
    below: impl Iterator<Item = &'a Spent>,
) -> SessionRow {
    let mut total = Measures::default();
    let mut models: BTreeMap<&str, SessionModel> = BTreeMap::new();
    for (index, spent) in [own].into_iter().chain(below).enumerate() {
        for (name, measures) in spent.models.iter().filter(|(_, measures)| **measures != Measures::default())
        {
            let model = models
                .entry(name)
                .or_insert_with(|| SessionModel { model: name.clone(), ..Default::default() });
            model.cost_with_subagents_usd += measures.cost_usd;
            if index == 0 {
                (model.requests, model.total_tokens, model.cost_usd) =
                    (measures.requests, measures.total_tokens, measures.cost_usd);
                total += measures;
            }
        }
    }
    let measured = session.harness.records_tokens() || total.requests > 0;
    SessionRow {
        id: session.id,
        harness: session.harness,
        user,
        project: session.project,
        parent_id: session.parent_id,
        started_at: session.started_at,
        ended_at: own.last_at,
        duration_seconds: own.last_at.duration_since(session.started_at).as_secs().max(0),
        prompts: own.prompts,
        requests: total.requests,
        tool_calls: own.tool_calls,
        lines_added: session.lines_added,
        lines_removed: session.lines_removed,
        total_tokens: measured.then_some(total.total_tokens),
        unpriced_requests: total.unpriced_requests,
        cost_usd: measured.then_some(total.cost_usd),
        cost_with_subagents_usd: measured
            .then(|| models.values().map(|model| model.cost_with_subagents_usd).sum()),
        models: models.into_values().collect(),
    }
}

fn timeline_entry(Entry { request, price, model_name, .. }: Entry) -> TimelineEntry {
    TimelineEntry {
        at: request.at,
        model: model_name,
        agent: request.agent,
        command: request.command,
        skill: request.skill,
        tokens: request.tokens,
        cost_usd: price.cost,
        list_cost_usd: price.list_cost,
        price_source: price.source,
        billing: price.billing,
        prompts: request.prompts,
        compaction: request.compaction,
        from_total: request.from_total,
        calls: request.calls,
    }
}
