//! Two organisations: a real egress for `org-a`, and a real ingress for `org-b` before a mock service.

use super::{
    process::{Folder, Gate},
    server::Server,
};

const CAPABILITIES: [&str; 2] = ["summarize", "translate"];

pub struct Orgs {
    pub egress: Gate,
    pub ingress: Gate,
    pub service: Server,
}

/// Lines to add to the two configs. Both have the routes `/summarize` and `/translate`.
#[derive(Default)]
pub struct Extra<'a> {
    /// Keys of `[egress.peers.org-b]`, which further sections may follow.
    pub peer: &'a str,
    /// Keys of `[ingress]`, which further sections may follow.
    pub ingress: &'a str,
    /// Top-level keys of both.
    pub top: &'a str,
}

impl Orgs {
    pub async fn start(service: Server, extra: Extra<'_>) -> Self {
        let folder = Folder::with_keys().await;
        let ingress =
            Gate::start(&folder, "ingress", &ingress_config(&service.url(), &extra)).await;
        let url = format!("http://{}", ingress.address("ingress"));
        Self {
            egress: Gate::start(&folder, "egress", &egress_config(&url, &extra)).await,
            ingress,
            service,
        }
    }
}

/// Each capability's section has the line `state = "CONVERGED" # NAME`, for tests to edit.
pub fn ingress_config(upstream: &str, Extra { ingress, top, .. }: &Extra<'_>) -> String {
    let capabilities = CAPABILITIES.map(|name| {
        format!(
            "[ingress.capabilities.{name}]\ncallers = [\"org-a\"]\nterms = {{ data_residency = \"eu\" }}\nstate = \"CONVERGED\" # {name}\n\
             [[ingress.routes]]\npath = \"/{name}\"\ncapability = \"{name}\"\n"
        )
    });
    format!(
        "org = \"org-b\"\nsigning_key = \"org-b.key\"\n{top}\n[ingress]\nlisten = \"127.0.0.1:0\"\nupstream = \"{upstream}\"\n{ingress}\n\
         [ingress.callers.org-a]\nkeys = \"org-a.jwks.json\"\n{}",
        capabilities.concat()
    )
}

pub fn egress_config(url: &str, Extra { peer, top, .. }: &Extra<'_>) -> String {
    let routes = CAPABILITIES.map(|name| {
        format!("[[egress.peers.org-b.routes]]\npath = \"/{name}\"\ncapability = \"{name}\"\n")
    });
    format!(
        "org = \"org-a\"\nsigning_key = \"org-a.key\"\n{top}\n[egress]\nlisten = \"127.0.0.1:0\"\n\
         [egress.peers.org-b]\nurl = \"{url}\"\nkeys = \"org-b.jwks.json\"\n{peer}\n{}",
        routes.concat()
    )
}
