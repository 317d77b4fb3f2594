//! `status` and `explain`: what they show, and that looking changes nothing.

use serde_json::{Value, json};

use crate::support::{
    client, eventually,
    peer::{NEGOTIATE, Peer, dispatch, is_dispatch},
    process::{Folder, Gate},
    server::answer,
};

/// After one negotiation that does not delegate, nothing changes by itself.
const STILL: &str = "wait = '20s'\nbackoff_min = '10m'\nbackoff_max = '10m'";

async fn outcome(egress: &Gate, capability: &str) -> String {
    dispatch(egress, capability).send().await.outcome()
}

async fn explain(egress: &Gate) -> Value {
    let output = egress
        .command(&["explain", "org-b", "summarize", "--json"])
        .await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// Both forms mark `row` alone. Returns the status and reason that they predict.
async fn decided_by(egress: &Gate, row: u8) -> String {
    let json = explain(egress).await;
    let deciding = json["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|line| line["result"] == "decides");
    assert_eq!(
        deciding.map(|line| &line["row"]).collect::<Vec<_>>(),
        [row],
        "{json:#}"
    );
    let text = egress
        .command(&["explain", "org-b", "summarize"])
        .await
        .stdout;
    let marked = text
        .lines()
        .filter_map(|line| line.strip_prefix('>')?.split_whitespace().next());
    assert_eq!(marked.collect::<Vec<_>>(), [row.to_string()], "{text}");
    format!(
        "{} {}",
        json["status"].as_str().unwrap(),
        json["reason"].as_str().unwrap_or("")
    )
    .trim()
    .to_owned()
}

#[tokio::test]
async fn explain_marks_the_deciding_row_and_agrees_with_the_next_dispatch() {
    type Change = fn(&Peer);
    let cases: [(u8, &str, Change); 7] = [
        (3, "NEGOTIATION_PENDING directory_unavailable", |peer| {
            peer.script().directory = json!("no directory")
        }),
        (4, "CAPABILITY_DENIED not_granted", |peer| {
            peer.script().directory = json!({ "capabilities": [] })
        }),
        (5, "NEGOTIATION_PENDING negotiation_failed", |peer| {
            peer.script().claims["ttl"] = json!(0)
        }),
        (8, "CAPABILITY_DENIED denied_by_peer", |peer| {
            peer.script().claims["state"] = json!("DENIED")
        }),
        (9, "NEGOTIATION_PENDING policy_epoch_mismatch", |peer| {
            peer.script().claims["policy_epoch"] = json!("6")
        }),
        (10, "NEGOTIATION_PENDING not_converged", |peer| {
            peer.script().claims["state"] = json!("PENDING")
        }),
        (11, "DELEGATED", |_| ()),
    ];
    for (row, expected, change) in cases {
        let peer = Peer::start().await;
        change(&peer);
        let egress = peer.egress(STILL).await;
        outcome(&egress, "summarize").await;
        assert_eq!(decided_by(&egress, row).await, expected);
        assert_eq!(outcome(&egress, "summarize").await[4..], *expected);
    }
}

#[tokio::test]
async fn explain_and_status_follow_a_peer_that_moves_on_and_rolls_back() {
    let peer = Peer::start().await;
    let egress = peer.egress(STILL).await;
    assert_eq!(outcome(&egress, "summarize").await, "200 DELEGATED");
    peer.script().epoch = 42;
    assert_eq!(outcome(&egress, "translate").await, "200 DELEGATED");
    // The new stamp has discarded the decision, so rows 6 and 7 have nothing to compare.
    assert_eq!(
        decided_by(&egress, 5).await,
        "NEGOTIATION_PENDING negotiating"
    );
    peer.script().epoch = 41;
    assert_eq!(
        outcome(&egress, "summarize").await,
        "423 EPOCH_REGRESSION quarantined"
    );
    assert_eq!(decided_by(&egress, 1).await, "EPOCH_REGRESSION quarantined");
    let status = egress.command(&["status"]).await.stdout;
    assert!(
        status.contains("QUARANTINED") && status.contains("`epochgate release org-b"),
        "{status}"
    );
}

#[tokio::test]
async fn explain_starts_no_negotiation_and_counts_nothing() {
    let peer = Peer::start().await;
    let egress = peer.egress(STILL).await;
    assert_eq!(outcome(&egress, "translate").await, "200 DELEGATED");
    let counters = async || {
        let metrics = egress.metrics().await;
        let of_gates = |line: &&str| {
            ["dispatch", "decision", "negotiation"]
                .iter()
                .any(|word| line.contains(word))
        };
        metrics
            .lines()
            .filter(of_gates)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let before = counters().await;
    decided_by(&egress, 5).await;
    assert_eq!(
        (counters().await, peer.requests_to(NEGOTIATE).len()),
        (before, 1)
    );
    assert_eq!(outcome(&egress, "summarize").await, "200 DELEGATED");
}

#[tokio::test]
async fn explain_uses_up_no_trial() {
    let peer = Peer::start().await;
    peer.intercept(async |request, usual| {
        if is_dispatch(&request) {
            answer(403, &[], "policy_mismatch")
        } else {
            usual
        }
    });
    let egress = peer.egress("trust = 'pinned'").await;
    assert_eq!(
        outcome(&egress, "summarize").await,
        "428 NEGOTIATION_PENDING peer_rejected"
    );
    assert_eq!(
        egress.status().await["peers"][0]["pairs"][0]["on_hold"],
        true
    );
    peer.intercept(async |_, usual| usual);
    eventually("a trial is due", async || {
        explain(&egress).await["status"] == "FORWARDED"
    })
    .await;
    assert_eq!(outcome(&egress, "summarize").await, "200 FORWARDED");
}

#[tokio::test]
async fn status_shows_each_pair_as_a_table_and_as_json() {
    let peer = Peer::start().await;
    peer.script().claims["policy_epoch"] = json!("6");
    let egress = peer.egress(STILL).await;
    outcome(&egress, "summarize").await;

    let report = &egress.status().await["peers"][0];
    assert_eq!(
        (&report["floor"], &report["stamp"]),
        (&json!(41), &json!({ "epoch": 41, "digest": "d1" }))
    );
    let mut pair = report["pairs"][0].clone();
    assert!((1..=300).contains(&pair["ttl_seconds"].take().as_u64().unwrap()));
    let members = pair.as_object_mut().unwrap();
    assert_eq!(
        members.remove("last_refusal").unwrap()["outcome"],
        "NEGOTIATION_PENDING (policy_epoch_mismatch)"
    );
    members.retain(|name, _| !name.starts_with("recent") && name != "health");
    let expected = json!({
        "capability": "summarize", "granted": true, "state": "CONVERGED", "directory_policy_epoch": "7",
        "bundle_policy_epoch": "6", "ttl_seconds": null, "on_hold": false, "last_reason": "policy_epoch_mismatch",
        "negotiation_error": null,
    });
    assert_eq!(pair, expected);

    let text = egress.command(&["status"]).await.stdout;
    let cells = [
        ("FLOOR", "41"),
        ("DIGEST", "d1"),
        ("STATE", "CONVERGED"),
        ("LISTED POLICY", "7"),
        ("AGREED POLICY", "6"),
        ("HOLD", "no"),
        ("LAST REASON", "policy_epoch_mismatch"),
    ];
    for (heading, value) in cells {
        assert_eq!(below(&text, heading), value, "{text}");
    }
}

/// The word that starts right under a heading.
fn below<'a>(table: &'a str, heading: &str) -> &'a str {
    let mut lines = table.lines();
    let column = lines.find_map(|line| line.find(heading)).unwrap();
    lines.next().unwrap()[column..].split(' ').next().unwrap()
}

#[tokio::test]
async fn status_does_not_take_an_unreadable_directory_for_a_withdrawn_grant() {
    let peer = Peer::start().await;
    peer.script().directory = json!("no directory");
    let egress = peer.egress(STILL).await;
    outcome(&egress, "summarize").await;
    let text = egress.command(&["status"]).await.stdout;
    assert_eq!(below(&text, "GRANTED"), "unknown");
    assert!(text.contains("org-b: cannot read the directory"), "{text}");
}

#[tokio::test]
async fn an_unknown_peer_is_answered_with_the_known_ones() {
    let peer = Peer::start().await;
    let egress = peer.egress("").await;
    for args in [
        &["explain", "org-x", "summarize"][..],
        &["release", "org-x", "--reason", "a typo"],
    ] {
        let output = egress.command(args).await;
        assert!(
            !output.success && output.stderr.contains("the peers are: org-b"),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn a_peers_escape_sequences_reach_no_terminal_or_log() {
    const TEXT: &str = "marker\u{1b}[2J\u{9b}31m\u{202e}\r\u{7f}";
    type Change = fn(&Peer);
    let cases: [Change; 4] = [
        |peer| peer.script().claims["state"] = json!(TEXT),
        |peer| peer.script().claims["policy_epoch"] = json!(TEXT),
        |peer| peer.script().claims["terms"]["data_residency"] = json!(TEXT),
        |peer| {
            peer.intercept(async |request, usual| match request.uri().path() {
                NEGOTIATE => answer(
                    403,
                    &[("federation-refused", "denied")],
                    json!({ "detail": TEXT }).to_string(),
                ),
                _ => usual,
            })
        },
    ];
    for change in cases {
        let peer = Peer::start().await;
        change(&peer);
        let egress = peer
            .egress(&format!(
                "{STILL}\nrequire.data_residency = 'eu'\n[audit]\npath = '-'"
            ))
            .await;
        outcome(&egress, "summarize").await;
        eventually("the refusal is audited", async || {
            egress.folder.read("egress.out").contains("refusal")
        })
        .await;
        let mut shown = egress.log() + &egress.folder.read("egress.out");
        for args in [
            "status",
            "status --json",
            "explain org-b summarize",
            "explain org-b summarize --json",
            "check --connect",
        ] {
            let output = egress.command(&args.split(' ').collect::<Vec<_>>()).await;
            shown += &(output.stdout + &output.stderr);
        }
        assert!(shown.contains("marker"), "{shown:?}");
        assert!(
            !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r', '\u{7f}']),
            "{shown:?}"
        );
    }
}

#[tokio::test]
async fn a_long_status_lists_only_the_capabilities_in_use_and_says_so() {
    let peer = Peer::start().await;
    let entry = |number| json!({ "name": format!("tool-{number}"), "status": "granted" });
    peer.script().directory = json!({ "capabilities": Vec::from_iter((0..10_000).map(entry)) });
    let url = peer.server.url();
    let peers = ["a", "b", "c"].map(|name| {
        format!("[egress.peers.{name}]\nurl = '{url}'\ntrust = 'directory'\nroutes = [{{ path = '/', capability = 'tool-7' }}]\n")
    });
    let config = format!(
        "org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n{}",
        peers.concat()
    );
    let egress = Gate::start(&Folder::new(), "egress", &config).await;
    eventually("each directory is read", async || {
        egress
            .metric("directory_reads_total", &[("result", "ok")])
            .await
            >= 3.0
    })
    .await;

    let status = egress.status().await;
    let listed = [0, 1, 2].map(|peer| status["peers"][peer]["pairs"].as_array().unwrap().len());
    assert_eq!(listed, [10_000, 10_000, 1]);
    assert_eq!(status["peers"][2]["pairs"][0]["capability"], "tool-7");
    let text = egress.command(&["status"]).await.stdout;
    assert!(text.contains("From c on, only capabilities in use are listed."));
}

#[tokio::test]
async fn a_failure_at_a_peers_old_address_is_not_reported_after_a_reload() {
    let config = "org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n[egress.peers.b]\nurl = 'http://127.0.0.1:1'\ntrust = 'pinned'\n\
                  routes = [{ path = '/', capability = 'work' }]";
    let (egress, peer) = (
        Gate::start(&Folder::new(), "egress", config).await,
        Peer::start().await,
    );
    let ready = || client::get(egress.address("egress"), "/-/ready/b/work").send();
    assert_eq!(ready().await.code, 503);
    // The pauses between tries grow with the outage.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    egress
        .edit_config("http://127.0.0.1:1", &peer.server.url())
        .await;
    assert_eq!(ready().await.code, 200);
}

#[tokio::test]
async fn a_clients_search_for_a_login_needs_no_attention() {
    let peer = Peer::start().await;
    let egress = peer
        .egress("[[egress.peers.org-b.routes]]\npath = '/mcp'\nprotocol = 'mcp'")
        .await;
    let get = |path| client::get(egress.address("egress"), path).send();
    for path in [
        "/.well-known/oauth-authorization-server",
        "/org-b/.well-known/openid-configuration",
        "/org-b/mcp/.well-known/openid-configuration",
    ] {
        assert_eq!(get(path).await.code, 404);
    }
    let status = egress.status().await;
    assert_eq!([&status["concerns"], &status["unrouted"]], [&json!([]); 2]);

    get("/org-b/.well-known/other").await;
    assert_eq!(
        egress.status().await["concerns"].as_array().unwrap().len(),
        1
    );
}
