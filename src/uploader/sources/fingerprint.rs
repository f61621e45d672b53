//! Tells that a file is unchanged without opening it.

use std::fs::Metadata;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub size: u64,
    pub modified_nanos: u64,
}

impl Fingerprint {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { size: metadata.len(), modified_nanos: modified.unwrap_or_default().as_nanos() as u64 }
    }

    /// A database and its write-ahead log. A read-only open may create an empty log, so that counts as none.
    pub fn of_database(path: &Path) -> std::io::Result<[Self; 2]> {
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        let log = std::fs::metadata(log).ok().filter(|log| log.len() > 0);
        Ok([Self::of(&path.metadata()?), log.as_ref().map(Self::of).unwrap_or_default()])
    }
}
