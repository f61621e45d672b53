//! What a scan depended on, to tell with a few `stat` calls whether it still holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::uploader::sources::fingerprint::Fingerprint;

#[derive(Default, Serialize, Deserialize)]
pub struct Stamps(BTreeMap<String, Stamp>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stamp {
    Missing,
    Present,
    Content(Fingerprint),
    /// Changed too recently for its fingerprint to be trusted.
    Unsettled,
}

impl Stamps {
    /// Whether `path` exists.
    pub fn watch_presence(&mut self, path: &Path) -> bool {
        let exists = path.exists();
        self.0.entry(key(path)).or_insert(if exists { Stamp::Present } else { Stamp::Missing });
        exists
    }

    /// Watches a file's content or a folder's entries. Call it before reading them.
    pub fn watch(&mut self, path: &Path) -> Option<std::fs::Metadata> {
        let metadata = path.metadata().ok();
        let stamp = match metadata.as_ref().map(Fingerprint::of) {
            None => Stamp::Missing,
            Some(fingerprint) if fingerprint.is_settled() => Stamp::Content(fingerprint),
            Some(_) => Stamp::Unsettled,
        };
        self.0.insert(key(path), stamp);
        metadata
    }

    pub fn hold(&self) -> bool {
        self.0.iter().all(|(path, stamp)| match (stamp, PathBuf::from(path).metadata()) {
            (Stamp::Missing, Err(_)) | (Stamp::Present, Ok(_)) => true,
            (Stamp::Content(fingerprint), Ok(metadata)) => *fingerprint == Fingerprint::of(&metadata),
            _ => false,
        })
    }
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
