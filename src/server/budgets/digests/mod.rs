//! Digests: reports of a day, week or month that has ended, sent to a webhook.

mod report;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff_sqlx::ToSqlx;
pub(super) use report::queue_due;
pub use report::send_now;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

use super::cadence::Span;
use super::webhook::{self, Owner};
use super::{Cadence, Signed, WebhookStatus};
use crate::protocol::usage::Dimension;
use crate::server::ledger::query::{Filter, Grouping};
use crate::server::org::{Admin, Caller, audit, teams, text, users};
use crate::server::{App, Error, Result};

const MAX_TOP: i16 = 25;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Digest {
    pub id: i32,
    #[serde(flatten)]
    pub terms: DigestTerms,
    /// When the next one is sent.
    pub next_at: Timestamp,
    pub webhook: WebhookStatus,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct DigestTerms {
    pub name: String,
    pub every: Cadence,
    pub hour: i16,
    #[sqlx(json)]
    pub filter: Filter,
    #[sqlx(json)]
    pub group_by: Vec<Dimension>,
    pub top: i16,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDigest {
    #[schema(example = "Weekly spend")]
    pub name: String,
    pub every: Cadence,
    /// The hour, from 0 to 23, at which it is sent on the day after its period. Default: 9.
    #[schema(example = 9)]
    pub hour: Option<i16>,
    /// The filters of `/v1/usage`, without its dates.
    #[schema(example = json!({ "harness": ["opencode"] }))]
    pub filter: Option<Filter>,
    /// Default: `model`.
    pub group_by: Option<Vec<Dimension>>,
    /// How many of the dearest groups it lists, up to 25. Default: 10.
    #[schema(example = 10)]
    pub top: Option<i16>,
    /// Where it goes. It is never shown again.
    #[schema(example = "https://hooks.example.com/services/T000/B000/XXXX")]
    pub webhook_url: String,
    /// `whsec_` and 24 to 64 bytes in base64. Default: a new one.
    #[schema(example = json!(null))]
    pub signing_secret: Option<String>,
}

/// What is left out stays as it is.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DigestChange {
    pub name: Option<String>,
    pub every: Option<Cadence>,
    pub hour: Option<i16>,
    /// Replaces the whole filter.
    pub filter: Option<Filter>,
    pub group_by: Option<Vec<Dimension>>,
    pub top: Option<i16>,
    pub webhook_url: Option<String>,
    pub signing_secret: Option<String>,
}

#[derive(sqlx::FromRow)]
struct Stored {
    id: i32,
    #[sqlx(flatten)]
    terms: DigestTerms,
    team_ids: Vec<i32>,
    user_ids: Vec<i32>,
    #[sqlx(try_from = "jiff_sqlx::Date")]
    first_day: Date,
    webhook_id: i32,
    #[sqlx(json)]
    status: WebhookStatus,
}

impl Stored {
    /// The period that it reports next, and when.
    fn next(&self, caller: &Caller) -> Result<(Span, Timestamp)> {
        let zone = self.terms.filter.zone(&caller.organisation)?;
        let at = |day: Date, hour| day.at(hour, 0, 0, 0).to_zoned(zone.clone()).map_err(anyhow::Error::from);
        let span = Span::around(&at(self.first_day, 12)?, self.terms.every);
        let due = at(span.end.date(), self.terms.hour as i8)?.timestamp();
        Ok((span, due))
    }

    fn shown(self, caller: &Caller) -> Result<Digest> {
        Ok(Digest { id: self.id, next_at: self.next(caller)?.1, terms: self.terms, webhook: self.status })
    }
}

impl DigestTerms {
    fn checked(self) -> Result<Self> {
        if !(0..24).contains(&self.hour) {
            return Err(Error::invalid("`hour` must be from 0 to 23"));
        }
        if !(1..=MAX_TOP).contains(&self.top) {
            return Err(Error::Invalid(format!("`top` must be from 1 to {MAX_TOP}")));
        }
        if self.filter.starting_at.is_some() || self.filter.ending_at.is_some() {
            return Err(Error::invalid("a digest's `filter` takes no dates: `every` sets its period"));
        }
        let name = text::name("name", &self.name)?;
        Ok(Self { name, group_by: Grouping::by(self.group_by).dimensions(), ..self })
    }

    fn under_way(&self, caller: &Caller) -> Result<Span> {
        Ok(Span::around(&Timestamp::now().to_zoned(self.filter.zone(&caller.organisation)?), self.every))
    }

    fn stored_filter(&self) -> Json<Filter> {
        Json(Filter { team: Vec::new(), user: Vec::new(), ..self.filter.clone() })
    }
}

pub async fn list(app: &App, admin: &Admin) -> Result<Vec<Digest>> {
    load(&app.database.main, None).await?.into_iter().map(|stored| stored.shown(admin)).collect()
}

pub async fn get(app: &App, admin: &Admin, id: i32) -> Result<Digest> {
    load_one(&app.database.main, id).await?.shown(admin)
}

async fn load(database: impl PgExecutor<'_>, id: Option<i32>) -> Result<Vec<Stored>> {
    // A deleted team keeps a name that matches nothing, or the filter would widen to everyone.
    let digests = sqlx::query_as(
        "select d.id, d.name, d.every, d.hour, d.group_by, d.top, d.team_ids, d.user_ids, d.first_day,
                w.id as webhook_id, s.status,
                d.filter || jsonb_build_object(
                    'team', array(select case chosen when 0 then '' else coalesce(t.name, '(deleted team)') end
                                  from unnest(d.team_ids) chosen left join teams t on t.id = chosen),
                    'user', array(select coalesce(u.email, '(deleted user)')
                                  from unnest(d.user_ids) chosen left join users u on u.id = chosen)
                ) as filter
         from digests d
         join webhooks w on w.digest_id = d.id
         join webhook_statuses s on s.digest_id = d.id
         where $1::int is null or d.id = $1
         order by lower(d.name), d.id",
    );
    Ok(digests.bind(id).fetch_all(database).await?)
}

async fn load_one(database: impl PgExecutor<'_>, id: i32) -> Result<Stored> {
    load(database, Some(id)).await?.pop().ok_or_else(|| missing(id))
}

/// The first one reports the period now under way.
pub async fn create(app: &App, admin: &Admin, new: NewDigest) -> Result<Signed<Digest>> {
    let terms = DigestTerms {
        name: new.name,
        every: new.every,
        hour: new.hour.unwrap_or(9),
        filter: new.filter.unwrap_or_default(),
        group_by: new.group_by.unwrap_or_else(|| vec![Dimension::Model]),
        top: new.top.unwrap_or(10),
    }
    .checked()?;
    let mut transaction = app.database.begin_shared().await?;
    let chosen = chosen_ids(&mut transaction, &terms.filter).await?;
    let id = store(&mut transaction, None, &terms, chosen, terms.under_way(admin)?.first_day()).await?;
    let hooked =
        webhook::set(&mut transaction, Owner::Digest(id), Some(new.webhook_url), new.signing_secret).await?;
    let detail = json!({ "id": id, "digest": terms, "webhook": hooked.summary });
    audit::record(&mut transaction, admin, "digest.create", detail).await?;
    transaction.commit().await?;
    Ok(Signed { item: get(app, admin, id).await?, signing_secret: hooked.new_secret })
}

pub async fn change(app: &App, admin: &Admin, id: i32, change: DigestChange) -> Result<Digest> {
    let mut transaction = app.database.begin_shared().await?;
    sqlx::query("select from digests where id = $1 for update").bind(id).execute(&mut *transaction).await?;
    let before = load_one(&mut *transaction, id).await?;
    let chosen = match &change.filter {
        Some(filter) => chosen_ids(&mut transaction, filter).await?,
        None => (before.team_ids, before.user_ids),
    };
    let terms = DigestTerms {
        name: change.name.unwrap_or(before.terms.name),
        every: change.every.unwrap_or(before.terms.every),
        hour: change.hour.unwrap_or(before.terms.hour),
        filter: change.filter.unwrap_or(before.terms.filter),
        group_by: change.group_by.unwrap_or(before.terms.group_by),
        top: change.top.unwrap_or(before.terms.top),
    }
    .checked()?;
    let under_way = terms.under_way(admin)?.first_day();
    let first_day = if terms.every == before.terms.every { before.first_day } else { under_way };
    store(&mut transaction, Some(id), &terms, chosen, first_day).await?;
    let hooked =
        webhook::set(&mut transaction, Owner::Digest(id), change.webhook_url, change.signing_secret).await?;
    let detail = json!({ "id": id, "digest": terms, "webhook": hooked.summary });
    audit::record(&mut transaction, admin, "digest.change", detail).await?;
    transaction.commit().await?;
    app.wake_jobs();
    get(app, admin, id).await
}

/// Adds a digest, or overwrites the one with `id`.
async fn store(
    transaction: &mut PgConnection,
    id: Option<i32>,
    terms: &DigestTerms,
    (team_ids, user_ids): (Vec<i32>, Vec<i32>),
    first_day: Date,
) -> Result<i32> {
    let storing = match id {
        None => sqlx::query_scalar(
            "insert into digests (name, every, hour, filter, team_ids, user_ids, group_by, top, first_day)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9) returning id",
        ),
        Some(id) => sqlx::query_scalar(
            "update digests set name = $2, every = $3, hour = $4, filter = $5, team_ids = $6, user_ids = $7,
                                group_by = $8, top = $9, first_day = $10
             where id = $1 returning id",
        )
        .bind(id),
    };
    Ok(storing
        .bind(&terms.name)
        .bind(terms.every)
        .bind(terms.hour)
        .bind(terms.stored_filter())
        .bind(team_ids)
        .bind(user_ids)
        .bind(Json(&terms.group_by))
        .bind(terms.top)
        .bind(first_day.to_sqlx())
        .fetch_one(transaction)
        .await?)
}

/// Its undelivered messages go with it.
pub async fn delete(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
    let deleted = sqlx::query_scalar("delete from digests where id = $1 returning name").bind(id);
    let name: String = deleted.fetch_optional(&mut *transaction).await?.ok_or_else(|| missing(id))?;
    audit::record(&mut transaction, admin, "digest.delete", json!({ "id": id, "name": name })).await?;
    Ok(transaction.commit().await?)
}

/// The filter's teams and users.
async fn chosen_ids(connection: &mut PgConnection, filter: &Filter) -> Result<(Vec<i32>, Vec<i32>)> {
    let (mut team_ids, mut user_ids) = (Vec::new(), Vec::new());
    for team in &filter.team {
        team_ids.push(if team.is_empty() { 0 } else { teams::load(connection, team).await?.id });
    }
    for user in &filter.user {
        user_ids.push(users::id_of(&mut *connection, user).await?);
    }
    Ok((team_ids, user_ids))
}

fn missing(id: i32) -> Error {
    Error::NotFound(format!("there is no digest {id}"))
}
