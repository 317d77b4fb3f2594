//! What a bump waits for, and what a replica does without its database.

use std::time::Duration;

use super::{Fleet, LONG_LEASE, SHORT_LEASE};
use crate::support::{
    client, eventually,
    machine::{HOUR, Machine},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_bump_waits_for_a_slow_replica_and_not_for_a_drained_one() {
    let fleet = Fleet::new().await;
    let (first, mut second) = fleet.pair(LONG_LEASE).await;
    let old = fleet.stamp(&second).await;
    second
        .wire
        .change(|wire| wire.delay = Duration::from_millis(200));
    first.gate.bump().await;
    assert_eq!(fleet.dispatch(&second, &old).await, "412 stale");

    second.wire.change(|wire| wire.delay = Duration::ZERO);
    second.gate.signal("TERM");
    assert!(second.gate.exits_cleanly().await);
    assert_eq!(
        fleet.database.sql("SELECT count(*) FROM epochgate_leases"),
        "1"
    );
    assert_eq!(first.gate.bump().await, fleet.stamp(&first).await.epoch);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_bump_outwaits_the_lease_of_a_killed_or_stopped_replica() {
    let fleet = Fleet::new().await;
    let first = fleet.replica("first", "10s", "eu").await;
    for signal in ["KILL", "STOP"] {
        let second = fleet.replica("second", SHORT_LEASE, "eu").await;
        let old = fleet.stamp(&second).await;
        second.gate.signal(signal);
        let epoch = first.gate.bump().await;
        let behind = format!(
            "SELECT count(*) FROM epochgate_leases WHERE epoch < {epoch} AND expires > now()"
        );
        assert_eq!(fleet.database.sql(&behind), "0", "{signal}");

        if signal == "STOP" {
            // It wakes with the old epoch, and cannot learn of the new one.
            second.wire.change(|wire| wire.frozen = true);
            second.gate.signal("CONT");
            assert_eq!(fleet.dispatch(&second, &old).await, "503 unavailable");
        }
    }
    assert!(fleet.service.seen().is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_cut_off_beyond_its_lease_admits_nothing_goes_unready_and_recovers() {
    let fleet = Fleet::new().await;
    let first = fleet.replica("first", LONG_LEASE, "eu").await;
    let second = fleet.replica("second", SHORT_LEASE, "eu").await;
    let old = fleet.stamp(&second).await;
    second.wire.change(|wire| wire.frozen = true);

    first.gate.bump().await;
    assert_eq!(fleet.dispatch(&second, &old).await, "503 unavailable");
    assert!(!second.is_ready().await && first.is_ready().await);
    assert!(fleet.service.seen().is_empty());

    second
        .wire
        .change(|wire| (wire.frozen, wire.cuts) = (false, 1));
    eventually("it is ready again", async || second.is_ready().await).await;
    assert_eq!(fleet.dispatch(&second, &old).await, "412 stale");
    assert_eq!(
        fleet.dispatch(&second, &fleet.stamp(&first).await).await,
        "200"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_down_a_lease_admits_work_until_the_replicas_own_files_change() {
    let fleet = Fleet::new().await;
    let (first, second) = fleet.pair(LONG_LEASE).await;
    let old = fleet.stamp(&first).await;
    fleet.database.crash();
    assert_eq!(fleet.dispatch(&first, &old).await, "200");
    assert_eq!(fleet.offer(&first).send().await.code, 503);
    let bump = first.gate.command(&["bump"]).await;
    assert!(
        !bump.success && bump.stderr.contains("cannot raise the epoch"),
        "{bump:?}"
    );

    fleet.folder.write("first.watched", "rotated");
    eventually("it goes unready", async || !first.is_ready().await).await;
    assert_eq!(fleet.dispatch(&first, &old).await, "503 unavailable");

    fleet.database.resume();
    for replica in [&first, &second] {
        eventually("the change is served", async || {
            fleet.dispatch(replica, &old).await == "412 stale"
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_runs_out_while_the_machine_sleeps() {
    let (fleet, machine) = (Fleet::new().await, Machine::new());
    let replica = fleet.replica("first", LONG_LEASE, "eu").await;
    let gate = machine.take_over(replica.gate).await;
    replica.wire.change(|wire| wire.frozen = true);
    for (ahead, code) in [(0, 200), (8 * HOUR, 503)] {
        machine.set_clock(ahead);
        assert_eq!(
            client::get(gate.address("admin"), "/readyz")
                .send()
                .await
                .code,
            code
        );
    }
}
