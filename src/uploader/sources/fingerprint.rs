//! Tells that a file is unchanged without opening it.

use std::fs::Metadata;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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

    /// Whether a further write is sure to change it. File times advance in ticks, so a file written a
    /// moment ago can be written again under the same fingerprint. Ask before reading the file.
    pub fn is_settled(&self) -> bool {
        let modified = Duration::from_nanos(self.modified_nanos);
        let tick = Duration::from_millis(if modified.subsec_nanos() == 0 { 2_000 } else { 20 });
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().abs_diff(modified) > tick
    }
}
