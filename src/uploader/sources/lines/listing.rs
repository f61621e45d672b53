//! Finds logs, and what tells whether they changed, without opening them.

use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;

use foldhash::HashMap;

use super::digest;
use crate::uploader::sources::fingerprint::Fingerprint;
use crate::uploader::sources::threads_for;

/// Fewer do not pay for starting one.
const FOLDERS_PER_THREAD: usize = 8;

/// Every log of one harness. A log is one or more files, `F`, that are read together.
pub struct Listing<F> {
    /// By a key that stays the same when the files move, each with the sum of its files' stamps.
    pub(super) logs: HashMap<String, (u64, F)>,
    /// Folders that could not be listed, and why.
    pub unlisted: Vec<(String, String)>,
}

impl<F> Default for Listing<F> {
    fn default() -> Self {
        Self { logs: HashMap::default(), unlisted: Vec::new() }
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

/// What a [`walk`] came upon.
pub struct Walked<T> {
    pub files: Vec<T>,
    /// Folders that could not be listed, and why.
    pub unlisted: Vec<(String, String)>,
    /// Those to list next.
    folders: Vec<Folder>,
}

/// Its path, and its path from the root, which ends in `/`.
type Folder = (PathBuf, String);

/// What `select` makes of each file down to `depth` folders below `root`, given its path from there,
/// joined by `/`. Folders for which `enter` is false are left out.
pub fn walk<T: Send>(
    root: &Path,
    depth: usize,
    enter: impl Fn(&str) -> bool + Sync,
    select: impl Fn(&str, &DirEntry) -> Option<T> + Sync,
) -> Walked<T> {
    let mut all = Walked::of(&[(root.to_owned(), String::new())], &enter, &select);
    for _ in 0..depth {
        let folders = std::mem::take(&mut all.folders);
        let threads = threads_for(folders.len() / FOLDERS_PER_THREAD);
        let mut shares = folders.chunks(folders.len().div_ceil(threads).max(1));
        let Some(own) = shares.next() else { break };
        thread::scope(|scope| {
            let list = |share| Walked::of(share, &enter, &select);
            let others: Vec<_> = shares.map(|share| scope.spawn(move || list(share))).collect();
            all.append(list(own));
            others.into_iter().for_each(|other| all.append(other.join().expect("listing does not panic")));
        });
    }
    all
}

impl<T> Walked<T> {
    fn of(
        folders: &[Folder],
        enter: impl Fn(&str) -> bool,
        select: impl Fn(&str, &DirEntry) -> Option<T>,
    ) -> Self {
        let mut walked = Self { files: Vec::new(), unlisted: Vec::new(), folders: Vec::new() };
        for (folder, prefix) in folders {
            let mut relative = prefix.clone();
            let listed = fs::read_dir(folder).and_then(|entries| {
                for entry in entries {
                    let entry = entry?;
                    relative.replace_range(prefix.len().., &entry.file_name().to_string_lossy());
                    let kind = entry.file_type()?;
                    let target = kind.is_symlink().then(|| fs::metadata(entry.path()).ok()).flatten();
                    let kind = target.map_or(kind, |target| target.file_type());
                    if kind.is_file() {
                        walked.files.extend(select(&relative, &entry));
                    } else if kind.is_dir() && enter(&relative) {
                        walked.folders.push((entry.path(), format!("{relative}/")));
                    }
                }
                Ok(())
            });
            if let Err(error) = listed
                && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            {
                let folder = folder.display();
                walked.unlisted.push((folder.to_string(), format!("cannot list {folder}: {error}")));
            }
        }
        walked
    }

    fn append(&mut self, other: Self) {
        self.files.extend(other.files);
        self.unlisted.extend(other.unlisted);
        self.folders.extend(other.folders);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_folders_is_walked_once_and_no_deeper_than_asked() {
        let root = tempfile::tempdir().unwrap();
        let mut expected = Vec::new();
        for folder in 0..5 * FOLDERS_PER_THREAD {
            for below in ["wanted/deep", "unwanted"] {
                fs::create_dir_all(root.path().join(format!("{folder}/{below}"))).unwrap();
            }
            let files =
                ["a", "wanted/b", "wanted/deep/c", "unwanted/d"].map(|file| format!("{folder}/{file}"));
            files.iter().for_each(|file| fs::write(root.path().join(file), "").unwrap());
            expected.extend_from_slice(&files[..2]);
            expected.sort();

            let enter = |folder: &str| !folder.ends_with("/unwanted");
            let mut found = walk(root.path(), 2, enter, |file, _| Some(file.to_owned())).files;
            found.sort();
            assert_eq!(found, expected);
        }
    }
}
