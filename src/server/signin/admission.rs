//! Whether a person whom the provider vouches for may come in, and as which user.

use axum_extra::extract::cookie::Cookie;
use sqlx::PgConnection;

use super::oidc::Person;
use super::problems::Problem;
use super::{SignInSettings, sessions};
use crate::protocol::limits::fit_name;
use crate::server::App;
use crate::server::org::users::{self, NewUser, User, UserChange, UserKind};
use crate::server::org::{Caller, memberships, organisation};

/// Returns the cookie of their session.
pub async fn admit(app: &App, person: Person) -> Result<Cookie<'static>, Problem> {
    let settings = &app.settings.sign_in;
    let email = vouched_email(settings, &person)?;
    let name = person.name.as_deref().map(fit_name);
    let groups = person.groups.unwrap_or_default();
    let team = settings
        .oidc_teams
        .iter()
        .find(|mapped| groups.contains(&mapped.group))
        .map(|mapped| mapped.team.as_str());
    let is_up_to_date = |user: &User| {
        let is_in = |team: &str| user.team.as_ref().is_some_and(|held| held.eq_ignore_ascii_case(team));
        (user.name.is_some() || name.is_none()) && team.is_none_or(is_in)
    };
    let known = find_admitted(settings, &mut *app.database.main.acquire().await?, &email).await?;
    // Most sign-ins change nothing, and need not wait behind an admin's changes.
    let user = match known.filter(is_up_to_date) {
        Some(user) => user,
        None => enrol(app, email, name, team).await?,
    };
    let mut transaction = app.database.begin_shared().await?;
    let cookie = sessions::start(app, &mut transaction, user.id).await?;
    transaction.commit().await?;
    Ok(cookie)
}

/// The user with that address, or `None` for someone who may become one.
async fn find_admitted(
    settings: &SignInSettings,
    connection: &mut PgConnection,
    email: &str,
) -> Result<Option<User>, Problem> {
    match users::find(connection, email).await? {
        // A public provider vouches for the whole world, so only a named domain makes users.
        None if settings.oidc_domains.is_empty() => Err(Problem::UnknownUser),
        Some(user) if user.deactivated_at.is_some() => Err(Problem::Deactivated),
        Some(user) if user.kind == UserKind::Service => Err(Problem::ServiceAccount),
        user => Ok(user),
    }
}

/// Makes the user, fills in a missing name and moves them to `team`.
async fn enrol(app: &App, email: String, name: Option<String>, team: Option<&str>) -> Result<User, Problem> {
    let (mut transaction, organisation) = organisation::begin_change(app).await?;
    let server = Caller::operator(organisation);
    let user = match find_admitted(&app.settings.sign_in, &mut transaction, &email).await? {
        None => {
            users::insert(&mut transaction, &server, NewUser { email, name, ..NewUser::default() }).await?
        }
        Some(user) => {
            let change = UserChange { name: user.name.clone().or(name), ..UserChange::default() };
            users::update(&mut transaction, &server, &user, change).await?
        }
    };
    if let Some(team) = team {
        memberships::join_today(&mut transaction, &server, &user, team).await?;
    }
    transaction.commit().await?;
    Ok(user)
}

fn vouched_email(settings: &SignInSettings, person: &Person) -> Result<String, Problem> {
    let is_verified = person.email_verified.unwrap_or(settings.oidc_trust_email);
    let claimed = person.email.as_deref().filter(|_| is_verified).ok_or(Problem::Unverified)?;
    // Some other letters have an ASCII letter as their lower case, and would pass for someone else's address.
    let email = users::normal_email(claimed).ok().filter(|email| email.eq_ignore_ascii_case(claimed));
    let email = email.ok_or(Problem::Unverified)?;
    let domain = email.rsplit('@').next().unwrap_or_default();
    let is_allowed = |allowed: &String| allowed.trim().trim_start_matches('@').eq_ignore_ascii_case(domain);
    match settings.oidc_domains.is_empty() || settings.oidc_domains.iter().any(is_allowed) {
        true => Ok(email),
        false => Err(Problem::Domain),
    }
}
