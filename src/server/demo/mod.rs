//! A generated organisation, for `serve --demo`.

mod generate;

pub use generate::Company;
use jiff::Timestamp;

use super::org::{Admin, Caller, users};
use super::{App, Result, ledger};
use crate::protocol::account::Role;

/// Fills an empty database through the same functions as real use.
pub async fn populate(app: &App, operator: &Admin) -> Result<()> {
    let company = Company {
        seed: 7,
        people: 30,
        teams: 5,
        projects: 12,
        branches: 20,
        days: 100,
        requests_per_day: 45.0,
        requests_per_session: 45,
        now: Timestamp::now(),
    };
    for person in 0..company.people {
        let email = company.email(person);
        let user_id =
            users::ensure(&mut *app.database.main.acquire().await?, operator, &email, Role::Member).await?;
        sqlx::query("insert into teams (name) values ($1) on conflict do nothing")
            .bind(company.team(person))
            .execute(&app.database.main)
            .await?;
        sqlx::query("insert into memberships (user_id, team_id, since, starts_at) select $1, id, '2020-01-01', '2020-01-01Z' from teams where name = $2").bind(user_id).bind(company.team(person)).execute(&app.database.main).await?;
        let caller = Caller { user_id, email, ..Caller::clone(operator) };
        for start in (0..company.days).step_by(25) {
            let batch =
                serde_json::to_vec(&company.batch(person, start..start + 25)).map_err(anyhow::Error::from)?;
            ledger::ingest(app, &caller, &batch).await?;
        }
    }
    Ok(())
}
