//! Reads a batch row by row, so that a bad row costs only itself.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::protocol::limits::{BATCH_ROWS, CALLS_PER_REQUEST, DEFINITIONS, NAME_BYTES, TOKENS};
use crate::protocol::{Definition, Device, Inventory, Money, Rejection, Request, Session};
use crate::server::pricing::PriceBook;
use crate::server::{Error, Result};

const EARLIEST: Timestamp = Timestamp::constant(946_684_800, 0);
const DEAREST_REQUEST: Money = Money::from_nanos(50_000 * 1_000_000_000);
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_hours(24);

/// A batch whose every request has its session here.
pub struct ValidBatch {
    pub device: Device,
    pub sessions: HashMap<String, Session>,
    pub requests: Vec<Request>,
    pub inventory: Option<Inventory>,
    pub rejected: Vec<Rejection>,
}

impl ValidBatch {
    /// A few such rows would swamp every total, and enough of them overflow it.
    pub fn reject_absurd_costs(&mut self, book: &PriceBook) {
        let absurd = self.requests.extract_if(.., |request| book.list_cost(request) > DEAREST_REQUEST);
        let reason = || format!("its cost passes the limit of {}", DEAREST_REQUEST.rounded());
        self.rejected.extend(absurd.map(|request| Rejection { id: request.id, reason: reason() }));
    }
}

#[derive(Deserialize)]
struct RawBatch<'a> {
    device: Device,
    #[serde(default, borrow)]
    sessions: RawRows<'a>,
    #[serde(default, borrow)]
    requests: RawRows<'a>,
    #[serde(default, borrow)]
    inventory: Option<RawInventory<'a>>,
}

#[derive(Deserialize)]
struct RawInventory<'a> {
    scanned_at: Timestamp,
    #[serde(borrow)]
    definitions: RawRows<'a>,
}

/// A list that stops keeping its items past every limit, so that millions of tiny ones take no memory.
#[derive(Default)]
struct RawRows<'a> {
    kept: Vec<&'a RawValue>,
    count: usize,
}

impl<'a, 'de: 'a> Deserialize<'de> for RawRows<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'a, 'de: 'a> Visitor<'de> for RawRows<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.count += 1;
            self.kept.extend((self.count <= BATCH_ROWS.max(DEFINITIONS)).then_some(item));
        }
        Ok(self)
    }
}

pub fn read_batch(body: &[u8], now: Timestamp) -> Result<ValidBatch> {
    let raw: RawBatch<'_> = serde_json::from_slice(body)
        .map_err(|error| Error::Invalid(format!("the body is not a batch: {error}")))?;
    let definitions = raw.inventory.as_ref().map_or(0, |inventory| inventory.definitions.count);
    for (rows, limit, what) in [
        (raw.requests.count, BATCH_ROWS, "requests"),
        (raw.sessions.count, BATCH_ROWS, "sessions"),
        (definitions, DEFINITIONS, "definitions"),
    ] {
        if rows > limit {
            return Err(Error::TooLarge(format!("{rows} {what} pass the limit of {limit} in a batch")));
        }
    }
    let mut device = raw.device;
    check_optional([("version", &mut device.version), ("os", &mut device.os)]).map_err(Error::Invalid)?;

    let mut sessions: HashMap<String, Session> = HashMap::default();
    let mut bad_sessions = HashMap::default();
    for raw in raw.sessions.kept {
        match read_row(raw, |session| check_session(session, now)) {
            Ok(session) => sessions.entry(session.id.clone()).or_insert(session.clone()).merge(session),
            Err(Rejection { id, reason }) => drop(bad_sessions.insert(id, (reason, false))),
        }
    }
    let mut rejected = Vec::new();
    let mut check = |request: &mut Request| {
        if sessions.contains_key(&request.session_id) {
            return check_request(request, now);
        }
        let Some((reason, told)) = bad_sessions.get_mut(&request.session_id) else {
            return Err("its session is not in the batch".into());
        };
        *told = true;
        Err(format!("its session: {reason}"))
    };
    let requests = read_rows(raw.requests.kept, &mut check, &mut rejected);
    let untold = bad_sessions.into_iter().filter(|(_, (_, told))| !told);
    rejected.extend(untold.map(|(id, (reason, _))| Rejection { id, reason }));
    let inventory = raw.inventory.map(|raw| Inventory {
        scanned_at: raw.scanned_at.max(EARLIEST),
        definitions: read_rows(raw.definitions.kept, check_definition, &mut rejected),
    });
    Ok(ValidBatch { device, sessions, requests, inventory, rejected })
}

fn read_rows<T: DeserializeOwned>(
    raw: Vec<&RawValue>,
    mut check: impl FnMut(&mut T) -> Result<(), String>,
    rejected: &mut Vec<Rejection>,
) -> Vec<T> {
    raw.into_iter()
        .filter_map(|raw| read_row(raw, &mut check).map_err(|why| rejected.push(why)).ok())
        .collect()
}

fn read_row<T: DeserializeOwned>(
    raw: &RawValue,
    check: impl FnOnce(&mut T) -> Result<(), String>,
) -> Result<T, Rejection> {
    #[derive(Default, Deserialize)]
    struct Label {
        id: Option<String>,
        name: Option<String>,
    }

    let row = serde_json::from_str(raw.get()).map_err(|error| error.to_string());
    row.and_then(|mut row| check(&mut row).map(|()| row)).map_err(|reason| {
        let label: Label = serde_json::from_str(raw.get()).unwrap_or_default();
        Rejection { id: label.id.or(label.name).unwrap_or_default(), reason }
    })
}

fn check_session(session: &mut Session, now: Timestamp) -> Result<(), String> {
    check_name("id", &session.id)?;
    check_optional([("project", &mut session.project), ("parent_id", &mut session.parent_id)])?;
    session.parent_id.take_if(|parent| *parent == session.id);
    check_time("started_at", &mut session.started_at, now)
}

fn check_request(request: &mut Request, now: Timestamp) -> Result<(), String> {
    check_name("id", &request.id)?;
    check_name("provider", &request.provider)?;
    check_name("model", &request.model)?;
    check_optional([
        ("resolved_model", &mut request.resolved_model),
        ("branch", &mut request.branch),
        ("agent", &mut request.agent),
        ("command", &mut request.command),
        ("skill", &mut request.skill),
        ("replaces", &mut request.replaces),
    ])?;
    request.replaces.take_if(|replaced| *replaced == request.id);
    request.harness_cost_usd.take_if(|cost| *cost <= Money::ZERO);
    check_time("at", &mut request.at, now)?;
    let tokens = request.tokens;
    let buckets = [
        tokens.uncached_input,
        tokens.cache_read,
        tokens.cache_write_5m,
        tokens.cache_write_1h,
        tokens.output,
    ];
    if buckets.iter().any(|count| *count > TOKENS) {
        return Err(format!("a token count passes the limit of {TOKENS}"));
    }
    if tokens.reasoning > tokens.output {
        return Err("`reasoning` is more than `output`, which includes it".into());
    }
    if request.calls.len() > CALLS_PER_REQUEST {
        return Err(format!("`calls` passes the limit of {CALLS_PER_REQUEST} components"));
    }
    // One entry per component, as merging expects.
    for listed in std::mem::take(&mut request.calls).into_iter().filter(|call| call.count > 0) {
        check_name("calls", &listed.name)?;
        let call = request.call_mut(listed.kind, &listed.name);
        call.count = call.count.saturating_add(listed.count);
        call.failures = call.failures.saturating_add(listed.failures).min(call.count);
    }
    Ok(())
}

fn check_definition(definition: &mut Definition) -> Result<(), String> {
    let Definition { name, project, model, hash, .. } = definition;
    check_name("name", name)?;
    check_optional([("project", project), ("model", model), ("hash", hash)])
}

fn check_name(field: &str, name: &str) -> Result<(), String> {
    match name.len() {
        0 => Err(format!("`{field}` is empty")),
        length if length > NAME_BYTES => Err(format!("`{field}` passes the limit of {NAME_BYTES} bytes")),
        _ if name.contains(char::is_control) => Err(format!("`{field}` holds a control character")),
        _ => Ok(()),
    }
}

/// An empty name is an absent one.
fn check_optional<const N: usize>(fields: [(&str, &mut Option<String>); N]) -> Result<(), String> {
    fields.into_iter().try_for_each(|(field, name)| {
        name.take_if(|name| name.is_empty());
        name.as_deref().map_or(Ok(()), |name| check_name(field, name))
    })
}

/// Also cuts the time to what Postgres keeps, so that a resend equals its stored row.
fn check_time(field: &str, time: &mut Timestamp, now: Timestamp) -> Result<(), String> {
    if *time < EARLIEST {
        return Err(format!("`{field}` is before the year 2000"));
    }
    if time.duration_since(now) > CLOCK_TOLERANCE {
        return Err(format!("`{field}` is over a day ahead; check the machine's clock"));
    }
    *time -= SignedDuration::from_nanos((time.subsec_nanosecond() % 1000).into());
    Ok(())
}
