//! Budgets and digests, and the webhooks that tell of them.

mod alerts;
mod budget;
mod cadence;
mod deliveries;
pub mod digests;
mod forecast;
mod message;
mod spending;
mod webhook;

pub use budget::{Budget, BudgetChange, NewBudget, change, create, delete, get, list};
pub use cadence::{BudgetPeriod, Cadence};
pub use forecast::{Outlook, forecast};
pub use webhook::{Signed, WebhookStatus};

use super::org::{Caller, Organisation};
use super::{App, Result};

/// One turn of background work. Only one server takes it at a time.
pub async fn run_pending(app: &App) -> Result<()> {
    let operator = Caller::operator(Organisation::load(&app.database.main).await?);
    // Each step is taken even if the one before it failed.
    let alerted = alerts::check_when_rested(app, &operator).await;
    let reported = digests::queue_due(app, &operator).await;
    deliveries::start_due(app).await.and(alerted).and(reported)
}
