//! Asking a peer's fence whether it has our routes, for `check --connect`.
//!
//! Each request claims a capability that does not exist, so the fence refuses it and says what its routes would take.

use serde::Deserialize;

use super::{
    probe::{Probe, Prober, UNKNOWN},
    targets::{dispatching, harmless},
};
use crate::{
    gate::fence::Refused,
    wire::{names::Capability, text::printable},
};

const MAX_ROUTES: usize = 100;

#[derive(Default, Deserialize)]
struct Unrouted {
    capabilities: Option<Vec<String>>,
    /// An ingress of the first release gives only these.
    r#type: Option<String>,
    capability: Option<String>,
}

/// Nothing for a peer whose fence does not show itself, since that one might run the requests.
pub(crate) async fn check(prober: &Prober, agreed: &[&Capability]) -> Vec<Result<String, String>> {
    let Some(first) = agreed.first() else { return Vec::new() };
    let Ok((bundle, _)) = prober.client.negotiate(first).await else { return Vec::new() };
    let ask = async |probe: Probe| {
        let exchange = prober
            .send(&Probe { stamp: Some(bundle.stamp()), claim: Some(format!("{UNKNOWN}.claimed")), ..probe })
            .await;
        let said = serde_json::from_slice::<Unrouted>(exchange.body()).unwrap_or_default();
        let is_ours = said.r#type.is_some_and(|kind| kind.starts_with("urn:epochgate:"));
        let routed = said.capabilities.or_else(|| is_ours.then(|| said.capability.into_iter().collect()));
        routed.filter(|_| exchange.is_refused_as(Refused::Unrouted) && exchange.echoes())
    };
    if ask(Probe { path: "/.well-known/federation/no-such-route".to_owned(), ..Probe::default() }).await.is_none() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for route in dispatching(&prober.client.config).take(MAX_ROUTES) {
        let named: Vec<_> = agreed.iter().filter(|name| route.offers(name) && !route.names_a_method(name)).collect();
        let Some(probe) = named.first().map(|name| harmless(route, name)) else { continue };
        let what = format!("{} {}", probe.method, probe.path);
        let Some(routed) = ask(probe).await else { continue };
        let mut wanted = route.capability.iter().chain(&route.choices).filter(|name| agreed.contains(name));
        // A route that names nothing may stand for many of the peer's, at longer paths.
        let is_exact = route.endpoints.is_some() || route.capabilities().next().is_some();
        findings.extend(match wanted.find(|name| !routed.iter().any(|routed| *routed == ***name)) {
            None if !routed.is_empty() || !is_exact => None,
            _ if routed.is_empty() => {
                Some(Err(format!("its fence calls {what} unrouted; make the `routes` on both sides agree")))
            }
            name => Some(Err(format!(
                "its fence calls {what} unrouted as {}, and takes it as {}; make the `routes` on both sides agree",
                name.map_or("", |name| name),
                printable(routed.join(" or "))
            ))),
        });
    }
    findings
}
