#[derive(Clone, clap::Args)]
pub struct SignInSettings {}

pub fn router() -> axum::Router<super::App> {
    axum::Router::new()
}
