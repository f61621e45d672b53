//! Writes a digest's message, when it is due or asked for.

use std::time::{Duration, Instant};

use indicatif::HumanCount;
use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde_json::json;

use super::{DigestTerms, Stored, load, load_one};
use crate::protocol::usage::{Measures, UsageRow};
use crate::server::budgets::cadence::Span;
use crate::server::budgets::deliveries;
use crate::server::budgets::message::Message;
use crate::server::ledger::query::{self, Grouping};
use crate::server::org::{Admin, Caller, audit};
use crate::server::paging::Paging;
use crate::server::{App, Result};

/// Many digests fall due in the same hour. Those left wait for the next turn, so that alerts do not.
const TIME_PER_TURN: Duration = Duration::from_secs(2);

/// Queues the next report of each digest that is due. Periods missed while no server ran follow, one a turn.
pub async fn queue_due(app: &App, operator: &Caller) -> Result<()> {
    let (started, mut outcome) = (Instant::now(), Ok(()));
    let mut digests = load(&app.database.main, None).await?;
    // So that one which always fails slowly cannot use up every turn.
    fastrand::shuffle(&mut digests);
    for digest in digests.iter().take_while(|_| started.elapsed() < TIME_PER_TURN) {
        outcome = outcome.and(queue_if_due(app, operator, digest).await);
    }
    outcome
}

async fn queue_if_due(app: &App, operator: &Caller, digest: &Stored) -> Result<()> {
    let (span, due) = digest.next(operator)?;
    if Timestamp::now() < due {
        return Ok(());
    }
    let body = describe(app, operator, digest, &span).await?.body(app);
    let mut transaction = app.database.begin_shared().await?;
    let advanced = sqlx::query("update digests set first_day = $2 where id = $1 and first_day = $3")
        .bind(digest.id)
        .bind(span.end.date().to_sqlx())
        .bind(digest.first_day.to_sqlx())
        .execute(&mut *transaction)
        .await?;
    if advanced.rows_affected() > 0 {
        deliveries::queue(&mut transaction, digest.webhook_id, &body).await?;
    }
    Ok(transaction.commit().await?)
}

/// Sends the last period that has ended, and leaves the schedule as it is.
pub async fn send_now(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let digest = load_one(&app.database.main, id).await?;
    let span = digest.terms.under_way(admin)?.previous();
    let body = describe(app, admin, &digest, &span).await?.body(app);
    let mut transaction = app.database.begin_shared().await?;
    deliveries::queue(&mut transaction, digest.webhook_id, &body).await?;
    audit::record(&mut transaction, admin, "digest.send", json!({ "id": id, "name": digest.terms.name }))
        .await?;
    transaction.commit().await?;
    app.wake_jobs();
    Ok(())
}

async fn describe(app: &App, caller: &Caller, digest: &Stored, span: &Span) -> Result<Message> {
    let DigestTerms { name, every, filter, group_by, top, .. } = &digest.terms;
    let during = |span: &Span| filter.clone().between(span.start.timestamp(), span.end.timestamp());
    let grouping = Grouping::by(group_by.iter().copied()).dearest_first();
    let page = query::usage(app, caller, &during(span), &grouping, &Paging::first(*top as u32)).await?;
    let before = query::totals(app, caller, &during(&span.previous())).await?;
    let totals = &page.totals;

    let mut lines = vec![
        format!("{name}, {}", span.name()),
        format!("{}, against {} in the period before.", figures(totals), before.cost_usd.rounded()),
    ];
    let label = |row: &UsageRow| {
        let names = group_by.iter().map(|by| row.get(*by).map_or_else(|| format!("no {by}"), str::to_owned));
        Vec::from_iter(names).join(" / ")
    };
    if !group_by.is_empty() {
        lines.extend(page.data.iter().map(|row| format!("• {}: {}", label(row), figures(&row.measures))));
    }
    if page.has_more {
        let listed = page.data.iter().map(|row| row.measures.cost_usd).sum();
        lines.push(format!("• the rest: {}", (totals.cost_usd - listed).rounded()));
    }
    lines.extend(Message::unpriced(totals));
    let data = json!({
        "digest_id": digest.id, "name": name, "every": every, "filter": filter,
        "starting_at": span.start.timestamp(), "ending_at": span.end.timestamp(),
        "rows": page.data, "totals": totals, "previous_totals": before,
    });
    Ok(Message { kind: "digest.sent", lines, data })
}

fn figures(usage: &Measures) -> String {
    let all_unpriced = usage.requests > 0 && usage.unpriced_requests == usage.requests;
    let cost = if all_unpriced { "no price".into() } else { usage.cost_usd.rounded() };
    let noun = if usage.requests == 1 { "request" } else { "requests" };
    format!("{cost} for {} {noun}", HumanCount(usage.requests.unsigned_abs()))
}
