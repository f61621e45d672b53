//! Calls to one server, with retries.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode, header};
use ureq::{Agent, Body, RequestBuilder};
use url::Url;

use super::logins::Login;
use crate::outbound;
use crate::protocol::account::Identity;
use crate::protocol::{BatchAnswer, Problem};

const TIMEOUT: Duration = Duration::from_secs(120);
/// For the first call of a push, so that a server that hangs is given up on as fast as an absent one.
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// How long to go on trying a server that fails, and one that says when to come back.
const PATIENCE_WHEN_FAILING: Duration = Duration::from_secs(2);
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(90);

/// Keeps connections and certificates from one push to the next.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<Url, Agent>>);

impl Clients {
    pub fn api(&self, login: &Login) -> anyhow::Result<Api> {
        let server = &login.server;
        ensure!(
            outbound::is_private(server) || login.allow_http,
            "{server} is plain HTTP, which would expose the token: use https://, or allow it with \
             `tollbook login --allow-http` or TOLLBOOK_ALLOW_HTTP=1"
        );
        let mut clients = self.0.lock().expect("no holder panics");
        let agent = clients.entry(server.clone()).or_insert_with(|| outbound::client(server, TIMEOUT));
        Ok(Api {
            agent: agent.clone(),
            server: server.clone(),
            token: login.token.clone(),
            remedy: login.remedy(),
            retries: true,
        })
    }
}

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("{server} answered {status}{detail}")]
pub struct Refusal {
    server: Url,
    pub status: StatusCode,
    detail: String,
    pub retry_after: Option<Duration>,
}

pub struct Api {
    agent: Agent,
    pub server: Url,
    pub token: String,
    remedy: String,
    /// Off for callers that have their own schedule.
    pub retries: bool,
}

impl Api {
    pub fn identity(&self) -> anyhow::Result<Identity> {
        let url = self.server.join("v1/me")?;
        self.parse(self.call(|| {
            let request = self.prepare(self.agent.get(url.as_str()));
            request.config().timeout_global(Some(GREETING_TIMEOUT)).build().call()
        })?)
    }

    pub fn send_batch(&self, json: &[u8]) -> anyhow::Result<BatchAnswer> {
        let url = self.server.join("v1/batches")?;
        let body = zstd::bulk::compress(json, 1)?;
        self.parse(self.call(|| {
            let request = self.prepare(self.agent.post(url.as_str())).content_type("application/json");
            request.header(header::CONTENT_ENCODING, "zstd").send(&body[..])
        })?)
    }

    pub fn revoke_token(&self) -> anyhow::Result<()> {
        let url = self.server.join("v1/tokens/current")?;
        self.call(|| self.prepare(self.agent.delete(url.as_str())).call()).map(drop)
    }

    pub fn get(&self, path: &str, query: &[(String, String)]) -> anyhow::Result<Response<Body>> {
        let mut url = self.server.join(path)?;
        url.query_pairs_mut().extend_pairs(query);
        self.call(|| self.prepare(self.agent.get(url.as_str())).call())
    }

    pub fn post(&self, path: &str, body: &impl serde::Serialize) -> anyhow::Result<Response<Body>> {
        let url = self.server.join(path)?;
        self.call(|| self.prepare(self.agent.post(url.as_str())).send_json(body))
    }

    pub fn parse<T: DeserializeOwned>(&self, mut response: Response<Body>) -> anyhow::Result<T> {
        let text = response.body_mut().read_to_vec();
        let text = text.with_context(|| format!("the answer from {} was cut short", self.server))?;
        serde_json::from_slice(&text).with_context(|| {
            format!("{} did not answer as a tollbook server: check the address", self.server)
        })
    }

    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        // Following a redirect would drop the body, or take it somewhere the person never chose.
        let request = request.config().max_redirects(0).build();
        match self.token.as_str() {
            "" => request,
            token => request.header(header::AUTHORIZATION, format!("Bearer {token}")),
        }
    }

    fn call(
        &self,
        attempt: impl Fn() -> Result<Response<Body>, ureq::Error>,
    ) -> anyhow::Result<Response<Body>> {
        let mut first_failure = None;
        let mut delay = FIRST_RETRY;
        loop {
            let (error, passing, asked) = match attempt() {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let refusal = self.refusal(response);
                    let (status, asked) = (refusal.status, refusal.retry_after);
                    (
                        refusal.into(),
                        status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                        asked,
                    )
                }
                Err(error) => {
                    let passing = !matches!(error, ureq::Error::Timeout(_) | ureq::Error::Http(_));
                    (anyhow!("cannot reach {}: {error}", self.server), passing, None)
                }
            };
            let patience = if asked.is_some() { PATIENCE_WHEN_BUSY } else { PATIENCE_WHEN_FAILING };
            let wait = asked.unwrap_or_default().saturating_add(jittered(delay));
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            if !self.retries || !passing || waited.saturating_add(wait) > patience {
                return Err(error);
            }
            std::thread::sleep(wait);
            delay *= 2;
        }
    }

    fn refusal(&self, mut response: Response<Body>) -> Refusal {
        let status = response.status();
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (retry_after, location) = (header(header::RETRY_AFTER), header(header::LOCATION));
        let problem = response.body_mut().read_json::<Problem>();
        let mut detail = problem.map(|problem| format!(": {}", problem.detail)).unwrap_or_default();
        detail.retain(|character| !character.is_control());
        if status == StatusCode::UNAUTHORIZED {
            detail += &format!(" (the token was refused: {})", self.remedy);
        } else if let Some(location) = location {
            detail += &format!(": it points to {location}, so sign in with the server's present address");
        }
        let retry_after = retry_after.as_deref().and_then(parse_retry_after);
        Refusal { server: self.server.clone(), status, detail, retry_after }
    }
}

/// Between half of `delay` and all of it, so that many uploaders do not come back together.
pub fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Seconds, or an HTTP date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Some(until.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    })
}
