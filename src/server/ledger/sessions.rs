//! The `sessions` table. A session belongs to its sender: two people's never meet.

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use jiff_sqlx::ToSqlx;
use sqlx::{AssertSqlSafe, PgConnection};

use super::row::session_key;
use crate::protocol::{Harness, Session};
use crate::server::Result;
use crate::server::database::unnested;

/// A user's id and the key of one of their sessions.
pub type SessionRef = (i32, i64);

#[derive(Clone, PartialEq)]
pub struct StoredSession {
    pub session: Session,
    pub project_id: i32,
}

impl StoredSession {
    pub fn merge(&mut self, other: Self) {
        if self.session.project.is_none() {
            self.project_id = other.project_id;
        }
        self.session.merge(other.session);
    }
}

pub async fn load(
    connection: &mut PgConnection,
    wanted: HashSet<SessionRef>,
) -> Result<HashMap<SessionRef, StoredSession>> {
    #[derive(sqlx::FromRow)]
    struct Found {
        user_id: i32,
        key: i64,
        id: String,
        harness: i16,
        started_at: jiff_sqlx::Timestamp,
        project_id: i32,
        project: Option<String>,
        parent_id: Option<String>,
        lines_added: Option<i64>,
        lines_removed: Option<i64>,
    }

    if wanted.is_empty() {
        return Ok(HashMap::default());
    }
    let (user_ids, keys): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    let found: Vec<Found> = sqlx::query_as(
        "select s.*, n.text as project
         from unnest($1, $2) as wanted (user_id, key)
         join sessions s using (user_id, key)
         left join names n on n.id = s.project_id",
    )
    .bind(user_ids)
    .bind(keys)
    .fetch_all(connection)
    .await?;
    let stored = |found: Found| {
        let session = Session {
            id: found.id,
            harness: Harness::from_repr(found.harness).context("a newer server stored this harness")?,
            started_at: found.started_at.to_jiff(),
            project: found.project,
            parent_id: found.parent_id,
            lines_added: found.lines_added.map(|lines| lines as u32),
            lines_removed: found.lines_removed.map(|lines| lines as u32),
        };
        Ok(((found.user_id, found.key), StoredSession { session, project_id: found.project_id }))
    };
    found.into_iter().map(stored).collect()
}

/// Merges `arriving` into the user's sessions, and returns each of those as it now stands, by key.
pub async fn merge(
    transaction: &mut PgConnection,
    user_id: i32,
    arriving: HashMap<i64, StoredSession>,
) -> Result<HashMap<i64, StoredSession>> {
    let held = load(transaction, arriving.keys().map(|key| (user_id, *key)).collect()).await?;
    let with_held = |(key, session): (i64, StoredSession)| {
        let mut merged = held.get(&(user_id, key)).unwrap_or(&session).clone();
        merged.merge(session);
        (key, merged)
    };
    let merged: HashMap<_, _> = arriving.into_iter().map(with_held).collect();
    let changed: Vec<_> =
        merged.iter().filter(|(key, session)| held.get(&(user_id, **key)) != Some(session)).collect();
    if changed.is_empty() {
        return Ok(merged);
    }
    let sessions = || changed.iter().map(|(_, stored)| &stored.session);
    let parent_key = |session: &Session| Some(session_key(session.harness, session.parent_id.as_ref()?));
    sqlx::query(AssertSqlSafe(format!(
        "insert into sessions
             (user_id, key, project_id, id, harness, started_at, parent_id, parent_key, lines_added, lines_removed)
         select $1, {}
         on conflict (user_id, key) do update
         set project_id = excluded.project_id, started_at = excluded.started_at,
             parent_id = excluded.parent_id, parent_key = excluded.parent_key,
             lines_added = excluded.lines_added, lines_removed = excluded.lines_removed",
        unnested(2..11),
    )))
    .bind(user_id)
    .bind(Vec::from_iter(changed.iter().map(|(key, _)| **key)))
    .bind(Vec::from_iter(changed.iter().map(|(_, stored)| stored.project_id)))
    .bind(Vec::from_iter(sessions().map(|session| session.id.as_str())))
    .bind(Vec::from_iter(sessions().map(|session| session.harness as i16)))
    .bind(Vec::from_iter(sessions().map(|session| session.started_at.to_sqlx())))
    .bind(Vec::from_iter(sessions().map(|session| session.parent_id.as_deref())))
    .bind(Vec::from_iter(sessions().map(parent_key)))
    .bind(Vec::from_iter(sessions().map(|session| session.lines_added.map(i64::from))))
    .bind(Vec::from_iter(sessions().map(|session| session.lines_removed.map(i64::from))))
    .execute(transaction)
    .await?;
    Ok(merged)
}
