//! To the provider and back. What must be remembered in between stays in a cookie, so any server
//! can finish a sign-in, and only the browser that started it.

use axum::Router;
use axum::extract::{Query, State};
use axum::response::Redirect;
use axum::routing::get;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::Cookie;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use url::form_urlencoded;

use super::oidc::{self, Challenge};
use super::problems::Problem;
use super::{Client, admission, has_oidc, sessions};
use crate::server::App;

pub(super) const CALLBACK_PATH: &str = "/sign-in/callback";
const TRIP_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

pub fn router() -> Router<App> {
    Router::new().route("/sign-in/oidc", get(leave)).route(CALLBACK_PATH, get(come_back))
}

#[derive(Serialize, Deserialize)]
struct Trip {
    challenge: Challenge,
    next: String,
}

impl Trip {
    /// A cookie for each state, so that sign-ins in two tabs do not spoil each other.
    fn cookie_name(state: &str) -> String {
        format!("tollbook_sign_in_{state}")
    }

    fn cookie(&self, app: &App, lifetime: SignedDuration) -> Cookie<'static> {
        let value = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string());
        sessions::cookie(app, Self::cookie_name(&self.challenge.state), value, CALLBACK_PATH, lifetime)
    }

    fn of(cookies: &CookieJar, state: &str) -> Option<Self> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(cookies.get(&Self::cookie_name(state))?.value()).ok()?;
        serde_json::from_slice(&json).ok().filter(|trip: &Self| trip.challenge.state == state)
    }
}

#[derive(Deserialize)]
struct Departure {
    #[serde(default)]
    next: String,
}

async fn leave(
    State(app): State<App>,
    client: Client,
    Query(departure): Query<Departure>,
) -> (CookieJar, Redirect) {
    let next = local_path(&departure.next);
    let started = async {
        let challenge = Challenge::generate()?;
        let asked = challenge.clone();
        let url = ask_provider(&app, client, move |provider| Ok(provider.authorization_url(&asked))).await?;
        Ok((Trip { challenge, next: next.into() }, url))
    };
    match started.await {
        Ok((trip, url)) => {
            (CookieJar::new().add(trip.cookie(&app, TRIP_LIFETIME)), Redirect::to(url.as_str()))
        }
        Err(problem) => (CookieJar::new(), explain(problem, next)),
    }
}

/// Providers add parameters of their own, so unknown ones are let through.
#[derive(Deserialize)]
struct Arrival {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
}

async fn come_back(
    State(app): State<App>,
    client: Client,
    cookies: CookieJar,
    Query(arrival): Query<Arrival>,
) -> (CookieJar, Redirect) {
    let Some(trip) = Trip::of(&cookies, &arrival.state) else {
        return (cookies, explain(Problem::Expired, "/"));
    };
    let cookies = cookies.add(trip.cookie(&app, SignedDuration::ZERO));
    let next = local_path(&trip.next);
    let finished = async {
        let Some(code) = arrival.code else {
            let error = arrival.error.unwrap_or_default();
            tracing::info!(error = &error[..error.floor_char_boundary(64)], "the provider refused a sign-in");
            return Err(Problem::Refused);
        };
        let person =
            ask_provider(&app, client, move |provider| provider.identify(code, trip.challenge)).await?;
        admission::admit(&app, person).await
    };
    match finished.await {
        Ok(session) => (cookies.add(session), Redirect::to(next)),
        Err(problem) => (cookies, explain(problem, next)),
    }
}

async fn ask_provider<T: Send + 'static>(
    app: &App,
    client: Client,
    question: impl FnOnce(oidc::Provider) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Problem> {
    if !has_oidc(app) {
        return Err(Problem::NotConfigured);
    }
    client.count_attempt(app)?;
    let app = app.clone();
    let answer =
        tokio::task::spawn_blocking(move || question(oidc::Provider::discover(&app.settings)?)).await;
    answer.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
        tracing::warn!(cause = format!("{error:#}"), "sign-in with the provider failed");
        Problem::Provider
    })
}

fn explain(problem: Problem, next: &str) -> Redirect {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("problem", &problem.to_string()).extend_pairs((next != "/").then_some(("next", next)));
    Redirect::to(&format!("/sign-in?{}", query.finish()))
}

/// `next` if it is a path on this server, else `/`.
pub fn local_path(next: &str) -> &str {
    // Browsers read a backslash as a slash, and skip tabs and line ends.
    let is_plain = next.len() <= 2_000 && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}
