//! The dispatch ids that any replica has admitted. All that is asked during one statement goes into the next.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use foldhash::HashSet;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::types::Type;

use super::schema;
use crate::{
    store::{
        IdAction, REMEMBER_IDS,
        connection::{self, Connections},
    },
    telemetry::clock,
    wire::text::printable,
};

const QUEUE: usize = 16_384;
const BATCH: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SWEPT: usize = 2000;

struct Job(IdAction, i64, oneshot::Sender<Result<bool, String>>);

pub(super) struct DispatchIds {
    pub(super) connections: Arc<Connections>,
    jobs: mpsc::Sender<Job>,
}

impl DispatchIds {
    pub(super) fn start(connections: Arc<Connections>) -> Self {
        let (jobs, queue) = mpsc::channel(QUEUE);
        tokio::spawn(run(Arc::clone(&connections), queue));
        Self { connections, jobs }
    }

    pub(super) async fn ask(&self, action: IdAction, id: u64) -> Result<bool> {
        let (reply, answer) = oneshot::channel();
        self.jobs
            .try_send(Job(action, id.cast_signed(), reply))
            .map_err(|_| anyhow!("the store has too much work waiting"))?;
        tokio::time::timeout(PATIENCE, answer)
            .await
            .ok()
            .context("the store does not answer")??
            .map_err(anyhow::Error::msg)
    }
}

async fn run(connections: Arc<Connections>, mut queue: mpsc::Receiver<Job>) {
    let (mut jobs, mut has_table, mut next_sweep) = (Vec::new(), false, Duration::ZERO);
    while queue.recv_many(&mut jobs, BATCH).await > 0 {
        jobs.retain(|Job(action, _, reply)| *action == IdAction::Release || !reply.is_closed());
        let work = async {
            if !has_table {
                let migrate = async {
                    schema::DISPATCH_IDS.migrate(&connection::connect(&connections.settings(), None).await?).await
                };
                tokio::time::timeout(PATIENCE, migrate).await.context("it does not answer")??;
                has_table = true;
            }
            ask_all(&connections, &jobs).await
        };
        let mut answers = work.await.map_err(printable);
        for Job(action, id, reply) in jobs.drain(..) {
            // Of two claims in one batch, the first has it.
            let was_known = |(claimed, known): &mut (HashSet<i64>, HashSet<i64>)| match action {
                IdAction::Claim => !claimed.remove(&id),
                _ => known.contains(&id),
            };
            reply.send(answers.as_mut().map(was_known).map_err(|cause| cause.clone())).ok();
        }
        if answers.is_ok() && clock::now() >= next_sweep {
            let sweep = format!(
                "DELETE FROM epochgate_dispatch_ids WHERE id = ANY (ARRAY(SELECT id FROM epochgate_dispatch_ids
                 WHERE expires < now() ORDER BY expires LIMIT {SWEPT} FOR UPDATE SKIP LOCKED)) RETURNING id"
            );
            let more = connections.query(&sweep, &[]).await.is_ok_and(|swept| swept.len() == SWEPT);
            next_sweep = clock::now() + if more { Duration::ZERO } else { SWEEP_EVERY };
        }
    }
}

/// Returns the ids that were claimed, and those that are known by now.
async fn ask_all(connections: &Connections, jobs: &[Job]) -> Result<(HashSet<i64>, HashSet<i64>)> {
    let [claims, checks, releases] = [IdAction::Claim, IdAction::Check, IdAction::Release].map(|wanted| {
        let mut ids: Vec<_> = jobs.iter().filter(|job| job.0 == wanted).map(|job| job.1).collect();
        // Replicas that lock rows in one order cannot deadlock.
        ids.sort_unstable();
        ids
    });
    if !releases.is_empty() {
        connections
            .query("DELETE FROM epochgate_dispatch_ids WHERE id = ANY ($1)", &[(&releases, Type::INT8_ARRAY)])
            .await?;
    }
    let statement = format!(
        "WITH claimed AS (INSERT INTO epochgate_dispatch_ids SELECT unnest($1), now() + interval '{} seconds' ON CONFLICT DO NOTHING RETURNING id)
         SELECT id, true FROM claimed UNION ALL SELECT id, false FROM epochgate_dispatch_ids WHERE id = ANY ($2)",
        REMEMBER_IDS.as_secs()
    );
    let (mut claimed, mut known) = (HashSet::default(), HashSet::from_iter(claims.iter().copied()));
    for row in connections.query(&statement, &[(&claims, Type::INT8_ARRAY), (&checks, Type::INT8_ARRAY)]).await? {
        if row.try_get(1)? { &mut claimed } else { &mut known }.insert(row.try_get(0)?);
    }
    Ok((claimed, known))
}
