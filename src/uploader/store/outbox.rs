//! Cuts batches from the rows that are waiting, and records what the server made of them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Context;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::{Damaged, Store};
use crate::protocol::{Batch, Device, Inventory, Progress, Rejection, Session};
use crate::uploader::workspaces::Rules;

/// A batch takes no more requests beyond this size.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct NumberedInventory {
    pub number: i64,
    pub inventory: Inventory,
}

/// Who this store's rows are being sent as, and how far they have got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sending {
    device: Uuid,
    user: String,
    residence: Uuid,
    pub through: u64,
}

pub struct Outgoing {
    pub batch: Batch<Session, StoredJson>,
    pub progress: Progress,
    /// Rows in the batch's range that the rules keep back.
    withheld: Vec<String>,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.batch.sessions.is_empty() && self.batch.inventory.is_none()
    }

    pub fn write_json(&self, output: impl Write) -> io::Result<()> {
        Ok(self.batch.serialize(&mut serde_json::Serializer::with_formatter(output, Verbatim))?)
    }
}

/// A row as it is stored, which [`Verbatim`] copies out. A `RawValue` would scan it a second time.
pub struct StoredJson(Vec<u8>);

impl Serialize for StoredJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

struct Verbatim;

impl serde_json::ser::Formatter for Verbatim {
    fn write_byte_array<W: Write + ?Sized>(&mut self, output: &mut W, json: &[u8]) -> io::Result<()> {
        output.write_all(json)
    }
}

impl Store {
    /// A device belongs to one user on one machine. For another of either, everything is sent anew.
    pub fn sending_as(&self, user: &str) -> anyhow::Result<Sending> {
        let residence = self.residence();
        let held = self.setting::<Sending>("sending")?;
        let sending = held.filter(|held| held.user == user && held.residence == residence);
        let sending =
            sending.unwrap_or(Sending { device: Uuid::new_v4(), user: user.into(), residence, through: 0 });
        self.set("sending", &sending)?;
        Ok(sending)
    }

    pub fn rewind(&self, sending: &mut Sending, through: u64) -> anyhow::Result<()> {
        sending.through = through;
        self.set("sending", sending)
    }

    /// An upper bound on the rows that are waiting, which costs no query.
    pub fn backlog(&self, sending: &Sending) -> u64 {
        self.latest.get().unsigned_abs().saturating_sub(sending.through)
    }

    pub fn waiting_requests(&self) -> anyhow::Result<u64> {
        let through = self.setting::<Sending>("sending")?.map_or(0, |sending| sending.through);
        self.count("SELECT count(*) FROM requests WHERE number > ?", [through.cast_signed()])
    }

    pub fn retry_rejected(&self) -> anyhow::Result<()> {
        self.atomically(|| self.release("reason IS NOT NULL"))
    }

    /// Gives the held rows that meet `condition` another turn.
    pub(super) fn release(&self, condition: &str) -> anyhow::Result<()> {
        let ids: Vec<String> =
            self.all(&format!("DELETE FROM held WHERE {condition} RETURNING id"), [], |row| Ok(row.get(0)?))?;
        for id in &ids {
            self.index_requests()?;
            self.run("UPDATE sessions SET number = ? WHERE id = ?", (self.next_number(), id))?;
            self.run("UPDATE requests SET number = ? WHERE id = ?", (self.next_number(), id))?;
        }
        Ok(())
    }

    /// The next batch, of at most `rows` requests and as many changed sessions.
    pub fn outgoing(&self, sending: &Sending, rules: &Rules<'_>, rows: u32) -> anyhow::Result<Outgoing> {
        let after = sending.through.cast_signed();
        let beyond = "SELECT number FROM sessions WHERE number > ? ORDER BY number LIMIT 1 OFFSET ?";
        let beyond = self.first(beyond, (after, rows), |row| Ok(row.get::<_, i64>(0)?))?;
        let mut through = beyond.map_or(self.latest.get().max(after), |beyond| beyond - 1);
        let mut cut = Cut { store: self, rules, sessions: BTreeMap::new(), withheld: Vec::new() };
        let requests = cut.requests(after, &mut through, rows as usize)?;
        let changed: Vec<String> =
            self.all("SELECT id FROM sessions WHERE number > ? AND number <= ?", (after, through), |row| {
                Ok(row.get(0)?)
            })?;
        for id in changed {
            if !cut.admit(&id, None)? {
                cut.withheld.push(id);
            }
        }
        let inventory = match through > after {
            true => self.setting::<NumberedInventory>("inventory")?,
            false => None,
        };
        let inventory = inventory.filter(|held| after < held.number && held.number <= through);
        let progress = Progress { after: sending.through, through: through.unsigned_abs() };
        let count = |sql| anyhow::Ok(self.count(sql, [])?.try_into().unwrap_or(u32::MAX));
        let device = Device {
            id: sending.device,
            version: Some(env!("CARGO_PKG_VERSION").into()),
            os: Some(std::env::consts::OS.into()),
            progress: Some(progress),
            skipped_sessions: count("SELECT count(*) FROM skips")?,
            rejected_rows: count("SELECT count(*) FROM held WHERE reason IS NOT NULL")?,
        };
        let sessions = cut.sessions.into_values().filter(|one| one.included).map(|one| one.session).collect();
        let batch = Batch { device, sessions, requests, inventory: inventory.map(|held| held.inventory) };
        Ok(Outgoing { batch, progress, withheld: cut.withheld })
    }

    pub fn acknowledge(
        &self,
        sending: &mut Sending,
        outgoing: &Outgoing,
        rejected: &[Rejection],
    ) -> anyhow::Result<()> {
        let Progress { after, through } = outgoing.progress;
        if after == through {
            return Ok(());
        }
        self.atomically(|| {
            if self.count("SELECT EXISTS (SELECT 1 FROM held)", [])? > 0 {
                self.run(
                    "DELETE FROM held WHERE id IN (
                         SELECT id FROM requests WHERE number > ?1 AND number <= ?2
                         UNION ALL SELECT id FROM sessions WHERE number > ?1 AND number <= ?2)",
                    (after.cast_signed(), through.cast_signed()),
                )?;
            }
            let withheld = outgoing.withheld.iter().map(|id| (id, None));
            let rejected = rejected.iter().map(|row| (&row.id, Some(&row.reason)));
            withheld.chain(rejected).try_for_each(|row| self.run("REPLACE INTO held VALUES (?, ?)", row))?;
            self.rewind(sending, through)
        })
    }
}

/// A batch being put together. The rules may have narrowed since its rows were stored.
struct Cut<'a> {
    store: &'a Store,
    rules: &'a Rules<'a>,
    sessions: BTreeMap<String, Candidate>,
    withheld: Vec<String>,
}

struct Candidate {
    session: Session,
    /// In milliseconds. `None` where nothing of it may be sent.
    since: Option<i64>,
    included: bool,
}

impl Cut<'_> {
    /// Lowers `through` if the batch fills up before it.
    fn requests(&mut self, after: i64, through: &mut i64, most: usize) -> anyhow::Result<Vec<StoredJson>> {
        let mut statement = self.store.connection.prepare_cached(
            "SELECT number, id, session, at, body FROM requests
             WHERE number > ? AND number <= ?
               AND (NOT EXISTS (SELECT 1 FROM bridged)
                    OR NOT EXISTS (SELECT 1 FROM bridged WHERE bridged.id = requests.id AND partner IS NOT NULL))
             ORDER BY number",
        )?;
        let mut rows = statement.query((after, *through))?;
        let (mut requests, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            let number: i64 = row.get(0)?;
            if requests.len() + self.withheld.len() == most || bytes > BATCH_BYTES {
                *through = number - 1;
                break;
            }
            if !self.admit(row.get_ref(2)?.as_str()?, Some(row.get(3)?))? {
                self.withheld.push(row.get(1)?);
                continue;
            }
            let json = row.get_ref(4)?.as_bytes().unwrap_or_default();
            // One damaged row would spoil every batch that holds it.
            if number <= self.store.opened_at {
                serde_json::from_str::<IgnoredAny>(str::from_utf8(json).unwrap_or_default())
                    .map_err(Damaged)?;
            }
            bytes += json.len();
            requests.push(StoredJson(json.into()));
        }
        Ok(requests)
    }

    /// Includes the session if a request of it at `at`, or else the session by itself, may be sent.
    fn admit(&mut self, id: &str, at: Option<i64>) -> anyhow::Result<bool> {
        let candidate = match self.sessions.get_mut(id) {
            Some(candidate) => candidate,
            None => {
                let (session, place) = self.store.session(id)?.context("a stored request has no session")?;
                let since = self.rules.admit(&place).map(|since| since.as_millisecond());
                self.sessions.entry(id.into()).or_insert(Candidate { session, since, included: false })
            }
        };
        let time = at.unwrap_or(candidate.session.started_at.as_millisecond());
        let admitted = candidate.since.is_some_and(|since| time >= since);
        candidate.included |= admitted;
        Ok(admitted || (at.is_none() && candidate.included))
    }
}
