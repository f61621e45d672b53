//! `serve --local` and `serve --demo`: the only place that knows both the uploader and the server.

use std::path::Path;

use jiff::SignedDuration;
use tollbook::protocol::account::Role;
use tollbook::protocol::usage::Dimension;
use tollbook::server::ledger::query::{self, Filter, Grouping};
use tollbook::server::org::tokens::{self, NewToken, TokenKind};
use tollbook::server::org::{Admin, Caller, Organisation, Scope, users};
use tollbook::server::{App, demo};
use url::Url;

const DEMO_USER: &str = "admin@example.com";

pub async fn show_demo(app: &App, url: &Url) -> anyhow::Result<()> {
    let operator = Caller::operator(Organisation::load(&app.database.main).await?);
    eprintln!("Generating a demo organisation. It is thrown away when this server stops.");
    demo::populate(app, &operator).await?;
    let token = token(app, &operator, DEMO_USER, Scope::of(Role::Admin)).await?;
    println!("Dashboard: {url}\nToken: {token}");
    Ok(())
}

async fn token(app: &App, operator: &Admin, email: &str, scopes: Vec<Scope>) -> anyhow::Result<String> {
    let mut transaction = app.database.main.begin().await?;
    let user_id = users::ensure(&mut transaction, operator, email, Role::Admin).await?;
    let lifetime = SignedDuration::from_hours(24);
    let issued = tokens::issue(&mut transaction, NewToken { user_id, kind: TokenKind::Api, name: None, scopes, lifetime }).await?;
    transaction.commit().await?;
    Ok(issued.token)
}
