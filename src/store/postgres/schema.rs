//! The tables, and their version.

use anyhow::Result;

use super::connection::{Connection, describe};
use crate::store::row;

/// Each step takes the schema from the version that is its index to the next.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE epochgate_schema (version bigint NOT NULL);
    INSERT INTO epochgate_schema VALUES (0);
    CREATE TABLE epochgate_peers (
        org text, peer text,
        floor bigint, quarantine bigint, releases bigint NOT NULL, revision bigint NOT NULL,
        PRIMARY KEY (org, peer)
    );
    CREATE TABLE epochgate_editions (org text PRIMARY KEY, epoch bigint NOT NULL, edition text NOT NULL);
    CREATE TABLE epochgate_leases (org text, replica text, epoch bigint NOT NULL, expires timestamptz NOT NULL, PRIMARY KEY (org, replica));"];

/// "EpGt". Replicas that start together take turns under this advisory lock.
const LOCK: i64 = 0x4570_4774;

pub(super) async fn migrate(connection: &Connection) -> Result<()> {
    if version(connection).await? == MIGRATIONS.len() {
        return Ok(());
    }
    let run = async |statements: &str| connection.client.batch_execute(statements).await.map_err(describe);
    // A replica that is cut off here must not keep the lock.
    run(&format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT pg_advisory_xact_lock({LOCK})"))
        .await?;
    for step in MIGRATIONS.iter().skip(version(connection).await?) {
        run(step).await?;
    }
    run(&format!("UPDATE epochgate_schema SET version = {}; COMMIT", MIGRATIONS.len())).await
}

/// 0 for an empty database. A newer one is an error.
pub(super) async fn version(connection: &Connection) -> Result<usize> {
    // From the catalogue's table: its cache may not yet show what another replica has just made.
    let exists = "SELECT 1 FROM pg_catalog.pg_tables WHERE tablename = 'epochgate_schema' AND schemaname = ANY (current_schemas(false))";
    if connection.client.query_typed(exists, &[]).await.map_err(describe)?.is_empty() {
        return Ok(0);
    }
    let found = connection
        .client
        .query_typed_one("SELECT max(version) FROM epochgate_schema", &[])
        .await
        .map_err(describe)?
        .try_get(0)?;
    row::check_version(found, MIGRATIONS.len().try_into()?)?;
    Ok(found.try_into()?)
}
