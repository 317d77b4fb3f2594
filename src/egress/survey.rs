//! Trying a peer once, for `check --connect`. It sends no dispatch and stores nothing.

use std::sync::Arc;

use super::contact::Contact;
use crate::{
    config::{self, Config, file::Trust},
    gate::{State, terms},
    telemetry::{metrics::Metrics, peer_metrics::Reads},
    wire::{
        directory::Directory,
        names::Capability,
        text::{or_none, printable},
    },
};

/// How many granted capabilities are tried when the routes name none.
const SAMPLE: usize = 20;

/// A line of good news or bad.
pub(crate) type Finding = Result<String, String>;

pub(crate) async fn survey(config: &Config, peer: &Arc<config::Peer>, metrics: &Metrics) -> Vec<Finding> {
    let contact = Contact::new(config, peer, Reads::of_keys(metrics, "egress", &peer.name), None);
    if let Err(failure) = contact.upstream.try_out().await {
        let advice = match failure.reason {
            "tls_failed" => "check that `url` has the certificate's name, and give a private CA as `ca_file`",
            "credentials_unavailable" => "check the `oauth` settings",
            _ => "check `url`, and that the peer is up and reachable from here",
        };
        return vec![Err(format!("{failure}; {advice}"))];
    }
    let mut findings = vec![Ok(format!("connected to {}", peer.link.url))];
    if peer.settings.trust == Trust::Pinned {
        return findings;
    }
    let directory = match contact.read_directory(None).await {
        Ok(read) => read.map(|(directory, _)| directory).unwrap_or_default(),
        Err(error) => {
            findings.push(Err(format!("cannot read the directory: {}", advised(&error))));
            return findings;
        }
    };
    findings.push(Ok(format!("capabilities granted in the directory: {}", directory.capabilities().count())));
    let mut capabilities = peer.capabilities();
    if capabilities.is_empty() {
        capabilities.extend(directory.capabilities().take(SAMPLE).cloned());
    }
    for capability in &capabilities {
        let finding = try_capability(&contact, &directory, capability).await;
        findings
            .push(finding.map(|good| format!("{capability}: {good}")).map_err(|bad| format!("{capability}: {bad}")));
    }
    findings
}

async fn try_capability(contact: &Contact, directory: &Directory, capability: &Capability) -> Finding {
    let peer = &contact.config;
    let Some(listed) = directory.grant(capability) else {
        return Err(format!(
            "the directory does not grant it; check the name, or ask {} to grant it to this org",
            peer.name
        ));
    };
    if !peer.rules.negotiates {
        return Ok("granted".to_owned());
    }
    let (bundle, _) =
        contact.negotiate(capability).await.map_err(|error| format!("negotiation failed: {}", advised(&error)))?;
    if bundle.state == State::Denied {
        return Err(format!("the peer signs DENIED; ask {} to allow it", peer.name));
    }
    if bundle.state != State::Converged {
        return Err(format!("the peer signs {}, not CONVERGED; ask it what is still to be agreed", bundle.state));
    }
    if let Some(unmet) = terms::unmet(&peer.settings.require, &bundle.terms.unwrap_or_default()) {
        return Err(format!("the terms fail `require`: {}", printable(unmet)));
    }
    if !peer.rules.authoritative && listed.is_none() {
        return Err("the directory gives it no policy epoch, so the grant is only advisory; ask the peer to publish one, or set `authoritative`".to_owned());
    }
    if !peer.rules.authoritative && *listed != bundle.policy_epoch {
        let (listed, signed) = (or_none(listed.as_ref()), or_none(bundle.policy_epoch));
        return Err(format!(
            "the directory has policy epoch {listed} and the bundle {signed}; one of them lags, so the grant is only advisory"
        ));
    }
    Ok(format!("CONVERGED at epoch {}", bundle.epoch))
}

/// A 401 speaks from the peer's side, so this adds what to do on ours.
fn advised(error: &anyhow::Error) -> String {
    let text = printable(error);
    if !text.contains("it answered 401") {
        return text;
    }
    format!(
        "{text}; check that `org` and the peer's name are the ones it uses, and give it the output of `epochgate jwks`"
    )
}
