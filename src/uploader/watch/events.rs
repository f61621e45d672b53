//! Turns file events into which harnesses have something new.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use strum::IntoEnumIterator;
use walkdir::WalkDir;

use crate::protocol::Harness;
use crate::uploader::project::resolve;
use crate::uploader::sources::source;
use crate::uploader::{Uploader, components};

/// A burst of writes is over after this long without one.
const QUIET: Duration = Duration::from_millis(100);
/// An agent that never pauses is read this often.
const LONGEST_BURST: Duration = Duration::from_millis(800);
/// The system's watches are shared with editors. Definitions beyond these are found at the next push.
const MOST_DEFINITION_FOLDERS: usize = 256;

#[derive(Default)]
pub struct Changes {
    pub harnesses: BTreeSet<Harness>,
    pub settings: bool,
    pub definitions: bool,
    /// A watched folder came or went, or events were lost.
    pub layout: bool,
}

#[derive(Clone, Copy)]
enum Subject {
    Usage(Harness),
    Settings,
    Definitions,
}

#[derive(Default)]
struct State {
    subjects: Vec<(PathBuf, Subject)>,
    changes: Changes,
    /// The times of the first and the last event behind `changes`.
    burst: Option<(Instant, Instant)>,
    stopped: bool,
}

impl State {
    fn note(&mut self, event: &Event) -> bool {
        let mut noted = event.need_rescan();
        self.changes.layout |= noted;
        let is_write = matches!(event.kind, EventKind::Modify(notify::event::ModifyKind::Data(_)));
        for path in &event.paths {
            for (folder, subject) in &self.subjects {
                let changes = &mut self.changes;
                match *subject {
                    _ if folder.starts_with(path) && !is_write => changes.layout = true,
                    _ if !path.starts_with(folder) => continue,
                    // A folder may arrive with its files already in it.
                    Subject::Usage(harness)
                        if source(harness).reads(path) || (!is_write && path.is_dir()) =>
                    {
                        changes.harnesses.insert(harness);
                    }
                    Subject::Usage(_) => continue,
                    Subject::Settings => changes.settings = true,
                    Subject::Definitions => changes.definitions = true,
                }
                noted = true;
            }
        }
        noted
    }
}

/// Where events gather, in constant space, while a push is under way.
#[derive(Default)]
pub struct Mailbox {
    state: Mutex<State>,
    signal: Condvar,
}

impl Mailbox {
    pub fn stop(&self) {
        self.state().stopped = true;
        self.signal.notify_all();
    }

    /// The changes of the next burst, or whatever there is at `deadline`. `None` once stopped.
    pub fn wait(&self, deadline: Instant) -> Option<Changes> {
        let mut state = self.state();
        while !state.stopped {
            let settled = state.burst.map(|(first, last)| (first + LONGEST_BURST).min(last + QUIET));
            let left =
                settled.map_or(deadline, |at| at.min(deadline)).saturating_duration_since(Instant::now());
            if left.is_zero() {
                state.burst = None;
                return Some(std::mem::take(&mut state.changes));
            }
            state = self.signal.wait_timeout(state, left).expect("no holder panics").0;
        }
        None
    }

    fn deliver(&self, event: &Event) {
        let mut state = self.state();
        if state.note(event) {
            let now = Instant::now();
            let first = state.burst.map(|(first, _)| first);
            state.burst = Some((first.unwrap_or(now), now));
            if first.is_none() {
                self.signal.notify_all();
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

/// A folder as it is watched. One that is replaced under the same name has another `created`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Watch {
    folder: PathBuf,
    recursive: bool,
    created: Option<SystemTime>,
}

pub struct Subscriptions {
    mailbox: Arc<Mailbox>,
    watcher: Option<RecommendedWatcher>,
    watches: BTreeSet<Watch>,
}

impl Subscriptions {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, watcher: None, watches: BTreeSet::new() }
    }

    /// Makes the next [`Self::update`] start afresh.
    pub fn reset(&mut self) {
        self.watcher = None;
        self.watches.clear();
    }

    /// Watches what exists now, and the nearest parent of what does not exist yet.
    pub fn update(&mut self, uploader: &Uploader, projects: &[PathBuf]) -> notify::Result<()> {
        let (subjects, wanted) = plan(uploader, projects);
        self.mailbox.state().subjects = subjects;
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            empty => empty.insert(start(self.mailbox.clone())?),
        };
        for gone in self.watches.extract_if(.., |watch| !wanted.contains(watch)) {
            // The system drops a deleted folder's watch by itself.
            watcher.unwatch(&gone.folder).ok();
        }
        let mut result = Ok(());
        for watch in &wanted - &self.watches {
            let mode = if watch.recursive { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
            match watcher.watch(&watch.folder, mode) {
                Ok(()) => self.watches.extend([watch]),
                failed => result = failed,
            }
        }
        // A folder made while its parent was not yet watched has announced itself to nobody.
        if result.is_ok() && plan(uploader, projects).1 != wanted {
            self.mailbox.deliver(&Event::new(EventKind::Other).set_flag(notify::event::Flag::Rescan));
        }
        result
    }
}

fn start(mailbox: Arc<Mailbox>) -> notify::Result<RecommendedWatcher> {
    // Not opens, closes or attributes: our own reads cause those.
    let kinds = EventKindMask::CREATE
        | EventKindMask::REMOVE
        | EventKindMask::MODIFY_DATA
        | EventKindMask::MODIFY_NAME;
    // What an error hides is found by the next periodic read.
    let handler = move |event: notify::Result<Event>| event.iter().for_each(|event| mailbox.deliver(event));
    RecommendedWatcher::new(handler, Config::default().with_event_kinds(kinds).with_follow_symlinks(false))
}

fn plan(uploader: &Uploader, projects: &[PathBuf]) -> (Vec<(PathBuf, Subject)>, BTreeSet<Watch>) {
    let environment = &uploader.environment;
    let usage = Harness::iter().flat_map(|harness| {
        let roots = source(harness).roots(environment).into_iter();
        roots.map(move |root| (root.folder, Subject::Usage(harness), root.recursive))
    });
    let own = components::roots(environment, &[]);
    let in_projects = components::roots(environment, projects).into_iter().filter(|folder| folder.is_dir());
    let definitions: BTreeSet<_> = own.into_iter().chain(in_projects.take(MOST_DEFINITION_FOLDERS)).collect();
    let roots = usage
        .chain([(uploader.folders.config.clone(), Subject::Settings, false)])
        .chain(definitions.iter().map(|folder| (folder.clone(), Subject::Definitions, false)));

    let (mut subjects, mut folders) = (Vec::new(), BTreeMap::<PathBuf, bool>::new());
    for (folder, subject, recursive) in roots {
        let folder = resolve(&folder);
        if let Some(nearest) = folder.ancestors().find(|folder| folder.is_dir()) {
            *folders.entry(nearest.into()).or_default() |= recursive && nearest == folder;
        }
        subjects.push((folder, subject));
    }
    for folder in definitions.iter().flat_map(|root| subfolders(root)).take(MOST_DEFINITION_FOLDERS) {
        folders.entry(folder).or_default();
    }
    let watch = |(folder, recursive): (PathBuf, bool)| {
        let created = folder.metadata().and_then(|metadata| metadata.created()).ok();
        Watch { folder, recursive, created }
    };
    (subjects, folders.into_iter().map(watch).collect())
}

/// Deep enough for a skill's folder or a namespace of commands, and never a tree of packages.
fn subfolders(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = WalkDir::new(resolve(root)).min_depth(1).max_depth(2).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(|entry| {
        entry.file_type().is_dir() && entry.file_name() != "node_modules" && entry.file_name() != ".git"
    });
    wanted.flatten().map(walkdir::DirEntry::into_path)
}

#[cfg(test)]
mod tests {
    use notify::event::{CreateKind, DataChange, ModifyKind};

    use super::*;
    use crate::uploader::environment::Environment;

    #[test]
    fn the_shared_memory_file_starts_no_work_but_the_log_does() {
        let home = tempfile::tempdir().unwrap();
        let (subjects, _) = plan(&Uploader::new(Environment::at(home.path())), &[]);
        let mut state = State { subjects, ..State::default() };
        let data = resolve(home.path()).join(".local/share/opencode");
        for kind in
            [EventKind::Create(CreateKind::File), EventKind::Modify(ModifyKind::Data(DataChange::Any))]
        {
            assert!(!state.note(&Event::new(kind).add_path(data.join("opencode.db-shm"))));
            assert!(state.note(&Event::new(kind).add_path(data.join("opencode.db-wal"))));
        }
        assert_eq!(Vec::from_iter(state.changes.harnesses), [Harness::Opencode]);
        assert!(!state.changes.layout);
    }

    #[test]
    fn packages_and_crowds_of_definitions_do_not_use_up_the_watches() {
        let home = tempfile::tempdir().unwrap();
        let skills = home.path().join(".claude/skills");
        for number in 0..2 * MOST_DEFINITION_FOLDERS {
            std::fs::create_dir_all(skills.join(format!("skill-{number}/node_modules/package"))).unwrap();
        }
        let (_, watches) = plan(&Uploader::new(Environment::at(home.path())), &[]);
        let skills = resolve(&skills);
        let inside: Vec<_> = watches.iter().filter(|watch| watch.folder.starts_with(&skills)).collect();
        assert_eq!(inside.len(), 1 + MOST_DEFINITION_FOLDERS);
        assert!(inside.iter().all(|watch| !watch.recursive && !watch.folder.ends_with("node_modules")));
    }
}
