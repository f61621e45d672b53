//! The ledger's own rows.

use futures_util::{Stream, TryStreamExt};
use sqlx::PgConnection;

use super::slice::Sql;
use super::{Filter, Slice};
use crate::server::ledger::Entry;
use crate::server::ledger::dictionary::Dictionary;
use crate::server::ledger::row::{COLUMNS, Row};
use crate::server::org::Caller;
use crate::server::throttle::Work;
use crate::server::{App, Result};

const CHUNK_ROWS: usize = 2_000;
/// Names are forgotten this often, so that memory does not follow the number of branches.
const CHUNKS_PER_DICTIONARY: usize = 100;

fn select(slice: &Slice) -> Sql {
    let mut sql = Sql::new(format!("select {}", *COLUMNS));
    slice.push_from(&mut sql, "requests", &[slice.period], false);
    sql.push(" order by u.at, u.id");
    sql
}

/// The rows that the caller may see, oldest first, from one snapshot and in chunks of bounded size.
pub async fn stream_entries(
    app: &App,
    caller: &Caller,
    filter: &Filter,
) -> Result<impl Stream<Item = Result<Vec<Entry>>> + Send + use<>> {
    let turn = app.throttle.turn(caller.user_id, Work::Export).await?;
    let mut connection = app.database.exports.acquire().await?;
    let slice = Slice::resolve(&mut connection, caller, filter).await?;
    let app = app.clone();
    Ok(async_stream::try_stream! {
        let _turn = turn;
        let mut sql = select(&slice);
        let rows = sql.build_query_as::<Row>().persistent(false).fetch(&mut *connection);
        let mut chunks = rows.try_chunks(CHUNK_ROWS).map_err(|error| error.1);
        let mut dictionary = Dictionary::default();
        for chunk in 1.. {
            let Some(rows) = chunks.try_next().await? else { break };
            let entries = Entry::decode(&mut *app.database.main.acquire().await?, &mut dictionary, &rows).await?;
            yield entries;
            if chunk % CHUNKS_PER_DICTIONARY == 0 {
                dictionary = Dictionary::default();
            }
        }
    })
}

pub(super) async fn first_entries(
    connection: &mut PgConnection,
    slice: &Slice,
    limit: usize,
) -> Result<Vec<Entry>> {
    let mut sql = select(slice);
    sql.push(format_args!(" limit {limit}"));
    let rows: Vec<Row> = sql.build_query_as().persistent(false).fetch_all(&mut *connection).await?;
    Entry::decode(connection, &mut Dictionary::default(), &rows).await
}
