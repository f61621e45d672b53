//! A signed-in person's request for a page.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{ACCEPT, HOST};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use jiff::Zoned;
use serde::Serialize;

use super::address::Address;
use super::parts::{Page, Source};
use crate::server::api::extract::{SESSION_COOKIE, bearer_token};
use crate::server::org::{Caller, tokens};
use crate::server::paging::Paging;
use crate::server::params::Params;
use crate::server::{App, Error, Result};

pub const PAGE_ROWS: u32 = 50;

#[derive(Clone)]
pub struct Visit(Arc<Visitor>);

#[derive(Clone)]
pub struct Visitor {
    pub app: App,
    pub caller: Caller,
    pub address: Address,
    /// The server's address as this person reaches it, without a final slash.
    pub origin: String,
    /// In the organisation's time zone.
    pub now: Zoned,
}

impl Deref for Visit {
    type Target = Visitor;

    fn deref(&self) -> &Visitor {
        &self.0
    }
}

impl Visit {
    /// The same person at another page.
    pub fn at(&self, address: Address) -> Self {
        Self(Arc::new(Visitor { address, ..Visitor::clone(self) }))
    }

    pub fn show(&self, page: Result<Page>) -> Response {
        page.unwrap_or_else(|error| Page::failed(&error)).respond(&self.app, Some(self))
    }

    /// For a list whose only parameter to the API is its page.
    pub fn paging(&self) -> Paging {
        Paging { page: self.address.get("page").map(Into::into), ..Paging::first(PAGE_ROWS) }
    }

    pub fn params<T: Params>(&self) -> Result<T> {
        T::from_pairs(self.address.pairs.clone())
    }

    /// The API call that answers with the same rows. `params` is a tuple of its parameter structs.
    pub fn source(&self, path: &str, params: impl Serialize) -> Source {
        Source::new(&self.origin, path, params)
    }

    async fn of(parts: &Parts, app: &App) -> Result<Self> {
        let cookies = CookieJar::from_headers(&parts.headers);
        let token = bearer_token(parts).or(cookies.get(SESSION_COOKIE).map(|cookie| cookie.value()));
        let missing =
            || Error::Unauthenticated("sign in, or send a token as `Authorization: Bearer TOKEN`".into());
        let caller = tokens::authenticate(app, token.ok_or_else(missing)?).await?;
        let origin = match &app.settings.public_url {
            Some(url) => url.as_str().trim_end_matches('/').into(),
            None => format!("http://{}", header(&parts.headers, HOST.as_str()).unwrap_or("localhost")),
        };
        let address = Address::parse(parts.uri.path(), parts.uri.query().unwrap_or_default());
        let now = Zoned::now().with_time_zone(caller.organisation.zone()?);
        Ok(Self(Arc::new(Visitor { app: app.clone(), caller, address, origin, now })))
    }
}

impl FromRequestParts<App> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        Self::of(parts, app).await.map_err(|error| match error {
            _ if !wants_page(&parts.headers) => error.into_response(),
            Error::Unauthenticated(_) => {
                let sign_in = Address::new("/sign-in");
                let comes_back = parts.uri != "/" && parts.method == Method::GET;
                let sign_in = if comes_back { sign_in.with("next", &parts.uri) } else { sign_in };
                Redirect::to(&sign_in.to_string()).into_response()
            }
            _ => super::sign_in::refusal(app, &error),
        })
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn wants_page(headers: &HeaderMap) -> bool {
    header(headers, ACCEPT.as_str()).is_some_and(|accepted| accepted.contains("text/html"))
}
