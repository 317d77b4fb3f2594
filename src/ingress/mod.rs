//! The fence in front of this organisation's own service.

mod call;
mod callers;
mod endpoints;
mod epochs;
mod fence;
mod lease;
mod publisher;
pub(crate) mod stack;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use arc_swap::ArcSwap;
use bytes::Bytes;
use callers::Callers;
use epochs::Epochs;
use foldhash::HashMap;
use publisher::{Own, Publisher};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{
    config::{self, Config},
    gate::{Epoch, Stamp},
    proxy::{limit::Limiter, quota::Quota, routes::Routes, upstream::Upstream},
    store::Store,
    telemetry::{
        Telemetry,
        clock::Throttle,
        metrics::{self, Gauges},
    },
    wire::{
        names::{Capability, Org},
        signer::Signer,
    },
};

pub(crate) struct Ingress {
    snapshot: ArcSwap<Snapshot>,
    publisher: Arc<Publisher>,
}

/// What no reload changes.
struct Shared {
    epochs: Arc<Epochs>,
    telemetry: Arc<Telemetry>,
    draining: CancellationToken,
    memory: Arc<Quota>,
    warnings: Throttle,
}

/// One configuration, apart from the policy: that is served from the store.
struct Snapshot {
    shared: Arc<Shared>,
    org: Org,
    signer: Arc<Signer>,
    jwks: Bytes,
    listener: config::Listener,
    max_body: usize,
    bundle_ttl: Duration,
    enforce: bool,
    upstream: Arc<Upstream>,
    routes: Routes,
    callers: Callers,
    limiters: HashMap<Capability, Arc<Limiter>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IngressReport {
    pub(crate) stamp: Stamp,
    pub(crate) enforce: bool,
    /// False while the store cannot vouch for the epoch.
    pub(crate) admitting: bool,
}

impl Ingress {
    pub(crate) async fn start(
        config: &Config,
        ingress: &config::Ingress,
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        draining: CancellationToken,
    ) -> Result<Arc<Self>> {
        let publisher = Publisher::start(Own::new(ingress), store, Arc::clone(&telemetry)).await?;
        let epochs = Arc::clone(&publisher.epochs);
        lease::start(&epochs).await?;
        let shared =
            Arc::new(Shared { epochs, telemetry, draining, memory: Arc::default(), warnings: Throttle::default() });
        Ok(Arc::new(Self { snapshot: ArcSwap::from_pointee(Snapshot::new(config, ingress, &shared, None)), publisher }))
    }

    /// If the new policy cannot be stored, the fence admits nothing until it can.
    pub(crate) async fn reload(&self, config: &Config, ingress: &config::Ingress) {
        let previous = self.snapshot.load_full();
        self.snapshot.store(Arc::new(Snapshot::new(config, ingress, &previous.shared, Some(&previous))));
        self.publisher.change(Own::new(ingress)).await;
        for name in previous.callers.names().filter(|name| !ingress.callers.contains_key(*name)) {
            previous.shared.telemetry.metrics.forget("ingress", name);
        }
    }

    pub(crate) fn listener(&self) -> config::Listener {
        self.snapshot.load().listener.clone()
    }

    /// Returns once no replica admits anything under the old epoch.
    pub(crate) async fn bump(&self, at_least: Option<Epoch>) -> Result<Epoch> {
        let epoch = self.publisher.epochs.bump(at_least).await?;
        lease::await_replicas(&self.publisher.epochs, epoch).await?;
        Ok(epoch)
    }

    /// Gives up the lease, so that no bump waits for a replica that has stopped.
    pub(crate) async fn stop(&self) {
        lease::leave(&self.publisher.epochs).await;
    }

    pub(crate) fn report(&self) -> IngressReport {
        let epochs = &self.publisher.epochs;
        IngressReport {
            stamp: epochs.current().edition.stamp.clone(),
            enforce: self.snapshot.load().enforce,
            admitting: epochs.admits(),
        }
    }

    pub(crate) fn fill(&self, gauges: &Gauges) {
        let report = self.report();
        metrics::set(&gauges.ingress_epoch, report.stamp.epoch.get() as f64);
        metrics::set(&gauges.ingress_enforced, report.enforce.into());
    }
}

impl Snapshot {
    fn new(config: &Config, ingress: &config::Ingress, shared: &Arc<Shared>, previous: Option<&Self>) -> Self {
        if !ingress.enforce {
            warn!("enforce = false: the fence only observes, and refuses nothing");
        }
        shared.memory.set_limit(ingress.max_buffered);
        let upstream = Upstream::new(ingress.link.clone(), previous.map(|previous| &*previous.upstream));
        let limiters = ingress.capability_limits.iter().filter_map(|(name, limits)| {
            Some((
                name.clone(),
                Limiter::new(name, *limits, previous.and_then(|previous| previous.limiters.get(name)))?,
            ))
        });
        Self {
            shared: Arc::clone(shared),
            org: config.org.clone(),
            signer: Arc::clone(&ingress.signer),
            jwks: config.public_keys.to_json().into(),
            listener: ingress.listener.clone(),
            max_body: config.max_body,
            bundle_ttl: ingress.bundle_ttl,
            enforce: ingress.enforce,
            routes: Routes::new(&ingress.routes),
            callers: Callers::new(ingress, &upstream, shared, previous.map(|previous| &previous.callers)),
            limiters: limiters.collect(),
            upstream,
        }
    }
}
