//! Who is asking, and what they may do.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator};

use super::Organisation;
use super::tokens::TokenInUse;
use crate::protocol::account::Role;
use crate::server::{Error, Result};

/// What a token allows. It only ever narrows its user's current role.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    clap::ValueEnum,
    sqlx::Type,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[schema(as = TokenScope)]
pub enum Scope {
    Upload,
    ReadOwn,
    ReadTeam,
    ReadAll,
    Manage,
}

impl Scope {
    pub fn least_role(self) -> Role {
        match self {
            Self::Upload | Self::ReadOwn => Role::Member,
            Self::ReadTeam => Role::Lead,
            Self::ReadAll => Role::Viewer,
            Self::Manage => Role::Admin,
        }
    }

    pub fn of(role: Role) -> Vec<Self> {
        Self::iter().filter(|scope| scope.least_role() <= role).collect()
    }
}

/// Whose usage a caller may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Own,
    /// Their own, and that of people who were in their team at the time.
    Team,
    Everyone,
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// 0 for the operator.
    pub user_id: i32,
    pub email: String,
    /// The token's scopes that the user's role allows.
    pub scopes: Vec<Scope>,
    /// Absent for the operator.
    pub token: Option<TokenInUse>,
    pub organisation: Organisation,
}

impl Caller {
    /// Whoever holds the database itself: the server's command line and its jobs.
    pub fn operator(organisation: Organisation) -> Admin {
        let scopes = Scope::of(Role::Admin);
        Admin(Self { user_id: 0, email: "operator".into(), scopes, token: None, organisation })
    }

    pub fn may(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope)
    }

    pub fn require(&self, scope: Scope) -> Result<()> {
        self.may(scope).then_some(()).ok_or_else(|| lacks(scope))
    }

    /// The highest role that this token can act in.
    pub fn role(&self) -> Role {
        self.scopes.iter().map(|scope| scope.least_role()).max().unwrap_or(Role::Member)
    }

    pub fn reach(&self) -> Result<Reach> {
        [(Scope::ReadAll, Reach::Everyone), (Scope::ReadTeam, Reach::Team), (Scope::ReadOwn, Reach::Own)]
            .into_iter()
            .find_map(|(scope, reach)| self.may(scope).then_some(reach))
            .ok_or_else(|| lacks(Scope::ReadOwn))
    }

    pub fn admin(&self) -> Result<Admin> {
        self.require(Scope::Manage).map(|()| Admin(self.clone()))
    }
}

fn lacks(scope: Scope) -> Error {
    let role = scope.least_role();
    Error::Forbidden(format!("this needs the role `{role}` or above, and a token with the scope `{scope}`"))
}

/// Proof that the caller may manage. Functions that change the organisation take one.
#[derive(Clone, Debug)]
pub struct Admin(Caller);

impl Deref for Admin {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}
