//! Tasks in SQLite.

use anyhow::Result;
use async_trait::async_trait;
use rusqlite::{Connection, Params, params};

use super::{SqliteWork, all, change, number, outbox};
use crate::{
    store::side_file::Queue,
    tasks::{
        rules::Millis,
        store::{CHUNK, Listing, LiveTasks, Row, Stored, TaskStore},
    },
};

#[async_trait]
impl TaskStore for SqliteWork {
    async fn put(&self, rows: Vec<Row>) -> Result<Vec<String>> {
        const PUT: &str = "
            INSERT INTO epochgate_tasks (org, id, peer, capability, agent, handle, state, since, looked, due, urgent, revision, record, key_hash)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
            ON CONFLICT (id, org) DO UPDATE SET
                peer = ?3, capability = ?4, agent = ?5, handle = ?6, state = ?7, since = ?8, looked = ?9, due = ?10, urgent = ?11,
                revision = ?12, record = ?13, key_hash = ?14
            WHERE revision = ?12 - 1";
        self.write(|connection, org| {
            let (mut put, mut written) = (connection.prepare_cached(PUT)?, Vec::new());
            for row in rows {
                let values = params![
                    org,
                    row.id,
                    row.peer,
                    row.capability,
                    row.agent,
                    row.handle,
                    row.state,
                    row.since,
                    row.last_polled,
                    row.due,
                    row.urgent,
                    row.revision,
                    row.record,
                    row.key_hash
                ];
                if put.execute(values)? > 0 {
                    outbox::add(connection, org, &row.events)?;
                    written.push(row.id);
                }
            }
            Ok(written)
        })
        .await
    }

    async fn find(&self, ids: Vec<String>, handles: Vec<String>) -> Result<Vec<Stored>> {
        const BY_ID: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks WHERE id = ?2 AND org = ?1 AND state NOT IN ('message', 'unreadable')";
        // A peer could give every task the same handle.
        const BY_HANDLE: &str = "SELECT id, record, revision, due FROM epochgate_tasks WHERE handle = ?2 AND org = ?1 LIMIT ?3";
        self.run(Queue::Main, move |connection, org| {
            let (mut found, mut room) = (Vec::new(), CHUNK);
            for id in ids {
                found.extend(stored(connection, BY_ID, params![org, id])?);
            }
            for handle in handles {
                let rows = stored(connection, BY_HANDLE, params![org, handle, room + 1])?;
                room -= rows.len().saturating_sub(1);
                found.extend(rows);
            }
            Ok(found)
        })
        .await
    }

    async fn get(&self, id: &str) -> Result<Option<Stored>> {
        const GET: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks
            WHERE id = COALESCE((SELECT record FROM epochgate_tasks WHERE id = ?2 AND org = ?1 AND state = 'message'), ?2)
                AND org = ?1 AND state <> 'unreadable'";
        let id = id.to_owned();
        self.run(Queue::Reads, move |connection, org| {
            Ok(stored(connection, GET, [org, &id])?.pop())
        })
        .await
    }

    async fn named(&self, name: &str, limit: usize) -> Result<Vec<Stored>> {
        const NAMED: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks INDEXED BY epochgate_tasks_by_task_id
            WHERE record -> 'handle' ->> 'id' = ?2 AND org = ?1 AND state <> 'message' AND state <> 'unreadable' LIMIT ?3";
        let name = name.to_owned();
        self.run(Queue::Reads, move |connection, org| {
            stored(connection, NAMED, params![org, name, limit])
        })
        .await
    }

    async fn with_path_part(&self, part: &str, limit: usize) -> Result<Vec<Stored>> {
        // The index alone answers the inner query.
        const WITH_PART: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks WHERE org = ?1 AND state <> 'unreadable' AND rowid IN (
                SELECT rowid FROM epochgate_tasks INDEXED BY epochgate_tasks_by_task_id
                WHERE state <> 'message' AND record -> 'handle' ->> 'id' LIKE ?2 ESCAPE '!'
                    AND replace(replace(replace(record -> 'handle' ->> 'id', '?', '/'), '=', '/'), '&', '/') || '/' LIKE ?3 ESCAPE '!'
                LIMIT ?4)";
        let (anywhere, whole) = (format!("/%{part}%"), format!("%/{part}/%"));
        self.run(Queue::Reads, move |connection, org| {
            stored(connection, WITH_PART, params![org, anywhere, whole, limit])
        })
        .await
    }

    async fn with_key(&self, key_hash: &str, agent: &str, limit: usize) -> Result<Vec<Stored>> {
        const WITH_KEY: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks INDEXED BY epochgate_tasks_by_key
            WHERE key_hash = ?2 AND org = ?1 AND agent = ?3 AND state <> 'unreadable' ORDER BY since DESC LIMIT ?4";
        let (key_hash, agent) = (key_hash.to_owned(), agent.to_owned());
        self.run(Queue::Reads, move |connection, org| {
            stored(connection, WITH_KEY, params![org, key_hash, agent, limit])
        })
        .await
    }

    async fn list(&self, listing: Listing) -> Result<Vec<Stored>> {
        const OF_AN_AGENT: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks INDEXED BY epochgate_tasks_by_agent
            WHERE agent = ?6 AND agent <> '' AND org = ?1 AND state = ?2 AND (since, id) > (?3, ?4) AND (?5 IS NULL OR peer = ?5)
            ORDER BY since, id LIMIT ?7";
        const OF_ANY: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks
            WHERE state = ?2 AND org = ?1 AND (since, id) > (?3, ?4) AND (?5 IS NULL OR peer = ?5) AND (?6 IS NULL OR agent = ?6)
            ORDER BY since, id LIMIT ?7";
        let Listing {
            state,
            after: (since, id),
            peer,
            agent,
            limit,
        } = listing;
        let list = if agent.as_ref().is_some_and(|name| !name.is_empty()) {
            OF_AN_AGENT
        } else {
            OF_ANY
        };
        self.run(Queue::Reads, move |connection, org| {
            stored(
                connection,
                list,
                params![org, state, since, id, peer, agent, limit],
            )
        })
        .await
    }

    async fn count(&self, state: &'static str, peer: Option<&str>) -> Result<u64> {
        const COUNT: &str = "SELECT count(*) FROM epochgate_tasks WHERE state = ?2 AND org = ?1 AND (?3 IS NULL OR peer = ?3)";
        let peer = peer.map(str::to_owned);
        let count = self.run(Queue::Reads, move |connection, org| {
            number(connection, COUNT, params![org, state, peer])
        });
        Ok(count.await?.unwrap_or(0))
    }

    async fn count_recent(&self, state: &'static str, since: Millis) -> Result<Vec<(String, u64)>> {
        const COUNT: &str = "
            SELECT peer, count(*) FROM (SELECT peer FROM epochgate_tasks WHERE state = ?2 AND org = ?1 AND since > ?3 ORDER BY since DESC LIMIT 5000)
            GROUP BY peer";
        self.run(Queue::Reads, move |connection, org| {
            all(connection, COUNT, params![org, state, since], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })
        })
        .await
    }

    async fn count_live(&self, overdue_before: Millis) -> Result<Vec<LiveTasks>> {
        const COUNT: &str = "
            SELECT peer, count(*) FILTER (WHERE state = 'open'), count(*) FILTER (WHERE state <> 'open'), count(*) FILTER (WHERE due < ?2), min(due)
            FROM epochgate_tasks INDEXED BY epochgate_tasks_by_due WHERE org = ?1 AND due IS NOT NULL GROUP BY peer";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(LiveTasks {
                peer: row.get(0)?,
                open: row.get(1)?,
                stalled: row.get(2)?,
                overdue: row.get(3)?,
                first_due: row.get(4)?,
            })
        };
        self.run(Queue::Main, move |connection, org| {
            all(connection, COUNT, params![org, overdue_before], read)
        })
        .await
    }

    async fn due(
        &self,
        peer: &str,
        now: Millis,
        mut busy: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        const URGENT: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks
            WHERE peer = ?2 AND org = ?1 AND urgent <= ?3 AND id NOT IN (SELECT value FROM json_each(?4)) ORDER BY urgent LIMIT ?5";
        const ROUTINE: &str = "
            SELECT id, record, revision, due FROM epochgate_tasks
            WHERE peer = ?2 AND org = ?1 AND due <= ?3 AND id NOT IN (SELECT value FROM json_each(?4)) ORDER BY due LIMIT ?5";
        let peer = peer.to_owned();
        self.run(Queue::Reads, move |connection, org| {
            let mut due = stored(
                connection,
                URGENT,
                params![org, peer, now, serde_json::to_string(&busy)?, limit],
            )?;
            busy.extend(due.iter().map(|row| row.id.clone()));
            due.extend(stored(
                connection,
                ROUTINE,
                params![
                    org,
                    peer,
                    now,
                    serde_json::to_string(&busy)?,
                    limit - due.len()
                ],
            )?);
            Ok(due)
        })
        .await
    }

    async fn next_due(&self, peer: &str, now: Millis) -> Result<Option<Millis>> {
        const NEXT: &str = "SELECT due FROM epochgate_tasks WHERE peer = ?2 AND org = ?1 AND due > ?3 ORDER BY due LIMIT 1";
        let peer = peer.to_owned();
        self.run(Queue::Reads, move |connection, org| {
            number(connection, NEXT, params![org, peer, now])
        })
        .await
    }

    async fn bring_forward(
        &self,
        peer: &str,
        capability: Option<&str>,
        changed: Millis,
        now: Millis,
    ) -> Result<usize> {
        const BRING_FORWARD: &str = "
            UPDATE epochgate_tasks SET due = looked WHERE rowid IN (
                SELECT rowid FROM epochgate_tasks
                WHERE peer = ?2 AND org = ?1 AND due > ?3 AND handle IS NOT NULL AND looked <= ?4 AND (?5 IS NULL OR capability = ?5) LIMIT ?6)";
        let (peer, capability) = (peer.to_owned(), capability.map(str::to_owned));
        self.run(Queue::Main, move |connection, org| {
            change(
                connection,
                BRING_FORWARD,
                params![org, peer, now, changed.min(now), capability, CHUNK],
            )
        })
        .await
    }

    async fn set_aside(&self, id: &str, now: Millis) -> Result<()> {
        const SET_ASIDE: &str = "
            UPDATE epochgate_tasks SET state = 'unreadable', since = ?3, handle = NULL, due = NULL, urgent = NULL WHERE id = ?2 AND org = ?1";
        let id = id.to_owned();
        self.run(Queue::Main, move |connection, org| {
            change(connection, SET_ASIDE, params![org, id, now]).map(drop)
        })
        .await
    }

    async fn ages(&self, state: &'static str, most: u64) -> Result<[Option<Millis>; 2]> {
        const OLDEST: &str = "SELECT since FROM epochgate_tasks WHERE state = ?2 AND org = ?1 ORDER BY since LIMIT 1";
        const EXCESS: &str = "SELECT since FROM epochgate_tasks WHERE state = ?2 AND org = ?1 ORDER BY since DESC LIMIT 1 OFFSET ?3";
        self.run(Queue::Reads, move |connection, org| {
            Ok([
                number(connection, OLDEST, [org, state])?,
                number(connection, EXCESS, params![org, state, most])?,
            ])
        })
        .await
    }

    async fn remove(&self, state: &'static str, time: Millis) -> Result<usize> {
        const REMOVE: &str = "
            DELETE FROM epochgate_tasks WHERE rowid IN (SELECT rowid FROM epochgate_tasks WHERE state = ?2 AND org = ?1 AND since <= ?3 LIMIT ?4)";
        self.run(Queue::Main, move |connection, org| {
            change(connection, REMOVE, params![org, state, time, CHUNK])
        })
        .await
    }

    async fn export(&self, after: &str) -> Result<Vec<Row>> {
        const EXPORT: &str = "
            SELECT id, peer, capability, agent, handle, state, since, looked, due, urgent, revision, record, key_hash FROM epochgate_tasks
            WHERE id > ?2 AND org = ?1 ORDER BY id LIMIT ?3";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Row {
                id: row.get(0)?,
                peer: row.get(1)?,
                capability: row.get(2)?,
                agent: row.get(3)?,
                handle: row.get(4)?,
                state: row.get(5)?,
                since: row.get(6)?,
                last_polled: row.get(7)?,
                due: row.get(8)?,
                urgent: row.get(9)?,
                revision: row.get(10)?,
                record: row.get(11)?,
                key_hash: row.get(12)?,
                ..Row::default()
            })
        };
        let after = after.to_owned();
        self.run(Queue::Reads, move |connection, org| {
            all(connection, EXPORT, params![org, after, CHUNK], read)
        })
        .await
    }
}

/// A record that is not text is as unreadable as one that is no task.
fn stored(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<Stored>> {
    all(connection, sql, values, |row| {
        Ok(Stored {
            id: row.get(0)?,
            record: row.get(1).unwrap_or_default(),
            revision: row.get(2)?,
            due: row.get(3)?,
        })
    })
}
