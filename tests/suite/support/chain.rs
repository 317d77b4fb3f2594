//! Three organisations: org-a calls org-b, whose `summarize` depends on org-c's `ocr`.

use std::net::SocketAddr;

use serde_json::Value;

use super::{
    client::{self, Reply},
    eventually,
    orgs::{Extra, egress_config, ingress_config},
    process::{BINARY, Folder, Gate},
    server::Server,
    wire::Wire,
};

/// So long that only news can bring a change about within a test.
pub const DEAF: &str = "directory_refresh = '4m'\nbackoff_min = '4m'\nbackoff_max = '4m'\n";

pub struct Chain {
    pub a: Gate,
    pub b: Gate,
    pub c: Gate,
    /// From org-b to org-c.
    pub wire: Wire,
    /// Behind both ingresses.
    pub service: Server,
}

impl Chain {
    pub async fn start(service: Server, settings: &str) -> Self {
        Self::start_as([BINARY; 2], service, settings).await
    }

    /// With the binaries of org-a and org-c. `settings` are keys of each one's peer. It returns once org-b is up.
    pub async fn start_as([first, last]: [&str; 2], service: Server, settings: &str) -> Self {
        let folder = Folder::with_keys().await;
        assert!(folder.run(&["keygen", "org-c"]).await.success);
        let supplier = ingress_config(&service.url(), &Extra::default())
            .replace("org-b", "org-c")
            .replace("org-a", "org-b");
        let c = Gate::start_as(&[last], &folder, "c", &supplier.replace("summarize", "ocr")).await;
        let wire = Wire::to(&[c.address("ingress")]).await;
        let middle = ingress_config(
            &service.url(),
            &Extra {
                top: "audit.path = 'b.jsonl'",
                ..Extra::default()
            },
        );
        let middle = middle.replace("# summarize", "# summarize\ndepends_on = ['org-c/ocr']");
        let b = Gate::start(
            &folder,
            "b",
            &format!(
                "{middle}{}",
                egress_to("org-c", wire.address, "ocr", settings)
            ),
        )
        .await;
        let caller = egress_config(
            &format!("http://{}", b.address("ingress")),
            &Extra {
                peer: settings,
                ..Extra::default()
            },
        );
        until_dependency(&b, "up").await;
        Self {
            a: Gate::start_as(&[first], &folder, "a", &caller).await,
            b,
            c,
            wire,
            service,
        }
    }
}

/// The sections of an egress with one peer and one route.
pub fn egress_to(peer: &str, address: SocketAddr, capability: &str, settings: &str) -> String {
    format!(
        "[egress]\nlisten = '127.0.0.1:0'\n[egress.peers.{peer}]\nurl = 'http://{address}'\nkeys = '{peer}.jwks.json'\n\
         routes = [{{ path = '/{capability}', capability = '{capability}' }}]\n{settings}\n"
    )
}

/// `pair` is `PEER/CAPABILITY`, and a query may follow.
pub async fn ready(egress: &Gate, pair: &str) -> Reply {
    client::get(egress.address("egress"), &format!("/-/ready/{pair}"))
        .send()
        .await
}

/// A call to the admin listener, which is quicker than the command.
pub async fn admin(gate: &Gate, path: &str, body: &'static str) -> Value {
    let token = gate
        .folder
        .read(&format!("{}.state/admin.token", gate.name));
    let method = if path == "/status" {
        http::Method::GET
    } else {
        http::Method::POST
    };
    let call = client::call(method, gate.address("admin"), path)
        .header("authorization", format!("Bearer {}", token.trim()));
    let reply = call.body(body).send().await;
    assert_eq!(reply.code, 200, "{}", reply.text());
    reply.json()
}

pub async fn until_dependency(gate: &Gate, state: &str) -> Value {
    let mut dependency = Value::Null;
    eventually(
        &format!("the dependency of {} is {state}", gate.name),
        async || {
            dependency = admin(gate, "/status", "").await["dependencies"][0].take();
            dependency["state"] == state
        },
    )
    .await;
    dependency
}
