//! Work that goes on beside serving. Its state is in Postgres, so any server may take it up.

use std::time::Duration;

use super::{App, Result, budgets, finance, ledger};

const INTERVAL: Duration = Duration::from_secs(3);

/// Never returns. Dropping it interrupts the jobs, which they allow for.
pub async fn run(app: &App) {
    tokio::join!(
        repeat(app, "rebuild days", || ledger::follow_timezone(app)),
        repeat(app, "restate", || finance::run_pending(app)),
        repeat(app, "notify", || budgets::run_pending(app)),
    );
}

async fn repeat<F: Future<Output = Result<()>>>(app: &App, job: &str, turn: impl Fn() -> F) {
    loop {
        let woken = app.work_waiting.notified();
        if let Err(error) = exclusively(app, job, &turn).await {
            tracing::warn!(job, cause = format!("{error:#}"), "a job failed and will be tried again");
        }
        let _ = tokio::time::timeout(INTERVAL, woken).await;
    }
}

/// Skips the turn when another server is taking it.
async fn exclusively<F: Future<Output = Result<()>>>(
    app: &App,
    job: &str,
    turn: impl Fn() -> F,
) -> Result<()> {
    let mut lock = app.database.main.begin().await?;
    let locking = sqlx::query_scalar("select pg_try_advisory_xact_lock(hashtext('tollbook'), hashtext($1))");
    if locking.bind(job).fetch_one(&mut *lock).await? {
        turn().await?;
    }
    Ok(lock.commit().await?)
}
