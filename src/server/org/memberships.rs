//! Who was in which team on which days. Usage finds its team through these, so none of it is rewritten.

use std::ops::RangeInclusive;

use anyhow::Context;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use sqlx::PgConnection;
use utoipa::{IntoParams, ToSchema};

use super::teams::{self, Team};
use super::users::{self, User};
use super::{Admin, Caller, Reach, audit, organisation};
use crate::server::database::Nullable;
use crate::server::{App, Error, Result};

const YEARS: RangeInclusive<i16> = 1900..=2999;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, sqlx::FromRow, ToSchema)]
pub struct Membership {
    pub id: i32,
    pub user: String,
    pub team: String,
    /// The first day, in the organisation's zone.
    #[sqlx(try_from = "jiff_sqlx::Date")]
    pub since: Date,
    /// The day after the last. Null while it lasts.
    #[sqlx(try_from = "Nullable<jiff_sqlx::Date>")]
    pub until: Option<Date>,
    #[serde(skip)]
    user_id: i32,
    #[serde(skip)]
    team_id: i32,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMembership {
    pub user: String,
    /// Made if new.
    pub team: String,
    /// The first day. It ends the membership before it, and replaces one that began on the same day.
    pub since: Date,
    /// The day after the last. Default: when their next membership begins, if there is one.
    pub until: Option<Date>,
}

/// Absent fields stay as they are.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MembershipChange {
    /// Made if new.
    pub team: Option<String>,
    pub since: Option<Date>,
    /// The day after the last. Null makes it last.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Date>)]
    pub until: Option<Option<Date>>,
}

/// Tells a null from an absent field.
fn given<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<Date>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct MembershipFilter {
    /// An email address.
    pub user: Option<String>,
    pub team: Option<String>,
    /// Only those that include this day.
    pub on: Option<Date>,
}

macro_rules! select_memberships {
    ($rest:literal) => {
        concat!(
            "select m.*, u.email as user, t.name as team
             from memberships m join users u on u.id = m.user_id join teams t on t.id = m.team_id ",
            $rest
        )
    };
}

/// By user and date. A lead gets their own, and those that shared a day and a team with one of them.
pub async fn list(app: &App, caller: &Caller, filter: &MembershipFilter) -> Result<Vec<Membership>> {
    let reach = caller.reach()?;
    let memberships = sqlx::query_as(select_memberships!(
        "where ($1 or m.user_id = $3 or $2 and exists (
                   select from memberships mine where mine.user_id = $3 and mine.team_id = m.team_id
                   and mine.starts_at < m.ends_at and m.starts_at < mine.ends_at
               ))
           and ($4::text is null or u.email = $4)
           and ($5::text is null or lower(t.name) = lower($5))
           and ($6::date is null or daterange(m.since, m.until) @> $6)
         order by u.email, m.since"
    ))
    .bind(reach == Reach::Everyone)
    .bind(reach == Reach::Team)
    .bind(caller.user_id)
    .bind(filter.user.as_deref().map(users::normal_email).transpose()?)
    .bind(filter.team.as_deref().map(str::trim))
    .bind(filter.on.map(ToSqlx::to_sqlx));
    Ok(memberships.fetch_all(&app.database.main).await?)
}

/// Oldest first.
pub(super) async fn of_user(connection: &mut PgConnection, user_id: i32) -> Result<Vec<Membership>> {
    let memberships = sqlx::query_as(select_memberships!("where m.user_id = $1 order by m.since"));
    Ok(memberships.bind(user_id).fetch_all(connection).await?)
}

async fn load(connection: &mut PgConnection, id: i32) -> Result<Membership> {
    let membership =
        sqlx::query_as(select_memberships!("where m.id = $1")).bind(id).fetch_optional(connection);
    membership.await?.ok_or_else(|| Error::NotFound(format!("there is no membership {id}")))
}

pub async fn create(app: &App, admin: &Admin, new: NewMembership) -> Result<Membership> {
    let (mut transaction, organisation) = organisation::begin_change(app).await?;
    let user = users::load(&mut transaction, &new.user).await?;
    let team = teams::ensure(&mut transaction, admin, &new.team, None).await?;
    let zone = organisation.zone()?;
    let membership = assign(&mut transaction, admin, &zone, &user, &team, new.since, new.until).await?;
    transaction.commit().await?;
    Ok(membership)
}

/// Moves a user to the team that a sign-in says they are in, from today.
pub(in crate::server) async fn join_today(
    transaction: &mut PgConnection,
    actor: &Caller,
    user: &User,
    team: &str,
) -> Result<()> {
    let team = teams::ensure(transaction, actor, team, None).await?;
    if user.team.as_ref() != Some(&team.name) {
        let organisation = &actor.organisation;
        assign(transaction, actor, &organisation.zone()?, user, &team, organisation.today()?, None).await?;
    }
    Ok(())
}

/// Puts the user in `team` from `since`. Saying what is already so changes and records nothing.
pub(super) async fn assign(
    transaction: &mut PgConnection,
    actor: &Caller,
    zone: &TimeZone,
    user: &User,
    team: &Team,
    since: Date,
    until: Option<Date>,
) -> Result<Membership> {
    check_days(since, until)?;
    let held = of_user(transaction, user.id).await?;
    let until = until.or(held.iter().map(|later| later.since).find(|start| *start > since));
    let current =
        held.iter().find(|held| held.since <= since && held.until.is_none_or(|until| since < until));
    let mut membership = Membership {
        id: 0,
        user: user.email.clone(),
        team: team.name.clone(),
        since,
        until,
        user_id: user.id,
        team_id: team.id,
    };
    if let Some(current) = current {
        if current.team_id == team.id || current.since == since {
            let after = Membership { id: current.id, since: current.since, ..membership };
            return update(transaction, actor, zone, current, after).await;
        }
        update(transaction, actor, zone, current, Membership { until: Some(since), ..current.clone() })
            .await?;
    }
    let insert = "insert into memberships (user_id, team_id, since, until, starts_at, ends_at)
                  values ($1, $2, $3, $4, $5, coalesce($6, 'infinity')) returning id";
    membership.id = write(transaction, insert, user.id, &membership, zone).await?;
    audit::record(transaction, actor, "membership.create", &membership).await?;
    Ok(membership)
}

pub async fn change(app: &App, admin: &Admin, id: i32, change: MembershipChange) -> Result<Membership> {
    let (mut transaction, organisation) = organisation::begin_change(app).await?;
    let before = load(&mut transaction, id).await?;
    let team = change.team.as_deref().unwrap_or(&before.team);
    let team = teams::ensure(&mut transaction, admin, team, None).await?;
    let (since, until) = (change.since.unwrap_or(before.since), change.until.unwrap_or(before.until));
    check_days(since, until)?;
    let after = Membership { team: team.name, team_id: team.id, since, until, ..before.clone() };
    let after = update(&mut transaction, admin, &organisation.zone()?, &before, after).await?;
    transaction.commit().await?;
    Ok(after)
}

async fn update(
    transaction: &mut PgConnection,
    actor: &Caller,
    zone: &TimeZone,
    before: &Membership,
    after: Membership,
) -> Result<Membership> {
    if after != *before {
        overwrite(transaction, &after, zone).await?;
        let mut detail = json!(after);
        detail["was"] = json!({ "team": before.team, "since": before.since, "until": before.until });
        audit::record(transaction, actor, "membership.update", detail).await?;
    }
    Ok(after)
}

/// Its days then belong to no team.
pub async fn delete(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let membership = load(&mut transaction, id).await?;
    sqlx::query("delete from memberships where id = $1").bind(id).execute(&mut *transaction).await?;
    audit::record(&mut transaction, admin, "membership.delete", &membership).await?;
    Ok(transaction.commit().await?)
}

/// Moves every membership's instants to the midnights of `zone`.
pub(super) async fn follow_timezone(transaction: &mut PgConnection, zone: &TimeZone) -> Result<()> {
    let all: Vec<Membership> = sqlx::query_as(select_memberships!("")).fetch_all(&mut *transaction).await?;
    for membership in &all {
        overwrite(transaction, membership, zone).await?;
    }
    Ok(())
}

fn check_days(since: Date, until: Option<Date>) -> Result<()> {
    if let Some(day) = [since].into_iter().chain(until).find(|day| !YEARS.contains(&day.year())) {
        return Err(Error::Invalid(format!(
            "{day} is not in the years {} to {}",
            YEARS.start(),
            YEARS.end()
        )));
    }
    if until.is_some_and(|until| until <= since) {
        return Err(Error::invalid("`until` must be after `since`: it is the day after the last"));
    }
    Ok(())
}

async fn overwrite(transaction: &mut PgConnection, membership: &Membership, zone: &TimeZone) -> Result<()> {
    let update = "update memberships
                  set team_id = $2, since = $3, until = $4, starts_at = $5, ends_at = coalesce($6, 'infinity')
                  where id = $1 returning id";
    write(transaction, update, membership.id, membership, zone).await.map(drop)
}

/// Runs `statement` with `key`, the team, the two days and their midnights.
async fn write(
    transaction: &mut PgConnection,
    statement: &'static str,
    key: i32,
    membership: &Membership,
    zone: &TimeZone,
) -> Result<i32> {
    let midnight = |day: Date| {
        day.to_zoned(zone.clone()).map(|start| start.timestamp().to_sqlx()).context("no such day")
    };
    let written = sqlx::query_scalar(statement)
        .bind(key)
        .bind(membership.team_id)
        .bind(membership.since.to_sqlx())
        .bind(membership.until.map(ToSqlx::to_sqlx))
        .bind(midnight(membership.since)?)
        .bind(membership.until.map(midnight).transpose()?)
        .fetch_one(transaction);
    written.await.map_err(Error::from).map_err(|error| match error.broke("one_team_at_a_time") {
        true => Error::Conflict(format!(
            "{} has another membership on some of those days; shorten or delete that one first",
            membership.user
        )),
        false => error,
    })
}
