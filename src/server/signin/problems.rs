//! Why signing in with the provider failed, as the code in `/sign-in?problem=CODE`.

use crate::server::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Problem {
    NotConfigured,
    Expired,
    Refused,
    Provider,
    Unverified,
    Domain,
    UnknownUser,
    Deactivated,
    ServiceAccount,
    Throttled,
    Server,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Throttled { .. }) {
            return Self::Throttled;
        }
        tracing::error!(cause = format!("{error:#}"), "sign-in failed");
        Self::Server
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        Error::from(error).into()
    }
}

/// What to tell the person. Anyone can write a link, so no text from it is ever shown.
pub fn word_problem(code: &str) -> Option<&'static str> {
    Some(match code.parse().ok()? {
        Problem::NotConfigured => {
            "This server has no identity provider. Ask an admin for an invitation link."
        }
        Problem::Expired => "That sign-in took too long, or was started in another browser. Try again.",
        Problem::Refused => "Your identity provider did not let you in, or you cancelled.",
        Problem::Provider => {
            "Your identity provider could not be reached, or its answer was not valid. The server's log has the cause."
        }
        Problem::Unverified => "Your identity provider gave no verified email address for you.",
        Problem::Domain => {
            "Your email address is not in a domain that may sign in here. Try your work account."
        }
        Problem::UnknownUser => "You are not a user here yet. Ask an admin to add your email address.",
        Problem::Deactivated => "Your account has been deactivated. An admin can reactivate it.",
        Problem::ServiceAccount => "That address belongs to a service account, which cannot sign in.",
        Problem::Throttled => {
            "There have been too many sign-in attempts from your network. Try again in a minute."
        }
        Problem::Server => "The server could not sign you in. Its log has the cause.",
    })
}
