//! Ways round the gates, and ways in which one tenant could harm another.

mod connections;
mod cookies;
mod emergencies;
mod endpoints;
mod forwarding;
mod lapses;
mod reaching;
mod tenants;
mod web_pages;

use http::Method;

use crate::support::{
    client::{self, Call},
    peer::Key,
    process::{BINARY, Folder, Gate},
    server::Server,
};

/// An ingress for `org-b`, whose callers all sign with one key.
struct Fence {
    gate: Gate,
    service: Server,
    key: Key,
}

impl Fence {
    /// `settings` are keys of `[ingress]`, where `{keys}` stands for a caller's `keys`.
    async fn start(top: &str, settings: &str) -> Self {
        Self::before(Server::ok().await, &[BINARY], top, settings).await
    }

    async fn before(service: Server, program: &[&str], top: &str, settings: &str) -> Self {
        let (folder, key) = (Folder::with_keys().await, Key::new("caller"));
        folder.write("callers.jwks.json", Key::jwks(std::slice::from_ref(&key)));
        folder.write("api.secret", "hush");
        let config = format!(
            "org = 'org-b'\nsigning_key = 'org-b.key'\n{top}\n[ingress]\nlisten = '127.0.0.1:0'\nupstream = '{}'\n{}",
            service.url(),
            settings.replace("{keys}", "keys = 'callers.jwks.json'")
        );
        Self {
            gate: Gate::start_as(program, &folder, "ingress", &config).await,
            service,
            key,
        }
    }

    fn call(&self, caller: &str, method: Method, path: &str) -> Call {
        client::call(method, self.gate.address("ingress"), path)
            .header("federation-caller", self.key.token(caller))
    }

    /// A dispatch of `work` to `/work`, under the stamp of the moment.
    async fn dispatch(&self, caller: &str) -> Call {
        let stamp = self.gate.status().await["ingress"]["stamp"].take();
        self.call(caller, Method::POST, "/work")
            .header("federation-epoch", &stamp["epoch"])
            .header(
                "federation-policy-digest",
                stamp["digest"].as_str().unwrap(),
            )
            .header("federation-capability", "work")
    }
}

/// One caller, one capability, and a route that is not gated.
const PLAIN: &str =
    "callers.org-a = { {keys}, state = 'CONVERGED' }\ncapabilities.work.callers = ['org-a']
routes = [{ path = '/work', capability = 'work' }, { path = '/health', gated = false }]";

/// An egress with pinned peers, each with its URL and further keys. `settings` are keys of `[egress]`.
async fn pinned(program: &[&str], settings: &str, peers: &[(&str, &str, &str)]) -> Gate {
    let folder = Folder::new();
    folder.write("agent.token", "let-me-in");
    let mut config = format!("org = 'org-a'\n[egress]\nlisten = '127.0.0.1:0'\n{settings}\n");
    for (name, url, keys) in peers {
        let routes = if keys.contains("routes") {
            ""
        } else {
            "routes = [{ path = '/', capability = 'work' }]"
        };
        config +=
            &format!("[egress.peers.{name}]\nurl = '{url}'\ntrust = 'pinned'\n{keys}\n{routes}\n");
    }
    Gate::start_as(program, &folder, "egress", &config).await
}
