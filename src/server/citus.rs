//! Spreads the tables over a Citus cluster. The rest of the server's SQL is the same either way.

use anyhow::Context;
use sqlx::{AssertSqlSafe, PgConnection};

/// Every other table is small, and is copied to each node.
const DISTRIBUTED: [(&str, &str); 8] = [
    ("accounts", "user_id"),
    ("devices", "user_id"),
    ("definitions", "user_id"),
    ("sessions", "user_id"),
    ("usage_quarters", "user_id"),
    ("usage_days", "user_id"),
    ("call_days", "user_id"),
    ("requests", "id"),
];

#[derive(Clone)]
pub struct Node {
    host: String,
    port: u16,
}

impl std::str::FromStr for Node {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let node = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some(Self { host: host.into(), port: port.parse().ok()? }));
        node.ok_or("expected HOST:PORT")
    }
}

/// Does what is not done yet, so it is safe to run again. Returns how many tables it spread.
pub async fn distribute(
    connection: &mut PgConnection,
    coordinator: Option<&Node>,
    workers: &[Node],
) -> anyhow::Result<usize> {
    let created = sqlx::raw_sql("create extension if not exists citus").execute(&mut *connection).await;
    created.context("this Postgres does not have Citus")?;
    let nodes = coordinator.iter().map(|node| ("select citus_set_coordinator_host($1, $2)", *node));
    for (sql, node) in nodes.chain(workers.iter().map(|node| ("select citus_add_node($1, $2)", node))) {
        let add = || sqlx::query(sql).bind(&node.host).bind(i32::from(node.port));
        // Citus's own maintenance now and then collides with this.
        let added = match add().execute(&mut *connection).await {
            Err(_) => add().execute(&mut *connection).await,
            added => added,
        };
        added.with_context(|| format!("cannot add {}:{} to the cluster", node.host, node.port))?;
    }
    // In the order they were made, so that a table comes after those it refers to.
    let tables: Vec<String> = sqlx::query_scalar(
        "select relname::text from pg_class
         where relnamespace = current_schema()::regnamespace and relkind = 'r' and relname <> '_sqlx_migrations'
           and oid not in (select logicalrelid from pg_dist_partition where repmodel = 't' or partmethod = 'h')
         order by oid",
    )
    .fetch_all(&mut *connection)
    .await?;
    for table in &tables {
        let spread = match DISTRIBUTED.iter().find(|(name, _)| name == table) {
            Some((_, column)) => {
                sqlx::query("select create_distributed_table($1::regclass, $2)").bind(table).bind(column)
            }
            None => sqlx::query("select create_reference_table($1::regclass)").bind(table),
        };
        spread.execute(&mut *connection).await.with_context(|| format!("cannot distribute {table}"))?;
        resume_numbering(connection, table).await?;
    }
    Ok(tables.len())
}

/// Citus may start an identity again from 1, although the table already has rows.
async fn resume_numbering(connection: &mut PgConnection, table: &str) -> sqlx::Result<()> {
    let restarted = sqlx::query_scalar(
        "select pg_get_serial_sequence($1, attname) from pg_attribute
         where attrelid = $1::regclass and attidentity <> ''",
    );
    let Some::<String>(sequence) = restarted.bind(table).fetch_optional(&mut *connection).await? else {
        return Ok(());
    };
    let next =
        sqlx::query_scalar(AssertSqlSafe(format!("select coalesce(max(id), 0)::bigint + 1 from {table}")));
    let next: i64 = next.fetch_one(&mut *connection).await?;
    sqlx::query("select setval($1::regclass, $2, false)")
        .bind(sequence)
        .bind(next)
        .execute(connection)
        .await
        .map(drop)
}
