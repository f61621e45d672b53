//! The one HTTP client: rustls with the system's roots, and the usual proxy variables.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A client for `url` and its host. Error statuses are answers, so callers can read their bodies.
pub fn client(url: &Url, timeout: Duration) -> Agent {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and is what sqlx links"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .build();
    let config = Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("tollbook/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout));
    // A proxy's loopback is not ours, and plain HTTP through it would expose the token.
    let config = if is_loopback(url) { config.proxy(None) } else { config };
    config.build().into()
}

/// Whether what is sent there cannot be read on the way.
pub fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
