//! Pushes whenever an agent's files change, and now and then in case a change was missed.

mod events;

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use jiff::Timestamp;
use strum::IntoEnumIterator;
use url::Url;

use self::events::{Changes, Mailbox, Subscriptions};
use super::api::{Refusal, jittered};
use super::logins::{Login, NOT_SIGNED_IN};
use super::push::{Contact, Plan};
use super::{PushOptions, Uploader};
use crate::protocol::Harness;

pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
/// A server hears from an idle device once in this many intervals.
const INTERVALS_PER_HEARTBEAT: u32 = 5;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(120);
/// The most of a `Retry-After` that is honoured.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(3600);
/// A new failure to read is often a lock that has gone by then.
const SECOND_LOOK: Duration = Duration::from_secs(3);

pub struct Watcher {
    uploader: Uploader,
    mailbox: Arc<Mailbox>,
    subscriptions: Subscriptions,
    /// How often every source is read without an event.
    pub interval: Duration,
    servers: HashMap<Url, Schedule>,
    project_folders: Vec<PathBuf>,
    /// What has been logged and is still so.
    complaints: BTreeSet<String>,
}

/// Ends a [`Watcher::run`] from another thread, after any push that is under way.
#[derive(Clone)]
pub struct Stopper(Arc<Mailbox>);

impl Stopper {
    pub fn stop(&self) {
        self.0.stop();
    }
}

enum Schedule {
    /// By the wall clock, which unlike the monotonic one goes on while the machine sleeps.
    Reachable {
        greeted_at: SystemTime,
    },
    Failing {
        delay: Duration,
        retry_at: Instant,
    },
}

impl Schedule {
    fn after(previous: Option<&Self>, failure: &anyhow::Error) -> Self {
        let delay = match previous {
            Some(Self::Failing { delay, .. }) => (*delay * 2).min(LONGEST_BACK_OFF),
            _ => FIRST_BACK_OFF,
        };
        let asked = failure.downcast_ref().and_then(|refusal: &Refusal| refusal.retry_after);
        let wait = asked.unwrap_or_default().min(LONGEST_ASKED_WAIT) + jittered(delay);
        Self::Failing { delay, retry_at: Instant::now() + wait }
    }

    fn contact(&self, heartbeat: Duration) -> Contact {
        match self {
            Self::Reachable { greeted_at } if greeted_at.elapsed().is_ok_and(|age| age < heartbeat) => {
                Contact::WhenNeeded
            }
            Self::Failing { retry_at, .. } if Instant::now() < *retry_at => Contact::Never,
            _ => Contact::Always,
        }
    }

    fn retry_at(&self) -> Option<Instant> {
        match self {
            Self::Reachable { .. } => None,
            Self::Failing { retry_at, .. } => Some(*retry_at),
        }
    }
}

impl Uploader {
    /// Fails if there is nowhere to push to.
    pub fn watcher(self) -> anyhow::Result<Watcher> {
        ensure!(!self.settings()?.1.is_empty(), NOT_SIGNED_IN);
        let mailbox = Arc::<Mailbox>::default();
        Ok(Watcher {
            uploader: self,
            subscriptions: Subscriptions::new(mailbox.clone()),
            mailbox,
            interval: DEFAULT_INTERVAL,
            servers: HashMap::new(),
            project_folders: Vec::new(),
            complaints: BTreeSet::new(),
        })
    }
}

impl Watcher {
    pub fn stopper(&self) -> Stopper {
        Stopper(self.mailbox.clone())
    }

    /// Runs until stopped, logging to standard error. No failure ends it.
    pub fn run(mut self) {
        let mut next_look = Instant::now();
        let mut blind = None;
        loop {
            let retries = self.servers.values().filter_map(Schedule::retry_at);
            let Some(changes) = self.mailbox.wait(retries.fold(next_look, Instant::min)) else { return };
            let Changes { harnesses, settings, definitions, layout } = changes;
            let everything = layout || settings || Instant::now() >= next_look;
            if everything {
                next_look = Instant::now() + self.interval;
            }
            if settings {
                self.servers.clear();
            }
            if layout {
                self.subscriptions.reset();
            }
            // Before reading, so that no change falls between the read and the watch.
            if everything || definitions {
                blind = self.subscribe();
            }
            let known_folders = self.project_folders.clone();
            let harnesses = Harness::iter().filter(|harness| everything || harnesses.contains(harness));
            let mut complaints = self.push(&Vec::from_iter(harnesses));
            if self.project_folders != known_folders {
                blind = self.subscribe();
            }

            complaints.extend(blind.clone());
            for complaint in complaints.difference(&self.complaints) {
                log(complaint);
                next_look = next_look.min(Instant::now() + SECOND_LOOK);
            }
            // A source that was not read this time may well be failing still.
            if everything {
                self.complaints.clear();
            }
            self.complaints.extend(complaints);
        }
    }

    /// Says what is wrong, if anything is.
    fn subscribe(&mut self) -> Option<String> {
        let error = self.subscriptions.update(&self.uploader, &self.project_folders).err()?;
        Some(format!("cannot watch for changes, so looking every {} s: {error}", self.interval.as_secs()))
    }

    /// Says what is wrong.
    fn push(&mut self, harnesses: &[Harness]) -> BTreeSet<String> {
        let heartbeat = self.interval * INTERVALS_PER_HEARTBEAT;
        let contacts: HashMap<_, _> = self
            .servers
            .iter()
            .map(|(server, schedule)| (server.clone(), schedule.contact(heartbeat)))
            .collect();
        let contact = |login: &Login| contacts.get(&login.server).copied().unwrap_or(Contact::Always);
        let options = PushOptions::default();
        let pushed = self.uploader.push_each(|login| Plan {
            options,
            harnesses,
            contact: contact(login),
            retries: false,
        });
        let mut previous = std::mem::take(&mut self.servers);
        let outcomes = match pushed {
            Ok(outcomes) => outcomes,
            Err(error) => return BTreeSet::from([format!("{error:#}")]),
        };
        let mut complaints = BTreeSet::new();
        self.project_folders.clear();
        for (login, outcome) in outcomes {
            let schedule = match (previous.remove(&login.server), &outcome.server_failure, contact(&login)) {
                (Some(schedule), _, Contact::Never) | (Some(schedule), None, Contact::WhenNeeded) => schedule,
                (previous, Some(failure), _) => Schedule::after(previous.as_ref(), failure),
                (_, None, _) => Schedule::Reachable { greeted_at: SystemTime::now() },
            };
            self.servers.insert(login.server, schedule);
            if outcome.summary.sent() > 0 {
                log(&outcome.summary);
            }
            complaints.extend(outcome.summary.warnings.into_iter().chain(outcome.summary.failures));
            self.project_folders.extend(outcome.project_folders);
        }
        complaints
    }
}

/// A log that nobody reads any more is no reason to stop.
fn log(message: &impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{:.0} {message}", Timestamp::now()).ok();
}
