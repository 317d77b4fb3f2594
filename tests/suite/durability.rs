//! What the SQLite store keeps, and what happens when it is damaged or cannot be written.

mod continuity;
mod earlier_stores;
mod full_disk;
mod running;

use std::{fs, path::PathBuf};

use rusqlite::Connection;

use crate::support::{
    client, eventually,
    orgs::{Extra, Orgs, egress_config, ingress_config},
    peer::{Key, Peer, dispatch},
    process::{Folder, Gate},
    server::Server,
};

/// Written by version 1 for `org-a`: `org-b` is quarantined with floor 41, and the ingress is at `V1_EPOCH`.
const STORE_V1: &[u8] = include_bytes!("../data/store-v1.db");
const V1_EPOCH: u64 = 9_000_000_000_000;
const QUARANTINED: &str = "423 EPOCH_REGRESSION quarantined";

fn store(gate: &Gate) -> PathBuf {
    gate.folder
        .path(&format!("{}.state/epochgate.db", gate.name))
}

/// Nothing else can write the store until this is dropped.
fn write_lock(gate: &Gate) -> Connection {
    let connection = Connection::open(store(gate)).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    connection
}

async fn outcome(egress: &Gate, capability: &str) -> String {
    dispatch(egress, capability).send().await.outcome()
}

async fn until(egress: &Gate, capability: &str, wanted: &str) {
    eventually(&format!("{capability} gets {wanted}"), async || {
        outcome(egress, capability).await == wanted
    })
    .await;
}

/// Both roles, with `org-b` as the peer and as the caller.
fn config(peer: &Peer, top: &str) -> String {
    let url = peer.server.url();
    egress_config(
        &url,
        &Extra {
            top,
            peer: "wait = '20s'",
            ..Extra::default()
        },
    ) + &format!(
        "[ingress]\nlisten = '127.0.0.1:0'\nupstream = '{url}'\n[ingress.callers.org-b]\nkeys = 'org-b.jwks.json'\n"
    )
}

async fn both(top: &str) -> (Peer, Gate) {
    let (peer, folder) = (Peer::start().await, Folder::with_keys().await);
    folder.write("org-b.jwks.json", Key::jwks(&peer.script().published));
    let gate = Gate::start(&folder, "both", &config(&peer, top)).await;
    (peer, gate)
}

/// Quarantines the peer at floor 41, and pauses the caller.
async fn revoke(peer: &Peer, gate: &Gate) {
    until(gate, "summarize", "200 DELEGATED").await;
    peer.script().epoch = 40;
    until(gate, "translate", QUARANTINED).await;
    eventually("it is stored", async || {
        gate.metric("negotiations_total", &[("result", "regression")])
            .await
            > 0.0
    })
    .await;
    assert!(
        gate.command(&["pause", "--caller", "org-b", "--deny", "--reason", "unpaid"])
            .await
            .success
    );
}

async fn with_state(top: &str) -> (Peer, Gate) {
    let (peer, gate) = both(top).await;
    revoke(&peer, &gate).await;
    (peer, gate)
}

async fn assert_holds_it_all(peer: &Peer, gate: &Gate) {
    peer.script().epoch = 41;
    assert_eq!(outcome(gate, "summarize").await, QUARANTINED);
    let status = gate.status().await;
    assert!(
        status["peers"][0]["floor"] == 41 && status["ingress"]["pauses"][0]["reason"] == "unpaid",
        "{status}"
    );
}

#[tokio::test]
async fn a_second_process_on_one_state_directory_is_refused_and_the_first_goes_on() {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    let output = egress.command(&["run"]).await;
    assert!(
        !output.success
            && output
                .stderr
                .contains("egress.state is in use by another epochgate"),
        "{output:?}"
    );
    assert_eq!(egress.status().await["org"], "org-a");
}

#[tokio::test]
async fn a_damaged_or_newer_store_stops_start_up_and_is_left_untouched() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("").await;
    egress.kill();
    let overwritten =
        |at: usize, bytes: &[u8]| [&STORE_V1[..at], bytes, &STORE_V1[at + bytes.len()..]].concat();
    let cases = [
        ("empty", Vec::new(), "restore it from a backup"),
        (
            "not SQLite",
            b"some notes".repeat(500),
            "restore it from a backup",
        ),
        (
            "cut in half",
            STORE_V1[..STORE_V1.len() / 2].to_vec(),
            "restore it from a backup",
        ),
        (
            "cut in its last page",
            STORE_V1[..STORE_V1.len() - 100].to_vec(),
            "restore it from a backup",
        ),
        (
            "a page of zeros",
            overwritten(4096, &[0; 4096]),
            "restore it from a backup",
        ),
        // `user_version` is at byte 60 of the header.
        (
            "a later schema",
            overwritten(60, &99_u32.to_be_bytes()),
            "newer",
        ),
    ];
    for (case, bytes, advice) in cases {
        fs::write(store(&egress), &bytes).unwrap();
        let output = egress.command(&["run"]).await;
        let clear = output.stderr.contains("epochgate.db") && output.stderr.contains(advice);
        assert!(!output.success && clear, "{case}: {output:?}");
        assert!(
            fs::read(store(&egress)).unwrap() == bytes,
            "{case}: the file changed"
        );
    }
}

#[tokio::test]
async fn an_unwritable_store_makes_no_new_decision_and_keeps_live_ones() {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    until(&egress, "summarize", "200 DELEGATED").await;
    let lock = write_lock(&egress);
    until(
        &egress,
        "translate",
        "428 NEGOTIATION_PENDING store_unavailable",
    )
    .await;
    assert!(peer.requests_to("/translate").is_empty());
    assert_eq!(outcome(&egress, "summarize").await, "200 DELEGATED");
    drop(lock);
    until(&egress, "translate", "200 DELEGATED").await;
}

#[tokio::test]
async fn a_decision_is_not_renewed_while_the_store_is_unwritable() {
    let peer = Peer::start().await;
    let egress = peer.egress("decision_ttl = \"2s\"").await;
    until(&egress, "summarize", "200 DELEGATED").await;
    let _lock = write_lock(&egress);
    until(
        &egress,
        "summarize",
        "428 NEGOTIATION_PENDING store_unavailable",
    )
    .await;
}

#[tokio::test]
async fn an_ingress_admits_nothing_until_it_has_stored_the_epoch_of_a_changed_file() {
    let (folder, service) = (Folder::with_keys().await, Server::ok().await);
    folder.write("credential", "old");
    let extra = Extra {
        ingress: "watch = [\"credential\"]",
        peer: "wait = \"20s\"",
        top: "",
    };
    let ingress = Gate::start(&folder, "ingress", &ingress_config(&service.url(), &extra)).await;
    let url = format!("http://{}", ingress.address("ingress"));
    let egress = Gate::start(&folder, "egress", &egress_config(&url, &extra)).await;
    assert_eq!(outcome(&egress, "summarize").await, "200 DELEGATED");
    let epoch = ingress.metric("ingress_epoch", &[]).await;

    let lock = write_lock(&ingress);
    folder.write("credential", "new");
    let readiness = async || {
        client::get(ingress.address("admin"), "/readyz")
            .send()
            .await
            .code
    };
    eventually("the ingress is not ready", async || {
        readiness().await == 503
    })
    .await;
    assert!(
        outcome(&egress, "summarize")
            .await
            .starts_with("503 PEER_UNREACHABLE")
    );
    assert_eq!(
        (
            service.seen().len(),
            ingress.metric("ingress_epoch", &[]).await
        ),
        (1, epoch)
    );

    drop(lock);
    until(&egress, "summarize", "200 DELEGATED").await;
    assert!(ingress.metric("ingress_epoch", &[]).await > epoch);
}

#[tokio::test]
async fn a_floor_and_a_quarantine_survive_kill_9() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("wait = \"20s\"").await;
    assert_eq!(outcome(&egress, "summarize").await, "200 DELEGATED");
    // Only the stored floor can refuse 40, and only the stored quarantine can refuse 42.
    for epoch in [40, 42] {
        egress.kill();
        peer.script().epoch = epoch;
        egress.restart().await;
        assert_eq!(
            outcome(&egress, "summarize").await,
            "423 EPOCH_REGRESSION quarantined",
            "at {epoch}"
        );
    }
    assert_eq!(peer.dispatches().len(), 1);
}

#[tokio::test]
async fn the_epoch_of_an_ingress_survives_kill_9_unchanged() {
    let Orgs { mut ingress, .. } = Orgs::start(Server::ok().await, Extra::default()).await;
    let epoch = ingress.bump().await;
    ingress.restart().await;
    assert_eq!(ingress.metric("ingress_epoch", &[]).await, epoch as f64);
}

#[tokio::test]
async fn a_version_1_store_opens_whole() {
    let (folder, peer) = (Folder::with_keys().await, Peer::start().await);
    fs::create_dir(folder.path("both.state")).unwrap();
    folder.write("both.state/epochgate.db", STORE_V1);
    let url = peer.server.url();
    let ingress = format!("[ingress]\nlisten = \"127.0.0.1:0\"\nupstream = \"{url}\"");
    let gate = Gate::start(
        &folder,
        "both",
        &(egress_config(&url, &Extra::default()) + &ingress),
    )
    .await;
    assert_eq!(gate.metric("peer_epoch", &[("peer", "org-b")]).await, 41.0);
    assert_eq!(
        outcome(&gate, "summarize").await,
        "423 EPOCH_REGRESSION quarantined"
    );
    // The signing key is new, so the epoch rises. It is far ahead of the clock, so it rises by one.
    assert_eq!(
        gate.metric("ingress_epoch", &[]).await,
        (V1_EPOCH + 1) as f64
    );
}
