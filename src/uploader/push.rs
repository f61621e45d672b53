//! One push: for each server, read what changed, store it and send it.

use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::sync::{Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::Uploader;
use super::api::Api;
use super::logins::{self, Login, NOT_SIGNED_IN, Origin};
use super::read::{Read, Reader};
use super::send::{Failure, Sender};
use super::sources::source;
use super::store::{Acquaintance, Store};
use super::summary::{Summary, counted, listed};
use super::workspaces::{Rules, Workspaces};
use crate::protocol::Harness;
use crate::protocol::account::IssuedToken;

#[derive(Clone, Copy, Default)]
pub struct PushOptions {
    /// Read and send everything again.
    pub full: bool,
    /// Draw a progress bar, if standard error is a terminal.
    pub show_progress: bool,
}

/// How much one push does.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub options: PushOptions,
    pub harnesses: &'a [Harness],
    pub contact: Contact,
    /// Whether a failed call is tried again at once.
    pub retries: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contact {
    /// Only read and store.
    Never,
    /// Call the server only to send new rows.
    WhenNeeded,
    /// Also ask who we are, retry rejected rows and send a heartbeat.
    Always,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub summary: Summary,
    pub server_failure: Option<anyhow::Error>,
    pub project_folders: Vec<PathBuf>,
}

/// The last contact with a server. Beside the store, so that an idle push need not write to that.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LastPush {
    pub succeeded_at: Option<Timestamp>,
    pub failures: Vec<String>,
}

impl LastPush {
    pub fn of(store: &Path) -> Self {
        let json = std::fs::read(store.with_extension("json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    fn record(store: &Path, outcome: &Outcome) {
        let reached = outcome.server_failure.is_none().then(Timestamp::now);
        let succeeded_at = reached.or_else(|| Self::of(store).succeeded_at);
        let last = Self { succeeded_at, failures: outcome.summary.failures.clone() };
        let path = store.with_extension("json");
        // Only `status` reads it: not worth failing a push for, nor the flush that overwriting causes on ext4.
        std::fs::remove_file(&path).ok();
        std::fs::write(path, serde_json::json!(last).to_string()).ok();
    }
}

pub(super) fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder panics")
}

impl Uploader {
    /// Sends what is new to every server. What went wrong on the way is in [`Summary::check`].
    pub fn push(&self, options: &PushOptions) -> anyhow::Result<Summary> {
        let harnesses: Vec<_> = Harness::iter().collect();
        let plan = Plan { options: *options, harnesses: &harnesses, contact: Contact::Always, retries: true };
        let outcomes = self.push_each(|_| plan)?;
        Ok(self.summarise(outcomes.into_iter().map(|(_, outcome)| outcome.summary)))
    }

    pub(super) fn settings(&self) -> anyhow::Result<(Workspaces, Vec<Login>)> {
        let workspaces = Workspaces::load(&self.folders.workspaces(), self.environment.home())?;
        let logins = self.logins()?;
        self.ensure_one_default(&workspaces, logins.iter().map(|login| &login.server))?;
        Ok((workspaces, logins))
    }

    pub(super) fn push_each<'a>(
        &self,
        plan: impl Fn(&Login) -> Plan<'a>,
    ) -> anyhow::Result<Vec<(Login, Outcome)>> {
        // Before the settings are read, since the holder may be renewing a token.
        let _lock = self.folders.lock()?;
        let (workspaces, logins) = self.settings()?;
        ensure!(!logins.is_empty(), NOT_SIGNED_IN);
        let push = |login: Login| {
            let outcome = self.push_to(&login, &workspaces, plan(&login)).unwrap_or_else(|error| Outcome {
                summary: Summary { failures: vec![format!("{error:#}")], ..Summary::default() },
                server_failure: Some(error),
                project_folders: Vec::new(),
            });
            if plan(&login).contact != Contact::Never {
                LastPush::record(&self.store_path(&login), &outcome);
            }
            (login, outcome)
        };
        Ok(logins.into_iter().map(push).collect())
    }

    pub(super) fn push_to(
        &self,
        login: &Login,
        workspaces: &Workspaces,
        plan: Plan<'_>,
    ) -> anyhow::Result<Outcome> {
        let path = self.store_path(login);
        let mut api = self.clients.api(login)?;
        api.retries = plan.retries;
        match self.push_from(&path, login, &mut api, workspaces, plan) {
            Err(error) if Store::is_damage(&error) => {
                let aside = Store::set_aside(&path)?;
                self.push_from(&path, login, &mut api, workspaces, plan).map(|mut outcome| {
                    let warning =
                        format!("the local store was damaged: rebuilt it and kept {}", aside.display());
                    outcome.summary.warnings.push(warning);
                    outcome
                })
            }
            pushed => pushed,
        }
        .with_context(|| store_trouble(&path))
    }

    /// An error is the store's.
    fn push_from(
        &self,
        path: &Path,
        login: &Login,
        api: &mut Api,
        workspaces: &Workspaces,
        plan: Plan<'_>,
    ) -> anyhow::Result<Outcome> {
        let store = Store::open(path)?;
        let mut outcome = Outcome::default();
        let mut known = store.acquaintance()?;
        let is_stranger = known.as_ref().is_none_or(|known| !known.is_about(&api.token));
        if plan.contact == Contact::Always || (plan.contact == Contact::WhenNeeded && is_stranger) {
            match self.greet(login, api, &mut outcome.summary) {
                Ok(fresh) => store.set_acquaintance(known.insert(fresh))?,
                Err(error) => outcome.server_failure = Some(error),
            }
        }
        let identity = known.map(|known| known.identity);
        let remotes = identity.as_ref().map_or(&[][..], |identity| &identity.remotes);
        let rules = Rules { workspaces, server: Some(&login.server), remotes };
        if plan.options.full {
            store.forget_cursors()?;
        }
        let harnesses: Vec<_> =
            if store.adopt(&rules)? { Harness::iter().collect() } else { plan.harnesses.into() };
        let online = plan.contact != Contact::Never && outcome.server_failure.is_none();
        let mut sending = None;
        if let Some(identity) = identity.as_ref().filter(|_| online) {
            let sending = sending.insert(store.sending_as(&identity.user)?);
            if plan.options.full {
                store.rewind(sending, 0)?;
            }
            if plan.contact == Contact::Always {
                store.retry_rejected()?;
            }
        }

        let (store, progress) = (Mutex::new(store), progress_bar(plan.options));
        let reader =
            Reader { environment: &self.environment, store: &store, rules: &rules, progress: &progress };
        let (signal, stored) = channel();
        let (read, sent) = thread::scope(|scope| {
            let heartbeat = plan.contact == Contact::Always;
            let sender = sending.map(|sending| Sender::new(&store, &rules, sending)).map(|sender| {
                let (api, progress, summary) = (&*api, &progress, &mut outcome.summary);
                scope.spawn(move || sender.send(api, stored, heartbeat, progress, summary))
            });
            let read = reader.read(&harnesses, move || signal.send(()).unwrap_or_default());
            (read, sender.map_or(Ok(()), |sender| sender.join().expect("sending does not panic")))
        });
        progress.finish_and_clear();
        match sent {
            Ok(()) => {}
            Err(Failure::Server(error)) => outcome.server_failure = Some(error),
            Err(Failure::Store(error)) => return Err(error),
        }

        let (store, read) = (locked(&store), read?);
        describe(&store, &read, &mut outcome.summary)?;
        outcome.project_folders = read.project_folders;
        let failures = &mut outcome.summary.failures;
        failures.extend(listed("the server rejected", &store.rejections()?));
        if let Some(error) = &outcome.server_failure {
            let waiting = counted(store.waiting_requests()?, "request");
            failures.push(format!("{error:#}; {waiting} kept for the next push"));
        }
        Ok(outcome)
    }

    /// Asks the server whose token this is, and renews a saved one when that is due.
    fn greet(&self, login: &Login, api: &mut Api, summary: &mut Summary) -> anyhow::Result<Acquaintance> {
        let mut identity = api.identity()?;
        if identity.renew_token && matches!(login.origin, Origin::Browser | Origin::Pasted) {
            let renewed = api.post("v1/tokens/renew", &serde_json::json!({})).and_then(|answer| {
                let issued: IssuedToken = api.parse(answer)?;
                (api.token, identity.token_expires_at) = (issued.token.clone(), issued.expires_at);
                let renewed = Login { token: issued.token, ..login.clone() };
                logins::save(&self.folders.logins(), &login.server, Some(&renewed))
            });
            summary.warnings.extend(renewed.err().map(|error| format!("cannot renew the token: {error:#}")));
        }
        Ok(Acquaintance::new(identity, &api.token))
    }

    pub(super) fn summarise(&self, summaries: impl IntoIterator<Item = Summary>) -> Summary {
        let combined = summaries.into_iter().reduce(|mut all, one| {
            all.absorb(one);
            all
        });
        let mut summary = combined.unwrap_or_default();
        if summary.found_nothing {
            let roots = Harness::iter().flat_map(|harness| source(harness).roots(&self.environment));
            summary.looked_in = roots.map(|root| root.folder).collect();
        }
        summary
    }
}

pub(super) fn describe(store: &Store, read: &Read, summary: &mut Summary) -> anyhow::Result<()> {
    let skips = store.skips()?;
    summary.left_out = store.left_out()?;
    summary.found_nothing = store.is_empty()? && summary.left_out == 0 && skips.is_empty();
    summary.warnings.extend(listed("skipped", &skips));
    summary.failures.extend(read.failures.iter().cloned());
    Ok(())
}

pub(super) fn progress_bar(options: PushOptions) -> ProgressBar {
    if !options.show_progress {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix:12} [{bar:30}] {percent:>3}%  {msg}");
    ProgressBar::new(1).with_style(style.expect("the template is valid").progress_chars("=> "))
}

pub(super) fn store_trouble(path: &Path) -> String {
    format!("cannot use the local store {} (check its disk's free space and permissions)", path.display())
}
