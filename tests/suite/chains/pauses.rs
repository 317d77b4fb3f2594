//! `pause` and `resume`.

use serde_json::{Value, json};

use super::NOT_CONVERGED;
use crate::{
    answers::moves::{DELEGATED, outcome},
    audit::line_with,
    support::{
        chain::ready,
        eventually,
        orgs::{Extra, Orgs, egress_config, ingress_config},
        postgres::Database,
        process::{Folder, Gate},
        server::Server,
    },
};

const PEER: &str = "wait = '3s'\nbackoff_max = '200ms'";

async fn succeeds(gate: &Gate, line: &str) -> u64 {
    let output = gate.command(&line.split(' ').collect::<Vec<_>>()).await;
    output
        .stdout
        .trim()
        .parse()
        .unwrap_or_else(|_| panic!("{line}: {output:?}"))
}

async fn assert_fails(gate: &Gate, line: &str, named: &str) {
    let output = gate.command(&line.split(' ').collect::<Vec<_>>()).await;
    assert!(
        !output.success && output.stderr.contains(named),
        "{line}: {output:?}"
    );
}

#[tokio::test]
async fn a_pause_holds_one_triple_from_its_return_through_reloads_and_restarts() {
    let extra = Extra {
        peer: PEER,
        top: "audit.path = 'audit.jsonl'",
        ..Extra::default()
    };
    let Orgs {
        egress,
        mut ingress,
        service,
    } = Orgs::start(Server::ok().await, extra).await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    let before = ingress.status().await["ingress"]["stamp"].take();
    let epoch = succeeds(
        &ingress,
        "pause --caller org-a --capability summarize --reason audit\x1b",
    )
    .await;
    assert_eq!(outcome(&egress, "summarize").await, NOT_CONVERGED);
    assert_eq!(outcome(&egress, "translate").await, DELEGATED);
    assert!(Some(epoch) > before["epoch"].as_u64());
    assert_eq!(
        ingress.status().await["ingress"]["stamp"]["digest"],
        before["digest"]
    );
    line_with(
        &ingress,
        "audit.jsonl",
        json!({ "event": "pause", "peer": "org-a", "epoch": epoch }),
    )
    .await;

    ingress.edit_config("\"eu\"", "\"ch\"").await;
    let address = ingress.address("ingress").to_string();
    ingress.restart().await;
    egress
        .edit_config(&address, &ingress.address("ingress").to_string())
        .await;
    assert_eq!(
        ready(&egress, "org-b/summarize").await.outcome(),
        NOT_CONVERGED
    );
    let status = ingress.command(&["status"]).await.stdout;
    assert!(
        status.contains(r"org-a          summarize   PENDING  audit\u{1b}"),
        "{status}"
    );
    assert_eq!(service.seen().len(), 2);
    succeeds(&ingress, "resume --caller org-a --capability summarize").await;
    assert_eq!(ready(&egress, "org-b/summarize?wait=20s").await.code, 200);
}

#[tokio::test]
async fn resume_removes_exactly_its_pause_and_grants_nothing_that_the_file_does_not() {
    let Orgs {
        egress,
        ingress,
        service: _service,
    } = Orgs::start(
        Server::ok().await,
        Extra {
            peer: PEER,
            ..Extra::default()
        },
    )
    .await;
    assert_fails(
        &ingress,
        "pause --caller org-x --reason x",
        "no caller \"org-x\"",
    )
    .await;
    assert_fails(
        &ingress,
        "pause --capability ocr --reason x",
        "no capability \"ocr\"",
    )
    .await;
    assert_fails(&egress, "pause --reason x", "no ingress").await;
    succeeds(&ingress, "pause --caller org-a --deny --reason breach").await;
    succeeds(&ingress, "pause --caller org-a --reason rotation").await;
    succeeds(&ingress, "resume --caller org-a").await;
    assert_fails(&ingress, "resume --caller org-a", "no such pause").await;
    assert_fails(&ingress, "resume --deny", "no such pause").await;
    assert!(
        outcome(&egress, "summarize")
            .await
            .starts_with("403 CAPABILITY_DENIED")
    );
    assert_eq!(ingress.metric("store_errors_total", &[]).await, 0.0);

    let config = ingress.folder.read("ingress.toml");
    ingress.folder.write(
        "ingress.toml",
        config.replace("\"CONVERGED\" # summarize", "\"DENID\""),
    );
    assert_fails(&ingress, "resume --caller org-a --deny", "the pause stays").await;
    ingress.folder.write(
        "ingress.toml",
        config.replace("\"CONVERGED\" # summarize", "\"DENIED\""),
    );
    succeeds(&ingress, "resume --caller org-a --deny").await;
    eventually("translate is back", async || {
        outcome(&egress, "translate").await == DELEGATED
    })
    .await;
    assert!(
        outcome(&egress, "summarize")
            .await
            .starts_with("403 CAPABILITY_DENIED")
    );
}

fn shared_config(database: &Database, service: &Server) -> String {
    let top = format!("store = {{ url = '{}', lease = '2s' }}", database.url());
    ingress_config(
        &service.url(),
        &Extra {
            top: &top,
            ..Extra::default()
        },
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_pause_holds_on_every_replica_once_it_returns_and_an_import_carries_it() {
    let (database, service, folder) = (
        Database::start(),
        Server::ok().await,
        Folder::with_keys().await,
    );
    let config = shared_config(&database, &service);
    let (one, other) = tokio::join!(
        Gate::start(&folder, "one", &config),
        Gate::start(&folder, "other", &config)
    );
    let url = format!("http://{}", other.address("ingress"));
    let egress = Gate::start(
        &folder,
        "egress",
        &egress_config(
            &url,
            &Extra {
                peer: PEER,
                ..Extra::default()
            },
        ),
    )
    .await;
    assert_eq!(outcome(&egress, "summarize").await, DELEGATED);
    succeeds(&one, "pause --reason audit").await;
    assert_eq!(outcome(&egress, "summarize").await, NOT_CONVERGED);
    succeeds(&other, "resume").await;
    assert_eq!(one.status().await["ingress"]["pauses"], json!([]));

    let mut alone = Gate::start(
        &folder,
        "alone",
        &ingress_config(&service.url(), &Extra::default()),
    )
    .await;
    succeeds(&alone, "pause --capability translate --reason audit").await;
    alone.kill();
    one.bump().await;
    assert!(
        one.command(&["store", "import", "--from", "alone.state"])
            .await
            .success
    );
    eventually("it holds", async || {
        other.status().await["ingress"]["pauses"][0]["capability"] == "translate"
    })
    .await;
}

#[tokio::test]
async fn a_second_pause_of_the_same_work_is_refused_and_shows_the_first() {
    let Orgs { ingress, .. } = Orgs::start(Server::ok().await, Extra::default()).await;
    assert!(
        ingress
            .command(&["pause", "--caller", "org-a", "--reason", "a leaked key"])
            .await
            .success
    );
    let second = ingress
        .command(&["pause", "--caller", "org-a", "--reason", "a migration"])
        .await;
    assert!(
        !second.success && second.stderr.contains("a leaked key"),
        "{second:?}"
    );
    assert_eq!(
        ingress.status().await["ingress"]["pauses"][0]["reason"],
        "a leaked key"
    );
}

#[tokio::test]
async fn an_operators_words_are_stored_as_typed_and_escaped_only_where_they_would_harm_a_terminal()
{
    const WORDS: &str = "कुंजी बदली กุญแจที่รั่ว விசை மாற்றம் کلید\u{200c}ها";
    let Orgs {
        ingress, egress, ..
    } = Orgs::start(Server::ok().await, Extra::default()).await;
    let reason = format!("{WORDS}\u{1b}[2J\u{202e}");
    for (gate, command) in [(&ingress, &["pause"][..]), (&egress, &["release", "org-b"])] {
        assert!(
            gate.command(&[command, &["--reason", &reason, "--by", WORDS]].concat())
                .await
                .success
        );
        let mut event = Value::Null;
        eventually("the history has it", async || {
            let history: Value =
                serde_json::from_str(&gate.command(&["history", "--json"]).await.stdout).unwrap();
            let mut events = history["events"].as_array().unwrap().iter();
            event = events
                .find(|event| event["event"] == command[0])
                .cloned()
                .unwrap_or_default();
            !event.is_null()
        })
        .await;
        assert_eq!(
            (event["reason"].as_str(), event["by"].as_str()),
            (Some(&*reason), Some(WORDS))
        );
        assert!(
            gate.command(&["history"])
                .await
                .stdout
                .contains(&format!("{WORDS}\\u{{1b}}[2J\\u{{202e}}"))
        );
        assert!(!gate.log().contains(['\u{1b}', '\u{202e}']));
    }
    assert_eq!(
        ingress.status().await["ingress"]["pauses"][0]["reason"],
        reason
    );
    assert!(
        ingress
            .command(&["status"])
            .await
            .stdout
            .contains(&format!("{WORDS}\\u{{1b}}"))
    );
}
