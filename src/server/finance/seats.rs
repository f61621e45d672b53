//! Subscriptions: a monthly fee that covers some of one person's requests.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff_sqlx::ToSqlx;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

use super::restatements::Extent;
use super::{Month, PriceChange, checks};
use crate::protocol::{Harness, Money};
use crate::server::org::{Admin, Caller, Reach, users};
use crate::server::pricing::terms::{Cover, days};
use crate::server::{App, Error, Result};

/// A subscription. It covers its holder's requests that match both `harness` and `provider`; name at least one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Seat {
    #[serde(default)]
    #[schema(read_only)]
    pub id: i32,
    #[schema(example = "dev@example.com")]
    pub user: String,
    #[schema(example = "Claude Max")]
    pub plan: String,
    /// Part of a month is charged by the day.
    pub usd_per_month: Money,
    pub harness: Option<Harness>,
    /// As in `/v1/usage`.
    #[schema(example = "anthropic")]
    pub provider: Option<String>,
    /// The first day, in the organisation's time zone.
    pub since: Date,
    /// The first day on which it is no longer held.
    pub until: Option<Date>,
}

impl Seat {
    fn is_held_on(&self, day: Date) -> bool {
        self.since <= day && self.until.is_none_or(|until| day < until)
    }

    /// Each day on which it is held, with that day's share of the fee. Shares are in whole cents
    /// where they can be, and a whole month's add up to the fee.
    pub fn daily_fees(&self, month: Month) -> impl Iterator<Item = (Date, Money)> {
        let (fee, length) = (self.usd_per_month, month.first_day().days_in_month());
        let due_after = move |day: i8| {
            let due = (fee.dollars() * Decimal::from(day) / Decimal::from(length)).round_dp(2);
            Money::from_dollars(due).filter(|due| day < length && *due < fee).unwrap_or(fee)
        };
        let held = month.days().filter(|day| self.is_held_on(*day));
        held.map(move |day| (day, due_after(day.day()) - due_after(day.day() - 1)))
    }

    pub(super) fn cover(&self, zone: &TimeZone) -> Cover {
        Cover {
            harness: self.harness,
            provider: self.provider.clone(),
            during: days(self.since, self.until, zone),
        }
    }

    fn check(&mut self) -> Result<()> {
        self.user = users::normal_email(&self.user)?;
        checks::name("plan", &mut self.plan)?;
        checks::optional_name("provider", &mut self.provider)?;
        checks::amount("usd_per_month", self.usd_per_month)?;
        if self.harness.is_none() && self.provider.is_none() {
            return Err(Error::invalid("say what the seat covers: a `harness`, a `provider` or both"));
        }
        checks::period(self.since, self.until)
    }

    fn extent(&self) -> Extent {
        Extent {
            provider: self.provider.clone(),
            since: Some(self.since),
            until: self.until,
            ..Extent::default()
        }
    }
}

/// Everyone's for those who may read everyone's usage, else the caller's own.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<Seat>> {
    let only_user = (caller.reach()? != Reach::Everyone).then_some(caller.user_id);
    load(&app.database.main, only_user, None).await
}

pub async fn create(app: &App, admin: &Admin, mut seat: Seat) -> Result<Seat> {
    seat.check()?;
    let mut change = PriceChange::begin(app, admin, "seat", "create").await?;
    let saved = store(&mut change, None, &seat).await?;
    change.commit(&saved).await?;
    Ok(saved)
}

pub async fn replace(app: &App, admin: &Admin, id: i32, mut seat: Seat) -> Result<Seat> {
    seat.check()?;
    let mut change = PriceChange::begin(app, admin, "seat", "update").await?;
    let before = touch(&mut change, id).await?;
    let after = store(&mut change, Some(id), &seat).await?;
    change.commit(json!({ "before": before, "after": after })).await?;
    Ok(after)
}

/// As if it had never been held. To end a seat, give it an `until`.
pub async fn delete(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let mut change = PriceChange::begin(app, admin, "seat", "delete").await?;
    let seat = touch(&mut change, id).await?;
    sqlx::query("delete from seats where id = $1").bind(id).execute(&mut *change.transaction).await?;
    change.commit(seat).await
}

/// Returns the seat as it is now, and has what it covers restated.
async fn touch(change: &mut PriceChange<'_>, id: i32) -> Result<Seat> {
    let seat = load(&mut *change.transaction, None, Some(id)).await?.pop();
    let seat = seat.ok_or_else(|| Error::NotFound(format!("there is no seat {id}")))?;
    let user_id = users::id_of(&mut *change.transaction, &seat.user).await?;
    change.restate(Some(user_id), seat.extent()).await?;
    Ok(seat)
}

async fn store(change: &mut PriceChange<'_>, id: Option<i32>, seat: &Seat) -> Result<Seat> {
    let user_id = users::id_of(&mut *change.transaction, &seat.user).await?;
    refuse_twin(&mut change.transaction, user_id, id, seat).await?;
    let storing = match id {
        None => sqlx::query_scalar(
            "insert into seats (user_id, plan, usd_per_month, harness, provider, since, until)
             values ($1, $2, $3, $4, $5, $6, $7) returning id",
        ),
        Some(id) => sqlx::query_scalar(
            "update seats set (user_id, plan, usd_per_month, harness, provider, since, until)
                            = ($2, $3, $4, $5, $6, $7, $8)
             where id = $1 returning id",
        )
        .bind(id),
    };
    let id = storing
        .bind(user_id)
        .bind(&seat.plan)
        .bind(seat.usd_per_month)
        .bind(seat.harness.map(<&str>::from))
        .bind(&seat.provider)
        .bind(seat.since.to_sqlx())
        .bind(seat.until.map(ToSqlx::to_sqlx))
        .fetch_one(&mut *change.transaction)
        .await?;
    touch(change, id).await
}

/// Two seats for the same requests at the same time would be charged twice.
async fn refuse_twin(
    transaction: &mut PgConnection,
    user_id: i32,
    own_id: Option<i32>,
    seat: &Seat,
) -> Result<()> {
    let cover = |seat: &Seat| (seat.harness, seat.provider.as_deref().map(str::to_ascii_lowercase));
    let is_twin = |other: &Seat| {
        cover(other) == cover(seat) && (other.is_held_on(seat.since) || seat.is_held_on(other.since))
    };
    match load(transaction, Some(user_id), None)
        .await?
        .into_iter()
        .find(|other| Some(other.id) != own_id && is_twin(other))
    {
        Some(twin) => Err(Error::Conflict(format!(
            "seat {} already covers these requests of {} on some of these days; give it an `until` first",
            twin.id, seat.user
        ))),
        None => Ok(()),
    }
}

async fn load(database: impl PgExecutor<'_>, user_id: Option<i32>, id: Option<i32>) -> Result<Vec<Seat>> {
    let rows: Vec<Json<Seat>> = sqlx::query_scalar(
        "select to_jsonb(seats) - 'user_id'
                || jsonb_build_object('user', email, 'usd_per_month', (usd_per_month * 1e-9)::text)
         from seats join users on users.id = user_id
         where user_id = coalesce($1, user_id) and seats.id = coalesce($2, seats.id)
         order by email, since, seats.id",
    )
    .bind(user_id)
    .bind(id)
    .fetch_all(database)
    .await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}
