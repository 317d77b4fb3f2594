//! Testing a peer against each rule of the protocol, for `epochgate conform`. It stores nothing.

mod documents;
mod fence;
pub(super) mod probe;
pub(super) mod routing;
mod sheet;
mod targets;
mod tokens;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use probe::Prober;
use sheet::Sheet;
pub(crate) use sheet::{Finding, Outcome};

use super::peer::PeerClient;
use crate::{
    config::Config,
    telemetry::{Telemetry, peer_metrics::Reads},
    wire::text::printable,
};

/// What goes beyond requests that a correct fence refuses.
pub(crate) struct Extras<'a> {
    /// The body of one real request.
    pub(crate) dispatch: Option<Bytes>,
    /// Where it goes, if not to the first route that takes it.
    pub(crate) path: Option<&'a str>,
    pub(crate) headers: http::HeaderMap,
    pub(crate) bump_with: Option<&'a str>,
}

pub(crate) async fn run(config: &Config, name: &str, extras: &Extras<'_>) -> Result<Vec<Finding>> {
    let peers = config
        .egress
        .as_ref()
        .map_or(&[][..], |egress| &egress.peers);
    let peer = peers
        .iter()
        .find(|peer| *peer.name == *name)
        .with_context(|| {
            let known: Vec<_> = peers.iter().map(|peer| &*peer.name).collect();
            format!(
                "there is no peer \"{}\"; the peers are: {}",
                printable(name),
                printable(known.join(", "))
            )
        })?;
    ensure!(
        peer.rules.negotiates,
        "{name} does not negotiate, so it has no fence to test; give it trust = \"negotiated\""
    );
    let client = PeerClient::new(
        config,
        peer,
        Reads::of_keys(&Telemetry::new().metrics, "egress", name),
        None,
        None,
    );
    client
        .upstream
        .try_out()
        .await
        .map_err(|failure| anyhow::Error::msg(failure.with_advice(&peer.link, "url")))?;
    let signer = Arc::clone(
        config
            .signer
            .as_ref()
            .context("the config has no `signing_key`")?,
    );
    let prober = Prober {
        client,
        signer,
        org: config.org.clone(),
    };

    let (mut sheet, mut agreed) = refusals(&prober).await;
    // A rotation in the middle makes a correct fence look wrong.
    if sheet.has_failure() && documents::has_moved(&prober, &agreed).await {
        (sheet, agreed) = refusals(&prober).await;
    }
    fence::dispatch(&prober, &agreed, extras, &mut sheet).await;
    fence::rotation(&prober, &agreed, extras.bump_with, &mut sheet).await;
    Ok(sheet.into_findings())
}

async fn refusals(prober: &Prober) -> (Sheet, documents::Agreed) {
    let mut sheet = Sheet::default();
    let agreed = documents::check(prober, &mut sheet).await;
    let targets = targets::find(&prober.client.config, &agreed);
    tokens::check(prober, &targets, &mut sheet).await;
    fence::check(prober, &agreed, &targets, &mut sheet).await;
    (sheet, agreed)
}
