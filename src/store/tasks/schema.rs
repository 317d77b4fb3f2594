//! The table of tasks.

use crate::store::database::Layout;

/// `record` is the task as JSON, and the other columns find it. `due` is null once no more can happen to it.
/// Each index starts with its selective column, so that a planner without statistics still picks it.
pub(in crate::store) const SCHEMA: &str = "
    CREATE TABLE epochgate_tasks (
        org text NOT NULL, id text NOT NULL, peer text NOT NULL, capability text NOT NULL, agent text NOT NULL,
        handle text, state text NOT NULL, since bigint NOT NULL, looked bigint NOT NULL, due bigint, urgent bigint,
        holder text, revision bigint NOT NULL, record text NOT NULL,
        PRIMARY KEY (id, org)
    );
    CREATE INDEX epochgate_tasks_by_handle ON epochgate_tasks (handle, org) WHERE handle IS NOT NULL;
    CREATE INDEX epochgate_tasks_by_state ON epochgate_tasks (state, org, since, id);
    CREATE INDEX epochgate_tasks_by_due ON epochgate_tasks (peer, org, due, state) WHERE due IS NOT NULL;
    CREATE INDEX epochgate_tasks_by_urgent ON epochgate_tasks (peer, org, urgent) WHERE urgent IS NOT NULL;";

/// The peer's name for a task, out of its record. Each has an index, so that the console can find one among many.
pub(super) const TASK_ID_IN_SQLITE: &str = "record -> 'handle' ->> 'id'";
pub(super) const TASK_ID_IN_POSTGRES: &str =
    r#"substring(record from '"binding":"[a-z0-9_]+","id":"([^"]{0,200})')"#;
pub(in crate::store) const POSTGRES_INDEX: &str = r#"CREATE INDEX epochgate_tasks_by_task_id ON epochgate_tasks ((substring(record from '"binding":"[a-z0-9_]+","id":"([^"]{0,200})')))"#;

pub(in crate::store) const FILE: Layout = Layout {
    name: "tasks",
    // "EpTk"
    application_id: 0x4570_546b,
    schema: SCHEMA,
    settings: "PRAGMA synchronous = FULL; PRAGMA cache_size = -8192;
        CREATE INDEX IF NOT EXISTS epochgate_tasks_by_task_id ON epochgate_tasks (record -> 'handle' ->> 'id') WHERE state <> 'message';",
};
