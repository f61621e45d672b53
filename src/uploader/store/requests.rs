//! The `requests` table: one row for each id, merged with every later record of it.

use std::hash::BuildHasher;

use anyhow::Context;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashMapExt};
use rusqlite::types::{ToSqlOutput, ValueRef};

use super::{Store, body};
use crate::protocol::{Harness, Request, Session};

/// Beyond this many requests, a first read makes the index rather than take more memory.
const MOST_IDS_IN_MEMORY: usize = 110_000;

/// How a request's row is found. Ids are hashes, so keeping their index up costs more than the rows do:
/// a store's first read does without, and makes it in one go.
#[derive(Default)]
pub(super) enum Lookup {
    #[default]
    Undecided,
    /// Each row's number, by a hash of its id. As bytes, the hash needs no padding beside it.
    InMemory(HashMap<[u8; 8], u32>),
    Indexed,
}

impl Store {
    /// Must come before any query of requests by id.
    pub(super) fn index_requests(&self) -> anyhow::Result<()> {
        if !matches!(self.lookup.replace(Lookup::Indexed), Lookup::Indexed) {
            // A large read comes back to each page of the index again and again.
            self.connection.execute_batch(
                "PRAGMA cache_size = -4096; CREATE UNIQUE INDEX IF NOT EXISTS request_ids ON requests (id)",
            )?;
        }
        Ok(())
    }

    /// Spares the next read the making of the index.
    pub fn finish_read(&self) -> anyhow::Result<()> {
        let is_first = matches!(self.lookup.take(), Lookup::InMemory(_));
        if is_first && !self.is_rehearsal { self.atomically(|| self.index_requests()) } else { Ok(()) }
    }

    /// The request as it now stands, and whether that is new.
    pub(super) fn merge_request(
        &self,
        mut request: Request,
        session: &Session,
    ) -> anyhow::Result<(Request, bool)> {
        request.session_id.clone_from(&session.id);
        let from_claude = session.harness == Harness::Claude;
        let Some(before) = self.request(&request.id)? else {
            self.put_request(&request, from_claude)?;
            return Ok((request, true));
        };
        let holder = match before.session_id == session.id {
            true => None,
            false => {
                Some(self.session_alone(&before.session_id)?.context("a stored request has no session")?)
            }
        };
        let mut merged = before.clone();
        merged.merge(holder.as_ref().unwrap_or(session).seniority(), request, session.seniority());
        let changed = merged != before;
        if changed {
            self.put_request(&merged, from_claude)?;
        }
        Ok((merged, changed))
    }

    /// Stores it under a new number, in place of any row with its id.
    pub(super) fn put_request(&self, request: &Request, from_claude: bool) -> anyhow::Result<()> {
        let number = self.next_number();
        if let Lookup::InMemory(numbers) = &mut *self.lookup.borrow_mut()
            && let Some(earlier) = numbers.insert(hash(&request.id), number.try_into()?)
        {
            self.run("DELETE FROM requests WHERE number = ?", [earlier])?;
        }
        let mut json = Vec::with_capacity(512);
        serde_json::to_writer(&mut json, request)?;
        let json = ToSqlOutput::Borrowed(ValueRef::Text(&json));
        let row = (number, &request.id, &request.session_id, request.at.as_millisecond(), from_claude, json);
        self.run("REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?)", row)
    }

    fn request(&self, id: &str) -> anyhow::Result<Option<Request>> {
        if matches!(*self.lookup.borrow(), Lookup::Undecided)
            && self.count("SELECT EXISTS (SELECT 1 FROM requests)", [])? == 0
        {
            self.lookup.replace(Lookup::InMemory(HashMap::with_capacity(MOST_IDS_IN_MEMORY)));
        }
        if let Lookup::InMemory(numbers) = &*self.lookup.borrow()
            && numbers.len() < MOST_IDS_IN_MEMORY
        {
            let Some(number) = numbers.get(&hash(id)) else { return Ok(None) };
            let found =
                self.first("SELECT body FROM requests WHERE number = ?", [number], |row| body(row, 0))?;
            // Otherwise two ids share a hash, and only the index tells them apart.
            if found.as_ref().is_some_and(|found: &Request| found.id == id) {
                return Ok(found);
            }
        }
        self.index_requests()?;
        self.first("SELECT body FROM requests WHERE id = ?", [id], |row| body(row, 0))
    }
}

fn hash(id: &str) -> [u8; 8] {
    FixedState::default().hash_one(id).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::protocol::Tokens;

    #[test]
    fn an_id_has_one_row_before_and_after_the_index_is_made_and_when_a_first_read_is_cut_short() {
        let session = Session::new(Harness::Codex, "one".into(), Timestamp::UNIX_EPOCH);
        let merge = |store: &Store, output| {
            let merge_one = |id: u8| {
                let tokens = Tokens { output, ..Tokens::default() };
                store.merge_request(Request { id: id.to_string(), tokens, ..Request::default() }, &session)
            };
            let changed = store
                .atomically(|| (0..3).map(|id| Ok(u8::from(merge_one(id)?.1))).sum::<anyhow::Result<u8>>());
            (changed.unwrap(), store.waiting_requests().unwrap())
        };
        for finishes in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let open = || Store::open(&folder.path().join("store")).unwrap();
            let first = open();
            assert_eq!([1, 2, 1].map(|output| merge(&first, output)), [(3, 3), (3, 3), (0, 3)]);
            if finishes {
                first.finish_read().unwrap();
                assert_eq!(merge(&first, 2), (0, 3));
            }
            let later = open();
            assert_eq!([2, 3].map(|output| merge(&later, output)), [(0, 3), (3, 3)]);
        }
    }
}
