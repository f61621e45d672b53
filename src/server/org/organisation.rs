//! The organisation's own settings.

use anyhow::Context;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, PgTransaction};
use utoipa::ToSchema;

use super::{Admin, audit, memberships, text};
use crate::server::{App, Error, Result, finance};

const MOST_REMOTES: usize = 1_000;

/// The organisation's settings as they were when read.
#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct Organisation {
    pub name: String,
    /// An IANA name. Days, months and memberships begin at its midnights.
    pub timezone: String,
    /// False while daily sums are being rebuilt in a new zone. Answers stay exact, and are slower.
    pub days_ready: bool,
    /// Projects that uploaders send, each a whole `host/owner/repo` or its leading segments. Empty: all.
    pub remotes: Vec<String>,
    #[serde(skip)]
    pub price_version: i64,
}

impl Organisation {
    pub async fn load(database: impl PgExecutor<'_>) -> Result<Self> {
        Ok(sqlx::query_as("select * from organisation").fetch_one(database).await?)
    }

    pub fn zone(&self) -> Result<TimeZone> {
        Ok(TimeZone::get(&self.timezone).context("this machine lacks the organisation's time zone")?)
    }

    pub fn today(&self) -> Result<Date> {
        Ok(self.zone()?.to_datetime(Timestamp::now()).date())
    }
}

/// A transaction in which people, teams and the zone change only by its own doing. Changes take turns,
/// so two of them cannot each leave the other as the last admin. Pushes and queries do not wait for it.
pub async fn begin_change(app: &App) -> Result<(PgTransaction<'static>, Organisation)> {
    let mut transaction = app.database.begin_shared().await?;
    let organisation = lock(&mut transaction).await?;
    Ok((transaction, organisation))
}

pub(super) async fn lock(transaction: &mut PgConnection) -> Result<Organisation> {
    Ok(sqlx::query_as("select * from organisation for update").fetch_one(transaction).await?)
}

/// Absent fields stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OrganisationChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// An IANA name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Replaces the whole list. Clone addresses are taken too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remotes: Option<Vec<String>>,
}

pub async fn change(app: &App, admin: &Admin, change: OrganisationChange) -> Result<Organisation> {
    let change = OrganisationChange {
        name: change.name.map(|name| text::name("name", &name)).transpose()?,
        timezone: change.timezone.as_deref().map(zone_name).transpose()?,
        remotes: change.remotes.as_deref().map(normal_remotes).transpose()?,
    };
    let (mut transaction, before) = begin_change(app).await?;
    let zone_moves = change.timezone.as_ref().is_some_and(|zone| *zone != before.timezone);
    let after: Organisation = sqlx::query_as(
        "update organisation
         set name = coalesce($1, name), timezone = coalesce($2, timezone), remotes = coalesce($3, remotes),
             days_ready = days_ready and not $4
         returning *",
    )
    .bind(&change.name)
    .bind(&change.timezone)
    .bind(&change.remotes)
    .bind(zone_moves)
    .fetch_one(&mut *transaction)
    .await?;
    if zone_moves {
        memberships::follow_timezone(&mut transaction, &after.zone()?).await?;
        finance::follow_timezone(&mut transaction).await?;
    }
    audit::record(&mut transaction, admin, "organisation.update", &change).await?;
    transaction.commit().await?;
    app.wake_jobs();
    Ok(after)
}

fn zone_name(typed: &str) -> Result<String> {
    let zone = TimeZone::get(typed.trim()).ok();
    // These two files stand for whatever zone each machine is set to.
    let name = zone
        .as_ref()
        .and_then(TimeZone::iana_name)
        .filter(|name| !["localtime", "posixrules"].contains(name));
    name.map(str::to_owned).ok_or_else(|| {
        Error::Invalid(format!(
            "`timezone`: `{}` is not an IANA name such as Europe/Berlin",
            typed.escape_debug()
        ))
    })
}

fn normal_remotes(typed: &[String]) -> Result<Vec<String>> {
    if typed.len() > MOST_REMOTES {
        return Err(Error::Invalid(format!(
            "`remotes` passes the limit of {MOST_REMOTES}; name owners instead"
        )));
    }
    let filled = typed.iter().map(|remote| remote.trim()).filter(|remote| !remote.is_empty());
    let mut remotes = filled.map(normal_remote).collect::<Result<Vec<_>>>()?;
    remotes.sort();
    remotes.dedup();
    Ok(remotes)
}

/// A remote that matched no project would silently stop every upload, so the usual spellings all work.
fn normal_remote(typed: &str) -> Result<String> {
    // The message leaves the text out, since a clone address may hold a password.
    let wrong = || Error::invalid("`remotes`: write each as a host, `host/owner` or `host/owner/repo`");
    let (is_url, rest) = typed.split_once("://").map_or((false, typed), |(_, rest)| (true, rest));
    let location = rest.rsplit('@').next().unwrap_or(rest);
    // In `git@host:owner/repo` a path follows the colon, and in a URL a port.
    let location = if is_url { location.into() } else { location.replacen(':', "/", 1) };
    let address = url::Url::parse(&format!("https://{location}")).map_err(|_| wrong())?;
    let path = address.path().trim_end_matches(['/', '*']).trim_end_matches(".git");
    let remote = format!("{}{path}", address.host_str().ok_or_else(wrong)?.to_lowercase());
    if typed.contains(char::is_whitespace) || remote.contains(['*', ',']) {
        return Err(wrong());
    }
    text::name("remotes", &remote)
}
