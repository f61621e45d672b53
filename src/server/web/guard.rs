//! What keeps other sites from acting through the dashboard, or running anything in it.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, HeaderName, header as names};
use axum::response::{IntoResponse, Response};

use super::parts::Posted;
use super::sign_in::refusal;
use super::visit::header;
use crate::server::api::extract::bearer_token;
use crate::server::{App, Error};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub const PAGE_HEADERS: [(HeaderName, &str); 2] =
    [(names::CONTENT_SECURITY_POLICY, POLICY), (names::REFERRER_POLICY, "same-origin")];

/// Every handler of a POST takes one, so none acts on a form that another site sent.
impl FromRequest<App> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        let (parts, body) = request.into_parts();
        if !is_from_here(&parts.headers, app) && bearer_token(&parts).is_none() {
            let why = "that form was not sent from this dashboard; open it here and try again";
            return Err(refusal(app, &Error::Forbidden(why.into())));
        }
        let body = Bytes::from_request(Request::from_parts(parts, body), app).await;
        Ok(Self::parse(&body.map_err(IntoResponse::into_response)?))
    }
}

/// Browsers write both headers themselves, and send the first only over HTTPS and to localhost.
fn is_from_here(headers: &HeaderMap, app: &App) -> bool {
    match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            app.settings.public_url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
                || origin.split_once("://").is_some_and(|(_, host)| header(headers, "host") == Some(host))
        }
        (None, None) => false,
    }
}
