//! One stored request for each id, merged with every later record of it.

use anyhow::ensure;
use jiff::Timestamp;
use serde::Deserialize;

use super::{Damaged, Store, parse};
use crate::protocol::{Request, Session};
use crate::uploader::sources::rows::{Key, Row};

/// What tells whether a stored request is to be sent.
#[derive(Deserialize)]
pub(super) struct Head {
    pub id: String,
    pub at: Timestamp,
}

impl Head {
    pub fn of(json: &[u8]) -> anyhow::Result<Self> {
        parse(json)
    }
}

impl Store {
    pub(super) fn merge_rows<'a>(
        &self,
        rows: impl Iterator<Item = Row<'a>>,
        session: &Session,
    ) -> anyhow::Result<()> {
        let mut holder = session.clone();
        for row in rows {
            let Some(number) = self.number_of(row.key)? else {
                self.set_number(row.key, self.append(&session.id, row.json)?)?;
                continue;
            };
            let differing = self.with_stored(number, |json| (json != row.json).then(|| parse(json)))?;
            let Some(before): Option<Request> = differing.transpose()? else { continue };
            if holder.id != before.session_id {
                holder = self.session(&before.session_id)?.ok_or(Damaged)?.0;
            }
            let (mut merged, request) = (before.clone(), row.request());
            ensure!(request.id == before.id, Damaged);
            merged.merge(holder.seniority(), request, session.seniority());
            if merged != before {
                self.put_request(&merged)?;
            }
        }
        Ok(())
    }

    /// Stores it under a new number, in place of any with its id.
    pub(super) fn put_request(&self, request: &Request) -> anyhow::Result<()> {
        let key = Key::of(&request.id);
        if let Some(earlier) = self.number_of(key)? {
            self.remove(earlier)?;
        }
        let mut json = Vec::new();
        request.write_json(&mut json);
        self.set_number(key, self.append(&request.session_id, &json)?)
    }

    pub(super) fn request(&self, key: Key) -> anyhow::Result<Option<Request>> {
        self.number_of(key)?.map(|number| self.with_stored(number, parse)?).transpose()
    }
}
