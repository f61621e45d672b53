//! Runs the sources, and stores what they find.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use anyhow::anyhow;
use indicatif::ProgressBar;

use super::components;
use super::environment::Environment;
use super::push::locked;
use super::sources::{Reading, Sink, source};
use super::store::{Intake, Store};
use super::workspaces::Rules;
use crate::protocol::Harness;

pub struct Reader<'a> {
    pub environment: &'a Environment,
    pub store: &'a Mutex<Store>,
    pub rules: &'a Rules<'a>,
    pub progress: &'a ProgressBar,
}

#[derive(Default)]
pub struct Read {
    /// Why some usage could not be looked at.
    pub failures: Vec<String>,
    pub project_folders: Vec<PathBuf>,
}

impl Reader<'_> {
    /// Reads `harnesses` and then the components, calling `stored` after each commit.
    /// `stored` is dropped only when the inventory is stored too, which tells a sender that nothing follows.
    /// An error is the store's: a source that fails does not stop the others.
    pub fn read(&self, harnesses: &[Harness], stored: impl Fn() + Sync) -> anyhow::Result<Read> {
        let snapshot = locked(self.store).snapshot()?;
        let rows_per_commit = locked(self.store).rows_per_commit();
        let queue = Queue {
            reader: self,
            rows_per_commit,
            stored: &stored,
            waiting: Mutex::default(),
            intake: Mutex::new(Ok(Intake::new(self.environment.home(), self.rules))),
        };
        let mut failures = Vec::new();
        for &harness in harnesses {
            let sink = Inlet { queue: &queue, source: harness.into() };
            self.progress.set_prefix(harness.label());
            if let Err(error) = source(harness).read(self.environment, &snapshot.of(sink.source), &sink) {
                failures.push(format!("cannot read {}: {error:#}", harness.label()));
            }
        }
        let mut intake = queue.finish()?;
        let project_folders = intake.project_folders(&locked(self.store))?;
        match components::discover(self.environment, &project_folders, &snapshot.of(Intake::COMPONENTS)) {
            Ok(Some(discovery)) => intake.store_discovery(&locked(self.store), discovery)?,
            Ok(None) => {}
            Err(error) => failures.push(format!("cannot list agents, commands and skills: {error:#}")),
        }
        snapshot.finish()?;
        drop(stored);
        locked(self.store).finish_read()?;
        Ok(Read { failures, project_folders })
    }
}

/// Readings on their way to the store. The reader that fills a commit stores it: handing it to a thread
/// of its own leaves cores idle a fifth of the time.
struct Queue<'a> {
    reader: &'a Reader<'a>,
    rows_per_commit: usize,
    stored: &'a (dyn Fn() + Sync),
    waiting: Mutex<Waiting>,
    /// After a failure nothing more is stored, or a cursor would get ahead of its rows.
    intake: Mutex<anyhow::Result<Intake<'a>>>,
}

#[derive(Default)]
struct Waiting {
    readings: Vec<(&'static str, Reading)>,
    rows: usize,
}

impl<'a> Queue<'a> {
    /// Takes what is waiting only once it holds the intake, which keeps commits in order.
    fn flush(&self, mut held: MutexGuard<'_, anyhow::Result<Intake<'a>>>) -> anyhow::Result<()> {
        let Waiting { readings, .. } = std::mem::take(&mut *locked(&self.waiting));
        if let Ok(intake) = &mut *held
            && !readings.is_empty()
        {
            match intake.store(&locked(self.reader.store), readings) {
                Ok(()) => (self.stored)(),
                Err(error) => *held = Err(error),
            }
        }
        held.as_ref().map(drop).map_err(|_| anyhow!("cannot write the local store"))
    }

    fn finish(self) -> anyhow::Result<Intake<'a>> {
        _ = self.flush(locked(&self.intake));
        self.intake.into_inner().expect("no holder panics")
    }
}

struct Inlet<'a, 'b> {
    queue: &'b Queue<'a>,
    source: &'static str,
}

impl Sink for Inlet<'_, '_> {
    fn take(&self, reading: Reading) -> anyhow::Result<()> {
        let queue = self.queue;
        let rows = {
            let mut waiting = locked(&queue.waiting);
            waiting.rows +=
                reading.sessions.iter().map(|session| 1 + session.requests.count()).sum::<usize>();
            waiting.rows += reading.cursors.len() + reading.skips.len();
            waiting.readings.push((self.source, reading));
            waiting.rows
        };
        if rows < queue.rows_per_commit { Ok(()) } else { queue.flush(locked(&queue.intake)) }
    }

    fn progress(&self, done: u64, total: u64) {
        self.queue.reader.progress.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}
