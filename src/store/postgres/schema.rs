//! The tables, and their versions.

use anyhow::Result;

use crate::store::{
    connection::{BEGIN, Connection, describe},
    history, row, tasks,
};

/// Tables that are versioned together.
pub(super) struct Schema {
    /// The table that holds the version.
    name: &'static str,
    /// Each step takes the schema from the version that is its index to the next.
    steps: &'static [&'static [&'static str]],
    /// Above the last step's, if a version marks what the tables hold and not their shape.
    highest: i64,
}

pub(super) const CORE: Schema = Schema {
    name: "epochgate_schema",
    highest: row::VERSION_WITH_PAUSES,
    steps: &[&[
        "CREATE TABLE epochgate_peers (
            org text, peer text,
            floor bigint, quarantine bigint, releases bigint NOT NULL, revision bigint NOT NULL,
            PRIMARY KEY (org, peer)
        )",
        "CREATE TABLE epochgate_editions (org text PRIMARY KEY, epoch bigint NOT NULL, edition text NOT NULL)",
        "CREATE TABLE epochgate_leases (org text, replica text, epoch bigint NOT NULL, expires timestamptz NOT NULL, PRIMARY KEY (org, replica))",
    ]],
};

/// With a version of its own, so that a binary that knows no tasks still starts.
pub(super) const TASKS: Schema = Schema {
    name: "epochgate_task_schema",
    highest: 1,
    steps: &[&[
        tasks::schema::SCHEMA,
        tasks::schema::POSTGRES_INDEX,
        "CREATE TABLE epochgate_task_holders (org text, replica text, expires timestamptz NOT NULL, PRIMARY KEY (org, replica))",
        "CREATE TABLE epochgate_task_turns (org text, peer text, until timestamptz NOT NULL, PRIMARY KEY (org, peer))",
    ]],
};

pub(super) const HISTORY: Schema = Schema {
    name: "epochgate_history_schema",
    highest: 1,
    steps: &[&[history::SCHEMA]],
};

pub(super) const DISPATCH_IDS: Schema = Schema {
    name: "epochgate_dispatch_id_schema",
    highest: 2,
    steps: &[
        &[
            "CREATE TABLE epochgate_dispatch_ids (id bigint PRIMARY KEY, expires timestamptz NOT NULL)",
            "CREATE INDEX ON epochgate_dispatch_ids (expires)",
        ],
        &[
            "ALTER TABLE epochgate_dispatch_ids ADD attempt smallint NOT NULL DEFAULT 0, ADD admitted boolean NOT NULL DEFAULT true",
        ],
    ],
};

/// "EpGt". Replicas that start together take turns under this advisory lock.
const LOCK: i64 = 0x4570_4774;

impl Schema {
    pub(super) async fn migrate(&self, connection: &Connection) -> Result<()> {
        let Self { name, steps, .. } = self;
        if self.version(connection).await? >= steps.len() {
            return Ok(());
        }
        let run = async |statements: String| {
            connection
                .client
                .batch_execute(&statements)
                .await
                .map_err(describe)
        };
        // A replica that is cut off here must not keep the lock.
        run(format!(
            "{BEGIN}; SET LOCAL statement_timeout = '25s'; SET LOCAL idle_in_transaction_session_timeout = '10s';
             SELECT pg_advisory_xact_lock({LOCK})"
        ))
        .await?;
        let version = self.version(connection).await?;
        if version >= steps.len() {
            return run("COMMIT".to_owned()).await;
        }
        if version == 0 {
            run(format!(
                "CREATE TABLE {name} (version bigint NOT NULL); INSERT INTO {name} VALUES (0)"
            ))
            .await?;
        }
        run(format!(
            "{}; UPDATE {name} SET version = {}; COMMIT",
            steps[version..].concat().join(";"),
            steps.len()
        ))
        .await
    }

    /// 0 if its tables are not there. A newer one is an error.
    pub(super) async fn version(&self, connection: &Connection) -> Result<usize> {
        let (name, client) = (self.name, &connection.client);
        // From the catalogue's table: its cache may not yet show what another replica has just made.
        let exists = format!(
            "SELECT 1 FROM pg_catalog.pg_tables WHERE tablename = '{name}' AND schemaname = ANY (current_schemas(false))"
        );
        if client
            .query_typed(&exists, &[])
            .await
            .map_err(describe)?
            .is_empty()
        {
            return Ok(0);
        }
        let row = client
            .query_typed_one(&format!("SELECT max(version) FROM {name}"), &[])
            .await
            .map_err(describe)?;
        let found = row.try_get(0)?;
        row::check_version(found, self.highest)?;
        Ok(found.try_into()?)
    }
}
