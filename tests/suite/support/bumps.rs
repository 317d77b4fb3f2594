//! Agents that keep sending while the peer's epoch is bumped.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::join_all;

use super::{
    client::{self, Connection},
    process::Gate,
    server::{Server, header},
};

/// Spreads `agents` over the egresses and both routes, and bumps the ingresses in turn, 100 times in all.
/// Every task must be delegated, and run once, under an epoch no older than the last bump before it was sent.
pub async fn assert_each_task_runs_once_and_fresh(
    agents: usize,
    egresses: &[&Gate],
    ingresses: &[&Gate],
    service: &Server,
) {
    let (bumped, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let agents = join_all((0..agents).map(async |agent| {
        let address = egresses[agent % egresses.len()].address("egress");
        let path = ["/org-b/summarize", "/org-b/translate"][agent / egresses.len() % 2];
        let (mut connection, mut sent) = (Connection::open(address).await, Vec::new());
        while !done.load(SeqCst) && sent.len() < 50_000 {
            let (task, oldest_allowed) = (format!("{agent}-{}", sent.len()), bumped.load(SeqCst));
            let reply = connection
                .send(client::post(address, path).body(task.clone()))
                .await;
            assert_eq!(reply.outcome(), "200 DELEGATED", "{}", reply.text());
            sent.push((task, oldest_allowed));
        }
        sent
    }));
    let bumps = async {
        for ingress in ingresses.iter().cycle().take(100) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            bumped.store(ingress.bump().await, SeqCst);
        }
        done.store(true, SeqCst);
    };
    let sent = tokio::join!(agents, bumps).0.concat();

    let runs = service.seen();
    let epochs: HashMap<_, u64> = runs
        .iter()
        .map(|run| {
            (
                &run.body()[..],
                header(run, "federation-epoch").parse().unwrap(),
            )
        })
        .collect();
    assert_eq!(
        (runs.len(), epochs.len()),
        (sent.len(), sent.len()),
        "every task ran once"
    );
    for (task, oldest_allowed) in &sent {
        assert!(
            epochs[task.as_bytes()] >= *oldest_allowed,
            "{task} ran under an epoch that had been bumped"
        );
    }
}
