//! Where the reader of one log puts what it finds.

use std::collections::HashMap;
use std::sync::Mutex;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::digest;
use super::tracking::{NOTE, READING_REQUESTS};
use crate::protocol::{Harness, Request, Session};
use crate::uploader::sources::{Reading, SessionReading, Sink};

/// A session, and where it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub id: String,
    pub started_at: Timestamp,
    pub parent_id: Option<String>,
    pub directory: Option<String>,
    pub remote: Option<String>,
    /// Added and removed.
    pub lines: Option<(u32, u32)>,
}

/// Facts that one log leaves for another, such as a parent for its fork.
#[derive(Default)]
pub(super) struct Notes(pub Mutex<HashMap<String, Vec<u8>>>);

impl Notes {
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.lock().expect("nothing panics while holding the notes").get(key).cloned()
    }
}

pub struct Output<'a> {
    pub(super) harness: Harness,
    pub(super) reading: Reading,
    pub(super) sink: &'a dyn Sink,
    /// Whether the sink has taken every earlier reading of this log.
    pub(super) handed_over: anyhow::Result<()>,
    pub(super) notes: &'a Notes,
    /// Each note that this log has asked for, and a digest of the answer.
    pub(super) recalled: Vec<(String, u64)>,
    pub(super) complaint: Option<String>,
    pub(super) requests: usize,
}

impl Output<'_> {
    pub fn request(&mut self, place: &Place, mut request: Request) {
        request.tokens.reasoning = request.tokens.reasoning.min(request.tokens.output);
        self.session(place).add(request);
        self.requests += 1;
        // Without the cursor, which goes last: after a crash these are merely read again.
        if self.requests.is_multiple_of(READING_REQUESTS) {
            let reading = std::mem::take(&mut self.reading);
            if self.handed_over.is_ok() {
                self.handed_over = self.sink.take(reading);
            }
        }
    }

    /// Reports a session, whether or not it has new requests.
    pub fn session(&mut self, place: &Place) -> &mut SessionReading {
        let sessions = &mut self.reading.sessions;
        let index = sessions.iter().rposition(|read| read.session.id == place.id).unwrap_or_else(|| {
            let mut session = Session::new(self.harness, place.id.clone(), place.started_at);
            session.parent_id = place.parent_id.clone();
            let read = SessionReading::new(session, place.directory.as_ref().map(Into::into));
            sessions.push(SessionReading { remote: place.remote.clone(), ..read });
            sessions.len() - 1
        });
        let read = &mut sessions[index];
        if place.lines.is_some() {
            (read.session.lines_added, read.session.lines_removed) = place.lines.unzip();
        }
        read
    }

    /// Says why some of this log is not counted. A complaint stands until a read does not repeat it.
    pub fn complain(&mut self, complaint: Option<String>) {
        self.complaint = self.complaint.take().or(complaint);
    }

    pub fn note(&mut self, key: String, value: &impl Serialize) {
        let value = postcard::to_stdvec(value).expect("notes are plain data");
        let mut notes = self.notes.0.lock().expect("nothing panics while holding the notes");
        if notes.get(&key) != Some(&value) {
            self.reading.cursors.push((format!("{NOTE}{key}"), Some(value.clone())));
            notes.insert(key, value);
        }
    }

    /// Another log's note. If it appears or changes later, this log is read again from its start.
    pub fn recall<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let note = self.notes.get(key);
        if !self.recalled.iter().any(|(recalled, _)| recalled == key) {
            self.recalled.push((key.into(), digest(&note)));
        }
        postcard::from_bytes(&note?).ok()
    }
}
