//! A process whose log nobody reads, whose descriptors or disk run out, or whose database is locked.

use std::{fs, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::{
    client::{self, Connection},
    eventually,
    orgs::{Extra, egress_config, ingress_config},
    postgres::Database,
    process::{BINARY, Folder, Gate},
};

const NOWHERE: &str = "http://127.0.0.1:1";

#[tokio::test]
async fn log_lines_that_nobody_reads_are_dropped_and_counted() {
    let folder = Folder::with_keys().await;
    let top = "log = { level = 'debug', format = 'json' }\nadmin.listen = '127.0.0.1:0'";
    folder.write(
        "epochgate.toml",
        ingress_config(
            NOWHERE,
            &Extra {
                top,
                ..Extra::default()
            },
        ),
    );
    let mut command = Command::new(BINARY);
    let mut child = command
        .arg("run")
        .current_dir(folder.path(""))
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut log, mut addresses) = (
        BufReader::new(child.stderr.take().unwrap()).lines(),
        Vec::new(),
    );
    while addresses.len() < 2 {
        let event: serde_json::Value =
            serde_json::from_str(&log.next_line().await.unwrap().unwrap()).unwrap();
        addresses.extend(
            event["address"]
                .as_str()
                .map(|address| address.parse::<std::net::SocketAddr>().unwrap()),
        );
    }
    let mut stranger = Connection::open(addresses[0]).await;
    for _ in 0..10_000 {
        assert_eq!(
            stranger
                .send(client::get(addresses[0], "/summarize"))
                .await
                .code,
            401
        );
    }
    let metrics = client::get(addresses[1], "/metrics").send().await.text();
    assert!(
        metrics.contains("\nepochgate_log_dropped_total ")
            && !metrics.contains("epochgate_log_dropped_total 0\n"),
        "{metrics}"
    );
}

#[tokio::test]
async fn running_out_of_descriptors_is_no_change_of_a_watched_file() {
    let folder = Folder::with_keys().await;
    folder.write("credential", "one");
    let ingress = Gate::start(
        &folder,
        "ingress",
        &ingress_config(
            NOWHERE,
            &Extra {
                ingress: "watch = ['credential']",
                ..Extra::default()
            },
        ),
    )
    .await;
    let (before, pid) = (
        ingress.status().await["ingress"]["stamp"].take(),
        ingress.pid().cast_signed(),
    );
    let (mut soft, mut hard) = (0, 0);
    rlimit::prlimit(
        pid,
        rlimit::Resource::NOFILE,
        None,
        Some((&mut soft, &mut hard)),
    )
    .unwrap();
    rlimit::prlimit(pid, rlimit::Resource::NOFILE, Some((3, hard)), None).unwrap();
    eventually("no file can be opened", async || {
        !ingress.events("cannot reload").is_empty()
    })
    .await;
    rlimit::prlimit(pid, rlimit::Resource::NOFILE, Some((soft, hard)), None).unwrap();
    assert_eq!(ingress.status().await["ingress"]["stamp"], before);
    fs::remove_file(folder.path("credential")).unwrap();
    eventually("a removal counts", async || {
        ingress.status().await["ingress"]["stamp"] != before
    })
    .await;
}

#[tokio::test]
async fn an_audit_fifo_with_no_reader_keeps_one_thread_and_its_lines_through_reloads() {
    let folder = Folder::with_keys().await;
    assert!(
        Command::new("mkfifo")
            .arg(folder.path("fifo"))
            .status()
            .await
            .unwrap()
            .success()
    );
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_config(
            NOWHERE,
            &Extra {
                top: "audit.path = 'fifo'",
                ..Extra::default()
            },
        ),
    )
    .await;
    for reloads in 1..=4 {
        client::get(egress.address("egress"), "/nobody")
            .send()
            .await;
        egress.signal("HUP");
        eventually("it reloads", async || {
            egress.events("reloaded").len() == reloads
        })
        .await;
    }
    let threads = || {
        fs::read_dir(format!("/proc/{}/task", egress.pid()))
            .unwrap()
            .flatten()
    };
    let is_audit = |thread: &fs::DirEntry| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "audit\n")
    };
    eventually("one thread is left", async || {
        threads().filter(is_audit).count() == 1
    })
    .await;
    let mut lines =
        BufReader::new(tokio::fs::File::open(folder.path("fifo")).await.unwrap()).lines();
    for _ in 0..4 {
        assert!(
            lines
                .next_line()
                .await
                .unwrap()
                .unwrap()
                .contains("unknown_peer")
        );
    }
}

#[tokio::test]
async fn an_audit_write_that_is_cut_short_leaves_no_torn_line() {
    let folder = Folder::with_keys().await;
    folder.write("audit.jsonl", format!("{}{{\"torn", "{}\n".repeat(174_600)));
    let limited = [
        "sh",
        "-c",
        "trap '' XFSZ; ulimit -f 1024; exec \"$@\"",
        "sh",
        BINARY,
    ];
    let config = egress_config(
        NOWHERE,
        &Extra {
            top: "audit.path = 'audit.jsonl'",
            ..Extra::default()
        },
    );
    let egress = Gate::start_as(&limited, &folder, "egress", &config).await;
    eventually("the file is full", async || {
        client::get(egress.address("egress"), "/nobody")
            .send()
            .await;
        egress.metric("audit_dropped_total", &[]).await > 0.0
    })
    .await;
    eventually("each new line is whole", async || {
        let text = folder.read("audit.jsonl");
        text.split_once("{\"torn\n")
            .unwrap()
            .1
            .lines()
            .all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_statement_that_waits_for_a_lock_is_cancelled_and_leaves_no_backend() {
    let (database, folder) = (Database::start(), Folder::with_keys().await);
    let top = format!("store.url = '{}'", database.url());
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_config(
            NOWHERE,
            &Extra {
                top: &top,
                ..Extra::default()
            },
        ),
    )
    .await;
    let (locker, connection) = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    locker
        .batch_execute("BEGIN; LOCK epochgate_peers")
        .await
        .unwrap();
    eventually("three reads have failed", async || {
        egress.metric("store_errors_total", &[]).await >= 3.0
    })
    .await;
    let waiting: u32 = database
        .sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
        .parse()
        .unwrap();
    assert!(waiting <= 1, "{waiting}");
}

#[tokio::test]
async fn a_directory_that_ages_before_it_is_refreshed_gets_a_warning_and_too_many_headers_a_431() {
    let peer = "directory_refresh = '10m'";
    let egress = Gate::start(
        &Folder::with_keys().await,
        "egress",
        &egress_config(
            NOWHERE,
            &Extra {
                peer,
                ..Extra::default()
            },
        ),
    )
    .await;
    assert!(
        egress
            .command(&["check"])
            .await
            .stderr
            .contains("directory_refresh is not below")
    );
    for (headers, code) in [(99, 404), (100, 431)] {
        let call = (0..headers).fold(
            client::get(egress.address("egress"), "/nobody"),
            |call, number| call.header(&format!("x-{number}"), 1),
        );
        assert_eq!(call.send().await.code, code);
    }
}
