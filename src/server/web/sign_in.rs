//! The ways into the dashboard, and out of it.

use askama::Template;
use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::Cookie;

use super::address::Address;
use super::parts::{Field, Form, Notice, Page, Posted, Tone};
use super::visit::Visit;
use super::{format, page_with_forms};
use crate::server::signin::{self, Client, invitations, logins, sessions};
use crate::server::{App, Error, Result};

pub fn router() -> Router<App> {
    Router::new()
        .route("/sign-in", get(ask).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/invite/{secret}", get(offer_invitation).post(accept_invitation))
        .route("/approve", page_with_forms(ask_approval, answer_login))
}

/// An error for someone who may not be signed in.
pub fn refusal(app: &App, error: &Error) -> Response {
    Page::failed(error).respond(app, None)
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<a class="primary" href="{{ self.0 }}">Continue with single sign-on</a>"#
)]
struct SingleSignOn(Address);

fn sign_in_page(app: &App, here: &Address, problem: Option<&str>) -> Page {
    let provider = SingleSignOn(here.at("/sign-in/oidc", |name| name == "next"));
    let form = Form::new("token", "Sign in", [Field::new("password", "token", "Token")]).note(
        "Open an invitation from an admin, or paste a token. On the server, `tollbook-server token create` makes one.",
    );
    Page::new("Sign in")
        .with_all(problem.map(|problem| Notice::new(Tone::Bad, problem)))
        .with_all(signin::has_oidc(app).then_some(provider))
        .with(form)
}

fn enter(cookie: Cookie<'static>, path: &str) -> Response {
    (CookieJar::new().add(cookie), Redirect::to(path)).into_response()
}

async fn ask(State(app): State<App>, RawQuery(query): RawQuery) -> Response {
    let here = Address::parse("/sign-in", &query.unwrap_or_default());
    sign_in_page(&app, &here, here.get("problem").and_then(signin::word_problem)).respond(&app, None)
}

async fn sign_in(
    State(app): State<App>,
    client: Client,
    RawQuery(query): RawQuery,
    posted: Posted,
) -> Response {
    let here = Address::parse("/sign-in", &query.unwrap_or_default());
    match sessions::exchange(&app, client, posted.text("token").unwrap_or_default().trim()).await {
        Ok(cookie) => enter(cookie, signin::local_path(here.get("next").unwrap_or("/"))),
        Err(error) => sign_in_page(&app, &here, None).refused(&error).respond(&app, None),
    }
}

async fn sign_out(State(app): State<App>, visit: Result<Visit, Response>, _: Posted) -> Response {
    let removal = match visit {
        Ok(visit) => sessions::end(&app, &visit.caller).await,
        Err(_) => Ok(sessions::removal(&app)),
    };
    removal.map_or_else(|error| refusal(&app, &error), |removal| enter(removal, "/sign-in"))
}

/// Only the button uses an invitation up, since chat and mail programs open links to preview them.
async fn offer_invitation(State(app): State<App>, client: Client, Path(secret): Path<String>) -> Response {
    let page = invitations::look_up(&app, client, &secret).await.map(|invitation| {
        let form = Form::new("accept", "Open the dashboard", []).title(invitation.user);
        Page::new("Sign in").with(form.note("This link signs you in, and works once."))
    });
    page.unwrap_or_else(|error| Page::failed(&error)).respond(&app, None)
}

async fn accept_invitation(
    State(app): State<App>,
    client: Client,
    Path(secret): Path<String>,
    _: Posted,
) -> Response {
    let cookie = invitations::redeem(&app, client, &secret).await;
    cookie.map_or_else(|error| refusal(&app, &error), |cookie| enter(cookie, "/"))
}

async fn ask_approval(visit: Visit, posted: Posted) -> Result<Page> {
    let page = Page::new("Connect a laptop");
    let code = match visit.address.get("code") {
        _ if !posted.action.is_empty() => return Ok(page),
        Some(code) => code,
        None => {
            return Ok(page.with(Form::query(
                &visit.address,
                "Continue",
                [Field::text("code", "The code in your terminal")],
            )));
        }
    };
    let login = logins::look_up(&visit.app, &visit.caller, code).await?;
    let note = format!(
        "Approve only if you ran `tollbook login` yourself and your terminal shows this code. It was started {} \
         from {}. That machine will be able to upload as {} and read your own usage.",
        format::ago(login.created_at),
        login.address,
        visit.caller.email
    );
    let approve = Form::new("approve", "Approve", []).title(format!("Code {}", login.user_code)).note(note);
    Ok(page.with(approve).with(Form::button("deny", "This was not me", "code", code)))
}

async fn answer_login(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, caller, code) = (&visit.app, &visit.caller, visit.address.get("code").unwrap_or_default());
    let text = match posted.action.as_str() {
        "approve" => {
            logins::approve(app, caller, code).await.map(|()| "Approved. You can go back to your terminal")?
        }
        "deny" => logins::deny(app, caller, code).await.map(|()| "Refused. That machine gets no token")?,
        _ => return Err(posted.unknown()),
    };
    Ok(Some(Notice::new(Tone::Good, text)))
}
