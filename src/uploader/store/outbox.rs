//! Cuts batches from the rows that are waiting, and records what the server made of them.

use std::io::{self, Write};
use std::ops::ControlFlow;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::requests::Head;
use super::{Damaged, Store, parse};
use crate::protocol::{Batch, Device, Harness, Inventory, Progress, Rejection, Session};
use crate::uploader::sources::rows::Key;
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
    /// How many the batch holds.
    pub requests: usize,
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

/// Rows as they are stored, between commas, which [`Verbatim`] copies out. A `RawValue` would scan them.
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
        let (has_bridged, mut waiting) = (self.has_bridged()?, 0);
        self.each_stored(through.cast_signed(), i64::MAX, |stored| {
            waiting += u64::from(!(has_bridged && self.is_paired(&Head::of(stored.json)?.id)?));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(waiting)
    }

    pub fn retry_rejected(&self) -> anyhow::Result<()> {
        self.atomically(|| self.release("reason IS NOT NULL"))
    }

    /// Gives the held rows that meet `condition` another turn.
    pub(super) fn release(&self, condition: &str) -> anyhow::Result<()> {
        let ids: Vec<String> =
            self.all(&format!("DELETE FROM held WHERE {condition} RETURNING id"), [], |row| Ok(row.get(0)?))?;
        let mut numbers = Vec::new();
        for id in &ids {
            numbers.extend(self.number_of(Key::of(id))?);
            if self.session(id)?.is_some() {
                self.run("UPDATE sessions SET number = ? WHERE id = ?", (self.next_number(), id))?;
            }
        }
        // In their order, so that they form runs again.
        numbers.sort_unstable();
        for number in numbers {
            self.put_request(&self.with_stored(number, parse)??)?;
        }
        Ok(())
    }

    /// The next batch, of at most `rows` requests and as many changed sessions.
    pub fn outgoing(&self, sending: &Sending, rules: &Rules<'_>, rows: u32) -> anyhow::Result<Outgoing> {
        let after = sending.through.cast_signed();
        let beyond = "SELECT number FROM sessions WHERE number > ? ORDER BY number LIMIT 1 OFFSET ?";
        let beyond = self.first(beyond, (after, rows), |row| Ok(row.get::<_, i64>(0)?))?;
        let mut through = beyond.map_or(self.latest.get().max(after), |beyond| beyond - 1);
        let mut cut = Cut { store: self, rules, sessions: HashMap::default(), withheld: Vec::new() };
        let (json, requests) = cut.requests(after, &mut through, rows as usize)?;
        let changed: Vec<String> =
            self.all("SELECT id FROM sessions WHERE number > ? AND number <= ?", (after, through), |row| {
                Ok(row.get(0)?)
            })?;
        for id in changed {
            let candidate = cut.candidate(&id)?;
            if !candidate.included && !candidate.admit(candidate.session.started_at) {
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
        let mut sessions: Vec<_> =
            cut.sessions.into_values().filter(|one| one.included).map(|one| one.session).collect();
        sessions.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        let inventory = inventory.map(|held| held.inventory);
        let batch = Batch { device, sessions, requests: vec![StoredJson(json)], inventory };
        Ok(Outgoing { batch, requests, progress, withheld: cut.withheld })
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
                let (after, through) = (after.cast_signed(), through.cast_signed());
                self.run(
                    "DELETE FROM held WHERE id IN (SELECT id FROM sessions WHERE number > ? AND number <= ?)",
                    (after, through),
                )?;
                self.each_stored(after, through, |stored| {
                    self.run("DELETE FROM held WHERE id = ?", [Head::of(stored.json)?.id])?;
                    Ok(ControlFlow::Continue(()))
                })?;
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
    sessions: HashMap<String, Candidate>,
    withheld: Vec<String>,
}

struct Candidate {
    session: Session,
    /// `None` where nothing of it may be sent.
    since: Option<Timestamp>,
    included: bool,
}

impl Candidate {
    /// Includes the session if something of it at `at` may be sent.
    fn admit(&mut self, at: Timestamp) -> bool {
        let admitted = self.since.is_some_and(|since| at >= since);
        self.included |= admitted;
        admitted
    }
}

impl Cut<'_> {
    /// The requests and how many they are. Lowers `through` if the batch fills up before it.
    fn requests(&mut self, after: i64, through: &mut i64, most: usize) -> anyhow::Result<(Vec<u8>, usize)> {
        let (store, mut json, mut count) = (self.store, Vec::new(), 0);
        let has_bridged = store.has_bridged()?;
        store.each_stored(after, *through, |stored| {
            if count + self.withheld.len() == most || json.len() > BATCH_BYTES {
                *through = stored.number - 1;
                return Ok(ControlFlow::Break(()));
            }
            let candidate = self.candidate(stored.session)?;
            let may_be_paired = has_bridged && candidate.session.harness == Harness::Opencode;
            // One damaged row would spoil every batch that holds it.
            let may_be_damaged = stored.number <= store.opened_at;
            if may_be_paired || may_be_damaged || candidate.since != Some(Timestamp::MIN) {
                let Head { id, at } = Head::of(stored.json)?;
                if may_be_paired && store.is_paired(&id)? {
                    return Ok(ControlFlow::Continue(()));
                }
                if !candidate.admit(at) {
                    self.withheld.push(id);
                    return Ok(ControlFlow::Continue(()));
                }
            }
            candidate.included = true;
            json.extend((count > 0).then_some(b','));
            json.extend_from_slice(stored.json);
            count += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((json, count))
    }

    fn candidate(&mut self, id: &str) -> anyhow::Result<&mut Candidate> {
        if !self.sessions.contains_key(id) {
            let (session, place) = self.store.session(id)?.ok_or(Damaged)?;
            let since = self.rules.admit(&place);
            self.sessions.insert(id.into(), Candidate { session, since, included: false });
        }
        Ok(self.sessions.get_mut(id).expect("just inserted"))
    }
}
