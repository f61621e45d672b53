//! Changes stored rows while serving: a user at a time, in short transactions, rollups included.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::{PgConnection, Postgres, QueryBuilder};
use uuid::Uuid;

use super::dictionary::Dictionary;
use super::rollups::Rollups;
use super::row::{self, COLUMNS, Row, State, device_key};
use super::{Entry, account, sessions};
use crate::protocol::usage::PriceSource;
use crate::server::database::retrying_deadlocks;
use crate::server::{App, Result};

const STEP_ROWS: usize = 5_000;

/// Which of a user's rows. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub starting_at: Option<Timestamp>,
    /// Exclusive.
    pub ending_at: Option<Timestamp>,
    /// Ids in the `models` table.
    pub model_ids: Option<Vec<i32>>,
    pub unpriced_only: bool,
    pub device: Option<Uuid>,
    /// Empty selects rows with no project.
    pub project: Option<String>,
}

/// Each is safe to repeat, so an interrupted one is finished by running it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Prices the rows again under today's price book.
    Reprice,
    /// Stops counting the rows. Their ids stay duplicates.
    Void,
    /// Counts voided rows again.
    Unvoid,
    Reassign {
        to_user_id: i32,
    },
}

/// The time and id of the last row handled.
type Position = Option<(Timestamp, Uuid)>;

/// Returns how many rows changed.
pub async fn rewrite(app: &App, user_id: i32, selection: &Selection, change: Change) -> Result<u64> {
    let (mut position, mut changed) = (None, 0);
    loop {
        let (next, rows) = retrying_deadlocks(|| step(app, user_id, selection, change, position)).await?;
        changed += rows;
        if next.is_none() {
            return Ok(changed);
        }
        position = next;
    }
}

async fn step(
    app: &App,
    user_id: i32,
    selection: &Selection,
    change: Change,
    after: Position,
) -> Result<(Position, u64)> {
    let owner = if let Change::Reassign { to_user_id } = change { to_user_id } else { user_id };
    let mut transaction = app.database.main.begin().await?;
    let terms = account::lock(app, &mut transaction, &[user_id, owner]).await?;
    let state = if change == Change::Unvoid { State::Voided } else { State::Live };
    let rows = select(&mut transaction, user_id, selection, state, after).await?;
    let entries = Entry::decode(&mut transaction, &mut Dictionary::default(), &rows).await?;
    if owner != user_id {
        let held =
            sessions::load(&mut transaction, rows.iter().map(|row| (user_id, row.session_key)).collect())
                .await?;
        sessions::merge(
            &mut transaction,
            owner,
            held.into_iter().map(|((_, key), held)| (key, held)).collect(),
        )
        .await?;
    }
    let mut losing = Rollups::new(user_id, terms.zone.clone());
    let mut gaining = Rollups::new(owner, terms.zone.clone());
    let mut changed = Vec::new();
    for (before, entry) in rows.iter().zip(entries) {
        let after = match change {
            Change::Void => Row { state: State::Voided, ..before.clone() },
            _ => Row { state: State::Live, user_id: owner, ..before.clone() }.priced(terms.book.price(
                owner,
                entry.harness,
                &entry.request,
                Some(&entry.price),
            )),
        };
        if after != *before {
            losing.remove(before);
            if owner == user_id { &mut losing } else { &mut gaining }.add(&after);
            changed.push(after);
        }
    }
    row::overwrite(&mut transaction, changed.iter().collect()).await?;
    losing.apply(&mut transaction).await?;
    gaining.apply(&mut transaction).await?;
    transaction.commit().await?;
    let next = rows.last().filter(|_| rows.len() == STEP_ROWS).map(|last| (last.time(), last.id));
    Ok((next, changed.len() as u64))
}

async fn select(
    transaction: &mut PgConnection,
    user_id: i32,
    selection: &Selection,
    state: State,
    after: Position,
) -> Result<Vec<Row>> {
    let mut sql =
        QueryBuilder::<Postgres>::new(format!("select {} from requests u where user_id = ", *COLUMNS));
    sql.push_bind(user_id).push(" and state = ").push_bind(state);
    if let Some(start) = selection.starting_at.max(after.map(|(at, _)| at)) {
        sql.push(" and at >= ").push_bind(start.to_sqlx());
    }
    if let Some((at, id)) = after {
        sql.push(" and (at > ").push_bind(at.to_sqlx()).push(" or id > ").push_bind(id).push(")");
    }
    if let Some(end) = selection.ending_at {
        sql.push(" and at < ").push_bind(end.to_sqlx());
    }
    if let Some(model_ids) = &selection.model_ids {
        sql.push(" and model_id = any(").push_bind(model_ids).push(")");
    }
    if selection.unpriced_only {
        sql.push(" and price_source = ").push_bind(PriceSource::Unpriced as i16);
    }
    if let Some(device) = selection.device {
        sql.push(" and device = ").push_bind(device_key(device));
    }
    match selection.project.as_deref() {
        Some("") => sql.push(" and project_id = 0"),
        Some(project) => {
            sql.push(" and project_id = (select id from names where text = ").push_bind(project).push(")")
        }
        None => &mut sql,
    };
    sql.push(format_args!(" order by at, id limit {STEP_ROWS}"));
    Ok(sql.build_query_as().persistent(false).fetch_all(transaction).await?)
}
