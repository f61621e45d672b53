//! What handlers ask for as arguments: the caller, strict parameters and a JSON body.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use serde::de::DeserializeOwned;

use crate::server::org::{Admin, Caller, tokens};
use crate::server::params::Params;
use crate::server::{App, Error, Result};

/// Holds the token of a dashboard session.
pub const SESSION_COOKIE: &str = "tollbook_session";

pub fn bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        if let Some(token) = bearer_token(parts) {
            return tokens::authenticate(app, token).await;
        }
        // Another site can make a browser send its cookie, so the cookie alone may only read.
        let cookies = CookieJar::from_headers(&parts.headers);
        match cookies.get(SESSION_COOKIE).filter(|_| parts.method.is_safe()) {
            Some(cookie) => tokens::authenticate(app, cookie.value()).await,
            None => Err(Error::Unauthenticated("send a token as `Authorization: Bearer TOKEN`".into())),
        }
    }
}

impl FromRequestParts<App> for Admin {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Caller::from_request_parts(parts, app).await?.admin()
    }
}

/// The query string, shared between a tuple of parameter structs: `Query<(Filter, Paging)>`.
pub struct Query<T>(pub T);

impl<T: Params> FromRequestParts<App> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        T::from_query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}

/// A JSON body, whatever its content type, since `curl -d` sends another.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        let bytes = Bytes::from_request(request, app).await.map_err(IntoResponse::into_response)?;
        let body = axum::Json::from_bytes(&bytes)
            .map_err(|wrong| Error::Invalid(wrong.body_text()).into_response())?;
        Ok(Self(body.0))
    }
}
