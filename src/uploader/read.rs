//! Runs the sources on one thread while another stores what they find.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use anyhow::anyhow;
use indicatif::ProgressBar;

use super::components;
use super::environment::Environment;
use super::push::locked;
use super::sources::{Reading, Sink, source};
use super::store::{Intake, Store};
use super::workspaces::Rules;
use crate::protocol::Harness;

type Readings = Vec<(&'static str, Reading)>;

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
        let mut intake = Intake::new(self.environment.home(), self.rules);
        let mut failures = Vec::new();
        let (queue, queued) = sync_channel(0);
        thread::scope(|scope| {
            let storing = scope.spawn(|| store_all(&mut intake, self.store, queued, &stored));
            let mut sink = Queue {
                queue,
                progress: self.progress,
                source: "",
                readings: Vec::new(),
                rows: 0,
                rows_per_commit,
            };
            for &harness in harnesses {
                sink.source = harness.into();
                self.progress.set_prefix(harness.label());
                if let Err(error) =
                    source(harness).read(self.environment, &snapshot.of(sink.source), &mut sink)
                {
                    failures.push(format!("cannot read {}: {error:#}", harness.label()));
                }
            }
            let flushed = sink.flush();
            drop(sink);
            storing.join().expect("storing does not panic").and(flushed)
        })?;
        let project_folders = intake.project_folders(&locked(self.store))?;
        match components::discover(self.environment, &project_folders, &snapshot.of(Intake::COMPONENTS)) {
            Ok(Some(discovery)) => intake.store_discovery(&locked(self.store), discovery)?,
            Ok(None) => {}
            Err(error) => failures.push(format!("cannot list agents, commands and skills: {error:#}")),
        }
        snapshot.finish()?;
        Ok(Read { failures, project_folders })
    }
}

fn store_all(
    intake: &mut Intake<'_>,
    store: &Mutex<Store>,
    queued: Receiver<Readings>,
    stored: impl Fn(),
) -> anyhow::Result<()> {
    for readings in queued {
        intake.store(&locked(store), readings)?;
        stored();
    }
    Ok(())
}

struct Queue<'a> {
    queue: SyncSender<Readings>,
    progress: &'a ProgressBar,
    source: &'static str,
    readings: Readings,
    rows: usize,
    rows_per_commit: usize,
}

impl Queue<'_> {
    fn flush(&mut self) -> anyhow::Result<()> {
        self.rows = 0;
        if self.readings.is_empty() {
            return Ok(());
        }
        self.queue
            .send(std::mem::take(&mut self.readings))
            .map_err(|_| anyhow!("cannot write the local store"))
    }
}

impl Sink for Queue<'_> {
    fn take(&mut self, reading: Reading) -> anyhow::Result<()> {
        let rows: usize = reading.sessions.iter().map(|session| 1 + session.requests.len()).sum();
        self.rows += rows + reading.cursors.len() + reading.skips.len();
        self.readings.push((self.source, reading));
        if self.rows >= self.rows_per_commit { self.flush() } else { Ok(()) }
    }

    fn progress(&mut self, done: u64, total: u64) {
        self.progress.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}
