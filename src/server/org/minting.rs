//! Who may make which API token.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use sqlx::PgConnection;
use utoipa::ToSchema;
use uuid::Uuid;

use super::tokens::{self, NewToken, TokenKind};
use super::users::{self, User};
use super::{Admin, Caller, Scope, audit, organisation, text};
use crate::protocol::account::{IssuedToken, Role};
use crate::server::{App, Error, Result};

const LONGEST_DAYS: u16 = 3650;
const USUAL_DAYS: u16 = 365;

/// What `token create` asks for.
#[derive(clap::Args)]
pub struct Grant {
    /// Whose token it is. A new address makes a new user
    #[arg(long, value_name = "EMAIL")]
    pub user: String,
    /// Gives the user at least this role. A lower one than theirs narrows the token [default for a new user: member]
    #[arg(long)]
    pub role: Option<Role>,
    /// Narrows the token to these scopes
    #[arg(long, value_delimiter = ',')]
    pub scope: Vec<Scope>,
    /// What it is for
    #[arg(long)]
    pub name: Option<String>,
    /// Days until it expires
    #[arg(long, default_value_t = USUAL_DAYS, value_parser = clap::value_parser!(u16).range(1..=LONGEST_DAYS.into()))]
    pub days: u16,
}

pub async fn grant(app: &App, admin: &Admin, grant: Grant) -> Result<IssuedToken> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    users::ensure(&mut transaction, admin, &grant.user, grant.role.unwrap_or(Role::Member)).await?;
    let user = users::load(&mut transaction, &grant.user).await?;
    let mut scopes = Scope::of(grant.role.filter(|role| *role < user.role).unwrap_or(Role::Admin));
    scopes.retain(|scope| grant.scope.is_empty() || grant.scope.contains(scope));
    grant.scope.iter().try_for_each(|scope| within_role(*scope, grant.role.unwrap_or(user.role)))?;
    let issued = mint(&mut transaction, admin, &user, grant.name.as_deref(), scopes, grant.days, &[]).await?;
    transaction.commit().await?;
    Ok(issued)
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// Whose token it is. Only an admin may name someone else. Default: the caller.
    pub user: Option<String>,
    /// What it is for.
    pub name: Option<String>,
    /// Default: all that both the caller's token and the user's role allow.
    #[schema(min_items = 1)]
    pub scopes: Option<Vec<Scope>>,
    /// Days until it expires. Default: 365.
    #[schema(minimum = 1, maximum = 3650)]
    pub days: Option<u16>,
}

/// Makes an API token that allows no more than the caller's does.
pub async fn create(app: &App, caller: &Caller, request: TokenRequest) -> Result<IssuedToken> {
    let mut ancestors = caller.token.as_ref().map(|token| token.lineage()).transpose()?.unwrap_or_default();
    if caller.may(Scope::Manage) {
        // A service's token must outlast that of the admin who made it.
        ancestors.clear();
    }
    let email = request.user.as_deref().map_or_else(|| Ok(caller.email.clone()), users::normal_email)?;
    if email != caller.email {
        caller.require(Scope::Manage)?;
    }
    let days = request.days.unwrap_or(USUAL_DAYS);
    if !(1..=LONGEST_DAYS).contains(&days) {
        return Err(Error::Invalid(format!("`days` must be from 1 to {LONGEST_DAYS}")));
    }
    let mut transaction = app.database.begin_shared().await?;
    let user = users::load(&mut transaction, &email).await?;
    let mut scopes = Scope::of(user.role);
    scopes.retain(|scope| caller.may(*scope));
    if let Some(asked) = &request.scopes {
        asked.iter().try_for_each(|scope| caller.require(*scope).and(within_role(*scope, user.role)))?;
        scopes.retain(|scope| asked.contains(scope));
    }
    let issued =
        mint(&mut transaction, caller, &user, request.name.as_deref(), scopes, days, &ancestors).await?;
    transaction.commit().await?;
    Ok(issued)
}

fn within_role(scope: Scope, role: Role) -> Result<()> {
    let needed = scope.least_role();
    if needed > role {
        return Err(Error::Invalid(format!("the scope `{scope}` needs the role `{needed}`, not `{role}`")));
    }
    Ok(())
}

async fn mint(
    transaction: &mut PgConnection,
    actor: &Caller,
    user: &User,
    name: Option<&str>,
    scopes: Vec<Scope>,
    days: u16,
    ancestors: &[Uuid],
) -> Result<IssuedToken> {
    if scopes.is_empty() {
        return Err(Error::invalid("the token would have no scope, and so allow nothing"));
    }
    let name = text::optional_name("name", name)?;
    let mut detail = json!({ "user": user.email, "name": name, "scopes": scopes });
    let lifetime = SignedDuration::from_hours(24 * i64::from(days));
    let new = NewToken { user_id: user.id, kind: TokenKind::Api, name, scopes, lifetime };
    let (id, issued) = tokens::issue_under(transaction, new, ancestors).await?;
    detail["id"] = json!(id);
    audit::record(transaction, actor, "token.create", detail).await?;
    Ok(issued)
}
