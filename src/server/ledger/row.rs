//! A request as the `requests` table holds it.

use std::sync::LazyLock;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Connection, Encode, PgConnection, Postgres, Row as _};
use uuid::Uuid;

use crate::protocol::usage::{Arrival, Billing, PriceSource};
use crate::protocol::{Harness, Money};
use crate::server::database::unnested;
use crate::server::pricing::Price;
use crate::server::{Error, Result};

/// From this many rows on, `COPY` saves more than its extra statements cost.
const ROWS_WORTH_COPYING: usize = 100;
/// Postgres's signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Only a live row is counted. The others keep their id from being counted later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, sqlx::Type)]
#[repr(i16)]
pub enum State {
    #[default]
    Live = 0,
    /// A better record of the same request took its place.
    Replaced = 1,
    /// It would have replaced a record that stays: another user's, or a voided one.
    Yielded = 2,
    Voided = 3,
}

/// Lists the columns once, for the struct, the SQL, the bound arrays and `COPY`.
macro_rules! columns {
    ($($name:ident: $type:ty,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Row { $(pub $name: $type,)* }

        const NAMES: &[&str] = &[$(stringify!($name)),*];

        impl sqlx::FromRow<'_, PgRow> for Row {
            /// By position, which is several times faster than by name. Select [`COLUMNS`] first.
            fn from_row(row: &PgRow) -> sqlx::Result<Self> {
                let mut positions = 0..;
                Ok(Self { $($name: row.try_get_unchecked(positions.next().unwrap_or_default())?,)* })
            }
        }

        fn bind_arrays<'q>(query: Query<'q, Postgres, PgArguments>, rows: &[&Row]) -> Query<'q, Postgres, PgArguments> {
            query$(.bind(rows.iter().map(|row| &row.$name).collect::<Vec<_>>()))*
        }

        fn write_tuple(row: &Row, data: &mut PgArgumentBuffer) -> sqlx::Result<()> {
            data.extend((NAMES.len() as i16).to_be_bytes());
            $(write_field(&row.$name, data)?;)*
            Ok(())
        }
    };
}

columns! {
    id: Uuid,
    at: jiff_sqlx::Timestamp,
    session_key: i64,
    cost: i64,
    list_cost: i64,
    harness_cost: i64,
    user_id: i32,
    device: i32,
    model_id: i32,
    project_id: i32,
    branch_id: i32,
    agent_id: i32,
    command_id: i32,
    skill_id: i32,
    uncached_input: i32,
    cache_read: i32,
    cache_write_5m: i32,
    cache_write_1h: i32,
    output: i32,
    reasoning: i32,
    web_searches: i16,
    prompts: i16,
    tool_calls: i16,
    harness: i16,
    billing: i16,
    price_source: i16,
    arrival: i16,
    service_tier: i16,
    revision: i16,
    state: State,
    from_total: bool,
    compaction: bool,
    replaces: Vec<u8>,
    calls: Vec<u8>,
}

pub static COLUMNS: LazyLock<String> = LazyLock::new(|| format!("u.{}", NAMES.join(", u.")));

static INSERT: LazyLock<String> = LazyLock::new(|| {
    format!("insert into requests ({}) select {}", NAMES.join(", "), unnested(1..NAMES.len() + 1))
});

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredCall {
    pub kind: i16,
    pub name_id: i32,
    pub count: u16,
    pub failures: u16,
}

impl StoredCall {
    pub fn encode(mut calls: Vec<Self>) -> Vec<u8> {
        calls.sort();
        postcard::to_stdvec(&calls).expect("integers always encode")
    }

    pub fn decode(bytes: &[u8]) -> Vec<Self> {
        postcard::from_bytes(bytes).unwrap_or_default()
    }
}

impl Row {
    pub fn time(&self) -> Timestamp {
        self.at.to_jiff()
    }

    /// As `Quantity::prompt`.
    pub fn prompt(&self) -> i64 {
        let input = [self.uncached_input, self.cache_read, self.cache_write_5m, self.cache_write_1h];
        if self.from_total { 0 } else { input.into_iter().map(i64::from).sum() }
    }

    pub fn price(&self) -> Price {
        Price {
            cost: Money::from_nanos(self.cost),
            list_cost: Money::from_nanos(self.list_cost),
            source: PriceSource::from_repr(self.price_source).unwrap_or_default(),
            billing: Billing::from_repr(self.billing).unwrap_or_default(),
            arrival: Arrival::from_repr(self.arrival).unwrap_or_default(),
        }
    }

    pub fn priced(self, price: Price) -> Self {
        Self {
            cost: price.cost.nanos(),
            list_cost: price.list_cost.nanos(),
            price_source: price.source as i16,
            billing: price.billing as i16,
            arrival: price.arrival as i16,
            ..self
        }
    }
}

fn hash<const BYTES: usize>(parts: &[&[u8]]) -> [u8; BYTES] {
    let digest = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part)).finalize();
    std::array::from_fn(|index| digest[index])
}

/// Ids hold no NUL, so a personal id never meets a shared one.
pub fn request_key(id: &str, personal_to: Option<i32>) -> Uuid {
    Uuid::from_bytes(match personal_to {
        Some(user_id) => hash(&[id.as_bytes(), b"\0", &user_id.to_be_bytes()]),
        None => hash(&[id.as_bytes()]),
    })
}

pub fn session_key(harness: Harness, id: &str) -> i64 {
    i64::from_be_bytes(hash(&[&(harness as i16).to_be_bytes(), id.as_bytes()]))
}

/// Only ever compared among one user's devices.
pub fn device_key(id: Uuid) -> i32 {
    i32::from_be_bytes(hash(&[id.as_bytes()]))
}

/// Inserts the rows whose ids are free, and returns those ids.
pub async fn insert_new(transaction: &mut PgConnection, mut rows: Vec<&Row>) -> Result<HashSet<Uuid>> {
    // In id order, two pushes that share ids wait for each other instead of deadlocking.
    rows.sort_unstable_by_key(|row| row.id.as_u128());
    if rows.len() >= ROWS_WORTH_COPYING {
        let taken = sqlx::query_scalar("select id from requests where id = any($1)").persistent(false);
        let taken = taken.bind(Vec::from_iter(rows.iter().map(|row| row.id)));
        let taken: HashSet<Uuid> = taken.fetch_all(&mut *transaction).await?.into_iter().collect();
        rows.retain(|row| !taken.contains(&row.id));
        if rows.is_empty() || copy(transaction, &rows).await? {
            return Ok(rows.iter().map(|row| row.id).collect());
        }
    }
    let sql = AssertSqlSafe(format!("{} on conflict do nothing returning id", *INSERT));
    let inserted = bind_arrays(sqlx::query(sql), &rows).fetch_all(transaction).await?;
    Ok(inserted.iter().map(|row| row.get(0)).collect())
}

/// Inserts nothing, and says so, if another user's push has just taken one of the ids.
async fn copy(transaction: &mut PgConnection, rows: &[&Row]) -> Result<bool> {
    let mut savepoint = transaction.begin().await?;
    let copied = async {
        let sql = format!("copy requests ({}) from stdin (format binary)", NAMES.join(", "));
        let mut copy = savepoint.copy_in_raw(&sql).await?;
        let mut data = PgArgumentBuffer::default();
        data.extend(COPY_HEADER);
        rows.iter().try_for_each(|row| write_tuple(row, &mut data))?;
        data.extend((-1_i16).to_be_bytes());
        copy.send(data.as_slice()).await?;
        copy.finish().await
    };
    match copied.await.map_err(Error::from) {
        Ok(_) => Ok(savepoint.commit().await.map(|()| true)?),
        // Citus does not pass a worker's error code on. Any other cause will fail the plain insert too.
        // A deadlock can leave a worker unable to go back to the savepoint, so the push starts again.
        Err(error @ Error::Database(sqlx::Error::Database(_))) if !error.is_deadlock() => {
            Ok(savepoint.rollback().await.map(|()| false)?)
        }
        Err(error) => Err(error),
    }
}

fn write_field(value: &impl for<'q> Encode<'q, Postgres>, data: &mut PgArgumentBuffer) -> sqlx::Result<()> {
    data.extend([0; 4]);
    let start = data.len();
    _ = value.encode_by_ref(data).map_err(sqlx::Error::Encode)?;
    let length = (data.len() - start) as i32;
    data[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The caller holds the lock of every row's owner.
pub async fn overwrite(transaction: &mut PgConnection, mut rows: Vec<&Row>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_unstable_by_key(|row| row.id);
    let changes: Vec<_> = NAMES[1..].iter().map(|name| format!("{name} = excluded.{name}")).collect();
    let sql = AssertSqlSafe(format!("{} on conflict (id) do update set {}", *INSERT, changes.join(", ")));
    bind_arrays(sqlx::query(sql), &rows).execute(transaction).await?;
    Ok(())
}

pub async fn load(transaction: &mut PgConnection, ids: &[Uuid]) -> Result<Vec<Row>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let sql = AssertSqlSafe(format!("select {} from requests u where id = any($1)", *COLUMNS));
    // Planned afresh: a plan kept from when the table was small would scan it.
    Ok(sqlx::query_as(sql).persistent(false).bind(ids).fetch_all(transaction).await?)
}

/// Another user's row as it is now, kept so until this transaction ends.
pub async fn hold_state(transaction: &mut PgConnection, id: Uuid) -> Result<State> {
    let state = sqlx::query_scalar("select state from requests where id = $1 for share");
    Ok(state.bind(id).fetch_one(transaction).await?)
}
