//! Codex CLI: a rollout per thread, which is moved when archived and compressed when cold.

mod line;
mod rollout;
mod search;
mod skills;
#[cfg(test)]
mod tests;
mod usage;

use std::fs::DirEntry;
use std::path::Path;

use self::rollout::Rollout;
use super::lines::{self, Listing, Output, Tail};
use super::{Memory, Root, Sink, Source};
use crate::protocol::Harness;
use crate::uploader::environment::Environment;

/// Year, month and day.
const DEPTH: usize = 3;

pub struct Codex;

impl Source for Codex {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        let home = environment.folder("CODEX_HOME", ".codex");
        ["sessions", "archived_sessions"].map(|name| Root { folder: home.join(name), recursive: true }).into()
    }

    fn reads(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| rollout_name(&name.to_string_lossy()).is_some())
    }

    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()> {
        let mut listing = Listing::default();
        for root in self.roots(environment) {
            let select = |file: &str, entry: &DirEntry| {
                Some((rollout_name(file)?.to_owned(), lines::stamp(entry), entry.path().into_boxed_path()))
            };
            let walked = lines::walk(&root.folder, DEPTH, |_| true, select);
            for (name, stamp, path) in walked.files {
                listing.add(name, stamp, || Vec::with_capacity(1)).push(path);
            }
            listing.unlisted.extend(walked.unlisted);
        }
        lines::read_changed(Harness::Codex, &listing, memory, sink, |copies, rollout, output| {
            // There are two while one is being moved or compressed. Neither keeps the other from being read.
            let outcomes: Vec<_> = copies.iter().map(|path| follow(path, rollout, output)).collect();
            outcomes.into_iter().collect()
        })
    }
}

/// What stays the same of a rollout's path wherever it is kept. It holds the thread's id.
fn rollout_name(file: &str) -> Option<&str> {
    let name = file.rsplit('/').next()?;
    name.strip_suffix(".zst").unwrap_or(name).strip_suffix(".jsonl")
}

fn follow(path: &Path, rollout: &mut Rollout, output: &mut Output<'_>) -> anyhow::Result<()> {
    let tail = Tail::open(path, rollout.position)?;
    if tail.is_at_start() {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        *rollout = Rollout::new(rollout_name(&file).unwrap_or_default());
    }
    rollout.position = tail.read(|line| rollout.take(line, output))?;
    rollout.flush(output);
    output.complain(rollout.complaint(path));
    output.complain(rollout.position.complaint(path));
    Ok(())
}
