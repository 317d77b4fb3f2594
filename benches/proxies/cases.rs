//! What is measured. Apart from addresses, keys and routes, settings are the defaults unless a case says so.

use std::{net::SocketAddr, rc::Rc, time::SystemTime};

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    rig::{CAPABILITIES, Daemon, LOAD_CORE, Rig, binary, pin},
    support::{
        client::{self, Connection},
        eventually,
        orgs::{Extra, egress_config, ingress_config},
        peer::Key,
        process::Gate,
    },
};

/// In a header, it stands for each request's own number.
pub const NUMBER: &str = "################";

pub enum Proxy {
    Other(Daemon),
    /// With the status that every request must be counted under.
    Egress(Rc<Gate>, &'static str),
    /// With the key of its caller.
    Ingress(Gate, Key),
}

pub struct Case {
    pub name: &'static str,
    pub proxy: Proxy,
    /// Taken in turn.
    pub paths: Vec<String>,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// The ingress behind the egress, and whether it is bumped meanwhile.
    pub behind: Option<(Rc<Gate>, bool)>,
}

impl Case {
    pub fn new(name: &'static str, proxy: Proxy, path: &str) -> Self {
        Self {
            name,
            proxy,
            paths: vec![path.to_owned()],
            headers: vec![("content-type", "application/json".to_owned())],
            body: body(),
            behind: None,
        }
    }

    /// With a new caller token, since one would not outlast many rounds.
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let run = format!("{:016x}{NUMBER}", fastrand::u64(..));
        let mut headers: Vec<_> = self
            .headers
            .iter()
            .map(|(name, value)| (*name, value.replace(NUMBER, &run)))
            .collect();
        if let Proxy::Ingress(_, key) = &self.proxy {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let claims = json!({ "iss": "org-a", "aud": "org-b", "iat": now, "exp": now + 300 });
            headers.push((
                "federation-caller",
                key.sign("federation-caller+jwt", &claims),
            ));
        }
        headers
    }

    pub fn address(&self) -> SocketAddr {
        match &self.proxy {
            Proxy::Other(daemon) => daemon.address,
            Proxy::Egress(gate, _) => gate.address("egress"),
            Proxy::Ingress(gate, _) => gate.address("ingress"),
        }
    }

    pub fn pid(&self) -> u32 {
        match &self.proxy {
            Proxy::Other(daemon) => daemon.child.id(),
            Proxy::Egress(gate, _) => gate.pid(),
            Proxy::Ingress(gate, _) => gate.pid(),
        }
    }
}

/// The same 1 KiB MCP call for every case.
pub fn body() -> String {
    body_of(1024)
}

pub fn body_of(bytes: usize) -> String {
    let call = |text: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"task-0","arguments":{{"text":"{text}"}}}}}}"#
        )
    };
    call(&"lorem ipsum ".repeat(bytes)[..bytes - call("").len()])
}

const TASK: &str = "capability = \"task-0\"";

/// An egress with one peer, and one route at `/work`.
async fn egress_of(
    rig: &Rig,
    command: &[&str],
    name: &'static str,
    file: &str,
    peer: &str,
    status: &'static str,
) -> Case {
    let gate = rig.gate_of(command, file, &format!("{EGRESS}{peer}")).await;
    Case::new(name, Proxy::Egress(Rc::new(gate), status), "/org-b/work")
}

fn peer_with_route(url: &str, settings: &str, route: &str) -> String {
    let peer = peer("org-b", url);
    format!("{peer}{settings}\n[[egress.peers.org-b.routes]]\npath = \"/work\"\n{route}")
}

/// The cases that one binary is compared with another in.
pub async fn basic(rig: &Rig, command: &[&str], label: &str) -> Vec<Case> {
    let (plain, http2) = (
        format!("http://{}", rig.upstream),
        format!("https://{}", rig.http2_upstream),
    );
    let mut cases = Vec::new();
    for (name, peer) in [
        ("egress, http", peer_with_route(&plain, "", TASK)),
        (
            "egress, mcp",
            peer_with_route(&plain, "", "protocol = \"mcp\""),
        ),
        (
            "egress, TLS and HTTP/2",
            peer_with_route(&http2, "ca_file = \"ca.pem\"", TASK),
        ),
    ] {
        let file = format!("{label}-{}", cases.len());
        cases.push(egress_of(rig, command, name, &file, &peer, "DELEGATED").await);
    }
    for (name, settings) in [
        ("ingress", ""),
        ("ingress, deduplicate = false", "deduplicate = false"),
    ] {
        let file = format!("{label}-{}", cases.len()).leak();
        cases.push(Case {
            name,
            ..ingress(rig, command, file, "", settings).await
        });
    }
    cases
}

pub async fn speed(rig: &Rig) -> Vec<Case> {
    let plain = format!("http://{}", rig.upstream);
    let egress = async |name, file: &str, url: &str, settings: &str, route: &str, status| {
        egress_of(
            rig,
            &[&binary()],
            name,
            file,
            &peer_with_route(url, settings, route),
            status,
        )
        .await
    };
    let mut cases = vec![
        Case::new("nginx", Proxy::Other(rig.nginx().await), "/org-b/work"),
        Case::new("HAProxy", Proxy::Other(rig.haproxy().await), "/org-b/work"),
        Case::new(
            "nginx, auth_request",
            Proxy::Other(rig.nginx_with_check().await),
            "/org-b/work",
        ),
        egress("egress, http", "http", &plain, "", TASK, "DELEGATED").await,
        egress(
            "egress, mcp",
            "mcp",
            &plain,
            "",
            "protocol = \"mcp\"",
            "DELEGATED",
        )
        .await,
        egress(
            "egress, TLS to the peer",
            "tls",
            &format!("https://{}", rig.tls_upstream),
            "ca_file = \"ca.pem\"",
            TASK,
            "DELEGATED",
        )
        .await,
        ingress(rig, &[&binary()], "ingress", "", "").await,
        Case::new(
            "HAProxy, same headers",
            Proxy::Other(rig.haproxy_with_headers(false).await),
            "/org-b/work",
        ),
        Case::new(
            "HAProxy, TLS and HTTP/2",
            Proxy::Other(rig.haproxy_with_headers(true).await),
            "/org-b/work",
        ),
        egress(
            "egress, TLS and HTTP/2",
            "http2",
            &format!("https://{}", rig.http2_upstream),
            "ca_file = \"ca.pem\"",
            TASK,
            "DELEGATED",
        )
        .await,
        // Without the wait, so that it measures refusing and not waiting.
        egress(
            "egress, refusals",
            "refusals",
            &plain,
            "wait = \"0s\"",
            "capability = \"pending\"",
            "NEGOTIATION_PENDING",
        )
        .await,
    ];
    if let Ok(binary) = std::env::var("BASELINE") {
        for mut case in basic(rig, &[&binary], "baseline").await {
            if let Some(ours) = cases.iter().position(|ours| ours.name == case.name) {
                case.name = format!("baseline {}", case.name).leak();
                cases.insert(ours, case);
            }
        }
    }
    // A bump needs a real fence. It runs on the load's core, and the egress is what is measured.
    let fence = Rc::new(
        Gate::start(
            &rig.folder,
            "fence",
            &ingress_config(&plain, &Extra::default()),
        )
        .await,
    );
    let chain = Rc::new(
        rig.gate(
            "chain",
            &egress_config(
                &format!("http://{}", fence.address("ingress")),
                &Extra::default(),
            ),
        )
        .await,
    );
    for (name, bumps) in [("chain", false), ("chain, a bump every 100 ms", true)] {
        let case = Case::new(
            name,
            Proxy::Egress(Rc::clone(&chain), "DELEGATED"),
            "/org-b/summarize",
        );
        cases.push(Case {
            behind: Some((Rc::clone(&fence), bumps)),
            ..case
        });
    }
    cases
}

pub async fn ingress(
    rig: &Rig,
    command: &[&str],
    name: &'static str,
    top: &str,
    ingress: &str,
) -> Case {
    let config = ingress_config(
        &format!("http://{}", rig.upstream),
        &Extra {
            top,
            ingress,
            ..Extra::default()
        },
    );
    let gate = rig
        .gate_of(
            command,
            name,
            &config.replace("org-a.jwks.json", "peer.jwks.json"),
        )
        .await;
    let stamp = gate.status().await["ingress"]["stamp"].take();
    let mut case = Case::new(name, Proxy::Ingress(gate, rig.key.clone()), "/summarize");
    case.headers.extend([
        ("federation-epoch", stamp["epoch"].to_string()),
        (
            "federation-policy-digest",
            stamp["digest"].as_str().unwrap().to_owned(),
        ),
        ("federation-capability", "summarize".to_owned()),
        ("federation-dispatch-id", format!("{NUMBER}.1")),
    ]);
    case
}

/// HAProxy and the middle size show how much of the cost is that of a connection to each peer.
pub async fn scale(rig: &Rig) -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, peers, capabilities, control) in [
        ("one peer", 1, 1, Some("HAProxy, one backend")),
        ("1,000 peers of one capability", 1000, 1, None),
        (
            "1,000 peers of 100 capabilities",
            1000,
            CAPABILITIES,
            Some("HAProxy, 1,000 backends"),
        ),
    ] {
        let gate = rig
            .gate(
                &format!("pairs-{}", peers * capabilities),
                &many_peers(rig, peers, capabilities),
            )
            .await;
        let gate = Rc::new(gate);
        let mut paths = negotiate_all(&gate, peers, capabilities).await;
        // The load generator does the same work for all.
        paths.resize(paths.len().max(2), paths[0].clone());
        cases.push(Case {
            paths: paths.clone(),
            ..Case::new(name, Proxy::Egress(Rc::clone(&gate), "DELEGATED"), "")
        });
        if (peers, capabilities) == (1000, 1) {
            // It tells the cost of having many peers from that of using them all in turn.
            cases.push(Case {
                paths: paths[..10].to_vec(),
                ..Case::new(
                    "1,000 peers, 10 in use",
                    Proxy::Egress(Rc::clone(&gate), "DELEGATED"),
                    "",
                )
            });
        }
        if let Some(name) = control {
            cases.push(Case {
                paths,
                ..Case::new(name, Proxy::Other(rig.haproxy_for_peers(peers).await), "")
            });
        }
    }
    cases
}

/// Here the egress may use every core, so it shares them with the load and the upstream.
pub async fn workers(rig: &Rig, cores: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    pin(&format!("0-{}", cores - 1));
    for count in (0..)
        .map(|power| 1 << power)
        .take_while(|count| *count <= cores)
    {
        let config = format!("workers = {count}\n{}", many_peers(rig, 1, 1));
        let gate = Rc::new(Gate::start(&rig.folder, &format!("workers-{count}"), &config).await);
        cases.push(Case::new(
            format!("workers = {count}").leak(),
            Proxy::Egress(gate, "DELEGATED"),
            "/peer-0/task-0",
        ));
    }
    pin(LOAD_CORE);
    cases
}

pub const EGRESS: &str =
    "org = \"org-a\"\nsigning_key = \"org-a.key\"\n[egress]\nlisten = \"127.0.0.1:0\"\n";

pub fn peer(name: &str, url: &str) -> String {
    format!("[egress.peers.{name}]\nurl = \"{url}/{name}\"\nkeys = \"peer.jwks.json\"\n")
}

pub fn many_peers(rig: &Rig, peers: usize, capabilities: usize) -> String {
    let mut config = EGRESS.to_owned();
    for name in (0..peers).map(|number| format!("peer-{number}")) {
        config += &peer(&name, &format!("http://{}", rig.upstream));
        for task in 0..capabilities {
            config += &format!(
                "[[egress.peers.{name}.routes]]\npath = \"/task-{task}\"\ncapability = \"task-{task}\"\n"
            );
        }
    }
    config
}

/// Gives every pair a decision, and returns their paths in an order that changes peer each time.
pub async fn negotiate_all(gate: &Gate, peers: usize, capabilities: usize) -> Vec<String> {
    eventually("every directory is read", async || {
        gate.metric("directory_reads_total", &[("result", "ok")])
            .await
            >= peers as f64
    })
    .await;
    let paths: Vec<_> = (0..peers * capabilities)
        .map(|pair| format!("/peer-{}/task-{}", pair % peers, pair / peers))
        .collect();
    let address = gate.address("egress");
    let send_all = async |paths: &[String]| {
        let mut connection = Connection::open(address).await;
        for path in paths {
            let reply = connection.send(client::post(address, path)).await;
            assert_eq!(reply.outcome(), "200 DELEGATED", "{}", reply.text());
        }
    };
    stream::iter(paths.chunks(paths.len().div_ceil(128)))
        .for_each_concurrent(None, send_all)
        .await;
    paths
}
