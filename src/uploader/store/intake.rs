//! Puts what was read into the store, under the workspace rules.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::outbox::NumberedInventory;
use super::{Store, body};
use crate::protocol::limits::{self, fit};
use crate::protocol::{Harness, Inventory, Session};
use crate::uploader::components::Discovery;
use crate::uploader::project::Place;
use crate::uploader::sources::{Reading, SessionReading};
use crate::uploader::workspaces::Rules;

/// Lasts for one read, so a remote that changes is noticed by the next.
pub struct Intake<'a> {
    home: &'a Path,
    rules: &'a Rules<'a>,
    /// The person named the file that is being read.
    pub importing: bool,
    /// How many requests were older than the rules allow.
    pub too_old: u64,
    places: HashMap<(Option<PathBuf>, Option<String>), Place>,
}

impl<'a> Intake<'a> {
    /// The name under which component discovery keeps its cursors.
    pub const COMPONENTS: &'static str = "components";

    pub fn new(home: &'a Path, rules: &'a Rules<'a>) -> Self {
        Self { home, rules, importing: false, too_old: 0, places: HashMap::default() }
    }

    /// Stores every reading, with its cursors, or none.
    pub fn store(&mut self, store: &Store, readings: Vec<(&str, Reading)>) -> anyhow::Result<()> {
        store.atomically(|| {
            for (source, reading) in readings {
                for session in reading.sessions {
                    self.store_session(store, session)?;
                }
                store.put_cursors(source, reading.cursors)?;
                for (key, reason) in reading.skips {
                    match reason {
                        Some(reason) => {
                            store.run("REPLACE INTO skips VALUES (?, ?, ?)", (source, key, reason))?
                        }
                        None => store.run("DELETE FROM skips WHERE source = ? AND key = ?", (source, key))?,
                    }
                }
            }
            Ok(())
        })
    }

    /// The folders of every session that may be sent.
    pub fn project_folders(&self, store: &Store) -> anyhow::Result<Vec<PathBuf>> {
        let places = store.places()?.into_iter().filter(|place| self.rules.admit(place).is_some());
        let mut folders: Vec<_> = places.filter_map(|place| place.directory).collect();
        folders.sort();
        folders.dedup();
        Ok(folders)
    }

    pub fn store_discovery(&mut self, store: &Store, discovery: Discovery) -> anyhow::Result<()> {
        let mut definitions = Vec::new();
        for found in discovery.found {
            let mut definition = found.definition;
            if found.directory.is_some() {
                let place = self.locate(found.directory, None);
                if self.rules.admit(&place).is_none() {
                    continue;
                }
                definition.project = place.project;
            }
            fit(&mut definition.name);
            definition.model.iter_mut().for_each(fit);
            definitions.push(definition);
        }
        definitions.sort();
        definitions.dedup();
        definitions.truncate(limits::DEFINITIONS);
        store.atomically(|| {
            let held: Option<NumberedInventory> = store.setting("inventory")?;
            let last_scan: Option<Timestamp> = store.setting("scanned_at")?;
            let unchanged = match held {
                Some(held) => held.inventory.definitions == definitions,
                None => last_scan.is_none() && definitions.is_empty(),
            };
            if !unchanged {
                // The server ignores an inventory older than its last, and clocks do get set back.
                let earliest = last_scan.map(|last| last + SignedDuration::from_millis(1));
                let scanned_at = Timestamp::now().max(earliest.unwrap_or_default());
                let inventory = Inventory { scanned_at, definitions };
                store.set("inventory", &NumberedInventory { number: store.next_number(), inventory })?;
                store.set("scanned_at", &scanned_at)?;
            }
            store.put_cursors(Self::COMPONENTS, discovery.cursors)
        })
    }

    fn locate(&mut self, directory: Option<PathBuf>, remote: Option<String>) -> Place {
        let place = self.places.entry((directory, remote)).or_insert_with_key(|(directory, remote)| {
            Place::locate(self.home, directory.as_deref(), remote.as_deref())
        });
        Place { imported: self.importing, ..place.clone() }
    }

    fn store_session(&mut self, store: &Store, read: SessionReading) -> anyhow::Result<()> {
        let SessionReading { mut session, directory, remote, requests, bridged } = read;
        let held = store.session(&session.id)?;
        let place = if directory.is_some() || remote.is_some() || self.importing {
            store.remembered_place(&session.id, held.as_ref(), self.locate(directory, remote))?
        } else {
            store.inherited_place(&session)?
        };
        let Some(place) = place else {
            return store.run("INSERT OR IGNORE INTO left_out VALUES (?, NULL)", [&session.id]);
        };
        let Some(since) = self.rules.admit(&place) else {
            return store.run("REPLACE INTO left_out VALUES (?, ?)", (&session.id, checkout_digest(&place)));
        };
        store.run("DELETE FROM left_out WHERE id = ?", [&session.id])?;
        let wanted = || requests.iter().filter(|row| row.at >= since);
        let kept = wanted().count();
        self.too_old += (requests.count() - kept) as u64;
        if kept == 0 && session.started_at < since && held.is_none() {
            return Ok(());
        }
        session.project = place.project.clone();
        let session = store.merge_session(held, session, place, self.rules)?;
        store.merge_rows(wanted(), &session)?;
        bridged.iter().try_for_each(|half| store.pair_opencode_half(half))?;
        if session.harness == Harness::Claude && store.has_bridged()? {
            wanted().try_for_each(|row| store.pair_claude_half(row.key))?;
        }
        Ok(())
    }
}

impl Store {
    pub(super) fn session(&self, id: &str) -> anyhow::Result<Option<(Session, Place)>> {
        self.first("SELECT body, place FROM sessions WHERE id = ?", [id], |row| {
            Ok((body(row, 0)?, self.place(row.get(1)?)?))
        })
    }

    /// A folder that is gone, or whose `.git` is, no longer tells whose it was, so what was known then stands.
    /// `None` if the session was left out on that knowledge.
    fn remembered_place(
        &self,
        session: &str,
        held: Option<&(Session, Place)>,
        present: Place,
    ) -> anyhow::Result<Option<Place>> {
        if present.directory.as_deref().is_none_or(|folder| present.checkout.is_some() && folder.exists()) {
            return Ok(Some(present));
        }
        if let Some((_, place)) = held.filter(|(_, place)| place.directory == present.directory) {
            return Ok(Some(place.clone()));
        }
        let elsewhere = "SELECT 1 FROM left_out WHERE id = ? AND checkout IS NOT NULL AND checkout IS NOT ?";
        Ok((self.count(elsewhere, (session, checkout_digest(&present)))? == 0).then_some(present))
    }

    /// For a reading that names no folder, its session's or its parent's. `None` if that was left out.
    fn inherited_place(&self, session: &Session) -> anyhow::Result<Option<Place>> {
        for id in [Some(&session.id), session.parent_id.as_ref()].into_iter().flatten() {
            if self.count("SELECT 1 FROM left_out WHERE id = ?", [id])? > 0 {
                return Ok(None);
            }
            if let Some((_, place)) = self.session(id)? {
                return Ok(Some(place));
            }
        }
        Ok(Some(Place::default()))
    }

    fn merge_session(
        &self,
        held: Option<(Session, Place)>,
        mut session: Session,
        mut place: Place,
        rules: &Rules<'_>,
    ) -> anyhow::Result<Session> {
        if let Some((before, earlier_place)) = held {
            let mut merged = before.clone();
            // A session keeps its first project, unless that one may no longer be named.
            let stays = before.project.is_some() && rules.admit(&earlier_place).is_some();
            if stays {
                place = earlier_place.clone();
            }
            merged.merge(session);
            merged.project = place.project.clone();
            if merged == before && place == earlier_place {
                return Ok(merged);
            }
            session = merged;
        }
        let row = (self.next_number(), &session.id, self.place_id(place)?, serde_json::to_string(&session)?);
        self.run("REPLACE INTO sessions VALUES (?, ?, ?, ?)", row)?;
        Ok(session)
    }

    fn put_cursors(&self, source: &str, cursors: Vec<(String, Option<Vec<u8>>)>) -> anyhow::Result<()> {
        // No later read would see them.
        if self.is_rehearsal {
            return Ok(());
        }
        cursors.into_iter().try_for_each(|(key, value)| match value {
            Some(value) => self.run("REPLACE INTO cursors VALUES (?, ?, ?)", (source, key, value)),
            None => self.run("DELETE FROM cursors WHERE source = ? AND key = ?", (source, key)),
        })
    }
}

fn checkout_digest(place: &Place) -> Option<String> {
    Some(hex::encode(Sha256::digest(place.checkout.as_ref()?.as_os_str().as_encoded_bytes())))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::uploader::workspaces::Workspaces;

    #[test]
    fn a_session_stays_left_out_whatever_is_deleted_of_its_clone() {
        for deleted in ["blog", "blog/.git", "blog/drafts"] {
            let folder = tempfile::tempdir().unwrap();
            let home = folder.path();
            for folder in ["blog/.git", "blog/drafts"] {
                fs::create_dir_all(home.join(folder)).unwrap();
            }
            fs::write(home.join("blog/.git/config"), "[remote \"origin\"]\nurl = git@example.com:dev/blog")
                .unwrap();
            fs::write(home.join("rules"), "[[workspace]]\nprojects = ['example.com/dev']\nexclude = true")
                .unwrap();
            let workspaces = Workspaces::load(&home.join("rules"), home).unwrap();
            let rules = Rules { workspaces: &workspaces, server: None, remotes: &[] };
            let store = Store::rehearsal(None).unwrap();
            let is_left_out = || {
                let session = Session::new(Harness::Claude, "one".into(), Timestamp::UNIX_EPOCH);
                let read = SessionReading::new(session, Some(home.join("blog/drafts")));
                Intake::new(home, &rules).store_session(&store, read).unwrap();
                store.is_empty().unwrap() && store.left_out().unwrap() == 1
            };
            assert!(is_left_out());
            fs::remove_dir_all(home.join(deleted)).unwrap();
            assert!(is_left_out(), "{deleted}");
        }
    }
}
