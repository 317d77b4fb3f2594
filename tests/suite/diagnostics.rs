//! `explain` and `check --connect` say what is so, and changes say who made them.

use serde_json::{Value, json};

use crate::{
    audit::line_with,
    support::{
        front::Front,
        orgs::{Extra, Orgs, egress_config},
        peer::{NEGOTIATE, Peer, dispatch},
        process::{Gate, released_binary},
        server::Server,
    },
};

async fn explain(egress: &Gate, more: &[&str]) -> Value {
    let output = egress
        .command(&[&["explain", "org-b", "summarize", "--json"], more].concat())
        .await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test]
async fn explain_gives_the_age_of_what_it_knows_and_refresh_asks_again_despite_the_backoff() {
    let peer = Peer::start().await;
    peer.script().claims["state"] = "PENDING".into();
    let egress = peer
        .egress("backoff_min = '10m'\nbackoff_max = '10m'\ndirectory_refresh = '4m'")
        .await;
    assert_eq!(
        explain(&egress, &[]).await["negotiation_age_seconds"],
        Value::Null
    );
    assert_eq!(
        explain(&egress, &["--refresh"]).await["reason"],
        "not_converged"
    );

    peer.script().claims["state"] = "CONVERGED".into();
    let stale = explain(&egress, &[]).await;
    assert!(
        stale["reason"] == "not_converged"
            && stale["negotiation_age_seconds"].is_u64()
            && stale["directory_age_seconds"].is_u64()
    );
    let text = egress
        .command(&["explain", "org-b", "summarize"])
        .await
        .stdout;
    assert!(
        text.contains("known from a negotiation") && text.contains("--refresh"),
        "{text}"
    );
    assert_eq!(
        explain(&egress, &["--refresh"]).await["status"],
        "DELEGATED"
    );
    peer.script().directory = json!({ "capabilities": [] });
    assert_eq!(
        explain(&egress, &["--refresh"]).await["reason"],
        "not_granted"
    );
    assert_eq!(
        (peer.requests_to(NEGOTIATE).len(), peer.dispatches().len()),
        (2, 0)
    );

    peer.script().directory = json!({ "capabilities": [{ "name": "summarize", "status": true }] });
    let output = egress
        .command(&["explain", "org-b", "summarize", "--refresh"])
        .await;
    assert!(
        !output.success
            && output.stderr.contains("asking org-b failed")
            && output.stderr.contains("`status`")
    );
}

#[tokio::test]
async fn the_check_fails_for_a_peer_that_is_quarantined_or_about_to_be_and_sends_nothing_past_no_fence()
 {
    let mut front = Front::egress("").await;
    assert_eq!(dispatch(&front.gate, "summarize").send().await.code, 200);
    assert!(front.gate.command(&["check", "--connect"]).await.success);
    assert_eq!(front.forwarded().len(), 1);
    front.behind.script().epoch = 40;
    assert!(
        front
            .gate
            .command(&["check", "--connect"])
            .await
            .stdout
            .contains("will quarantine it")
    );

    dispatch(&front.gate, "translate").send().await;
    front.behind.script().epoch = 50;
    for is_running in [true, false] {
        let output = front.gate.command(&["check", "--connect"]).await;
        assert!(
            !output.success && output.stdout.contains("FAIL  org-b: it is quarantined"),
            "{is_running} {output:?}"
        );
        front.gate.kill();
    }
}

async fn finds_the_routes_that_differ(ingress: &Gate, service: &Server) {
    let routes = [
        ("/absent", "capability = 'summarize'"),
        ("/translate/long", "capability = 'summarize'"),
        ("/mcp", "protocol = 'mcp'\nendpoints = ['/mcp']"),
    ];
    let routes = routes
        .map(|(path, keys)| format!("[[egress.peers.org-b.routes]]\npath = '{path}'\n{keys}\n"))
        .concat();
    ingress.folder.write(
        "other.toml",
        egress_config(
            &format!("http://{}", ingress.address("ingress")),
            &Extra {
                peer: &routes,
                ..Extra::default()
            },
        ),
    );
    let output = ingress
        .folder
        .run(&["check", "--connect", "--config", "other.toml"])
        .await;
    let failures: Vec<_> = output
        .stdout
        .lines()
        .filter_map(|line| {
            line.strip_prefix("FAIL  org-b: its fence calls POST ")?
                .split(';')
                .next()
        })
        .collect();
    assert_eq!(
        failures,
        [
            "/absent unrouted",
            "/translate/long unrouted as summarize, and takes it as translate",
            "/mcp unrouted"
        ]
    );
    assert!(!output.success && service.seen().is_empty());
}

#[tokio::test]
async fn the_check_finds_routes_that_the_fence_lacks_and_runs_no_work() {
    let orgs = Orgs::start(Server::ok().await, Extra::default()).await;
    assert!(orgs.egress.command(&["check", "--connect"]).await.success);
    finds_the_routes_that_differ(&orgs.ingress, &orgs.service).await;
}

#[tokio::test]
async fn the_check_sends_no_work_to_a_path_that_the_peer_leaves_open() {
    let route = |role: &str, path: &str, keys: &str| {
        format!("[[{role}.routes]]\npath = '{path}'\n{keys}\n")
    };
    let ours = route("egress.peers.org-b", "/open", "capability = 'summarize'")
        + &route("egress.peers.org-b", "/open/mcp", "protocol = 'mcp'")
        + &route("egress.peers.org-b", "/absent", "protocol = 'mcp'");
    let extra = Extra {
        peer: &ours,
        ingress: &route("ingress", "/open", "gated = false"),
        ..Extra::default()
    };
    let orgs = Orgs::start(Server::ok().await, extra).await;
    let said = orgs.egress.command(&["check", "--connect"]).await.stdout;
    for line in [
        "POST /open was not tried",
        "POST /open/mcp was not tried",
        "POST /absent unrouted",
    ] {
        assert!(said.contains(line), "{said}");
    }
    let seen = orgs.service.seen();
    let is_inert =
        |body: &[u8]| body.is_empty() || String::from_utf8_lossy(body).contains("epochgate");
    assert!(
        seen.len() == 2 && seen.iter().all(|request| is_inert(request.body())),
        "{seen:?}"
    );
}

#[tokio::test]
#[ignore = "needs the last release: run .ci/build-released"]
async fn the_check_finds_them_at_a_released_ingress_too_and_that_takes_a_signed_bump() {
    let mut orgs = Orgs::start(Server::ok().await, Extra::default()).await;
    orgs.ingress.kill();
    std::fs::remove_dir_all(orgs.ingress.folder.path("ingress.state")).unwrap();
    let ingress = Gate::run_as(&[&released_binary()], &orgs.ingress.folder, "ingress").await;
    finds_the_routes_that_differ(&ingress, &orgs.service).await;
    assert!(ingress.command(&["bump", "--by", "ops"]).await.success);
}

#[tokio::test]
async fn the_audit_log_has_who_made_each_change_and_an_epoch_that_rose_at_start_up() {
    let mut orgs = Orgs::start(
        Server::ok().await,
        Extra {
            top: "audit.path = 'audit.jsonl'",
            ..Extra::default()
        },
    )
    .await;
    let commands: [(&Gate, &[&str]); 4] = [
        (&orgs.egress, &["release", "org-b", "--reason", "drill"]),
        (&orgs.ingress, &["bump"]),
        (&orgs.ingress, &["pause", "--reason", "drill"]),
        (&orgs.ingress, &["resume"]),
    ];
    for (gate, command) in commands {
        assert!(
            gate.command(&[command, &["--by", "on call & \x1b[31m"]].concat())
                .await
                .success
        );
        line_with(
            gate,
            "audit.jsonl",
            json!({ "event": command[0], "by": "on call & \u{1b}[31m" }),
        )
        .await;
    }
    orgs.ingress
        .command(&["bump", "--reason", "a new password"])
        .await;
    let line = line_with(
        &orgs.ingress,
        "audit.jsonl",
        json!({ "event": "bump", "detail": "a new password" }),
    )
    .await;
    assert!(line["by"].as_str().is_some_and(|user| !user.is_empty()));

    let starts = |gate: &Gate| {
        gate.folder
            .read("audit.jsonl")
            .matches(r#""reason":"start""#)
            .count()
    };
    orgs.ingress.restart_gracefully("ingress").await;
    orgs.ingress.signal("TERM");
    assert!(orgs.ingress.exits_cleanly().await);
    assert_eq!(starts(&orgs.ingress), 1);
    let folder = orgs.ingress.folder.clone();
    folder.write(
        "ingress.toml",
        folder.read("ingress.toml").replace("\"eu\"", "'ch'"),
    );
    let ingress = Gate::run(&folder, "ingress").await;
    crate::support::eventually("the rise is audited", async || starts(&ingress) == 2).await;
}
