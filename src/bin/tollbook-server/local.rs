//! `serve --local` and `serve --demo`: the only place that knows both the uploader and the server.

use std::path::PathBuf;

use jiff::SignedDuration;
use tollbook::protocol::account::Role;
use tollbook::protocol::usage::Dimension;
use tollbook::server::ledger::query::{self, Filter, Grouping};
use tollbook::server::org::tokens::{self, NewToken, TokenKind};
use tollbook::server::org::{Admin, Caller, Organisation, Scope, users};
use tollbook::server::signin::invitations;
use tollbook::server::{App, demo};
use tollbook::uploader::environment::Environment;
use tollbook::uploader::{PushOptions, Uploader, report};
use url::Url;

const DEMO_USER: &str = "admin@example.com";
/// The token in the curl line ends up in scrollback and shell history.
const CURL_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// The uploader's never leaves this process, and must outlast it.
const UPLOAD_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 3650);
const TOKEN_NAME: &str = "serve --local";
/// Of earlier starts, one of which may still be serving.
const TOKENS_KEPT: i64 = 20;

pub async fn show_demo(app: &App, url: &Url) -> anyhow::Result<()> {
    let operator = Caller::operator(Organisation::load(&app.database.main).await?);
    eprintln!("Generating a demo organisation. It is thrown away when this server stops.");
    demo::populate(app, &operator).await?;
    show_ways_in(app, &operator, DEMO_USER, url).await
}

/// Pushes this user's usage, shows it, and goes on pushing until the process ends.
pub async fn show_own_usage(app: &App, url: &Url, email: &str, state_folder: PathBuf) -> anyhow::Result<()> {
    let operator = Caller::operator(Organisation::load(&app.database.main).await?);
    let token = token(app, &operator, email, vec![Scope::Upload], UPLOAD_TOKEN_LIFETIME).await?;
    let uploader = Uploader::local(Environment::of_process()?, url.clone(), token, state_folder);
    let summary = tokio::task::block_in_place(|| uploader.push(&PushOptions::default()))?;
    for trouble in summary.warnings.iter().chain(&summary.failures) {
        eprintln!("warning: {trouble}");
    }
    println!("{summary}\n");
    let by_model = Grouping::by([Dimension::Model]).dearest_first();
    let usage = query::all_usage(app, &operator, &Filter::default(), &by_model).await?;
    if !usage.data.is_empty() {
        println!("{}\n", report::usage_table(&usage, &by_model.group_by, None));
    }
    let watcher = uploader.watcher()?;
    std::thread::spawn(move || watcher.run());
    show_ways_in(app, &operator, email, url).await
}

async fn show_ways_in(app: &App, operator: &Admin, email: &str, url: &Url) -> anyhow::Result<()> {
    let token = token(app, operator, email, Scope::of(Role::Admin), CURL_TOKEN_LIFETIME).await?;
    let invitation = invitations::create(app, operator, email).await?;
    println!("The dashboard, signed in (the link works once):\n  {}\n", url.join(&invitation.path)?);
    println!(
        "The API, for a day:\n  curl -H 'Authorization: Bearer {token}' '{url}v1/usage?group_by=model'\n"
    );
    println!("Serving at {url} until Ctrl-C.");
    Ok(())
}

async fn token(
    app: &App,
    operator: &Admin,
    email: &str,
    scopes: Vec<Scope>,
    lifetime: SignedDuration,
) -> anyhow::Result<String> {
    let mut transaction = app.database.begin_shared().await?;
    let user_id = users::ensure(&mut transaction, operator, email, Role::Admin).await?;
    tokens::keep_newest(&mut transaction, user_id, TOKEN_NAME, TOKENS_KEPT).await?;
    let new = NewToken { user_id, kind: TokenKind::Api, name: Some(TOKEN_NAME.into()), scopes, lifetime };
    let issued = tokens::issue(&mut transaction, new).await?;
    transaction.commit().await?;
    Ok(issued.token)
}
