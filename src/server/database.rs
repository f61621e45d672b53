//! Connections to Postgres, and the schema's migrations.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow};
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgTypeInfo, PgValueRef};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Decode, PgPool, PgTransaction, Postgres, Type};

use super::Result;

/// Short, so that callers hear quickly that Postgres is away.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection used more recently than this is trusted without a ping.
const FRESH_FOR: Duration = Duration::from_secs(1);
const EXPORT_SECONDS: u32 = 3600;

/// Three pools, so that heavy reading never holds up a push or a sign-in.
#[derive(Clone)]
pub struct Database {
    /// Pushes, authentication and management.
    pub main: PgPool,
    /// Queries of usage, each under the time limit.
    pub queries: PgPool,
    /// Streamed answers, which last as long as their download.
    pub exports: PgPool,
}

impl Database {
    /// Connects and migrates. Servers that start together take turns, so one of them migrates.
    pub async fn open(url: &str, query_seconds: u32) -> anyhow::Result<Self> {
        // The parser's own message may quote the password.
        let options = PgConnectOptions::from_str(url)
            .map_err(|_| anyhow!("DATABASE_URL is not a URL like postgres://user:password@host/database"))?
            .application_name("tollbook")
            .disable_statement_logging();
        let mut connection = options.connect().await.with_context(|| {
            format!("cannot connect to Postgres at {}:{}", options.get_host(), options.get_port())
        })?;
        sqlx::migrate!().run(&mut connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => anyhow!(
                "a newer tollbook has migrated this database (to schema {version}); upgrade this server"
            ),
            other => anyhow!(other).context("cannot migrate the database"),
        })?;
        connection.close().await?;
        Ok(Self {
            main: pool(&options, 16, 0),
            queries: pool(&options, 8, query_seconds),
            exports: pool(&options, 4, EXPORT_SECONDS),
        })
    }

    /// A transaction that writes tables which Citus copies to every node. There a write also locks each
    /// table that its own refers to, so all writers take `users` first, or two could deadlock.
    /// On plain Postgres it locks nothing.
    pub async fn begin_shared(&self) -> Result<PgTransaction<'static>> {
        let mut transaction = self.main.begin().await?;
        sqlx::query("select id from users where id = 0 for update").execute(&mut *transaction).await?;
        Ok(transaction)
    }

    /// One statement in [`Self::begin_shared`].
    pub async fn write_shared(&self, statement: Query<'_, Postgres, PgArguments>) -> Result<()> {
        let mut transaction = self.begin_shared().await?;
        statement.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn close(&self) {
        tokio::join!(self.main.close(), self.queries.close(), self.exports.close());
    }
}

fn pool(options: &PgConnectOptions, connections: u32, statement_seconds: u32) -> PgPool {
    // Compiling costs these short queries more than it saves, and stock `work_mem` spills their groups to disk.
    let settings = format!(
        "set statement_timeout = '{statement_seconds}s'; set jit = off; set work_mem = '64MB';
         set random_page_cost = 1.1; set idle_in_transaction_session_timeout = '{EXPORT_SECONDS}s'"
    );
    PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .before_acquire(|connection, state| {
            Box::pin(async move { Ok(state.idle_for < FRESH_FOR || connection.ping().await.is_ok()) })
        })
        .after_connect(move |connection, _| {
            let settings = AssertSqlSafe(settings.clone());
            Box::pin(async move { sqlx::raw_sql(settings).execute(connection).await.map(drop) })
        })
        .connect_lazy_with(options.clone())
}

/// A select list that makes rows of the arrays bound at `positions`. In `from`, each would be copied first.
pub fn unnested(positions: Range<usize>) -> String {
    Vec::from_iter(positions.map(|position| format!("unnest(${position})"))).join(", ")
}

/// Runs a transaction again when Postgres ends it to break a deadlock.
pub async fn retrying_deadlocks<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    for _ in 0..5 {
        match attempt().await {
            Err(error) if error.is_deadlock() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Reads a nullable time into a `FromRow` field: `#[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]`.
pub struct Nullable<T>(Option<T>);

impl<T: Type<Postgres>> Type<Postgres> for Nullable<T> {
    fn type_info() -> PgTypeInfo {
        T::type_info()
    }
}

impl<'r, T: Decode<'r, Postgres>> Decode<'r, Postgres> for Nullable<T> {
    fn decode(value: PgValueRef<'r>) -> Result<Self, sqlx::error::BoxDynError> {
        Option::decode(value).map(Self)
    }
}

impl From<Nullable<jiff_sqlx::Timestamp>> for Option<jiff::Timestamp> {
    fn from(value: Nullable<jiff_sqlx::Timestamp>) -> Self {
        value.0.map(Into::into)
    }
}

impl From<Nullable<jiff_sqlx::Date>> for Option<jiff::civil::Date> {
    fn from(value: Nullable<jiff_sqlx::Date>) -> Self {
        value.0.map(Into::into)
    }
}
