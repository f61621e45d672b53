//! Sends queued messages until their webhooks take them.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::PgConnection;
use uuid::Uuid;

use super::webhook::signature;
use crate::outbound;
use crate::server::{App, Result};

const ANSWER_TIME: Duration = Duration::from_secs(15);
/// How long a message is its sender's alone.
const LEASE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(3_600);
/// Each may hold a thread for [`ANSWER_TIME`].
const ADDRESSES_PER_TURN: i64 = 50;

// No `Debug`: it holds secrets.
#[derive(Clone, sqlx::FromRow)]
struct Delivery {
    id: i64,
    message_id: Uuid,
    body: String,
    attempts: i32,
    url: String,
    key: Vec<u8>,
    budget_id: Option<i32>,
    digest_id: Option<i32>,
}

struct Failure {
    /// Our own words, because the HTTP client's may quote the address.
    reason: String,
    retry_after: Duration,
}

/// Call it in the transaction that records why the message is sent.
pub(super) async fn queue(transaction: &mut PgConnection, webhook_id: i32, body: &str) -> Result<()> {
    let insert = "insert into deliveries (message_id, webhook_id, body) values ($1, $2, $3)";
    sqlx::query(insert).bind(Uuid::new_v4()).bind(webhook_id).bind(body).execute(transaction).await?;
    Ok(())
}

/// Starts a task for each address that has a message due, and waits for none of them.
pub(super) async fn start_due(app: &App) -> Result<()> {
    for delivery in claim(app, None).await? {
        let app = app.clone();
        tokio::spawn(async move {
            if let Err(error) = drain(&app, delivery).await {
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "a delivery was not recorded and will be repeated"
                );
            }
        });
    }
    Ok(())
}

/// Takes one due message for each address that is not being sent to. Those that have failed least go first.
async fn claim(app: &App, only_url: Option<&str>) -> Result<Vec<Delivery>> {
    let now = Timestamp::now();
    let due: Vec<i64> = sqlx::query_scalar(
        "select id from (
             select distinct on (w.url) d.id, d.attempts, d.sending_until
             from deliveries d join webhooks w on w.id = d.webhook_id
             where ($2::text is null or w.url = $2) and (d.next_attempt_at <= $1 or d.sending_until > $1)
             order by w.url, d.sending_until > $1 desc, d.attempts, d.id
         ) first_in_line
         where sending_until <= $1 order by attempts, id limit $3",
    )
    .bind(now.to_sqlx())
    .bind(only_url)
    .bind(ADDRESSES_PER_TURN)
    .fetch_all(&app.database.main)
    .await?;
    if due.is_empty() {
        return Ok(Vec::new());
    }
    let claiming = sqlx::query_as(
        "update deliveries d set sending_until = $3 from webhooks w
         where d.id = any($1) and w.id = d.webhook_id and d.sending_until <= $2 and d.next_attempt_at <= $2
         returning d.id, d.message_id, d.body, d.attempts, w.url, w.key, w.budget_id, w.digest_id",
    );
    let claiming = claiming.bind(due).bind(now.to_sqlx()).bind((now + LEASE).to_sqlx());
    let mut transaction = app.database.begin_shared().await?;
    let claimed = claiming.fetch_all(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(claimed)
}

/// Sends one address its messages in turn, up to the first failure.
async fn drain(app: &App, first: Delivery) -> Result<()> {
    let mut next = Some(first);
    while let Some(delivery) = next {
        let sent = delivery.clone();
        if let Err(failure) = tokio::task::spawn_blocking(move || post(&sent)).await.context("cannot send")? {
            return postpone(app, &delivery, failure).await;
        }
        let write = sqlx::query("delete from deliveries where id = $1").bind(delivery.id);
        app.database.write_shared(write).await?;
        next = claim(app, Some(&delivery.url)).await?.pop();
    }
    Ok(())
}

async fn postpone(app: &App, delivery: &Delivery, Failure { reason, retry_after }: Failure) -> Result<()> {
    tracing::warn!(
        delivery.budget_id,
        delivery.digest_id,
        reason,
        "a webhook failed and will be tried again"
    );
    // The count is read again because a change of the address resets it.
    let write = sqlx::query(
        "update deliveries
         set attempts = attempts + 1, last_failure = $2, sending_until = '-infinity',
             next_attempt_at = case when attempts = $4 then $3 else next_attempt_at end
         where id = $1",
    )
    .bind(delivery.id)
    .bind(reason)
    .bind((Timestamp::now() + pause(delivery.attempts, retry_after)).to_sqlx())
    .bind(delivery.attempts);
    app.database.write_shared(write).await?;
    Ok(())
}

fn pause(earlier_attempts: i32, asked: Duration) -> Duration {
    let doubled = FIRST_PAUSE.mul_f64(2_f64.powi(earlier_attempts.min(20)));
    doubled.max(asked).min(LONGEST_PAUSE).mul_f64(1.0 + fastrand::f64() / 10.0)
}

fn post(delivery: &Delivery) -> Result<(), Failure> {
    let failure = |reason: &str| Failure { reason: reason.into(), retry_after: Duration::ZERO };
    let url = delivery.url.parse().map_err(|_| failure("its address cannot be read"))?;
    let (id, now) = (format!("msg_{}", delivery.message_id.simple()), Timestamp::now().as_second());
    let request = outbound::client(&url, ANSWER_TIME).post(&delivery.url).config().max_redirects(0).build();
    let answer = request
        .content_type("application/json")
        .header("webhook-id", &id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", signature(&delivery.key, &id, now, &delivery.body))
        .send(&delivery.body)
        .map_err(|error| match error {
            ureq::Error::Timeout(_) => failure("it did not answer in time"),
            ureq::Error::HostNotFound => failure("its host was not found"),
            ureq::Error::Tls(_) | ureq::Error::Rustls(_) => {
                failure("its TLS certificate or handshake failed")
            }
            ureq::Error::Io(error) => failure(&format!("it cannot be reached ({})", error.kind())),
            _ => failure("it cannot be reached, or does not speak HTTP"),
        })?;
    let status = answer.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds = answer.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
    let advice = if status.is_redirection() { "; redirects are not followed" } else { "" };
    Err(Failure {
        reason: format!("it answered {}{advice}", status.as_u16()),
        retry_after: Duration::from_secs(seconds.unwrap_or_default()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_an_hour_and_respect_the_receivers_wish() {
        let seconds = |attempts, asked| pause(attempts, Duration::from_secs(asked)).as_secs();
        assert_eq!(seconds(0, 0), 3);
        assert!((48..53).contains(&seconds(4, 0)));
        assert!((100..=110).contains(&seconds(0, 100)));
        assert!((3_600..=3_960).contains(&seconds(i32::MAX, u64::MAX)));
    }
}
