//! `tollbook login` and `logout`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use dialoguer::{MultiSelect, Password};
use ureq::http::StatusCode;
use url::Url;

use super::Uploader;
use super::api::Api;
use super::logins::{self, Login, Origin, server_url};
use super::project::{Place, resolve};
use super::store::{Acquaintance, Store};
use super::summary::counted;
use super::workspaces::{self, NO_PROJECT, Rules, Workspaces};
use crate::protocol::account::{IssuedToken, LoginClaim, PendingLogin};

const LONGEST_TOKEN: u64 = 16 << 10;
/// In case a server never says that a sign-in has lapsed.
const LONGEST_APPROVAL: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct LoginOptions {
    /// The server's address
    #[arg(value_name = "URL")]
    server: String,
    /// Take a token from a hidden prompt or standard input, instead of approving in a browser
    #[arg(long)]
    with_token: bool,
    /// Print the approval page's address without opening it
    #[arg(long, conflicts_with = "with_token")]
    no_browser: bool,
    /// Let the token travel over plain HTTP to another machine
    #[arg(long)]
    allow_http: bool,
    /// Never send this project, named as the list shows it
    #[arg(long, value_name = "PROJECT")]
    exclude: Vec<String>,
    /// List the projects without asking about them
    #[arg(long, short)]
    yes: bool,
}

#[derive(Default)]
struct Project<'a> {
    requests: u64,
    folders: Vec<&'a Path>,
    sent: bool,
}

type Projects<'a> = BTreeMap<&'a str, Project<'a>>;

impl Uploader {
    /// Sends no usage, and saves the token only once the person has seen what it would be used for.
    pub(super) fn login(&self, options: &LoginOptions) -> anyhow::Result<()> {
        let server = server_url(&options.server)?;
        let workspaces = Workspaces::load(&self.folders.workspaces(), self.environment.home())?;
        let others = logins::saved(&self.folders.logins())?;
        let others = others.iter().map(|login| &login.server).filter(|other| **other != server);
        self.ensure_one_default(&workspaces, others.chain([&server]))?;

        let origin = if options.with_token { Origin::Pasted } else { Origin::Browser };
        let mut login = Login { server, token: String::new(), allow_http: options.allow_http, origin };
        let mut api = self.clients.api(&login)?;
        login.token = if options.with_token { read_token()? } else { approve_in_browser(&api, options)? };
        api.token.clone_from(&login.token);
        let identity = api.identity()?;

        let rules =
            Rules { workspaces: &workspaces, server: Some(&login.server), remotes: &identity.remotes };
        let (places, summary) = self.survey(&rules)?;
        summary.failures.iter().for_each(|failure| eprintln!("warning: {failure}"));
        let mut projects = by_project(&places);
        for name in &options.exclude {
            let missing = || format!("no usage of a project named `{name}` would be sent: check the name");
            projects.get_mut(name.as_str()).with_context(missing)?.sent = false;
        }
        choose(&mut projects, &login.server, !options.yes && std::io::stderr().is_terminal())?;

        let _lock = self.folders.lock()?;
        self.exclude_unticked(&projects)?;
        logins::save(&self.folders.logins(), &login.server, Some(&login))?;
        println!("Signed in to {} as {}.", login.server, identity.user);
        println!(
            "Next, `tollbook push` sends your usage once, and `tollbook service install` keeps sending it."
        );
        // It only lets a dry run apply the organisation's list of projects before the first push does.
        let acquaintance = Acquaintance::new(identity, &login.token);
        Store::open(&self.store_path(&login)).and_then(|store| store.set_acquaintance(&acquaintance)).ok();
        Ok(())
    }

    /// Forgets the token for `server`, or every token. Rows that are waiting stay for the next login.
    pub(super) fn logout(&self, server: Option<&Url>) -> anyhow::Result<()> {
        let _lock = self.folders.lock()?;
        let mut saved = logins::saved(&self.folders.logins())?;
        saved.retain(|login| server.is_none_or(|server| login.server == *server));
        if saved.is_empty() {
            println!("Not signed in{}.", server.map(|server| format!(" to {server}")).unwrap_or_default());
        }
        for login in saved {
            logins::save(&self.folders.logins(), &login.server, None)?;
            println!("Signed out of {}.", login.server);
            if login.origin == Origin::Browser
                && let Err(error) = self.clients.api(&login).and_then(|api| api.revoke_token())
            {
                eprintln!("warning: the token is forgotten here, but was not revoked: {error:#}");
            }
        }
        Ok(())
    }

    /// By name, which covers other clones, and by folder, which outlasts a change of remote.
    fn exclude_unticked(&self, projects: &Projects<'_>) -> anyhow::Result<()> {
        let (kept, unticked): (Vec<_>, Vec<_>) = projects.iter().partition(|(_, project)| project.sent);
        if unticked.is_empty() {
            return Ok(());
        }
        let home = resolve(self.environment.home());
        let needed: Vec<_> =
            kept.iter().flat_map(|(_, project)| &project.folders).copied().chain([&*home]).collect();
        let mut folders: Vec<_> =
            unticked.iter().flat_map(|(_, project)| &project.folders).copied().collect();
        folders
            .retain(|folder| folder.is_absolute() && !needed.iter().any(|other| other.starts_with(folder)));
        folders.dedup();
        let names: Vec<_> = unticked.iter().map(|(name, _)| **name).collect();
        let path = self.folders.workspaces();
        workspaces::exclude(&path, self.environment.home(), &names, &folders)?;
        println!("Excluded {} in {}.", names.join(", "), path.display());
        Ok(())
    }
}

fn read_token() -> anyhow::Result<String> {
    let mut token = String::new();
    if std::io::stdin().is_terminal() {
        token = Password::new().with_prompt("Token").interact()?;
    } else {
        std::io::stdin().take(LONGEST_TOKEN).read_to_string(&mut token).context("cannot read the token")?;
    }
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && token.chars().all(|character| character.is_ascii_graphic()),
        "that is not a token: give the one line that `tollbook-server token create` prints"
    );
    Ok(token.into())
}

fn approve_in_browser(api: &Api, options: &LoginOptions) -> anyhow::Result<String> {
    let pending: PendingLogin = api.parse(api.post("v1/logins", &serde_json::json!({}))?)?;
    // Joined as text, so that the page cannot be on another host or be another kind of address.
    let page = Url::parse(&format!("{}{}", api.server, pending.approval_path.trim_start_matches('/')))?;
    eprintln!("Open {page}\nand approve the code {}. Waiting...", pending.user_code.escape_debug());
    if !options.no_browser && std::io::stderr().is_terminal() {
        // The address is on the screen for when there is no browser to open.
        open::that_detached(page.as_str()).ok();
    }
    let (claim, started) = (LoginClaim { device_code: pending.device_code }, Instant::now());
    while started.elapsed() < LONGEST_APPROVAL {
        std::thread::sleep(Duration::from_secs(pending.poll_seconds.clamp(1, 60).into()));
        let answer = api.post("v1/logins/token", &claim).context("the sign-in was not approved")?;
        if answer.status() != StatusCode::ACCEPTED {
            return Ok(api.parse::<IssuedToken>(answer)?.token);
        }
    }
    bail!("the sign-in was not approved in time: run `tollbook login` again")
}

fn by_project(places: &[(Place, u64)]) -> Projects<'_> {
    let mut projects = Projects::new();
    for (place, requests) in places {
        let project = projects.entry(place.project.as_deref().unwrap_or(NO_PROJECT)).or_default();
        project.requests += requests;
        project.folders.extend(place.paths().next());
        project.sent = true;
    }
    projects
}

fn choose(projects: &mut Projects<'_>, server: &Url, ask: bool) -> anyhow::Result<()> {
    if projects.is_empty() {
        eprintln!("Found no usage for {server} yet.");
        return Ok(());
    }
    eprintln!("{server} will get counts, times and short names, and never prompts, code or paths, from:");
    let line = |(name, project): (&&str, &Project<'_>)| {
        (format!("{name} ({})", counted(project.requests, "request")), project.sent)
    };
    let lines = projects.iter().map(line);
    if !ask {
        lines.filter(|(_, sent)| *sent).for_each(|(line, _)| eprintln!("  {line}"));
        return Ok(());
    }
    let prompt = "Space unticks a project, Enter accepts, Esc cancels";
    let ticked = MultiSelect::new().with_prompt(prompt).items_checked(lines).report(false).interact_opt()?;
    let ticked = ticked.context("cancelled: nothing was saved or sent")?;
    projects.values_mut().enumerate().for_each(|(index, project)| project.sent = ticked.contains(&index));
    Ok(())
}
