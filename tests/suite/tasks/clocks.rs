//! A process whose clock is wrong for a while.

use super::{Jobs, UNHURRIED, config, folder_for, open, record, state, until};
use crate::support::{
    chain::admin,
    eventually,
    process::{BINARY, Folder, Gate},
};

/// Its wall clock is ahead by what the file `clock` says.
async fn with_own_clock(folder: &Folder, config: &str) -> Gate {
    let library = format!(
        "LD_PRELOAD=/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let clock = format!("FAKETIME_TIMESTAMP_FILE={}", folder.path("clock").display());
    let program = [
        "env",
        &library,
        &clock,
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        BINARY,
    ];
    Gate::start_as(&program, folder, "egress", config).await
}

/// For each event of a kind, how many days it is dated ahead.
async fn days_ahead(gate: &Gate, kind: &str) -> Vec<i64> {
    let history = admin(gate, "/history", "{}").await;
    let events = history["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["event"] == kind);
    let times = events.map(|event| {
        event["time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    });
    times
        .map(|time| (time.duration_since(jiff::Timestamp::now()).as_hours() + 12) / 24)
        .collect()
}

async fn reload(gate: &Gate) {
    let reloads = gate.events("reloaded").len();
    gate.signal("HUP");
    eventually("it reloads", async || {
        gate.events("reloaded").len() > reloads
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn starts_under_a_clock_that_is_ahead_remove_no_history_and_no_task() {
    let jobs = Jobs::start().await;
    let config = config(&jobs.peer, "egress.task_retention = '60s'", "", UNHURRIED);
    let folder = folder_for(&jobs.peer).await;
    let mut egress = Gate::start(&folder, "egress", &config).await;
    let id = open(&egress).await;
    jobs.set(0, 200, "done");
    until(&egress, &id, "done").await;
    egress.signal("TERM");
    assert!(egress.exits_cleanly().await);

    folder.write("clock", "+40d");
    for start in 1..=2 {
        let egress = with_own_clock(&folder, &config).await;
        reload(&egress).await;
        eventually("the reload is stored", async || {
            days_ahead(&egress, "reload").await == vec![40; start]
        })
        .await;
        if start == 2 {
            // Past the first sweep, at a quarter of the retention.
            tokio::time::sleep(std::time::Duration::from_secs(17)).await;
            assert_eq!(state(&record(&egress, &id).await), "done");
        }
        assert_eq!(days_ahead(&egress, "epoch").await, [0]);
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn an_event_from_the_future_dates_no_later_one() {
    let jobs = Jobs::start().await;
    let folder = folder_for(&jobs.peer).await;
    folder.write("clock", "+40d");
    let egress = with_own_clock(&folder, &config(&jobs.peer, "", "", "")).await;
    reload(&egress).await;
    folder.write("clock", "+0");
    reload(&egress).await;
    eventually("both are stored", async || {
        days_ahead(&egress, "reload").await.len() == 2
    })
    .await;
    assert_eq!(days_ahead(&egress, "reload").await, [0, 40]);
}
