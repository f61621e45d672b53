//! Claude Code: a transcript per session, with its sub-agents' in a folder beside it.

mod line;
mod remainder;
mod session;
#[cfg(test)]
mod tests;
mod transcript;

use std::path::{Path, PathBuf};

use super::lines::{self, Listing};
use super::{Memory, Root, Sink, Source};
use crate::protocol::Harness;
use crate::uploader::environment::Environment;

/// From a session's folder down to `subagents/workflows/<run>/`, and one to spare.
const SESSION_DEPTH: usize = 4;
const TRANSCRIPT: &str = ".jsonl";
const CALL_RECORD: &str = ".jsonl.record";
const AGENT_META: &str = ".meta.json";

pub struct Claude;

impl Source for Claude {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        let homes = match environment.path("CLAUDE_CONFIG_DIR") {
            Some(home) => vec![home],
            None => {
                let config = environment.folder("XDG_CONFIG_HOME", ".config");
                vec![environment.home().join(".claude"), config.join("claude")]
            }
        };
        homes.iter().map(|home| Root { folder: home.join("projects"), recursive: true }).collect()
    }

    fn reads(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| is_log(&name.to_string_lossy()))
    }

    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()> {
        let roots = self.roots(environment);
        let mut listing = Listing::default();
        for (index, root) in roots.iter().enumerate() {
            let enter = |folder: &str| folder.split('/').nth(2).is_none_or(|name| name == "subagents");
            let prefix = format!("{index}/");
            let walked = lines::walk(&root.folder, 1 + SESSION_DEPTH, enter, |file, entry| {
                let session = is_log(file).then(|| session_of(file))?;
                Some(([&prefix, session].concat(), lines::stamp(entry), session.to_owned()))
            });
            for (key, stamp, session) in walked.files {
                listing.add(key, stamp, || (&root.folder, session));
            }
            listing.unlisted.extend(walked.unlisted);
        }
        lines::read_changed(Harness::Claude, &listing, memory, sink, |(root, session), state, output| {
            session::read(&root.join(session), state, output)
        })
    }
}

fn is_log(name: &str) -> bool {
    [TRANSCRIPT, CALL_RECORD, AGENT_META].iter().any(|suffix| name.ends_with(suffix))
}

/// `<project>/<session>`, for the transcript itself and for anything in its folder.
fn session_of(file: &str) -> &str {
    match file.match_indices('/').nth(1) {
        Some((end, _)) => &file[..end],
        None => file.strip_suffix(TRANSCRIPT).unwrap_or(file),
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
