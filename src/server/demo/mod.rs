//! A generated organisation, for `serve --demo`.

mod generate;

pub use generate::Company;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::finance::{seats, terms};
use super::org::{Admin, Caller, memberships, organisation, teams, users};
use super::pricing::terms::Discount;
use super::{App, Result, budgets, ledger};
use crate::protocol::account::Role;

const DAYS_PER_BATCH: u32 = 25;

/// Fills an empty database through the same functions as real use.
pub async fn populate(app: &App, operator: &Admin) -> Result<()> {
    let company = Company {
        seed: 7,
        people: 24,
        teams: 5,
        projects: 12,
        branches: 20,
        days: 4 * DAYS_PER_BATCH,
        requests_per_day: 32.0,
        requests_per_session: 30,
        now: Timestamp::now(),
    };
    let user_ids = add_people(app, operator, &company).await?;
    add_terms(app, operator, &company).await?;
    // The last person has never pushed, so that coverage has something to say.
    for (person, user_id) in user_ids.into_iter().enumerate().take(company.people - 1) {
        let caller = Caller { user_id, email: company.email(person), ..Caller::clone(operator) };
        for start in (0..company.days).step_by(DAYS_PER_BATCH as usize) {
            let batch = company.batch(person, start..start + DAYS_PER_BATCH);
            ledger::ingest(app, &caller, serde_json::to_vec(&batch).map_err(anyhow::Error::from)?.into())
                .await?;
        }
    }
    sqlx::raw_sql("analyze").execute(&app.database.main).await?;
    Ok(())
}

async fn add_people(app: &App, operator: &Admin, company: &Company) -> Result<Vec<i32>> {
    organisation::change(app, operator, body(json!({ "name": "Acme" }))?).await?;
    let mut user_ids = Vec::new();
    for person in 0..company.people {
        let (user, team, leads) = (company.email(person), company.team(person), person < company.teams);
        if leads {
            let cost_centre = format!("CC-{}", 4100 + 100 * person);
            teams::create(app, operator, body(json!({ "name": team, "cost_centre": cost_centre }))?).await?;
        }
        let role = if leads { Role::Lead } else { Role::Member };
        user_ids.push(users::ensure(&mut *app.database.main.acquire().await?, operator, &user, role).await?);
        memberships::create(
            app,
            operator,
            body(json!({ "user": user, "team": team, "since": company.date(0) }))?,
        )
        .await?;
    }
    Ok(user_ids)
}

async fn add_terms(app: &App, operator: &Admin, company: &Company) -> Result<()> {
    let since = company.date(0);
    terms::create::<Discount>(
        app,
        operator,
        body(json!({ "provider": "openai", "percent": "15", "since": since }))?,
    )
    .await?;
    for (person, plan, harness, fee) in [
        (0, "Claude Max", "claude", "100"),
        (4, "Claude Pro", "claude", "20"),
        (7, "Claude Pro", "claude", "20"),
        (9, "ChatGPT Pro", "codex", "200"),
    ] {
        let seat = json!({ "user": company.email(person), "plan": plan, "harness": harness, "usd_per_month": fee, "since": since });
        seats::create(app, operator, body(seat)?).await?;
    }
    for budget in [
        json!({ "name": "All agents", "period": "1mo", "limit_usd": "1500" }),
        json!({ "name": "Platform team", "period": "1w", "limit_usd": "80", "team": company.team(0) }),
        json!({ "name": "Storefront", "period": "1w", "limit_usd": "25", "project": company.project(1) }),
    ] {
        budgets::create(app, operator, body(budget)?).await?;
    }
    Ok(())
}

/// As the API would read it.
fn body<T: DeserializeOwned>(json: Value) -> anyhow::Result<T> {
    Ok(serde_json::from_value(json)?)
}
