//! OpenCode's SQLite databases. `docs/opencode.md` says what is read and why.

mod attribution;
mod changes;
mod conversation;
mod database;
mod incremental;
mod messages;
mod payload;
mod reverted;
mod session_messages;
mod settings;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use self::incremental::Cursor;
use super::{Memory, Reading, Root, Sink, Source};
use crate::uploader::environment::Environment;

const KEY_PREFIX: &str = "database:";

pub struct Opencode;

impl Source for Opencode {
    fn roots(&self, environment: &Environment) -> Vec<Root> {
        let databases =
            databases(environment).unwrap_or_default().into_iter().chain(chosen_database(environment));
        let folders = databases.filter_map(|path| path.parent().map(PathBuf::from));
        let folders: BTreeSet<_> = folders.chain([data_folder(environment)]).collect();
        folders.into_iter().map(|folder| Root { folder, recursive: false }).collect()
    }

    // `OPENCODE_DB` can have any name, but every commit to it goes through its `-wal`.
    fn reads(&self, path: &Path) -> bool {
        is_database(path) || path.as_os_str().as_encoded_bytes().ends_with(b"-wal")
    }

    fn read(&self, environment: &Environment, memory: &dyn Memory, sink: &dyn Sink) -> anyhow::Result<()> {
        let mut cursors = BTreeMap::new();
        memory.scan(KEY_PREFIX, &mut |key, value| {
            cursors.insert(key.to_owned(), postcard::from_bytes::<Cursor>(value).unwrap_or_default());
        })?;
        let mut failures = Vec::new();
        for path in databases(environment)? {
            let key = format!("{KEY_PREFIX}{}", path.display());
            let cursor = cursors.remove(&key).unwrap_or_default();
            if let Err(error) = incremental::read(environment, &path, key, cursor, sink) {
                failures.push(format!("cannot read {}: {error:#}", path.display()));
            }
        }
        for (key, deleted) in cursors {
            let skips = deleted.skipped.into_iter().map(|session| (session, None)).collect();
            sink.take(Reading { sessions: Vec::new(), cursors: vec![(key, None)], skips })?;
        }
        if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("; "))) }
    }
}

fn data_folder(environment: &Environment) -> PathBuf {
    environment.folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

fn chosen_database(environment: &Environment) -> Option<PathBuf> {
    environment.path("OPENCODE_DB").map(|path| data_folder(environment).join(path))
}

fn is_database(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"opencode") && name.ends_with(b".db")
}

fn databases(environment: &Environment) -> anyhow::Result<BTreeSet<PathBuf>> {
    let folder = data_folder(environment);
    let listed: Vec<_> = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let paths = listed.into_iter().filter(|path| is_database(path)).chain(chosen_database(environment));
    // SQLite keeps the log beside the file that a link leads to.
    let resolve = |path: PathBuf| if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path };
    Ok(paths.filter(|path| path.is_file()).map(resolve).collect())
}
