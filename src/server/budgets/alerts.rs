//! Finds the thresholds that spend has reached, and queues one message for each.

use std::collections::HashSet;
use std::time::Duration;

use jiff::{Timestamp, ToSpan, Zoned};
use jiff_sqlx::ToSqlx;
use serde_json::json;

use super::cadence::{Cadence, Span};
use super::message::Message;
use super::spending::{Spending, Subject};
use super::{BudgetPeriod, budget, deliveries};
use crate::protocol::Money;
use crate::protocol::usage::Measures;
use crate::server::org::Caller;
use crate::server::{App, Result};

/// A period still alerts for this long after its end, since laptops push late.
const LATE_DAYS: i32 = 35;
/// Many budgets take longer to check, so they are checked less often.
const REST_PER_BUDGET: Duration = Duration::from_millis(20);
/// Turns are further apart than this anyway.
const SHORTEST_REST: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(sqlx::FromRow)]
struct Watched {
    id: i32,
    name: String,
    period: BudgetPeriod,
    limit_usd: Money,
    alert_at: Vec<i32>,
    #[sqlx(flatten)]
    subject: Subject,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    watched_since: Timestamp,
    webhook_id: i32,
}

/// Rounded down, so a threshold is reached exactly when this is not below it.
pub(super) fn percent(spent: Money, limit: Money) -> i64 {
    (i128::from(spent.nanos()) * 100 / i128::from(limit.nanos())).try_into().unwrap_or(i64::MAX)
}

pub(super) async fn check_when_rested(app: &App, operator: &Caller) -> Result<()> {
    let now = budget::now(operator)?;
    let watched: Vec<Watched> = sqlx::query_as(
        "select b.*, t.name as team, u.email as user, w.id as webhook_id
         from budgets b
         join webhooks w on w.budget_id = b.id
         left join teams t on t.id = b.team_id
         left join users u on u.id = b.user_id
         where (select rest_until from budget_pace) <= $1
         order by b.id",
    )
    .bind(now.timestamp().to_sqlx())
    .fetch_all(&app.database.main)
    .await?;
    for period in [BudgetPeriod::Week, BudgetPeriod::Month] {
        let budgets = Vec::from_iter(watched.iter().filter(|budget| budget.period == period));
        check(app, operator, &budgets, period, &now).await?;
    }
    let rest = (REST_PER_BUDGET * watched.len() as u32).min(LONGEST_REST);
    if rest > SHORTEST_REST {
        let resting = sqlx::query("update budget_pace set rest_until = $1");
        app.database.write_shared(resting.bind((Timestamp::now() + rest).to_sqlx())).await?;
    }
    Ok(())
}

async fn check(
    app: &App,
    operator: &Caller,
    budgets: &[&Watched],
    period: BudgetPeriod,
    now: &Zoned,
) -> Result<()> {
    let Some(since) = budgets.iter().map(|budget| budget.watched_since).min() else {
        return Ok(());
    };
    let since = since.clamp((now - LATE_DAYS.days()).timestamp(), now.timestamp());
    let earlier = std::iter::successors(Some(Span::around(now, period)), |span| Some(span.previous()));
    let mut spans = Vec::from_iter(earlier.take_while(|span| span.end.timestamp() > since));
    spans.reverse();
    let (first, last) = (&spans[0], &spans[spans.len() - 1]);

    let subjects = budgets.iter().map(|budget| &budget.subject).collect();
    let bounds = (first.start.timestamp(), last.end.timestamp());
    let spending =
        Spending::load(app, operator, subjects, bounds, Cadence::from(period).width(), now).await?;

    let alerted: Vec<(i32, jiff_sqlx::Date, i32)> = sqlx::query_as(
        "select budget_id, first_day, threshold from budget_alerts where period = $1 and first_day >= $2",
    )
    .bind(period)
    .bind(first.first_day().to_sqlx())
    .fetch_all(&app.database.main)
    .await?;
    let alerted: HashSet<_> =
        alerted.into_iter().map(|(id, day, threshold)| (id, day.to_jiff(), threshold)).collect();
    for budget in budgets {
        let series = spending.of(&budget.subject);
        for span in spans.iter().filter(|span| span.end.timestamp() > budget.watched_since) {
            let Some(spent) = series.get(&span.first_day()) else { continue };
            let reached = percent(spent.cost_usd, budget.limit_usd);
            for &threshold in budget.alert_at.iter().filter(|threshold| i64::from(**threshold) <= reached) {
                if !alerted.contains(&(budget.id, span.first_day(), threshold)) {
                    raise(app, budget, span, threshold, spent).await?;
                }
            }
        }
    }
    Ok(())
}

async fn raise(app: &App, budget: &Watched, span: &Span, threshold: i32, spent: &Measures) -> Result<()> {
    let mut transaction = app.database.begin_shared().await?;
    // Inserts nothing if the budget was deleted or given new terms while its usage was being read.
    let raised = sqlx::query(
        "insert into budget_alerts (budget_id, first_day, period, threshold)
         select id, $2, period, $3 from budgets where id = $1 and watched_since = $4
         on conflict do nothing",
    )
    .bind(budget.id)
    .bind(span.first_day().to_sqlx())
    .bind(threshold)
    .bind(budget.watched_since.to_sqlx())
    .execute(&mut *transaction)
    .await?;
    if raised.rows_affected() > 0 {
        let message = describe(budget, span, threshold, spent);
        deliveries::queue(&mut transaction, budget.webhook_id, &message.body(app)).await?;
    }
    Ok(transaction.commit().await?)
}

fn describe(budget: &Watched, span: &Span, threshold: i32, spent: &Measures) -> Message {
    let Watched { id, name, period, limit_usd, subject, .. } = budget;
    let mut lines = vec![
        format!("Budget “{name}” has reached {threshold}% for {}.", span.name()),
        format!("Spent by {}: {} of {}.", subject.name(), spent.cost_usd.rounded(), limit_usd.rounded()),
    ];
    lines.extend(Message::unpriced(spent));
    let data = json!({
        "budget_id": id, "name": name, "period": period,
        "team": subject.team, "user": subject.user, "project": subject.project,
        "starting_at": span.start.timestamp(), "ending_at": span.end.timestamp(),
        "threshold": threshold, "limit_usd": limit_usd,
        "spent_usd": spent.cost_usd, "unpriced_requests": spent.unpriced_requests,
    });
    Message { kind: "budget.threshold_reached", lines, data }
}
