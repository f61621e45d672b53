use std::num::NonZeroU32;

use axum::http::HeaderValue;
use url::Url;

/// How a running server behaves.
#[derive(Clone, clap::Parser)]
pub struct Settings {
    /// The address that people reach this server at, such as https://tollbook.example.com
    #[arg(long, env = "TOLLBOOK_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<Url>,

    /// An origin whose pages may call the API. Repeat, or separate with commas
    #[arg(long, env = "TOLLBOOK_CORS_ORIGINS", value_name = "ORIGIN", value_delimiter = ',')]
    pub cors_origin: Vec<HeaderValue>,

    /// Requests a second for one token, which may use ten seconds' worth at once
    #[arg(long, env = "TOLLBOOK_RATE_LIMIT", default_value = "500", value_name = "N")]
    pub rate_limit: NonZeroU32,

    /// How long one query may run
    #[arg(long, env = "TOLLBOOK_QUERY_SECONDS", default_value_t = 30, value_name = "N")]
    pub query_seconds: u32,

    /// How long a client may stay silent in the middle of a request or a download
    #[arg(long, env = "TOLLBOOK_CLIENT_SECONDS", default_value_t = 30, value_name = "N")]
    pub client_seconds: u64,

    /// Serve a generated organisation from a throwaway database
    #[arg(long)]
    pub demo: bool,

    #[command(flatten)]
    pub sign_in: super::signin::SignInSettings,
}
