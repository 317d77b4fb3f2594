//! A primary whose synchronous standby is gone: it commits, and never says so.

use super::{DELEGATED, QUARANTINED, config, folder_for, outcome, store, until};
use crate::support::{eventually, peer::Peer, postgres::Database, process::Gate};

const WAITING: &str = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_commit_that_waits_is_ended_before_the_next_is_tried() {
    let (database, peer) = (Database::start(), Peer::start().await);
    let (folder, standby, pooler) = (
        folder_for(&peer).await,
        database.standby(),
        database.pooler("transaction", 20),
    );
    let ingress = format!(
        "[ingress]\nlisten = '127.0.0.1:0'\nupstream = '{}'",
        peer.server.url()
    );
    let mut replicas = Vec::new();
    for (name, url) in [("direct", database.url()), ("pooled", pooler.url.clone())] {
        replicas.push(Gate::start(&folder, name, &(config(&peer, &store(&url)) + &ingress)).await);
    }
    standby.crash();
    // Each replica renews its lease all the time.
    let mut seen = std::collections::BTreeSet::new();
    eventually("each replica has tried three times", async || {
        let waiting = database.sql(&format!(
            "{WAITING} AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'epochgate_leases'::regclass)"
        ));
        assert!(waiting.lines().count() <= replicas.len(), "these backends wait: {waiting}");
        seen.extend(waiting.lines().map(str::to_owned));
        seen.len() >= 3 * replicas.len()
    })
    .await;
    standby.resume();
    for replica in &replicas {
        until(replica, "summarize", DELEGATED).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_that_is_not_confirmed_is_said_to_be_possibly_made_and_counts_once_it_shows() {
    let (database, peer) = (Database::start(), Peer::start().await);
    let (folder, standby) = (folder_for(&peer).await, database.standby());
    let ingress = format!(
        "[ingress]\nlisten = '127.0.0.1:0'\nupstream = '{}'\n[ingress.callers.org-b]\nkeys = 'org-b.jwks.json'",
        peer.server.url()
    );
    let shared = config(&peer, &store(&database.url()));
    let (egress, ingress) = (
        Gate::start(&folder, "egress", &shared).await,
        Gate::start(&folder, "ingress", &(shared + &ingress)).await,
    );
    until(&egress, "summarize", DELEGATED).await;
    peer.script().epoch = 40;
    until(&egress, "translate", QUARANTINED).await;
    let stored = "SELECT count(quarantine) FROM epochgate_peers";
    eventually("it is stored", async || database.sql(stored) == "1").await;
    peer.script().epoch = 42;
    let epoch = ingress.metric("ingress_epoch", &[]).await;
    // A change that is queued behind a waiting renewal never runs. So until the pause, renewals wait for no standby.
    database.sql(
        "CREATE FUNCTION hurry() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
             PERFORM set_config('synchronous_commit', 'local', true) FROM epochgate_editions WHERE record NOT LIKE '%unpaid%';
             RETURN NULL; END$$;
         CREATE TRIGGER hurry AFTER INSERT OR UPDATE ON epochgate_leases EXECUTE FUNCTION hurry()",
    );

    standby.crash();
    let output = egress
        .command(&["release", "org-b", "--reason", "restored"])
        .await;
    assert!(
        !output.success && output.stderr.contains("may have been made"),
        "{output:?}"
    );
    eventually("the release shows", async || {
        egress.metric("peer_quarantined", &[]).await == 0.0
    })
    .await;
    assert!(
        outcome(&egress, "translate").await.starts_with("428"),
        "a floor that is not confirmed makes no decision"
    );

    let output = ingress.command(&["bump"]).await;
    assert!(
        !output.success && output.stderr.contains("may have been made"),
        "{output:?}"
    );
    eventually("the ingress has the epoch", async || {
        ingress.metric("ingress_epoch", &[]).await > epoch
    })
    .await;
    let output = ingress
        .command(&["pause", "--caller", "org-b", "--deny", "--reason", "unpaid"])
        .await;
    assert!(
        !output.success && output.stderr.contains("may have been made"),
        "{output:?}"
    );
    eventually("the ingress has the pause", async || {
        ingress.status().await["ingress"]["pauses"][0].is_object()
    })
    .await;

    standby.resume();
    until(&egress, "translate", DELEGATED).await;
    eventually("the history has them", async || {
        let history = egress.command(&["history"]).await.stdout;
        ["release", "bump", "pause"]
            .iter()
            .all(|call| history.contains(&format!("unconfirmed ({call})")))
    })
    .await;
}
