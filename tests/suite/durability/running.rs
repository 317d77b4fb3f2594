//! State that is taken from under a running process, and state that it has yet to write when it stops.

use std::fs;

use epochgate::Node;
use rusqlite::Connection;
use tower::{Layer, ServiceExt, service_fn};

use super::{
    QUARANTINED, assert_holds_it_all, both, outcome, revoke, store, until, with_state, write_lock,
};
use crate::support::{
    client, eventually,
    peer::{NEGOTIATE, Peer},
    postgres::Database,
    process::Gate,
};

const HAS_IT_ALL: &str = "SELECT (SELECT count(quarantine) FROM peers) = 1 AND instr(edition, 'unpaid') > 0 FROM editions";

async fn until_it_is_written_again(gate: &Gate) {
    let read =
        || Connection::open_with_flags(store(gate), rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY);
    let has_it_all = || read()?.query_row(HAS_IT_ALL, [], |row| row.get(0));
    eventually("the state is written again", async || {
        has_it_all() == Ok(true)
    })
    .await;
}

async fn until_readiness(gate: &Gate, code: u16) {
    eventually("/readyz says so", async || {
        client::get(gate.address("admin"), "/readyz")
            .send()
            .await
            .code
            == code
    })
    .await;
}

#[tokio::test]
async fn a_deleted_state_directory_is_written_again_with_its_lock_history_and_a_new_token() {
    let (peer, mut gate) = with_state("").await;
    let (token, epoch) = (
        gate.folder.read("both.state/admin.token"),
        gate.metric("ingress_epoch", &[]).await,
    );
    eventually("the history has it", async || {
        gate.command(&["history"]).await.stdout.contains("unpaid")
    })
    .await;
    eventually("it is deleted", async || {
        fs::remove_dir_all(gate.folder.path("both.state")).is_ok()
    })
    .await;
    until_it_is_written_again(&gate).await;
    eventually("the history is back", async || {
        gate.folder.path("both.state/history.db").exists()
    })
    .await;
    assert!(
        gate.command(&["run"])
            .await
            .stderr
            .contains("in use by another epochgate")
    );
    assert_ne!(gate.folder.read("both.state/admin.token"), token);
    assert_holds_it_all(&peer, &gate).await;

    gate.restart().await;
    assert_holds_it_all(&peer, &gate).await;
    assert_eq!(gate.metric("ingress_epoch", &[]).await, epoch);
    assert!(gate.command(&["history"]).await.stdout.contains("unpaid"));
}

#[tokio::test]
async fn an_older_copy_that_is_moved_or_written_over_the_database_undoes_nothing() {
    for is_moved in [true, false] {
        let (peer, mut gate) = both("").await;
        let copy = gate.folder.path("copy");
        fs::copy(store(&gate), &copy).unwrap();
        revoke(&peer, &gate).await;
        let epoch = gate.metric("ingress_epoch", &[]).await;
        if is_moved {
            fs::rename(copy, store(&gate))
        } else {
            fs::copy(copy, store(&gate)).map(drop)
        }
        .unwrap();
        until_it_is_written_again(&gate).await;
        gate.restart().await;
        assert_holds_it_all(&peer, &gate).await;
        assert!(gate.metric("ingress_epoch", &[]).await >= epoch);
    }
}

#[tokio::test]
async fn a_stop_right_after_the_deletion_writes_the_state_again() {
    let (peer, mut gate) = with_state("").await;
    fs::remove_file(store(&gate)).unwrap();
    gate.restart_gracefully("egress").await;
    assert_holds_it_all(&peer, &gate).await;
}

#[tokio::test]
async fn it_is_not_ready_while_it_cannot_write_its_directory_again() {
    let (peer, mut gate) = with_state("").await;
    let [directory, other] = ["both.state", "other"].map(|name| gate.folder.path(name));
    fs::create_dir(&other).unwrap();
    let lock = fs::File::create(other.join("lock")).unwrap();
    lock.lock().unwrap();
    eventually("another process has the directory", async || {
        fs::remove_dir_all(&directory)
            .and_then(|()| fs::rename(&other, &directory))
            .is_ok()
    })
    .await;
    until_readiness(&gate, 503).await;
    assert_eq!(
        fs::read_dir(&directory).unwrap().count(),
        1,
        "it wrote into another's directory"
    );
    drop(lock);
    until_readiness(&gate, 200).await;
    gate.restart().await;
    assert_holds_it_all(&peer, &gate).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restored_database_gets_the_floors_and_quarantines_of_a_running_egress_back() {
    let database = Database::start();
    let (peer, mut gate) = with_state(&format!("store.url = '{}'", database.url())).await;
    for restore in [
        "UPDATE epochgate_peers SET floor = 7, quarantine = NULL, revision = 0",
        "DELETE FROM epochgate_peers",
    ] {
        database.sql(&format!("{restore} WHERE peer = 'org-b'"));
        let stored = "SELECT floor, quarantine FROM epochgate_peers WHERE peer = 'org-b'";
        eventually(restore, async || database.sql(stored) == "41|40").await;
    }
    gate.restart().await;
    assert_holds_it_all(&peer, &gate).await;
}

/// With the lock that keeps the quarantine from being written.
async fn with_an_unwritten_quarantine() -> (Peer, Gate, Connection) {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    until(&egress, "summarize", "200 DELEGATED").await;
    let lock = write_lock(&egress);
    peer.script().epoch = 40;
    until(&egress, "translate", QUARANTINED).await;
    eventually("the write fails", async || {
        !egress.events("cannot store the quarantine").is_empty()
    })
    .await;
    (peer, egress, lock)
}

#[tokio::test]
async fn a_stop_makes_a_last_write_of_a_quarantine() {
    let (peer, mut egress, lock) = with_an_unwritten_quarantine().await;
    egress.signal("TERM");
    eventually("it stops", async || !egress.events("draining").is_empty()).await;
    drop(lock);
    assert!(egress.exits_cleanly().await);
    peer.script().epoch = 41;
    egress.restart().await;
    assert_eq!(outcome(&egress, "summarize").await, QUARANTINED);
}

#[tokio::test]
async fn a_stop_that_cannot_write_a_quarantine_fails_and_names_the_peer() {
    let (_peer, mut egress, _lock) = with_an_unwritten_quarantine().await;
    egress.signal("TERM");
    assert!(!egress.exits_cleanly().await);
    assert!(egress.log().contains("quarantine or floor of org-b"));
}

#[tokio::test]
async fn a_node_that_cannot_write_a_quarantine_says_so_when_it_stops() {
    let peer = Peer::start().await;
    let mut egress = peer.egress("").await;
    until(&egress, "summarize", "200 DELEGATED").await;
    egress.kill();
    let node = Node::start(egress.folder.path("egress.toml"))
        .await
        .unwrap();
    let (_lock, offers) = (write_lock(&egress), peer.requests_to(NEGOTIATE).len());
    peer.script().epoch = 40;
    let unused = service_fn(async |_| {
        Err::<http::Response<String>, _>(std::io::Error::other("nothing may be sent"))
    });
    let client = node.gate_layer().unwrap().layer(unused);
    eventually("it is quarantined", async || {
        let request = http::Request::post("/org-b/summarize")
            .body(String::new())
            .unwrap();
        client.clone().oneshot(request).await.unwrap().status() == 423
    })
    .await;
    assert!(peer.requests_to(NEGOTIATE).len() > offers);
    assert!(node.stop().await.unwrap_err().to_string().contains("org-b"));
}
