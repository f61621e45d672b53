//! Teams and their cost centres.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::PgConnection;
use utoipa::ToSchema;

use super::{Admin, Caller, Reach, audit, organisation, text};
use crate::server::{App, Error, Result};

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct Team {
    #[serde(skip)]
    pub id: i32,
    pub name: String,
    pub cost_centre: Option<String>,
    /// Active users who are in it today.
    pub members: i64,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTeam {
    /// Unique, whatever its case.
    pub name: String,
    pub cost_centre: Option<String>,
}

/// Absent fields stay as they are. Both hold for past usage too.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamChange {
    pub name: Option<String>,
    /// Empty removes it.
    pub cost_centre: Option<String>,
}

macro_rules! select_teams {
    ($rest:literal) => {
        concat!(
            "select t.*, (
                 select count(*) from memberships m join users u on u.id = m.user_id
                 where m.team_id = t.id and m.starts_at <= now() and now() < m.ends_at and u.deactivated_at is null
             ) as members
             from teams t ",
            $rest
        )
    };
}

/// By name. Callers who do not read everyone's usage get the teams that they have been in.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<Team>> {
    let teams = sqlx::query_as(select_teams!(
        "where $1 or t.id in (select team_id from memberships where user_id = $2) order by lower(t.name)"
    ));
    Ok(teams
        .bind(caller.reach()? == Reach::Everyone)
        .bind(caller.user_id)
        .fetch_all(&app.database.main)
        .await?)
}

/// A filter may name a team in any case.
pub fn is_same(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

async fn find(connection: &mut PgConnection, name: &str) -> Result<Option<Team>> {
    let team = sqlx::query_as(select_teams!("where lower(t.name) = lower($1)"));
    Ok(team.bind(text::name("team", name)?).fetch_optional(connection).await?)
}

pub(in crate::server) async fn load(connection: &mut PgConnection, name: &str) -> Result<Team> {
    find(connection, name).await?.ok_or_else(|| Error::NotFound(format!("there is no team `{name}`")))
}

fn taken(team: &Team) -> Error {
    Error::Conflict(format!("there is already a team `{}`", team.name))
}

pub async fn create(app: &App, admin: &Admin, new: NewTeam) -> Result<Team> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    if let Some(team) = find(&mut transaction, &text::name("name", &new.name)?).await? {
        return Err(taken(&team));
    }
    let team = ensure(&mut transaction, admin, &new.name, new.cost_centre.as_deref()).await?;
    transaction.commit().await?;
    Ok(team)
}

/// The team of that name in any case, made with `cost_centre` if it is new.
pub(super) async fn ensure(
    transaction: &mut PgConnection,
    actor: &Caller,
    name: &str,
    cost_centre: Option<&str>,
) -> Result<Team> {
    if let Some(team) = find(transaction, name).await? {
        return Ok(team);
    }
    let team: Team = sqlx::query_as(
        "insert into teams (name, cost_centre) values ($1, $2) returning *, 0::bigint as members",
    )
    .bind(text::name("team", name)?)
    .bind(text::optional_name("cost_centre", cost_centre)?)
    .fetch_one(&mut *transaction)
    .await?;
    let detail = json!({ "team": team.name, "cost_centre": team.cost_centre });
    audit::record(transaction, actor, "team.create", detail).await?;
    Ok(team)
}

pub async fn change(app: &App, admin: &Admin, name: &str, change: TeamChange) -> Result<Team> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let before = load(&mut transaction, name).await?;
    let after = update(&mut transaction, admin, before, change).await?;
    transaction.commit().await?;
    Ok(after)
}

pub(super) async fn update(
    transaction: &mut PgConnection,
    actor: &Caller,
    before: Team,
    change: TeamChange,
) -> Result<Team> {
    let name = text::name("name", change.name.as_deref().unwrap_or(&before.name))?;
    let cost_centre = change.cost_centre.as_deref().or(before.cost_centre.as_deref());
    let cost_centre = text::optional_name("cost_centre", cost_centre)?;
    if name == before.name && cost_centre == before.cost_centre {
        return Ok(before);
    }
    if let Some(other) = find(transaction, &name).await?.filter(|other| other.id != before.id) {
        return Err(taken(&other));
    }
    sqlx::query("update teams set name = $2, cost_centre = $3 where id = $1")
        .bind(before.id)
        .bind(&name)
        .bind(&cost_centre)
        .execute(&mut *transaction)
        .await?;
    let was = json!({ "team": before.name, "cost_centre": before.cost_centre });
    let detail = json!({ "team": name, "cost_centre": cost_centre, "was": was });
    audit::record(transaction, actor, "team.update", detail).await?;
    Ok(Team { name, cost_centre, ..before })
}

/// Only a team without memberships, since past usage is charged through them.
pub async fn delete(app: &App, admin: &Admin, name: &str) -> Result<()> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let team = load(&mut transaction, name).await?;
    let used = sqlx::query_scalar("select exists (select from memberships where team_id = $1)");
    if used.bind(team.id).fetch_one(&mut *transaction).await? {
        return Err(Error::Conflict(format!(
            "usage is charged to `{}` through its memberships, past ones too; delete those first",
            team.name
        )));
    }
    sqlx::query("delete from teams where id = $1").bind(team.id).execute(&mut *transaction).await?;
    audit::record(&mut transaction, admin, "team.delete", json!({ "team": team.name })).await?;
    Ok(transaction.commit().await?)
}
