//! Limits on sign-in attempts, counted by each server for itself.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::{NonZeroU32, ParseIntError};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use governor::{DefaultKeyedRateLimiter, Quota};

use crate::server::{App, Error, Result};

/// A person's look-ups of login codes, which are short enough to guess at speed.
const CODES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(30).unwrap();
/// Idle addresses are forgotten each time this many more are remembered.
const REMEMBERED_ADDRESSES: usize = 10_000;

/// The limit for an address is wide, since a whole office may share one and no secret that it guards can be guessed.
#[derive(Clone)]
pub struct Attempts {
    per_minute: NonZeroU32,
    addresses: Arc<DefaultKeyedRateLimiter<IpAddr>>,
    users: Arc<DefaultKeyedRateLimiter<i32>>,
}

impl FromStr for Attempts {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let per_minute = text.parse()?;
        Ok(Self {
            per_minute,
            addresses: Arc::new(DefaultKeyedRateLimiter::keyed(Quota::per_minute(per_minute))),
            users: Arc::new(DefaultKeyedRateLimiter::keyed(Quota::per_minute(CODES_PER_MINUTE))),
        })
    }
}

fn throttled(limit: NonZeroU32, what: &str) -> Error {
    let detail = format!("that passes the limit of {limit} {what}; wait and try again");
    Error::Throttled { detail, retry_seconds: 60_u32.div_ceil(limit.get()).into() }
}

pub(super) fn count_code(app: &App, user_id: i32) -> Result<()> {
    let counted = app.settings.sign_in.sign_in_limit.users.check_key(&user_id);
    counted.map_err(|_| throttled(CODES_PER_MINUTE, "login codes a minute"))
}

/// Where a request came from. A handler asks for it as an argument.
#[derive(Clone, Copy, Debug)]
pub struct Client(pub IpAddr);

impl Client {
    pub(super) fn count_attempt(self, app: &App) -> Result<()> {
        let attempts = &app.settings.sign_in.sign_in_limit;
        if (attempts.addresses.len() + 1).is_multiple_of(REMEMBERED_ADDRESSES) {
            attempts.addresses.retain_recent();
        }
        let counted = attempts.addresses.check_key(&self.0);
        counted.map_err(|_| throttled(attempts.per_minute, "sign-in attempts a minute from one address"))
    }

    fn behind(proxies: usize, headers: &HeaderMap, peer: IpAddr) -> Self {
        let lines = headers.get_all("x-forwarded-for").iter();
        let hops = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        // Only the last hops were written by our own proxies.
        let forwarded = proxies.checked_sub(1).and_then(|nearer| {
            let hop = str::from_utf8(hops.rev().nth(nearer)?).ok()?.trim();
            hop.parse().or_else(|_| hop.parse().map(|address: SocketAddr| address.ip())).ok()
        });
        Self(match forwarded.unwrap_or(peer).to_canonical() {
            // One subscriber has a whole /64.
            IpAddr::V6(address) if !address.is_loopback() => {
                Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()
            }
            address => address,
        })
    }
}

impl FromRequestParts<App> for Client {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().context("the request has no peer")?;
        Ok(Self::behind(app.settings.sign_in.proxies, &parts.headers, peer.ip()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hops_written_by_our_own_proxies_are_believed() {
        for (proxies, forwarded, client) in [
            (0, "192.0.2.1", "127.0.0.1"),
            (1, "192.0.2.9, 192.0.2.1", "192.0.2.1"),
            (2, "192.0.2.9, 192.0.2.1:4711, 192.0.2.2", "192.0.2.1"),
            (2, "192.0.2.1", "127.0.0.1"),
            (1, "unknown", "127.0.0.1"),
            (1, "::ffff:192.0.2.1", "192.0.2.1"),
            (1, "2001:db8:0:1:2:3:4:5", "2001:db8:0:1::"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", forwarded.parse().unwrap());
            assert_eq!(Client::behind(proxies, &headers, [127, 0, 0, 1].into()).0.to_string(), client);
        }
    }
}
