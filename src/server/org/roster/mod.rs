//! Brings people, teams and memberships in line with a roster: all of it, or on any error none.

pub mod file;

use foldhash::{HashMap, HashSet};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use utoipa::{IntoParams, ToSchema};

use self::file::Line;
use super::teams::{self, Team, TeamChange};
use super::users::{self, NewUser, User, UserChange};
use super::{Admin, memberships, organisation};
use crate::server::{App, Error, Result};
use crate::spreadsheet::DateOrder;

#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct RosterOptions {
    /// Answers with what would change, and changes nothing.
    pub dry_run: bool,
    /// From when people are in their team, on lines that do not say. Default: today.
    pub since: Option<Date>,
    /// How to read `03/04/2026`, if the file does not show it.
    #[param(inline)]
    pub date_order: Option<DateOrder>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RosterOutcome {
    /// False for a dry run.
    pub applied: bool,
    /// Lines read.
    pub lines: usize,
    /// Empty if all was already so.
    pub changes: Vec<RosterChange>,
    /// Active people whom the file does not list. They are left as they are.
    pub not_listed: Vec<String>,
}

/// As the audit log has it.
#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct RosterChange {
    pub action: String,
    #[schema(value_type = Object)]
    pub detail: Value,
}

pub async fn import(app: &App, admin: &Admin, bytes: &[u8], options: RosterOptions) -> Result<RosterOutcome> {
    let (today, bytes) = (admin.organisation.today()?, bytes.to_vec());
    let reading = tokio::task::spawn_blocking(move || file::read(&bytes, options.date_order, today));
    let lines =
        reading.await.map_err(anyhow::Error::from)?.map_err(|error| Error::Invalid(format!("{error:#}")))?;

    let (mut transaction, organisation) = organisation::begin_change(app).await?;
    let zone = organisation.zone()?;
    let teams = ensure_teams(&mut transaction, admin, &lines).await?;
    let mut known = Vec::new();
    for line in &lines {
        let before = users::find(&mut transaction, &line.email).await?;
        let team = line.team.as_deref().and_then(|name| teams.get(name));
        let applied = apply(
            &mut transaction,
            admin,
            &zone,
            line,
            before.as_ref(),
            team,
            options.since.unwrap_or(today),
        );
        applied.await.map_err(|error| on_line(line.number, error))?;
        known.extend(before);
    }
    // At the end, so that a file may hand the role from one person to another in either order.
    for before in &known {
        users::keep_an_admin(&mut transaction, before).await?;
    }
    // `now()` is this transaction's start, and so the time of its own entries. A Citus worker has another.
    let started: jiff_sqlx::Timestamp =
        sqlx::query_scalar("select now()").fetch_one(&mut *transaction).await?;
    let changes = sqlx::query_as(
        "select action, detail from audit_log where at = $2 and coalesce(actor_id, 0) = $1 order by id",
    );
    let changes = changes.bind(admin.user_id).bind(started).fetch_all(&mut *transaction).await?;
    let not_listed = sqlx::query_scalar(
        "select email from users where kind = 'person' and deactivated_at is null and email <> all($1) order by email",
    );
    let listed = Vec::from_iter(lines.iter().map(|line| line.email.as_str()));
    let not_listed = not_listed.bind(listed).fetch_all(&mut *transaction).await?;
    if options.dry_run {
        transaction.rollback().await?
    } else {
        transaction.commit().await?
    }
    Ok(RosterOutcome { applied: !options.dry_run, lines: lines.len(), changes, not_listed })
}

/// The teams of those who have not left, under each spelling in the file.
async fn ensure_teams<'a>(
    transaction: &mut PgConnection,
    admin: &Admin,
    lines: &'a [Line],
) -> Result<HashMap<&'a str, Team>> {
    let (mut teams, mut seen) = (HashMap::default(), HashSet::default());
    for line in lines {
        let Some(name) = line.team.as_deref() else { continue };
        if !line.has_left && seen.insert((name, &line.cost_centre)) {
            let team = teams::ensure(transaction, admin, name, line.cost_centre.as_deref()).await?;
            let change = TeamChange { name: None, cost_centre: line.cost_centre.clone() };
            teams.insert(name, teams::update(transaction, admin, team, change).await?);
        }
    }
    Ok(teams)
}

fn on_line(number: u64, error: Error) -> Error {
    match error {
        Error::Invalid(detail) => Error::Invalid(format!("line {number}: {detail}")),
        Error::Conflict(detail) => Error::Conflict(format!("line {number}: {detail}")),
        other => other,
    }
}

async fn apply(
    transaction: &mut PgConnection,
    admin: &Admin,
    zone: &TimeZone,
    line: &Line,
    known: Option<&User>,
    team: Option<&Team>,
    usual_day: Date,
) -> Result<()> {
    let (name, role) = (line.name.clone(), line.role);
    let user = match known {
        None if line.has_left => return Ok(()),
        Some(user) if line.has_left => return users::switch(transaction, admin, user, false).await,
        None => {
            users::insert(transaction, admin, NewUser { email: line.email.clone(), name, role, kind: None })
                .await?
        }
        Some(user) => {
            users::update(transaction, admin, user, UserChange { name, role, ..UserChange::default() })
                .await?
        }
    };
    let Some(team) = team else { return Ok(()) };
    let held = memberships::of_user(transaction, user.id).await?;
    let since = match (line.since, held.last()) {
        (Some(since), _) => since,
        (None, None) => line.hired.unwrap_or(usual_day),
        // Also for someone who has not started yet.
        (None, Some(last)) if last.team == team.name && last.until == line.until => return Ok(()),
        (None, Some(_)) => usual_day.max(line.hired.unwrap_or(usual_day)),
    };
    let is_held = |held: &memberships::Membership| {
        held.team == team.name && held.since <= since && held.until.is_none_or(|until| since < until)
    };
    // A line with no end must not reopen a membership that has been ended since.
    if line.until.is_none() && held.iter().any(is_held) {
        return Ok(());
    }
    memberships::assign(transaction, admin, zone, &user, team, since, line.until).await.map(drop)
}
