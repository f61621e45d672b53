//! How complete the ledger is: who sends, who has stopped, and what could not be read or priced.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::users::{self, User, UserKind};
use super::{Admin, Caller, audit, teams};
use crate::server::ledger::query::{self, Filter};
use crate::server::{App, Error, Result};

const USUAL_SILENT_DAYS: u16 = 7;

/// Whom to look at, within the caller's reach. Deactivated users are never among them.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Audience {
    /// An email address.
    pub user: Vec<String>,
    /// The team they are in today. An empty value matches those in none.
    pub team: Vec<String>,
    /// Days without a push after which a device is silent. Default: 7.
    pub silent_days: Option<u16>,
}

impl Audience {
    /// The people that a filter of usage is about.
    pub fn of(filter: &Filter) -> Self {
        Self { user: filter.user.clone(), team: filter.team.clone(), silent_days: None }
    }

    fn includes(&self, user: &User) -> bool {
        let team = user.team.as_deref().unwrap_or_default();
        user.deactivated_at.is_none()
            && (self.user.is_empty()
                || self.user.iter().any(|email| email.trim().to_lowercase() == user.email))
            && (self.team.is_empty() || self.team.iter().any(|name| teams::is_same(name, team)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PushStatus {
    NeverPushed,
    Silent,
    Active,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct DeviceCoverage {
    pub id: Uuid,
    pub user: String,
    /// The uploader's version.
    pub version: Option<String>,
    pub os: Option<String>,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub first_seen_at: Timestamp,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub last_seen_at: Timestamp,
    /// A person's device that has stopped pushing. A service's never is: its machines come and go.
    #[sqlx(skip)]
    pub silent: bool,
    /// Sessions that it could not read, as of its last push. `tollbook status` there says why.
    pub skipped_sessions: i64,
    /// Rows that the server refused, and that it still holds.
    pub rejected_rows: i64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct UserCoverage {
    pub user: String,
    pub name: Option<String>,
    pub kind: UserKind,
    pub team: Option<String>,
    pub status: PushStatus,
    pub last_seen_at: Option<Timestamp>,
    pub devices: usize,
    pub silent_devices: usize,
    pub skipped_sessions: i64,
    pub rejected_rows: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct CoverageSummary {
    /// Active people. Service accounts are not counted here or in the next two.
    pub people: usize,
    pub never_pushed: usize,
    /// People all of whose devices are silent.
    pub silent_people: usize,
    pub devices: usize,
    pub silent_devices: usize,
    pub skipped_sessions: i64,
    pub rejected_rows: i64,
    /// In the period.
    pub requests: i64,
    pub unpriced_requests: i64,
    /// `unpriced_requests` over `requests`, from 0 to 1.
    pub unpriced_share: f64,
}

/// The audience, and their devices with the longest silent first.
async fn survey(app: &App, caller: &Caller, audience: &Audience) -> Result<(Vec<User>, Vec<DeviceCoverage>)> {
    let mut users = users::list(app, caller).await?;
    users.retain(|user| audience.includes(user));
    let mut devices: Vec<DeviceCoverage> = sqlx::query_as(
        "select d.*, u.email as user from devices d join users u on u.id = d.user_id
         where d.user_id = any($1) order by d.last_seen_at, d.user_id, d.id",
    )
    .bind(Vec::from_iter(users.iter().map(|user| user.id)))
    .fetch_all(&app.database.queries)
    .await?;
    let days = audience.silent_days.unwrap_or(USUAL_SILENT_DAYS);
    let silent_before = Timestamp::now() - SignedDuration::from_hours(24 * i64::from(days));
    let kinds: HashMap<_, _> = users.iter().map(|user| (&user.email, user.kind)).collect();
    for device in &mut devices {
        device.silent =
            device.last_seen_at < silent_before && kinds.get(&device.user) == Some(&UserKind::Person);
    }
    Ok((users, devices))
}

/// The longest silent first.
pub async fn devices(app: &App, caller: &Caller, audience: &Audience) -> Result<Vec<DeviceCoverage>> {
    Ok(survey(app, caller, audience).await?.1)
}

/// Those who never pushed first, then the silent.
pub async fn people(app: &App, caller: &Caller, audience: &Audience) -> Result<Vec<UserCoverage>> {
    let (users, devices) = survey(app, caller, audience).await?;
    let mut by_user: HashMap<&str, Vec<_>> = HashMap::default();
    devices.iter().for_each(|device| by_user.entry(&device.user).or_default().push(device));
    let cover = |user: User| {
        let devices = by_user.get(user.email.as_str()).map_or(&[][..], Vec::as_slice);
        let silent_devices = devices.iter().filter(|device| device.silent).count();
        UserCoverage {
            status: match devices.len() {
                0 => PushStatus::NeverPushed,
                all if all == silent_devices => PushStatus::Silent,
                _ => PushStatus::Active,
            },
            last_seen_at: devices.iter().map(|device| device.last_seen_at).max(),
            devices: devices.len(),
            silent_devices,
            skipped_sessions: devices.iter().map(|device| device.skipped_sessions).sum(),
            rejected_rows: devices.iter().map(|device| device.rejected_rows).sum(),
            user: user.email,
            name: user.name,
            kind: user.kind,
            team: user.team,
        }
    };
    let mut people = Vec::from_iter(users.into_iter().map(cover));
    people.sort_by_key(|person| person.status);
    Ok(people)
}

/// The audience's devices as they are now, and the unpriced share of the usage that `filter` selects.
/// It reads the rollups and a row per device, never the ledger.
pub async fn summary(
    app: &App,
    caller: &Caller,
    audience: &Audience,
    filter: &Filter,
) -> Result<CoverageSummary> {
    let totals = query::totals(app, caller, filter).await?;
    let mut summary = CoverageSummary {
        requests: totals.requests,
        unpriced_requests: totals.unpriced_requests,
        unpriced_share: totals.unpriced_requests as f64 / totals.requests.max(1) as f64,
        ..CoverageSummary::default()
    };
    for user in people(app, caller, audience).await? {
        if user.kind == UserKind::Person {
            summary.people += 1;
            summary.never_pushed += usize::from(user.status == PushStatus::NeverPushed);
            summary.silent_people += usize::from(user.status == PushStatus::Silent);
        }
        summary.devices += user.devices;
        summary.silent_devices += user.silent_devices;
        summary.skipped_sessions += user.skipped_sessions;
        summary.rejected_rows += user.rejected_rows;
    }
    Ok(summary)
}

/// Takes a retired machine off the lists. Its usage stays, and it is listed again if it pushes again.
pub async fn forget_device(app: &App, admin: &Admin, email: &str, id: Uuid) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
    let user = users::load(&mut transaction, email).await?;
    let delete = sqlx::query("delete from devices where user_id = $1 and id = $2").bind(user.id).bind(id);
    if delete.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(Error::NotFound(format!("{} has no device {id}", user.email)));
    }
    audit::record(&mut transaction, admin, "device.forget", json!({ "user": user.email, "device": id }))
        .await?;
    Ok(transaction.commit().await?)
}
