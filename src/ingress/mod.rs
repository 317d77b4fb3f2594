//! The fence in front of this organisation's own service.

mod admit;
mod admitted;
mod call;
mod callers;
mod directory;
mod endpoints;
mod epochs;
mod fence;
mod forwarded;
mod lease;
mod listings;
mod needs;
mod pauses;
mod publisher;
mod shared;
mod snapshot;
pub(crate) mod stack;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use listings::Listings;
use needs::Needs;
use publisher::{Own, Publisher};
use serde::{Deserialize, Serialize};
use shared::Shared;
use snapshot::Snapshot;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{self, Config},
    egress::Egress,
    gate::{Epoch, Stamp, pause::Pause, policy::Edition},
    store::{IdAction, Store},
    telemetry::{Telemetry, audit::Operator, clock::Throttle, metrics::Gauges},
};

pub(crate) struct Ingress {
    snapshot: ArcSwap<Snapshot>,
    publisher: Arc<Publisher>,
    egress: Option<Arc<Egress>>,
    has_started: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IngressReport {
    pub(crate) stamp: Stamp,
    pub(crate) enforce: bool,
    /// False while the store cannot vouch for the epoch.
    pub(crate) admitting: bool,
    #[serde(default)]
    pub(crate) pauses: Vec<Pause>,
}

impl Ingress {
    pub(crate) async fn start(
        config: &Config,
        ingress: &config::Ingress,
        egress: Option<Arc<Egress>>,
        store: Arc<dyn Store>,
        telemetry: Arc<Telemetry>,
        draining: CancellationToken,
    ) -> Result<Arc<Self>> {
        let publisher = Publisher::start(Own::new(ingress), store, Arc::clone(&telemetry)).await?;
        let epochs = Arc::clone(&publisher.epochs);
        lease::start(&epochs).await?;
        if let Some(fleet) = epochs.store.fleet().filter(|_| ingress.deduplicate) {
            fleet.dispatch_id(IdAction::Check, 0).await.context("cannot keep dispatch ids in the store")?;
        }
        let shared = Arc::new(Shared {
            epochs,
            needs: Needs::new(egress.as_deref()).into(),
            listings: Listings::default(),
            telemetry,
            draining,
            memory: Arc::default(),
            requests: Arc::default(),
            warnings: Throttle::default(),
            bad_tokens: Throttle::default(),
        });
        Ok(Arc::new(Self {
            snapshot: ArcSwap::from_pointee(Snapshot::new(config, ingress, &shared, None)),
            publisher,
            egress,
            has_started: false.into(),
        }))
    }

    /// If the new policy cannot be stored, the fence admits nothing until it can.
    pub(crate) async fn reload(&self, config: &Config, ingress: &config::Ingress) {
        let previous = self.snapshot.load_full();
        previous.shared.needs.store(Needs::new(self.egress.as_deref()));
        self.snapshot.store(Arc::new(Snapshot::new(config, ingress, &previous.shared, Some(&previous))));
        previous.shared.epochs.changed.notify_waiters();
        self.publisher.change(Own::new(ingress)).await;
        for name in previous.callers.names().filter(|name| !ingress.callers.contains_key(*name)) {
            previous.shared.telemetry.metrics.forget("ingress", name);
        }
    }

    /// False at start-up, until each dependency has been tried once.
    pub(crate) fn has_started(&self) -> bool {
        let were_tried = self.snapshot.load().shared.needs.load().were_tried();
        self.has_started.fetch_or(were_tried, Relaxed) || were_tried
    }

    pub(crate) fn listener(&self) -> config::Listener {
        self.snapshot.load().listener.clone()
    }

    /// Returns once no replica admits anything under the old epoch.
    pub(crate) async fn bump(&self, at_least: Option<Epoch>, operator: &Operator) -> Result<Epoch> {
        let epoch = self.publisher.epochs.bump(at_least, operator).await?;
        lease::await_replicas(&self.publisher.epochs, epoch).await?;
        Ok(epoch)
    }

    /// A store that has gone back gets the running policy and pauses again, under a new epoch.
    pub(crate) async fn compare_with_store(&self) -> Result<()> {
        self.publisher.epochs.refresh().await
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
            pauses: epochs.current().edition.pauses.clone(),
        }
    }

    pub(crate) fn edition(&self) -> Edition {
        self.publisher.epochs.current().edition.clone()
    }

    pub(crate) fn fill(&self, gauges: &Gauges) {
        let report = self.report();
        gauges.ingress_epoch.series([]).set(report.stamp.epoch.get() as f64);
        gauges.ingress_enforced.series([]).set(report.enforce.into());
    }
}
