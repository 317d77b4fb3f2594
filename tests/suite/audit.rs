//! The audit log, the process log and trace headers.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    client::{self, Connection},
    eventually,
    orgs::{Extra, Orgs, egress_config},
    peer::{Peer, dispatch},
    process::{BINARY, Folder, Gate},
    server::{Server, header},
};

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

pub fn lines(gate: &Gate, file: &str) -> Vec<Value> {
    let text = gate.folder.read(file);
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Waits for the first line that has all these members.
pub async fn line_with(gate: &Gate, file: &str, members: Value) -> Value {
    let fits = |line: &Value| {
        members
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| line[name] == *value)
    };
    eventually(&format!("{file} has {members}"), async || {
        lines(gate, file).iter().any(fits)
    })
    .await;
    lines(gate, file).into_iter().find(fits).unwrap()
}

#[tokio::test]
async fn an_incident_is_audited_from_the_first_negotiation_to_the_release() {
    let peer = Peer::start().await;
    let egress = peer
        .egress("wait = '20s'\n[audit]\npath = 'audit.jsonl'")
        .await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    peer.script().epoch = 42;
    let unconfirmed = dispatch(&egress, "summarize")
        .header("traceparent", TRACE)
        .send()
        .await;
    assert_eq!(
        dispatch(&egress, "summarize").send().await.outcome(),
        "200 DELEGATED"
    );
    peer.script().epoch = 41;
    let refused = dispatch(&egress, "translate").send().await;
    assert!(
        egress
            .command(&["release", "org-b", "--reason", "restored a backup"])
            .await
            .success
    );

    let stamp = |epoch| json!({ "epoch": epoch, "digest": "d1" });
    let expected = [
        json!({ "event": "negotiation", "verdict": "converged", "presented_stamp": stamp(41), "bundle_policy_epoch": "7" }),
        json!({
            "event": "unconfirmed", "role": "egress", "dispatch_id": unconfirmed.header("federation-dispatch-id"),
            "peer": "org-b", "capability": "summarize", "stamp": stamp(41), "presented_stamp": stamp(42),
            "directory_policy_epoch": "7", "bundle_policy_epoch": "7", "verdict": "UNCONFIRMED",
            "reason": "stamp_changed", "dispatched": "maybe", "traceparent": TRACE,
        }),
        json!({ "event": "quarantine", "stamp": stamp(42), "presented_stamp": stamp(41), "floor": 42 }),
        json!({ "event": "refusal", "dispatch_id": refused.header("federation-dispatch-id"), "reason": "quarantined", "dispatched": "no" }),
        json!({ "event": "release", "peer": "org-b", "reason": "restored a backup" }),
    ];
    for members in expected {
        let line = line_with(&egress, "audit.jsonl", members).await;
        assert!(line["time"].as_str().unwrap().ends_with('Z'));
    }
    assert!(
        lines(&egress, "audit.jsonl")
            .iter()
            .all(|line| line["event"] != "dispatch")
    );
}

#[tokio::test]
async fn both_roles_audit_a_dispatch_and_pass_its_trace_on_but_keep_no_secret() {
    let top = "audit = { path = '-', dispatches = true }";
    let Orgs {
        egress,
        ingress,
        service,
    } = Orgs::start(
        Server::ok().await,
        Extra {
            top,
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await;
    let call =
        client::post(egress.address("egress"), "/org-b/summarize?key=secret").body("a secret task");
    let call = call
        .header("authorization", "Bearer secret")
        .header("tracestate", "vendor=secret");
    let reply = call.header("traceparent", TRACE).send().await;
    let seen = &service.seen()[0];
    assert_eq!(
        (header(seen, "traceparent"), header(seen, "tracestate")),
        (TRACE, "vendor=secret")
    );
    client::post(ingress.address("ingress"), "/summarize")
        .header("traceparent", "secret")
        .send()
        .await;
    let epoch = ingress.bump().await;

    let id = reply.header("federation-dispatch-id");
    let sent = json!({ "event": "dispatch", "dispatch_id": id, "verdict": "DELEGATED", "traceparent": TRACE });
    let sent = line_with(&egress, "egress.out", sent).await;
    let admitted = json!({
        "event": "dispatch", "dispatch_id": format!("{id}.1"), "peer": "org-a", "verdict": "ADMITTED",
        "stamp": sent["stamp"], "presented_stamp": sent["stamp"], "traceparent": TRACE,
    });
    line_with(&ingress, "ingress.out", admitted).await;
    line_with(
        &ingress,
        "ingress.out",
        json!({ "event": "refusal", "reason": "unauthenticated" }),
    )
    .await;
    let bump = line_with(
        &ingress,
        "ingress.out",
        json!({ "event": "bump", "reason": "operator" }),
    )
    .await;
    assert_eq!(bump["stamp"]["epoch"], epoch);
    for file in ["egress.out", "ingress.out", "egress.log", "ingress.log"] {
        let text = egress.folder.read(file);
        // Every token and bundle starts with `eyJ`.
        assert!(
            !text.contains("secret") && !text.contains("\"eyJ"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_line_names_the_agent_and_not_its_token() {
    const TOKEN: &str = "a-long-token-of-the-planner-0123456789";
    let peer = Peer::start().await;
    let egress = peer
        .egress("trust = 'pinned'\n[audit]\npath = '-'\ndispatches = true")
        .await;
    egress.folder.write("planner.token", TOKEN);
    egress
        .edit_config(
            "[audit]",
            "[egress.agents.planner]\ntoken_file = 'planner.token'\npeers = ['org-b']\n[audit]",
        )
        .await;
    dispatch(&egress, "summarize")
        .header("proxy-authorization", format!("Bearer {TOKEN}"))
        .send()
        .await;
    line_with(
        &egress,
        "egress.out",
        json!({ "event": "dispatch", "agent": "planner" }),
    )
    .await;
    assert!(!egress.folder.read("egress.out").contains(TOKEN));
}

#[tokio::test]
async fn work_that_may_have_run_is_not_audited_as_refused() {
    let service = Server::start(async |_| Err("hanging up".into())).await;
    let orgs = Orgs::start(
        service,
        Extra {
            top: "audit.path = '-'",
            peer: "wait = '20s'",
            ..Extra::default()
        },
    )
    .await;
    dispatch(&orgs.egress, "summarize").send().await;
    line_with(
        &orgs.egress,
        "egress.out",
        json!({ "verdict": "OUTCOME_UNKNOWN", "dispatched": "maybe" }),
    )
    .await;
    line_with(
        &orgs.ingress,
        "ingress.out",
        json!({ "verdict": "OUTCOME_UNKNOWN" }),
    )
    .await;
}

#[tokio::test]
async fn an_output_that_nobody_reads_blocks_nothing_and_drops_are_counted() {
    for has_reader in [true, false] {
        let peer = Peer::start().await;
        let egress = peer
            .egress("trust = 'pinned'\n[audit]\npath = 'audit.jsonl'")
            .await;
        let fifo = egress.folder.path("fifo");
        assert!(
            Command::new("mkfifo")
                .arg(&fifo)
                .status()
                .unwrap()
                .success()
        );
        // Opened for writing too, or the opening would wait.
        let _idle = has_reader.then(|| {
            fs::File::options()
                .read(true)
                .write(true)
                .open(&fifo)
                .unwrap()
        });
        egress.edit_config("audit.jsonl", "fifo").await;

        let address = egress.address("egress");
        let mut connection = Connection::open(address).await;
        for sent in (0..).step_by(500) {
            if egress.metric("audit_dropped_total", &[]).await > 0.0 {
                break;
            }
            assert!(sent < 30_000, "no drop was counted");
            for _ in 0..500 {
                assert_eq!(
                    connection
                        .send(client::get(address, "/nobody/x"))
                        .await
                        .code,
                    404
                );
            }
        }
        assert_eq!(
            dispatch(&egress, "summarize").send().await.outcome(),
            "200 FORWARDED"
        );
    }
}

#[tokio::test]
async fn sighup_reopens_a_rotated_file() {
    let peer = Peer::start().await;
    let egress = peer
        .egress("trust = 'pinned'\n[audit]\npath = 'audit.jsonl'\ndispatches = true")
        .await;
    dispatch(&egress, "summarize").send().await;
    fs::rename(
        egress.folder.path("audit.jsonl"),
        egress.folder.path("audit.1"),
    )
    .unwrap();
    egress.signal("HUP");
    eventually("it reloads", async || !egress.events("reloaded").is_empty()).await;
    dispatch(&egress, "translate").send().await;
    for (file, capability) in [("audit.1", "summarize"), ("audit.jsonl", "translate")] {
        line_with(&egress, file, json!({ "capability": capability })).await;
        assert_eq!(lines(&egress, file).len(), 1);
    }
}

#[tokio::test]
async fn the_log_is_plain_text_unless_json_is_asked_for() {
    for (setting, is_json) in [("", false), ("log.format = 'json'", true)] {
        let folder = Folder::new();
        folder.write(
            "epochgate.toml",
            format!(
                "{setting}\norg = 'a'\nadmin.listen = '127.0.0.1:0'\negress.listen = '127.0.0.1:0'"
            ),
        );
        let mut command = tokio::process::Command::new(BINARY);
        command
            .arg("run")
            .current_dir(folder.path(""))
            .stderr(fs::File::create(folder.path("log")).unwrap());
        let _running = command.kill_on_drop(true).spawn().unwrap();
        eventually("it listens", async || {
            folder.read("log").matches("listening").count() == 2
        })
        .await;
        let log = folder.read("log");
        let first = log.lines().next().unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(first).is_ok(),
            is_json,
            "{log}"
        );
        assert!(first.contains("INFO") && !log.contains('\u{1b}'), "{log:?}");
    }
}

#[tokio::test]
#[ignore = "needs logrotate"]
async fn logrotate_gets_a_new_audit_log_even_while_the_config_does_not_load() {
    let Orgs { ingress, .. } = Orgs::start(
        Server::ok().await,
        Extra {
            top: "audit.path = 'audit.jsonl'",
            ..Extra::default()
        },
    )
    .await;
    let folder = &ingress.folder;
    folder.write("ingress.toml", folder.read("ingress.toml") + "mistake = 1");
    eventually("the reload fails", async || {
        ingress.events("cannot reload").len() == 1
    })
    .await;
    let (log, pid) = (folder.path("audit.jsonl"), ingress.pid());
    folder.write(
        "rotate.conf",
        format!(
            "{} {{\nrotate 1\ncreate\npostrotate\nkill -HUP {pid}\nendscript\n}}",
            log.display()
        ),
    );
    let mut logrotate = Command::new("logrotate");
    logrotate
        .args(["--force", "--state", "rotate.state", "rotate.conf"])
        .current_dir(folder.path(""));
    assert!(logrotate.status().unwrap().success());
    eventually("the signal is handled", async || {
        ingress.events("cannot reload").len() == 2
    })
    .await;
    client::post(ingress.address("ingress"), "/summarize")
        .send()
        .await;
    line_with(
        &ingress,
        "audit.jsonl",
        json!({ "reason": "unauthenticated" }),
    )
    .await;
}

#[tokio::test]
async fn reloads_leave_no_thread_behind_while_the_audit_logs_pipe_is_stalled() {
    let (peer, folder) = (Peer::start().await, Folder::with_keys().await);
    let config = egress_config(
        &peer.server.url(),
        &Extra {
            top: "audit.path = '-'",
            ..Extra::default()
        },
    );
    assert!(
        Command::new("mkfifo")
            .arg(folder.path("egress.out"))
            .status()
            .unwrap()
            .success()
    );
    let _never_read = fs::File::options()
        .read(true)
        .write(true)
        .open(folder.path("egress.out"))
        .unwrap();
    let egress = Gate::start(&folder, "egress", &config).await;
    let mut agent = Connection::open(egress.address("egress")).await;
    // A pipe holds 64 KiB.
    for (reloads, refusals) in [600, 1, 1, 1].into_iter().enumerate() {
        for _ in 0..refusals {
            assert_eq!(
                agent
                    .send(client::post(egress.address("egress"), "/nobody"))
                    .await
                    .code,
                404
            );
        }
        egress.signal("HUP");
        eventually("it has reloaded", async || {
            egress.events("reloaded").len() > reloads
        })
        .await;
    }
    let threads = fs::read_dir(format!("/proc/{}/task", egress.pid())).unwrap();
    let names =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name == "audit\n").count(), 1);
}
