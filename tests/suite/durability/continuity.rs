//! A start on a store that lacks the state which the state directory was used with.

use std::fs;

use super::{QUARANTINED, assert_holds_it_all, outcome, store, with_state};
use crate::support::{
    eventually,
    orgs::{Extra, egress_config},
    peer::{Key, Peer},
    postgres::Database,
    process::{BINARY, Folder, Gate, released_binary},
};

/// Twice, since a refused start must leave nothing behind that lets the next one pass.
async fn assert_refused(gate: &Gate, step: &str) {
    for _ in 0..2 {
        let output = gate.command(&["run"]).await;
        assert!(
            !output.success && output.stderr.contains(step) && output.stderr.contains("afresh"),
            "{output:?}"
        );
    }
    let output = gate.command(&["check", "--connect"]).await;
    assert!(
        !output.success && output.stdout.contains(step),
        "{output:?}"
    );
}

fn edit(gate: &Gate, from: &str, to: &str) {
    let file = format!("{}.toml", gate.name);
    let config = gate.folder.read(&file);
    assert!(config.contains(from), "{from} is not in {config}");
    gate.folder.write(&file, config.replacen(from, to, 1));
}

fn shared(database: &Database) -> String {
    format!("store.url = '{}'\nstate_dir", database.url())
}

#[tokio::test]
async fn a_lost_database_stops_the_start_until_it_is_restored() {
    let (peer, mut gate) = with_state("").await;
    gate.kill();
    fs::rename(store(&gate), gate.folder.path("backup")).unwrap();
    assert_refused(&gate, "restore it from a backup").await;
    fs::rename(gate.folder.path("backup"), store(&gate)).unwrap();
    gate.restart().await;
    assert_holds_it_all(&peer, &gate).await;
}

#[tokio::test]
async fn a_changed_org_stops_the_start_until_the_directory_is_moved_away() {
    let (_peer, mut gate) = with_state("").await;
    gate.kill();
    edit(&gate, "org = \"org-a\"", "org = \"org-z\"");
    assert_refused(&gate, "that of org-a; change `org` back").await;
    fs::rename(gate.folder.path("both.state"), gate.folder.path("old")).unwrap();
    gate.restart().await;
    assert_eq!(gate.metric("peer_quarantined", &[]).await, 0.0);
}

#[tokio::test]
async fn a_new_store_is_logged_once_and_starts_the_history_even_if_it_never_stores_a_floor() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("trust = 'pinned'").await;
    assert_eq!(egress.event("the store is new").await["level"], "INFO");
    egress.restart_gracefully("egress").await;
    assert!(egress.events("the store is new").is_empty());
    let history = egress.command(&["history"]).await.stdout;
    assert!(
        history.lines().count() == 2 && history.trim_end().ends_with("store  new"),
        "{history}"
    );
}

#[tokio::test]
async fn a_first_start_that_failed_half_way_binds_the_next_to_nothing() {
    let (peer, folder) = (Peer::start().await, Folder::with_keys().await);
    let config = egress_config(&peer.server.url(), &Extra::default());
    let failing = format!(
        "state_dir = 'egress.state'\nadmin.listen = '127.0.0.1:0'\naudit.path = 'no/audit'\n{config}"
    );
    folder.write("egress.toml", failing);
    let output = folder.run(&["run", "--config", "egress.toml"]).await;
    assert!(
        !output.success && output.stderr.contains("no/audit"),
        "{output:?}"
    );
    assert!(folder.path("egress.state/epochgate.db").exists());
    let egress = Gate::start(
        &folder,
        "egress",
        &config.replace("org = \"org-a\"", "org = \"org-z\""),
    )
    .await;
    assert_eq!(egress.status().await["org"], "org-z");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn adding_a_store_needs_an_import_and_it_cannot_then_be_removed_or_emptied() {
    let (database, (peer, mut gate)) = (Database::start(), with_state("").await);
    gate.kill();
    edit(&gate, "state_dir", &shared(&database));
    assert_refused(&gate, "run `epochgate store import`").await;
    // Another replica's start brings none of this one's state.
    Gate::start(
        &gate.folder,
        "other",
        &format!(
            "store.url = '{}'\n{}",
            database.url(),
            super::config(&peer, "")
        ),
    )
    .await;
    assert_refused(&gate, "run `epochgate store import`").await;
    assert!(gate.command(&["store", "import"]).await.success);
    gate.restart().await;
    assert_holds_it_all(&peer, &gate).await;
    gate.kill();

    edit(&gate, &shared(&database), "state_dir");
    assert_refused(&gate, "put [store] back").await;
    database.sql("CREATE DATABASE empty");
    edit(
        &gate,
        "state_dir",
        &shared(&database).replace("/postgres'", "/empty'"),
    );
    assert_refused(&gate, "change store.url back").await;
    edit(&gate, "/empty'", "/postgres'");
    database.sql("DELETE FROM epochgate_peers; DELETE FROM epochgate_editions");
    assert_refused(&gate, "restore it from a backup").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and the released binary from .ci/build-released"]
async fn a_directory_that_the_released_binary_left_counts_as_earlier_state() {
    let (database, peer, released) = (Database::start(), Peer::start().await, released_binary());
    let folder = Folder::with_keys().await;
    folder.write("org-b.jwks.json", Key::jwks(&peer.script().published));
    let config = egress_config(
        &peer.server.url(),
        &Extra {
            peer: "wait = '20s'",
            ..Extra::default()
        },
    );
    let on_postgres = format!("store.url = '{}'\n{config}", database.url());
    // One that had stored nothing has lost nothing.
    for (name, config) in [("idle", &config), ("idle-replica", &on_postgres)] {
        Gate::start_as(&[&released], &folder, name, config).await;
        Gate::run_as(&[BINARY], &folder, name).await;
    }
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");

    let mut replica = Gate::start_as(&[&released], &folder, "replica", &on_postgres).await;
    replica.kill();
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    assert_refused(&replica, "restore it from a backup").await;
    edit(&replica, "store.url", "# store.url");
    assert_refused(&replica, "put [store] back").await;

    let mut alone = Gate::start_as(&[&released], &folder, "alone", &config).await;
    outcome(&alone, "summarize").await;
    peer.script().epoch = 40;
    assert_eq!(outcome(&alone, "translate").await, QUARANTINED);
    eventually("it is stored", async || {
        alone.metric("negotiations_total", &[]).await == 2.0
    })
    .await;
    alone.kill();
    for (from, to, step) in [
        ("state_dir", &*shared(&database), "store import"),
        ("\"org-a\"", "\"org-z\"", "change `org` back"),
    ] {
        edit(&alone, from, to);
        assert_refused(&alone, step).await;
        edit(&alone, to, from);
    }
    fs::remove_file(store(&alone)).unwrap();
    assert_refused(&alone, "restore it from a backup").await;
}
