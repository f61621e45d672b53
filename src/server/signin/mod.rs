//! The ways to a token: a provider, an invitation or a pasted token for a browser, and approval for a device.
//!
//! Only redirects are served here. The pages are the dashboard's, and call these functions.

mod admission;
mod attempts;
pub mod invitations;
pub mod logins;
mod oidc;
mod problems;
mod redirects;
pub mod sessions;
mod settings;

pub use attempts::Client;
pub use problems::word_problem;
pub use redirects::{local_path, router};
pub use settings::SignInSettings;

pub fn has_oidc(app: &super::App) -> bool {
    app.settings.sign_in.oidc_issuer.is_some()
}
