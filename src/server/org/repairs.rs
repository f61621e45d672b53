//! Takes wrong rows out of the totals, or gives them to the right user.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Admin, audit, users};
use crate::server::ledger::query::Filter;
use crate::server::ledger::{self, Change, Selection};
use crate::server::{App, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RepairAction {
    /// Stops counting the rows. Sent again, they are duplicates.
    Void,
    /// Counts voided rows again.
    Unvoid,
    /// Gives the rows to `to_user`, under that user's seats and teams.
    Reassign,
}

/// The rows that match every given field. At least one of `user`, `device` and `project` is needed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Repair {
    pub action: RepairAction,
    pub user: Option<String>,
    /// The device that first sent them.
    pub device: Option<Uuid>,
    /// Empty selects rows with no project.
    pub project: Option<String>,
    /// An RFC 3339 instant, or a date in the organisation's zone.
    pub starting_at: Option<String>,
    /// Like `starting_at`, and exclusive.
    pub ending_at: Option<String>,
    /// For `reassign`.
    pub to_user: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct RepairOutcome {
    /// How many rows changed.
    pub rows: u64,
}

/// A repair takes many short transactions. Its audit entry comes first, and gains `rows` at the end.
pub async fn run(app: &App, admin: &Admin, mut repair: Repair) -> Result<RepairOutcome> {
    let database = &app.database.main;
    repair.user = repair.user.as_deref().map(users::normal_email).transpose()?;
    repair.to_user = repair.to_user.as_deref().map(users::normal_email).transpose()?;
    let change = match (repair.action, &repair.to_user) {
        (RepairAction::Void, None) => Change::Void,
        (RepairAction::Unvoid, None) => Change::Unvoid,
        (RepairAction::Reassign, Some(email)) => {
            Change::Reassign { to_user_id: users::id_of(database, email).await? }
        }
        _ => return Err(Error::invalid("`to_user` goes with the action `reassign`, which needs it")),
    };
    let selection = selection(admin, &repair)?;
    let mut user_ids = match (&repair.user, repair.device, &repair.project) {
        (Some(email), ..) => vec![users::id_of(database, email).await?],
        // Rows keep only a short hash of their device, which another user's device may share.
        (None, Some(device), _) => {
            let owners = sqlx::query_scalar("select user_id from devices where id = $1").bind(device);
            let mut holders: Vec<i32> = owners.fetch_all(database).await?;
            if holders.is_empty() {
                return Err(Error::NotFound(format!("no device {device} is listed; name its `user` too")));
            }
            let given_rows = sqlx::query_scalar(
                "select id from users where id <> all($1)
                 and email in (select lower(trim(detail ->> 'to_user')) from audit_log where action = 'repair.reassign')",
            );
            let given_rows: Vec<i32> = given_rows.bind(&holders).fetch_all(database).await?;
            holders.extend(given_rows);
            holders
        }
        (None, None, Some(_)) => ledger::user_ids(app).await?,
        (None, None, None) => return Err(Error::invalid("name a `user`, a `device` or a `project`")),
    };
    user_ids.retain(|user_id| change != Change::Reassign { to_user_id: *user_id });
    let action = format!("repair.{}", repair.action);
    let entry_id = audit::insert(&mut *database.acquire().await?, admin, &action, &repair).await?;
    // A task of its own, so that a caller who hangs up does not leave it half done.
    let task = tokio::spawn(carry_out(app.clone(), entry_id, user_ids, selection, change));
    task.await.context("a repair broke off")?
}

fn selection(admin: &Admin, repair: &Repair) -> Result<Selection> {
    let (starting_at, ending_at) = (repair.starting_at.clone(), repair.ending_at.clone());
    let period =
        Filter { starting_at, ending_at, ..Filter::default() }.period(&admin.organisation.zone()?)?;
    Ok(Selection {
        starting_at: Some(period.start),
        ending_at: Some(period.end),
        device: repair.device,
        project: repair.project.clone(),
        ..Selection::default()
    })
}

async fn carry_out(
    app: App,
    entry_id: i64,
    user_ids: Vec<i32>,
    selection: Selection,
    change: Change,
) -> Result<RepairOutcome> {
    let mut rows = 0;
    for user_id in user_ids {
        rows += ledger::rewrite(&app, user_id, &selection, change).await?;
    }
    let write = sqlx::query("update audit_log set detail = detail || $2 where id = $1")
        .bind(entry_id)
        .bind(serde_json::json!({ "rows": rows }));
    app.database.write_shared(write).await?;
    Ok(RepairOutcome { rows })
}
