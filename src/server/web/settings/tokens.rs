//! Tokens: a person's own, beside their devices, and everyone's for an admin.

use super::{frame, search, secret};
use crate::server::Result;
use crate::server::org::Scope;
use crate::server::org::coverage::{self, Audience};
use crate::server::org::tokens::{self, Token, TokenKind, TokenRequest};
use crate::server::web::pages::coverage::{audience_params, device_columns};
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Search, Table, Tone};
use crate::server::web::visit::Visit;

pub async fn account(visit: Visit, posted: Posted) -> Result<Page> {
    let (app, caller) = (&visit.app, &visit.caller);
    let own = Audience { user: vec![caller.email.clone()], ..Audience::default() };
    let (devices, mut tokens) =
        tokio::try_join!(coverage::devices(app, caller, &own), tokens::list(app, caller))?;
    tokens.retain(|token| token.user == caller.email);
    let devices =
        device_columns(Table::of("Devices", &devices)).done().empty("None of your devices has pushed yet.");
    Ok(Page::new("Your devices")
        .caption(format!("{}, {}", caller.email, caller.role()))
        .with(devices.source(visit.source("/v1/coverage/devices", audience_params(&own))))
        .with(Notice::connect(&visit))
        .with(table(&visit, tokens, false)?)
        .with(form(None).keeping(&posted)))
}

pub async fn everyone(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let mut tokens = tokens::list(&visit.app, &admin).await?;
    search(&visit, &mut tokens, |token| {
        format!("{} {}", token.user, token.name.as_deref().unwrap_or_default())
    });
    let holder = Field::text("user", "For").optional().hint("Yourself");
    let table = table(&visit, tokens, true)?.control(Search::new(&visit.address, "Holder or name"));
    Ok(page.with(form(Some(holder)).keeping(&posted)).with(table))
}

fn form(holder: Option<Field>) -> Form {
    let fields = [
        Field::text("name", "Name").hint("What it is for"),
        Field::select(
            "may",
            "May",
            [("read", "Read"), ("upload", "Upload"), ("all", "Do all that the role allows")],
        ),
        Field::new("number", "days", "Days until it expires").value(365),
    ];
    Form::new("create", "Create token", holder.into_iter().chain(fields))
        .title("Create a token")
        .note("For scripts, CI and MCP clients.")
}

fn table(visit: &Visit, mut tokens: Vec<Token>, with_holder: bool) -> Result<Table> {
    tokens.retain(|token| token.revoked_at.is_none());
    let (page, in_use) = (visit.paging().list(tokens)?, visit.caller.token.as_ref().map(|token| token.id));
    let table = Table::of("Tokens", &page.data)
        .when(with_holder, |columns| columns.text("Holder", |token| token.user.as_str()))
        .text("Token", |token| {
            let kind = match token.kind {
                TokenKind::Api => "API token",
                TokenKind::Device => "Uploader",
                TokenKind::Browser => "Browser session",
            };
            Cell::from(token.name.as_deref().unwrap_or(kind)).badge_if(
                Some(token.id) == in_use,
                "this one",
                Tone::Good,
            )
        })
        .text("Scopes", |token| Vec::from_iter(token.scopes.iter().map(Scope::to_string)).join(", "))
        .figure("Created", |token| Cell::ago(Some(token.created_at)))
        .figure("Expires", |token| visit.now.time_zone().to_datetime(token.expires_at).date())
        .actions(|token| {
            Cell::of([Form::button("revoke", "Revoke", "id", token.id)
                .confirm("Revoke this token? It stops working at once.")])
        })
        .done();
    Ok(table.source(visit.source("/v1/tokens", ())).out_of(page.totals.count).pages(&visit.address, &page))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, caller) = (&visit.app, &visit.caller);
    match posted.action.as_str() {
        "create" => {
            let reading = [Scope::ReadOwn, Scope::ReadTeam, Scope::ReadAll];
            let scopes = match posted.text("may") {
                Some("all") => None,
                Some("upload") => Some(vec![Scope::Upload]),
                _ => Some(reading.into_iter().filter(|scope| caller.may(*scope)).collect()),
            };
            let issued =
                tokens::create(app, caller, TokenRequest { scopes, ..posted.read(&["may"])? }).await?;
            Ok(Some(secret("Here is the token", issued.token)))
        }
        "revoke" => tokens::revoke(app, caller, posted.required("id")?).await.map(|()| None),
        _ => Err(posted.unknown()),
    }
}
