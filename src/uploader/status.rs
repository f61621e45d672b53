//! `tollbook status`: what is read, what is waiting, and what to do about each problem.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use strum::IntoEnumIterator;
use url::Url;

use super::Uploader;
use super::api::Refusal;
use super::logins::{Login, NOT_SIGNED_IN};
use super::push::LastPush;
use super::sources::source;
use super::store::{Complaint, Store};
use super::summary::counted;
use super::workspaces::{NO_PROJECT, Rules, Workspaces};
use crate::protocol::Harness;
use crate::protocol::account::Identity;

const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Serialize)]
pub struct Status {
    sources: Vec<SourceStatus>,
    workspaces_file: PathBuf,
    servers: Vec<ServerStatus>,
    /// Each says what to do.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct SourceStatus {
    harness: Harness,
    path: PathBuf,
    found: bool,
}

#[derive(Serialize)]
struct ServerStatus {
    url: Url,
    reachable: bool,
    user: Option<String>,
    token_expires_at: Option<Timestamp>,
    /// The organisation's projects. When there are any, no other is sent.
    remotes: Vec<String>,
    store: PathBuf,
    last_push_at: Option<Timestamp>,
    waiting_requests: u64,
    /// Those read so far that the rules let through, so that an exclusion that misses shows.
    projects: BTreeSet<String>,
    left_out_sessions: u64,
    skipped: Vec<Complaint>,
    rejected: Vec<Complaint>,
}

impl ServerStatus {
    fn identify(&mut self, identity: Identity) {
        self.user = Some(identity.user);
        self.token_expires_at = Some(identity.token_expires_at);
        self.remotes = identity.remotes;
    }

    /// Without valid `workspaces`, no project is sent.
    fn inspect_store(&mut self, workspaces: Option<&Workspaces>) -> anyhow::Result<()> {
        let store = Store::rehearsal(Some(&self.store))?;
        if let Some(known) = store.acquaintance()? {
            self.identify(known.identity);
        }
        if let Some(workspaces) = workspaces {
            let rules = Rules { workspaces, server: Some(&self.url), remotes: &self.remotes };
            let sent = store.places()?.into_iter().filter(|place| rules.admit(place).is_some());
            self.projects = sent.map(|place| place.project.unwrap_or_else(|| NO_PROJECT.into())).collect();
        }
        self.waiting_requests = store.waiting_requests()?;
        self.left_out_sessions = store.left_out()?;
        (self.skipped, self.rejected) = (store.skips()?, store.rejections()?);
        Ok(())
    }
}

impl Uploader {
    pub(super) fn status(&self) -> Status {
        let sources = Harness::iter().flat_map(|harness| {
            let roots = source(harness).roots(&self.environment).into_iter();
            roots.map(move |root| SourceStatus { harness, found: root.folder.exists(), path: root.folder })
        });
        let mut problems = Vec::new();
        let settings = self.settings();
        match &settings {
            Ok((_, logins)) if logins.is_empty() => problems.push(NOT_SIGNED_IN.into()),
            Ok((workspaces, logins)) => {
                let unknown =
                    workspaces.servers().filter(|url| logins.iter().all(|login| login.server != **url));
                problems.extend(
                    unknown.map(|url| format!("a workspace's usage is not read: run `tollbook login {url}`")),
                );
                problems.dedup();
            }
            Err(error) => problems.push(format!("{error:#}")),
        }
        let logins = self.logins().unwrap_or_default();
        let workspaces = settings.as_ref().ok().map(|(workspaces, _)| workspaces);
        let servers =
            logins.iter().map(|login| self.server_status(login, workspaces, &mut problems)).collect();
        Status { sources: sources.collect(), workspaces_file: self.folders.workspaces(), servers, problems }
    }

    fn server_status(
        &self,
        login: &Login,
        workspaces: Option<&Workspaces>,
        problems: &mut Vec<String>,
    ) -> ServerStatus {
        let (url, store) = (&login.server, self.store_path(login));
        let last = LastPush::of(&store);
        let mut status = ServerStatus {
            url: url.clone(),
            reachable: false,
            user: None,
            token_expires_at: None,
            remotes: Vec::new(),
            store,
            last_push_at: last.succeeded_at,
            waiting_requests: 0,
            projects: BTreeSet::new(),
            left_out_sessions: 0,
            skipped: Vec::new(),
            rejected: Vec::new(),
        };
        if let Err(error) = status.inspect_store(workspaces) {
            let path = status.store.display();
            problems.push(format!("cannot read {path}: {error:#}. `tollbook push` rebuilds a damaged store"));
        }
        let greeted = self.clients.api(login).and_then(|mut api| {
            api.retries = false;
            api.identity()
        });
        status.reachable = greeted.as_ref().map_or_else(anyhow::Error::is::<Refusal>, |_| true);
        match greeted {
            Ok(identity) => {
                let left = identity.token_expires_at.duration_since(Timestamp::now());
                if left < EXPIRY_NOTICE && !identity.renew_token {
                    problems.push(format!("the token expires within a week: {}", login.remedy()));
                }
                status.identify(identity);
            }
            Err(error) if status.reachable => problems.push(format!("{error:#}")),
            Err(error) => {
                problems.push(format!("{error:#}. Check the network; usage is kept until it is back"))
            }
        }
        problems.extend(last.failures.iter().map(|failure| format!("at the last push, {failure}")));
        if status.waiting_requests > 0 || last.succeeded_at.is_none() {
            problems.push(format!("{url} does not have everything yet: run `tollbook push`"));
        }
        if !status.skipped.is_empty() {
            problems.push(
                "what is skipped is missing from the totals: try a newer tollbook, or report the reason"
                    .into(),
            );
        }
        if !status.rejected.is_empty() {
            problems.push(
                "rejected rows are sent again at each push: check this machine's clock, or report the reason"
                    .into(),
            );
        }
        status
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "Sources")?;
        for source in &self.sources {
            let absent = if source.found { "" } else { " (not found)" };
            writeln!(formatter, "  {:12} {}{absent}", source.harness.label(), source.path.display())?;
        }
        let absent =
            if self.workspaces_file.exists() { "" } else { " (not found, so no project is excluded)" };
        writeln!(formatter, "\nWorkspaces     {}{absent}", self.workspaces_file.display())?;
        self.servers.iter().try_for_each(|server| write!(formatter, "\n{server}"))?;
        if self.problems.is_empty() {
            return write!(formatter, "\nNo problems.");
        }
        write!(formatter, "\nProblems")?;
        self.problems.iter().try_for_each(|problem| write!(formatter, "\n  - {problem}"))
    }
}

impl fmt::Display for ServerStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let local =
            |time: Timestamp| time.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %R %Z").to_string();
        writeln!(formatter, "{} ({})", self.url, if self.reachable { "reachable" } else { "not reachable" })?;
        let left_out = match self.left_out_sessions {
            0 => "no session so far, by folder or project".into(),
            sessions => counted(sessions, "session"),
        };
        let facts = [
            ("User", self.user.clone()),
            ("Token until", self.token_expires_at.map(local)),
            ("Takes only", Some(self.remotes.join(", ")).filter(|remotes| !remotes.is_empty())),
            ("Store", Some(self.store.display().to_string())),
            ("Last push", Some(self.last_push_at.map_or("never".into(), local))),
            ("Waiting", Some(counted(self.waiting_requests, "request"))),
            ("Left out", Some(left_out)),
        ];
        let complaints = [("Skipped", &self.skipped), ("Rejected", &self.rejected)].into_iter().flat_map(
            |(label, list)| list.iter().map(move |one| (label, format!("{}: {}", one.what, one.reason))),
        );
        let facts = facts.into_iter().filter_map(|(label, value)| Some((label, value?)));
        let projects = self.projects.iter().map(|project| ("Sends", project.clone()));
        facts
            .chain(projects)
            .chain(complaints)
            .try_for_each(|(label, value)| writeln!(formatter, "  {label:12} {value}"))
    }
}
