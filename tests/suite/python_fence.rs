//! The official A2A and MCP servers behind the Python fence, installed from its wheel, under two workers.

use std::{
    collections::{HashMap, HashSet},
    fs,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    client, eventually,
    process::{Folder, Gate},
    sdk::{SdkServer, python, sdks},
};

const ROTATIONS: usize = 12;

struct Partner {
    protocol: &'static str,
    egress: Gate,
    _server: SdkServer,
}

/// One piece of work that the application did.
struct Run {
    text: String,
    epoch: u64,
    worker: String,
}

impl Partner {
    async fn start(protocol: &'static str) -> Self {
        let folder = Folder::with_keys().await;
        let mut script = python("current", "fenced_server.py");
        let server = SdkServer::start(script.arg(protocol).current_dir(folder.path(""))).await;
        let keys = client::get(
            ([127, 0, 0, 1], server.port).into(),
            "/.well-known/federation/jwks.json",
        )
        .send()
        .await;
        assert_eq!(
            keys.json(),
            serde_json::from_str::<Value>(&folder.read("org-b.jwks.json")).unwrap()
        );
        let capability = if protocol == "a2a" {
            "capability = 'work'"
        } else {
            ""
        };
        // Without a pool, the requests spread over both workers.
        let config = format!(
            "org = 'org-a'\nsigning_key = 'org-a.key'\n[egress]\nlisten = '127.0.0.1:0'\n\
             [egress.peers.org-b]\nurl = 'http://127.0.0.1:{}'\nkeys = 'org-b.jwks.json'\n\
             wait = '20s'\npool_idle_timeout = '0s'\n[[egress.peers.org-b.routes]]\n\
             path = '/{protocol}'\nprotocol = '{protocol}'\nendpoints = ['/{protocol}']\n{capability}\n\
             [[egress.peers.org-b.routes]]\npath = '/held'\ncapability = 'held'\n\
             [[egress.peers.org-b.routes]]\npath = '/shut'\ncapability = 'shut'",
            server.port
        );
        Self {
            protocol,
            egress: Gate::start(&folder, "egress", &config).await,
            _server: server,
        }
    }

    fn body(&self, text: &str) -> String {
        let (method, params) = match self.protocol {
            "mcp" => (
                "tools/call",
                json!({"name": "work", "arguments": {"text": text}}),
            ),
            _ => (
                "SendMessage",
                json!({"message": {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]}}),
            ),
        };
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
    }

    /// The egress's status word.
    async fn dispatch(&self, text: &str) -> String {
        let call = client::post(
            self.egress.address("egress"),
            &format!("/org-b/{}", self.protocol),
        );
        let call = call
            .header("content-type", "application/json")
            .header("a2a-version", "1.0");
        let reply = call
            .header("accept", "application/json, text/event-stream")
            .body(self.body(text))
            .send()
            .await;
        reply.header("federation-status").to_owned()
    }

    fn bump_command(&self) -> String {
        let (python, store) = (
            sdks().join("current/bin/python"),
            self.egress.folder.path("epoch.db"),
        );
        format!(
            "'{}' -m epochgate_fence bump '{}'",
            python.display(),
            store.display()
        )
    }

    async fn bump(&self) -> u64 {
        let output = Command::new("sh")
            .args(["-c", &self.bump_command()])
            .output()
            .await
            .unwrap();
        String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse()
            .unwrap_or_else(|_| panic!("{output:?}"))
    }

    fn runs(&self) -> Vec<Run> {
        let log = fs::read_to_string(self.egress.folder.path("ran")).unwrap_or_default();
        let run = |line: &str| {
            let [text, epoch, worker] = line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!()
            };
            Some(Run {
                text: text.into(),
                epoch: epoch.parse().unwrap(),
                worker: worker.into(),
            })
        };
        log.split_inclusive('\n').filter_map(run).collect()
    }

    fn workers_under(&self, epoch: u64) -> usize {
        self.runs()
            .into_iter()
            .filter(|run| run.epoch == epoch)
            .map(|run| run.worker)
            .collect::<HashSet<_>>()
            .len()
    }
}

async fn conforms(protocol: &'static str) {
    let partner = Partner::start(protocol).await;
    // Without an `A2A-Version` header, the server expects 0.3.
    let message =
        json!({"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "conform"}]});
    let legacy = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}});
    let body = if protocol == "a2a" {
        legacy.to_string()
    } else {
        partner.body("conform")
    };
    partner.egress.folder.write("body.json", body);
    let (bump, path) = (partner.bump_command(), format!("/{protocol}"));
    let args = [
        "conform",
        "org-b",
        "--json",
        "--dispatch",
        "body.json",
        "--path",
        &path,
        "--bump-with",
        &bump,
    ];
    let output = partner.egress.command(&args).await;
    assert!(output.success, "{output:?}");
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let others: Vec<_> = report["rules"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|rule| rule["result"] != "passed")
        .collect();
    assert!(others.is_empty(), "{others:#?}");
    assert_eq!(
        partner
            .runs()
            .into_iter()
            .map(|run| run.text)
            .collect::<Vec<_>>(),
        ["conform"]
    );
}

async fn survives_rotations(protocol: &'static str) {
    let partner = Partner::start(protocol).await;
    let (bumped, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let agent = async |name: &str| {
        let mut sent = Vec::new();
        while !done.load(SeqCst) {
            let (text, floor) = (format!("{name}{}", sent.len()), bumped.load(SeqCst));
            let status = partner.dispatch(&text).await;
            sent.push((text, floor, status));
        }
        sent
    };
    let rotate = async {
        for _ in 0..ROTATIONS {
            let epoch = partner.bump().await;
            assert!(bumped.swap(epoch, SeqCst) < epoch);
            eventually("both workers work under the new epoch", async || {
                partner.workers_under(epoch) == 2
            })
            .await;
        }
        done.store(true, SeqCst);
    };
    let (a, b, c, d, ()) = tokio::join!(agent("a"), agent("b"), agent("c"), agent("d"), rotate);

    let mut epochs = HashMap::new();
    for run in partner.runs() {
        assert!(
            epochs.insert(run.text.clone(), run.epoch).is_none(),
            "{} ran twice",
            run.text
        );
    }
    for (text, floor, status) in [a, b, c, d].concat() {
        match epochs.remove(&text) {
            Some(epoch) => {
                assert!(
                    epoch >= floor,
                    "{text} ran under {epoch}, though it was sent after the bump to {floor}"
                );
                assert_eq!(status, "DELEGATED", "{text} ran");
            }
            None => assert_eq!(status, "NEGOTIATION_PENDING", "{text} did not run"),
        }
    }
    assert!(epochs.is_empty(), "nobody sent {epochs:?}");

    assert_eq!(partner.dispatch("last").await, "DELEGATED");
    fs::remove_file(partner.egress.folder.path("epoch.db")).unwrap();
    assert_eq!(partner.dispatch("lost").await, "PEER_UNREACHABLE");
    assert_eq!(partner.runs().pop().unwrap().text, "last");
}

#[tokio::test]
#[ignore = "needs the SDKs and the wheel: run .ci/install-sdks"]
async fn an_a2a_server_runs_nothing_stale_or_twice_across_rotations() {
    survives_rotations("a2a").await;
}

#[tokio::test]
#[ignore = "needs the SDKs and the wheel: run .ci/install-sdks"]
async fn an_mcp_server_runs_nothing_stale_or_twice_across_rotations() {
    survives_rotations("mcp").await;
}

#[tokio::test]
#[ignore = "needs the SDKs and the wheel: run .ci/install-sdks"]
async fn an_a2a_server_conforms() {
    conforms("a2a").await;
}

#[tokio::test]
#[ignore = "needs the SDKs and the wheel: run .ci/install-sdks"]
async fn an_mcp_server_conforms() {
    conforms("mcp").await;
}
