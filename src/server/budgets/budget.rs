//! Budgets as people set and read them.

use jiff::{Timestamp, Zoned};
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::cadence::Span;
use super::forecast::days_needed;
use super::spending::{Spending, Subject};
use super::webhook::{self, Owner, Signed, WebhookStatus};
use super::{BudgetPeriod, Outlook, alerts};
use crate::protocol::Money;
use crate::protocol::usage::BucketWidth;
use crate::server::database::Nullable;
use crate::server::org::{Admin, Caller, Reach, Scope, audit, teams, text, users};
use crate::server::{App, Error, Result};

const MAX_THRESHOLDS: usize = 20;
const MAX_PERCENT: i32 = 1_000;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Budget {
    pub id: i32,
    pub name: String,
    pub period: BudgetPeriod,
    pub limit_usd: Money,
    /// Percentages of the limit.
    pub alert_at: Vec<i32>,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub outlook: Outlook,
    /// Set for a lead who may see only part of the period: their figures start here.
    pub counted_from: Option<Timestamp>,
    /// The thresholds that have alerted in this period.
    pub alerted: Vec<i32>,
    /// Null if it has none, and for anyone but an admin.
    pub webhook: Option<WebhookStatus>,
}

impl Budget {
    /// The share of the limit that is spent, rounded down.
    pub fn percent(&self) -> i64 {
        alerts::percent(self.outlook.spent_usd, self.limit_usd)
    }
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBudget {
    #[schema(example = "All agents")]
    pub name: String,
    pub period: BudgetPeriod,
    pub limit_usd: Money,
    /// Percentages of the limit. Default: 80 and 100.
    #[schema(example = json!([50, 80, 100]))]
    pub alert_at: Option<Vec<i32>>,
    /// At most one of `team`, `user` and `project`. With none, the budget is the organisation's.
    #[schema(example = json!(null))]
    pub team: Option<String>,
    #[schema(example = json!(null))]
    pub user: Option<String>,
    #[schema(example = json!(null))]
    pub project: Option<String>,
    /// Where alerts go. It is never shown again. Without one, nothing is sent.
    #[schema(example = "https://hooks.example.com/services/T000/B000/XXXX")]
    pub webhook_url: Option<String>,
    /// `whsec_` and 24 to 64 bytes in base64. Default: a new one.
    #[schema(example = json!(null))]
    pub signing_secret: Option<String>,
}

/// What is left out stays as it is.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetChange {
    pub name: Option<String>,
    pub period: Option<BudgetPeriod>,
    pub limit_usd: Option<Money>,
    pub alert_at: Option<Vec<i32>>,
    /// An empty string removes the webhook. Messages still waiting go to a new one.
    pub webhook_url: Option<String>,
    pub signing_secret: Option<String>,
}

/// The budgets that the caller may see, by name: all of them for a viewer, else their own and, for a lead,
/// those of their present team and its people.
pub async fn list(app: &App, caller: &Caller) -> Result<Vec<Budget>> {
    load(app, caller, None).await
}

pub async fn get(app: &App, caller: &Caller, id: i32) -> Result<Budget> {
    load(app, caller, Some(id)).await?.pop().ok_or_else(|| missing(id))
}

async fn load(app: &App, caller: &Caller, id: Option<i32>) -> Result<Vec<Budget>> {
    #[derive(sqlx::FromRow)]
    struct Stored {
        id: i32,
        name: String,
        period: BudgetPeriod,
        limit_usd: Money,
        alert_at: Vec<i32>,
        #[sqlx(flatten)]
        subject: Subject,
        #[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]
        visible_from: Option<Timestamp>,
        alerted: Vec<i32>,
        webhook: Option<Json<WebhookStatus>>,
    }

    let (reach, now) = (caller.reach()?, now(caller)?);
    let stored: Vec<Stored> = sqlx::query_as(
        "select b.*, t.name as team, u.email as user, w.status as webhook,
                case when b.user_id is distinct from $2 then greatest(mine.starts_at, theirs.starts_at) end as visible_from,
                array(select threshold from budget_alerts a
                      where a.budget_id = b.id and a.period = b.period
                        and a.first_day = case b.period when '1w' then $6 else $7 end
                      order by threshold) as alerted
         from budgets b
         left join teams t on t.id = b.team_id
         left join users u on u.id = b.user_id
         left join webhook_statuses w on w.budget_id = b.id
         left join memberships mine on $4 and mine.user_id = $2 and mine.starts_at <= $5 and $5 < mine.ends_at
         left join memberships theirs on theirs.user_id = b.user_id and theirs.team_id = mine.team_id
                                     and theirs.starts_at <= $5 and $5 < theirs.ends_at
         where ($1::int is null or b.id = $1)
           and ($3 or b.user_id = $2 or b.team_id = mine.team_id or theirs.id is not null)
         order by lower(b.name), b.id",
    )
    .bind(id)
    .bind(caller.user_id)
    .bind(reach == Reach::Everyone)
    .bind(reach == Reach::Team)
    .bind(now.timestamp().to_sqlx())
    .bind(Span::around(&now, BudgetPeriod::Week).first_day().to_sqlx())
    .bind(Span::around(&now, BudgetPeriod::Month).first_day().to_sqlx())
    .fetch_all(&app.database.main)
    .await?;
    let subjects = stored.iter().map(|budget| &budget.subject).collect();
    let spending = Spending::load(app, caller, subjects, days_needed(&now), BucketWidth::Day, &now).await?;
    let budgets = stored.into_iter().map(|stored| {
        let Stored { id, name, period, limit_usd, alert_at, subject, visible_from, alerted, webhook } =
            stored;
        let outlook = Outlook::of(spending.of(&subject), &now, period);
        let counted_from = visible_from.filter(|from| *from > outlook.starting_at);
        let webhook = webhook.filter(|_| caller.may(Scope::Manage)).map(|status| status.0);
        Budget { id, name, period, limit_usd, alert_at, subject, outlook, counted_from, alerted, webhook }
    });
    Ok(budgets.collect())
}

pub async fn create(app: &App, admin: &Admin, new: NewBudget) -> Result<Signed<Budget>> {
    if [&new.team, &new.user, &new.project].into_iter().flatten().count() > 1 {
        return Err(Error::invalid("give at most one of `team`, `user` and `project`"));
    }
    let name = text::name("name", &new.name)?;
    let project = new.project.as_deref().map(|project| text::name("project", project)).transpose()?;
    let alert_at = checked_thresholds(new.alert_at.unwrap_or_else(|| vec![80, 100]))?;
    let mut transaction = app.database.begin_shared().await?;
    let team_id = match &new.team {
        Some(team) => Some(teams::load(&mut transaction, team).await?.id),
        None => None,
    };
    let user_id = match &new.user {
        Some(user) => Some(users::id_of(&mut *transaction, user).await?),
        None => None,
    };
    let id = sqlx::query_scalar(
        "insert into budgets (name, period, limit_usd, alert_at, team_id, user_id, project, watched_since)
         values ($1, $2, $3, $4, $5, $6, $7, $8) returning id",
    )
    .bind(&name)
    .bind(new.period)
    .bind(checked_limit(new.limit_usd)?)
    .bind(&alert_at)
    .bind(team_id)
    .bind(user_id)
    .bind(&project)
    .bind(Timestamp::now().to_sqlx())
    .fetch_one(&mut *transaction)
    .await?;
    let hooked =
        webhook::set(&mut transaction, Owner::Budget(id), new.webhook_url, new.signing_secret).await?;
    let detail = json!({
        "id": id, "name": name, "period": new.period, "limit_usd": new.limit_usd, "alert_at": alert_at,
        "team": new.team, "user": new.user.as_deref().map(users::normal_email).transpose()?,
        "project": project, "webhook": hooked.summary,
    });
    audit::record(&mut transaction, admin, "budget.create", detail).await?;
    transaction.commit().await?;
    app.wake_jobs();
    Ok(Signed { item: get(app, admin, id).await?, signing_secret: hooked.new_secret })
}

pub async fn change(app: &App, admin: &Admin, id: i32, change: BudgetChange) -> Result<Signed<Budget>> {
    let name = change.name.as_deref().map(|name| text::name("name", name)).transpose()?;
    let limit = change.limit_usd.map(checked_limit).transpose()?;
    let alert_at = change.alert_at.map(checked_thresholds).transpose()?;
    let before = get(app, admin, id).await?;
    let new_terms = change.period.is_some_and(|period| period != before.period)
        || limit.is_some_and(|limit| limit != before.limit_usd)
        || alert_at.as_ref().is_some_and(|alert_at| *alert_at != before.alert_at)
        || before.webhook.is_none();
    let mut transaction = app.database.begin_shared().await?;
    let changed = sqlx::query(
        "update budgets set name = coalesce($2, name), period = coalesce($3, period),
                            limit_usd = coalesce($4, limit_usd), alert_at = coalesce($5, alert_at),
                            watched_since = coalesce($6, watched_since)
         where id = $1",
    )
    .bind(id)
    .bind(&name)
    .bind(change.period)
    .bind(limit)
    .bind(&alert_at)
    .bind(new_terms.then(|| Timestamp::now().to_sqlx()))
    .execute(&mut *transaction)
    .await?;
    if changed.rows_affected() == 0 {
        return Err(missing(id));
    }
    if let Some(raised) = limit.filter(|limit| *limit > before.limit_usd) {
        // Thresholds that the new limit puts out of reach may alert again.
        sqlx::query("delete from budget_alerts where budget_id = $1 and first_day = $2 and threshold > $3")
            .bind(id)
            .bind(Span::around(&now(admin)?, before.period).first_day().to_sqlx())
            .bind(alerts::percent(before.outlook.spent_usd, raised))
            .execute(&mut *transaction)
            .await?;
    }
    let hooked =
        webhook::set(&mut transaction, Owner::Budget(id), change.webhook_url, change.signing_secret).await?;
    let detail = json!({
        "id": id, "name": name.unwrap_or(before.name), "period": change.period, "limit_usd": limit,
        "alert_at": alert_at, "webhook": hooked.summary,
    });
    audit::record(&mut transaction, admin, "budget.change", detail).await?;
    transaction.commit().await?;
    app.wake_jobs();
    Ok(Signed { item: get(app, admin, id).await?, signing_secret: hooked.new_secret })
}

/// Its undelivered alerts go with it.
pub async fn delete(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
    let deleted = sqlx::query_scalar("delete from budgets where id = $1 returning name").bind(id);
    let name: String = deleted.fetch_optional(&mut *transaction).await?.ok_or_else(|| missing(id))?;
    audit::record(&mut transaction, admin, "budget.delete", json!({ "id": id, "name": name })).await?;
    Ok(transaction.commit().await?)
}

pub(super) fn now(caller: &Caller) -> Result<Zoned> {
    Ok(Timestamp::now().to_zoned(caller.organisation.zone()?))
}

fn missing(id: i32) -> Error {
    Error::NotFound(format!("there is no budget {id}"))
}

fn checked_limit(limit: Money) -> Result<Money> {
    Some(limit)
        .filter(|limit| *limit > Money::ZERO)
        .ok_or_else(|| Error::invalid("`limit_usd` must be above zero"))
}

fn checked_thresholds(mut percentages: Vec<i32>) -> Result<Vec<i32>> {
    percentages.sort_unstable();
    percentages.dedup();
    if percentages.len() > MAX_THRESHOLDS
        || percentages.iter().any(|share| !(1..=MAX_PERCENT).contains(share))
    {
        return Err(Error::Invalid(format!(
            "`alert_at` takes up to {MAX_THRESHOLDS} percentages, each from 1 to {MAX_PERCENT}"
        )));
    }
    Ok(percentages)
}
