//! An egress or an ingress with MCP and A2A routes, alone before a mock, so that one table tests both.

use std::net::SocketAddr;

use http::Method;
use serde_json::{Value, json};

use super::{
    client::{self, Call, Reply},
    orgs::{Extra, ingress_config},
    peer::{Key, Peer, dispatch},
    process::{Folder, Gate},
    server::{Answer, Seen, header},
};

pub const MAX_BODY: usize = 16 << 10;
/// Granted beside `summarize` and `translate`.
const METHODS: [&str; 3] = ["resources/read", "prompts/get", "tools/unheard-of"];
const ROUTES: [&str; 6] = [
    "path = '/v1/tasks'\nprotocol = 'a2a'\ncapability = 'summarize'",
    "path = '/mcp'\nprotocol = 'mcp'",
    "path = '/narrow'\nprotocol = 'mcp'\ntools = ['summarize']",
    "path = '/shared'\nprotocol = 'mcp'\ncapability = 'translate'",
    "path = '/a2a'\nprotocol = 'a2a'\ncapability = 'summarize'",
    "path = '/lf.a2a.v1.A2AService'\nprotocol = 'a2a'\ncapability = 'summarize'",
];
const EGRESS_ROUTES: [&str; 3] = [
    "path = '/unnamed'\nprotocol = 'a2a'",
    "path = '/mcp-result'\nprotocol = 'mcp'\nrefusal = 'result'",
    "path = '/a2a-result'\nprotocol = 'a2a'\ncapability = 'summarize'\nrefusal = 'result'",
];

pub struct Front {
    pub gate: Gate,
    /// The egress's peer, or the ingress's upstream.
    pub behind: Peer,
    pub address: SocketAddr,
    /// What comes before a route's path.
    pub prefix: &'static str,
    /// An ingress's caller token, and its first stamp.
    pub credentials: Vec<(&'static str, String)>,
}

impl Front {
    pub async fn both() -> [Self; 2] {
        tokio::join!(Self::egress(""), Self::ingress("")).into()
    }

    /// `settings` are keys of `[egress]`.
    pub async fn egress(settings: &str) -> Self {
        let (behind, folder) = (Peer::start().await, Folder::with_keys().await);
        let grants =
            METHODS.map(|name| json!({ "name": name, "status": "granted", "policy_epoch": "7" }));
        behind.script().directory["capabilities"]
            .as_array_mut()
            .unwrap()
            .extend(grants);
        folder.write("org-b.jwks.json", Key::jwks(&behind.script().published));
        let peer = format!(
            "wait = '20s'\nbackoff_min = '10m'\nbackoff_max = '10m'\n{}",
            sections(
                "egress.peers.org-b.routes",
                &[&ROUTES[..], &EGRESS_ROUTES].concat()
            )
        );
        let extra = Extra {
            peer: &peer,
            top: &format!("max_body = {MAX_BODY}"),
            ..Extra::default()
        };
        let config = super::orgs::egress_config(&behind.server.url(), &extra);
        let gate = Gate::start(
            &folder,
            "egress",
            &config.replace("[egress]", &format!("[egress]\n{settings}")),
        )
        .await;
        Self {
            address: gate.address("egress"),
            gate,
            behind,
            prefix: "/org-b",
            credentials: Vec::new(),
        }
    }

    /// `settings` are keys of `[ingress]`.
    pub async fn ingress(settings: &str) -> Self {
        let (behind, folder, key) = (
            Peer::start().await,
            Folder::with_keys().await,
            Key::new("caller-1"),
        );
        folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
        let grants = METHODS
            .map(|name| format!("[ingress.capabilities.'{name}']\ncallers = ['org-a']\n"))
            .concat();
        let ingress = format!(
            "{settings}\n{grants}{}",
            sections("ingress.routes", &ROUTES)
        );
        let extra = Extra {
            ingress: &ingress,
            top: &format!("max_body = {MAX_BODY}"),
            ..Extra::default()
        };
        let gate = Gate::start(
            &folder,
            "ingress",
            &ingress_config(&behind.server.url(), &extra),
        )
        .await;
        let credentials = vec![("federation-caller", key.token("org-a"))];
        let mut front = Self {
            address: gate.address("ingress"),
            gate,
            behind,
            prefix: "",
            credentials,
        };
        let refusal = front.call(Method::POST, "/summarize").send().await;
        let stamp = ["federation-epoch", "federation-policy-digest"]
            .map(|name| (name, refusal.header(name).to_owned()));
        front.credentials.extend(stamp);
        front
    }

    /// Adds `keys` to the route at `path`, and waits for the reload.
    pub async fn extend_route(&self, path: &str, keys: &str) {
        self.gate
            .edit_config(
                &format!("path = '{path}'\n"),
                &format!("path = '{path}'\n{keys}\n"),
            )
            .await;
    }

    /// Adds keys to the peer's section, or to `[ingress]`.
    pub async fn extend_link(&self, keys: &str) {
        let url = format!("\"{}\"\n", self.behind.server.url());
        self.gate.edit_config(&url, &format!("{url}{keys}\n")).await;
    }

    pub fn is_egress(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// Where clients reach the mock through this side.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.prefix)
    }

    pub fn call(&self, method: Method, path: &str) -> Call {
        let call = client::call(method, self.address, &format!("{}{path}", self.prefix));
        self.credentials
            .iter()
            .fold(call, |call, (name, value)| call.header(name, value))
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Call {
        self.call(Method::POST, path).body(body.to_string())
    }

    /// Names the capability to an ingress, as an egress would. An egress must find it by itself.
    pub fn claiming(&self, capability: &str, call: Call) -> Call {
        if self.is_egress() {
            call
        } else {
            call.header("federation-capability", capability)
        }
    }

    /// The head of a POST, up to the headers that the caller adds.
    pub fn raw_head(&self, path: &str) -> String {
        let fields: String = self
            .credentials
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        format!(
            "POST {}{path} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n{fields}",
            self.prefix, self.address
        )
    }

    /// Stops all dispatches: a quarantine at an egress, a new epoch at an ingress.
    pub async fn shut(&self) {
        if !self.is_egress() {
            self.gate.bump().await;
            return;
        }
        self.behind.script().epoch = 42;
        assert_eq!(
            dispatch(&self.gate, "summarize").send().await.outcome(),
            "200 DELEGATED"
        );
        self.behind.script().epoch = 41;
        assert_eq!(
            dispatch(&self.gate, "translate")
                .send()
                .await
                .header("federation-reason"),
            "quarantined"
        );
    }

    /// Replaces the mock's answers to all but the federation endpoints.
    pub fn serve(&self, reply: impl Fn(&Seen) -> Answer + Send + Sync + 'static) {
        self.behind.intercept(move |request, usual| {
            std::future::ready(if is_forwarded(&request) {
                reply(&request)
            } else {
                usual
            })
        });
    }

    pub fn forwarded(&self) -> Vec<Seen> {
        self.behind
            .server
            .seen()
            .into_iter()
            .filter(is_forwarded)
            .collect()
    }

    /// "passed", "dispatched CAPABILITY", "shut", or else the refusal's word, if the mock saw nothing.
    pub async fn fate(&self, call: Call) -> String {
        let before = self.forwarded().len();
        let reply = call.send().await;
        match &self.forwarded()[before..] {
            [] => match cause(&reply).as_str() {
                "quarantined" | "stale" => "shut".to_owned(),
                other => other.to_owned(),
            },
            [request] if header(request, "federation-epoch").is_empty() => "passed".to_owned(),
            [request] => format!("dispatched {}", header(request, "federation-capability")),
            many => panic!("forwarded {} times", many.len()),
        }
    }
}

pub fn rpc(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

/// Why either side refused.
pub fn cause(reply: &Reply) -> String {
    let mut words = ["federation-reason", "federation-refused"]
        .into_iter()
        .map(|name| reply.header(name));
    let in_body = || {
        reply.json()["reason"]
            .as_str()
            .unwrap_or_else(|| panic!("{reply:?}"))
            .to_owned()
    };
    words
        .find(|word| !word.is_empty())
        .map_or_else(in_body, str::to_owned)
}

fn is_forwarded(request: &Seen) -> bool {
    !request.uri().path().starts_with("/.well-known/federation/")
}

fn sections(name: &str, bodies: &[&str]) -> String {
    bodies
        .iter()
        .map(|body| format!("[[{name}]]\n{body}\n"))
        .collect()
}
