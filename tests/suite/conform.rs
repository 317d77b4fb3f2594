//! `epochgate conform`, against the ingress and against fences that each break one rule.

mod flawed;

use flawed::Flawed;
use serde_json::Value;

use crate::support::{
    front::{Front, rpc},
    orgs::{Extra, Orgs, egress_config},
    process::{BINARY, Folder},
    server::Server,
};

/// The rules with each result: passed, failed and not tried.
pub async fn conform(folder: &Folder, config: &str, more: &[&str]) -> [Vec<String>; 3] {
    let output = folder
        .run(&[&["conform", "org-b", "--json", "--config", config], more].concat())
        .await;
    let report: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let rules = report["rules"].as_array().unwrap();
    let with = |result| rules.iter().filter(move |rule| rule["result"] == result);
    with("failed").for_each(|rule| println!("{rule}"));
    assert_eq!(output.success, with("failed").count() == 0);
    assert!(with("failed").chain(with("not_tried")).all(|rule| {
        rule["detail"]
            .as_str()
            .is_some_and(|detail| !detail.is_empty())
    }));
    ["passed", "failed", "not_tried"].map(|result| {
        with(result)
            .map(|rule| rule["rule"].as_str().unwrap().to_owned())
            .collect()
    })
}

#[tokio::test]
async fn the_ingress_passes_every_rule_and_runs_only_the_request_that_it_is_given() {
    let route = |table| {
        format!(
            "[[{table}.routes]]\npath = '/mcp'\nprotocol = 'mcp'\n[[{table}.routes]]\npath = '/a2a'\nprotocol = 'a2a'\ncapability = 'summarize'"
        )
    };
    let (peer, ingress) = (route("egress.peers.org-b"), route("ingress"));
    let Orgs {
        egress,
        ingress,
        service,
    } = Orgs::start(
        Server::ok().await,
        Extra {
            peer: &peer,
            ingress: &ingress,
            top: "",
        },
    )
    .await;
    ingress
        .edit_config("\"CONVERGED\" # translate", "'PENDING'")
        .await;
    let [_, failed, not_tried] = conform(&egress.folder, "egress.toml", &[]).await;
    assert_eq!(
        (failed, not_tried),
        (vec![], vec!["dispatch".to_owned(), "rotation".to_owned()])
    );
    assert!(service.seen().is_empty());

    let body = rpc("tools/call", serde_json::json!({ "name": "summarize" })).to_string();
    egress
        .folder
        .write("request.json", format!("\u{feff}{body}"));
    let bump = format!("{BINARY} bump --config ingress.toml");
    let [passed, ..] = conform(
        &egress.folder,
        "egress.toml",
        &[
            "--dispatch",
            "request.json",
            "--header",
            "A2A-Version: 1.0",
            "--bump-with",
            &bump,
        ],
    )
    .await;
    assert_eq!(passed.len(), 30);
    let [request] = &service.seen()[..] else {
        panic!("{:?}", service.seen())
    };
    assert_eq!(request.headers()["a2a-version"], "1.0");
    assert_eq!(
        (request.uri().path(), &request.body()[..]),
        ("/mcp", body.as_bytes())
    );
}

#[tokio::test]
async fn each_rule_fails_alone_for_a_fence_that_breaks_only_it() {
    let folder = Folder::with_keys().await;
    let fence = Flawed::start(&folder).await;
    let route = "[[egress.peers.org-b.routes]]\npath = '/secret'\ncapability = 'secret'";
    folder.write(
        "egress.toml",
        egress_config(
            &fence.server.url(),
            &Extra {
                peer: route,
                ..Extra::default()
            },
        ),
    );
    folder.write("request.json", "{}");
    let run = async |flaw: &str| {
        fence.set(flaw);
        conform(
            &folder,
            "egress.toml",
            &[
                "--dispatch",
                "request.json",
                "--path",
                "/summarize",
                "--bump-with",
                "echo >> bumps",
            ],
        )
        .await
    };
    let [rules, failed, not_tried] = run("").await;
    assert_eq!((rules.len(), failed, not_tried), (30, vec![], vec![]));
    for rule in rules {
        assert_eq!(run(&rule).await[1], [rule]);
    }
}

#[tokio::test]
async fn a_failure_shows_what_was_sent_and_what_came_back_and_the_help_warns() {
    let front = Front::egress("").await;
    let output = front.gate.command(&["conform", "org-b"]).await;
    let line = output
        .stdout
        .lines()
        .find(|line| line.contains("fence.earlier_epoch"))
        .unwrap();
    for part in [
        "FAILED",
        "sent POST /v1/tasks with a good token, the stamp epoch 40 (d1)",
        "got 200",
        "expected 412 stale",
    ] {
        assert!(line.contains(part), "{line}");
    }
    assert!(
        !output.success && !output.stdout.contains("eyJ"),
        "a token is shown"
    );
    assert!(
        front
            .gate
            .command(&["conform", "--help"])
            .await
            .stdout
            .contains("A broken fence may run them")
    );
    assert!(
        front
            .gate
            .command(&["conform", "org-x"])
            .await
            .stderr
            .contains("the peers are: org-b")
    );
}

#[tokio::test]
async fn a_command_that_fails_still_prints_json_when_asked_to() {
    let Orgs {
        mut egress,
        mut ingress,
        ..
    } = Orgs::start(Server::ok().await, Extra::default()).await;
    ingress.kill();
    egress.kill();
    for command in [
        "conform org-b",
        "conform org-x",
        "status",
        "explain org-b summarize",
        "tasks",
        "history",
    ] {
        let output = egress
            .command(&command.split(' ').chain(["--json"]).collect::<Vec<_>>())
            .await;
        let printed: Value = serde_json::from_str(&output.stdout)
            .unwrap_or_else(|_| panic!("{command}: {output:?}"));
        assert!(
            !output.success && output.stderr.contains(printed["error"].as_str().unwrap()),
            "{output:?}"
        );
    }
}
