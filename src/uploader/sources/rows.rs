//! Requests in the form in which they are stored and sent.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::lines::decode;
use crate::protocol::Request;
use crate::protocol::limits::{CALLS_PER_REQUEST, fit};

/// A reader writes each request out as soon as it is complete. That happens on the reader's own thread,
/// and frees its many small strings while the allocator still has their places at hand.
#[derive(Debug, Default)]
pub struct Rows {
    json: Vec<u8>,
    /// With where each ends in `json`.
    heads: Vec<(Key, Timestamp, usize)>,
}

pub struct Row<'a> {
    pub key: Key,
    pub at: Timestamp,
    pub json: &'a [u8],
}

/// Stands for a request's id in less room. Among 100 million, two share one by a chance of 1 in 10^13.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub [u8; 12]);

impl Key {
    pub fn of(id: &str) -> Self {
        Self(*Sha256::digest(id).first_chunk().expect("a digest is longer"))
    }
}

impl Rows {
    /// Adds `request`, cut to what the server accepts.
    pub fn push(&mut self, mut request: Request) {
        request.calls.truncate(CALLS_PER_REQUEST);
        let Request {
            id,
            provider,
            model,
            resolved_model,
            branch,
            agent,
            command,
            skill,
            replaces,
            calls,
            ..
        } = &mut request;
        [id, provider, model].into_iter().for_each(fit);
        [resolved_model, branch, agent, command, skill, replaces].into_iter().flatten().for_each(fit);
        calls.iter_mut().for_each(|call| fit(&mut call.name));
        request.write_json(&mut self.json);
        self.heads.push((Key::of(&request.id), request.at, self.json.len()));
    }

    pub fn count(&self) -> usize {
        self.heads.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.heads.iter().scan(0, |start, &(key, at, end)| {
            Some(Row { key, at, json: &self.json[std::mem::replace(start, end)..end] })
        })
    }
}

impl Row<'_> {
    pub fn request(&self) -> Request {
        serde_json::from_str(&decode(self.json)).expect("it was written from a request")
    }
}
