//! The file of tasks, and the expressions that their table is indexed by.

use crate::store::database::Layout;

/// The peer's name for a task, out of its record. A migration indexes each, so that the console can find one among many.
pub(super) const TASK_ID_IN_SQLITE: &str = "record -> 'handle' ->> 'id'";
pub(super) const TASK_ID_IN_POSTGRES: &str =
    r#"substring(record from '"binding":"[a-z0-9_]+","id":"([^"]{0,200})')"#;

pub(in crate::store) const FILE: Layout = Layout {
    name: "tasks",
    // "EpTk"
    application_id: 0x4570_546b,
    part: |migration| migration.tasks,
    settings: "PRAGMA synchronous = FULL; PRAGMA cache_size = -8192;",
};
