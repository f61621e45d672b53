//! Finds logs, and what tells whether they changed, without opening them.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::path::Path;

use super::digest;
use crate::uploader::sources::fingerprint::Fingerprint;

/// Every log of one harness. A log is one or more files, `F`, that are read together.
pub struct Listing<F> {
    /// By a key that stays the same when the files move, each with the sum of its files' stamps.
    pub(super) logs: BTreeMap<String, (u64, F)>,
    /// Folders that could not be listed, and why.
    pub unlisted: Vec<(String, String)>,
}

impl<F> Default for Listing<F> {
    fn default() -> Self {
        Self { logs: BTreeMap::new(), unlisted: Vec::new() }
    }
}

impl<F> Listing<F> {
    /// Adds a file to the log `key`, which `files` describes if it is new.
    pub fn add(&mut self, key: String, stamp: u64, files: impl FnOnce() -> F) -> &mut F {
        let log = self.logs.entry(key).or_insert_with(|| (0, files()));
        log.0 = log.0.wrapping_add(stamp);
        &mut log.1
    }
}

/// Changes whenever the file does.
pub fn stamp(entry: &DirEntry) -> u64 {
    let linked = entry.file_type().is_ok_and(|kind| kind.is_symlink());
    let metadata = if linked { fs::metadata(entry.path()) } else { entry.metadata() };
    digest(metadata.as_ref().map(Fingerprint::of).ok())
}

/// Calls `visit` for each file down to `depth` folders below `root`, with its path from there, joined
/// by `/`. Folders for which `enter` is false are left out. Returns those that could not be listed.
pub fn walk(
    root: &Path,
    depth: usize,
    enter: impl Fn(&str) -> bool,
    mut visit: impl FnMut(&str, &DirEntry),
) -> Vec<(String, String)> {
    let mut unlisted = Vec::new();
    let mut folders = vec![(root.to_owned(), String::new(), depth)];
    while let Some((folder, mut relative, depth)) = folders.pop() {
        let prefix = relative.len();
        let listed = fs::read_dir(&folder).and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                relative.truncate(prefix);
                relative.push_str(&entry.file_name().to_string_lossy());
                let kind = entry.file_type()?;
                let target = kind.is_symlink().then(|| fs::metadata(entry.path()).ok()).flatten();
                let kind = target.map_or(kind, |target| target.file_type());
                if kind.is_file() {
                    visit(&relative, &entry);
                } else if kind.is_dir() && depth > 0 && enter(&relative) {
                    folders.push((entry.path(), format!("{relative}/"), depth - 1));
                }
            }
            Ok(())
        });
        if let Err(error) = listed
            && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        {
            let folder = folder.display();
            unlisted.push((folder.to_string(), format!("cannot list {folder}: {error}")));
        }
    }
    unlisted
}
