//! Signing a device in, and what the server tells it about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// Each role adds to the one before.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
    clap::ValueEnum,
)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema, sqlx::Type))]
#[cfg_attr(feature = "server", sqlx(type_name = "text", rename_all = "lowercase"))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Uploads, and reads their own usage.
    Member,
    /// Also reads their team's.
    Lead,
    /// Reads everyone's.
    Viewer,
    /// Manages the organisation.
    Admin,
}

/// `GET /v1/me`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Identity {
    pub user: String,
    /// The user's role, narrowed by the token's scopes.
    pub role: Role,
    pub organisation: String,
    /// The organisation's IANA time zone.
    pub timezone: String,
    /// Projects that belong to the organisation, each a whole `host/owner/repo` or its leading
    /// segments. When there are any, uploaders send no other project.
    pub remotes: Vec<String>,
    pub token_expires_at: Timestamp,
    /// The token is a device's and should now be exchanged at `POST /v1/tokens/renew`.
    pub renew_token: bool,
}

/// `POST /v1/tokens/renew` and `POST /v1/logins/token`
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct IssuedToken {
    /// Shown only this once.
    pub token: String,
    pub expires_at: Timestamp,
}

/// `POST /v1/logins`: a sign-in that waits for approval in a browser.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct PendingLogin {
    /// The device's secret, to claim the token with.
    pub device_code: String,
    /// Shown in both the terminal and the browser, for the person to compare.
    pub user_code: String,
    /// The page to open, relative to the server's address.
    pub approval_path: String,
    pub expires_at: Timestamp,
    pub poll_seconds: u32,
}

/// The body of `POST /v1/logins/token`, which answers 202 until the sign-in is approved.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct LoginClaim {
    pub device_code: String,
}
