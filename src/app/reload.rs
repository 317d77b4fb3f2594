//! Taking in a changed configuration, whole or not at all.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;
use tracing::{error, info};

use super::{App, admin_token_hash};
use crate::{
    config::{Config, Sources},
    telemetry::clock,
    wire::text::printable_line,
};

const POLL: Duration = Duration::from_millis(400);
/// A change must stand this long, so that a file is not read while it is half written.
const SETTLE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

impl App {
    pub(super) async fn reload(&mut self) {
        let result = self.try_reload().await;
        self.admin.reload_ok.store(result.is_ok(), Ordering::Relaxed);
        self.admin.telemetry.metrics.count_reload(result.is_ok());
        match result {
            Ok(()) => info!("reloaded the configuration"),
            Err(cause) => error!(error = printable_line(cause), "cannot reload; the old configuration stays"),
        }
    }

    async fn try_reload(&mut self) -> Result<()> {
        let path = self.path.clone();
        let (config, sources) = spawn_blocking(move || Config::load_with_sources(&path)).await?;
        self.watch = Watch::new(sources);
        let config = config?;
        self.fixed.check(&Fixed::of(&config))?;

        // The files are sound, so a failure from here on may pass without their changing.
        self.watch.retry_at = Some(clock::now() + RETRY);
        let admin = &self.admin;
        let audit = admin.telemetry.audit.open(config.audit.as_ref())?;
        let token_hash = admin_token_hash(&config)?;
        let egress = match admin.egress.as_ref().zip(config.egress.as_ref()) {
            Some((egress, settings)) => Some((egress, egress.prepare(&config, settings).await?)),
            None => None,
        };
        self.watch.retry_at = None;

        self.drain_timeout = config.drain_timeout;
        admin.telemetry.audit.switch(audit);
        admin.token_hash.store(Arc::new(token_hash));
        if let Some((fleet, settings)) = self.store.fleet().zip(config.postgres.as_ref()) {
            fleet.reconfigure(settings);
        }
        egress.into_iter().for_each(|(egress, snapshot)| egress.commit(snapshot));
        if let Some((ingress, settings)) = admin.ingress.as_ref().zip(config.ingress.as_ref()) {
            ingress.reload(&config, settings).await;
        }
        Ok(())
    }
}

/// The settings that only a restart can change, each with its name.
pub(super) struct Fixed([(&'static str, String); 8]);

impl Fixed {
    pub(super) fn of(config: &Config) -> Self {
        Self([
            ("org", config.org.to_string()),
            ("state_dir", format!("{:?}", config.admin.state_dir)),
            ("workers", format!("{:?}", config.workers)),
            ("[log]", format!("{:?}", config.log)),
            (
                "store.url or store.lease",
                config
                    .postgres
                    .as_ref()
                    .map(|store| format!("{} {:?}", store.describe(), store.lease))
                    .unwrap_or_default(),
            ),
            ("admin.listen", config.admin.listen.to_string()),
            ("egress.listen", format!("{:?}", config.egress.as_ref().map(|egress| egress.listener.address))),
            ("ingress.listen", format!("{:?}", config.ingress.as_ref().map(|ingress| ingress.listener.address))),
        ])
    }

    fn check(&self, new: &Self) -> Result<()> {
        let changed: Vec<_> = self.0.iter().zip(&new.0).filter(|(old, new)| old != new).map(|(old, _)| old.0).collect();
        ensure!(changed.is_empty(), "a change of {} needs a restart; restart, or change it back", changed.join(", "));
        Ok(())
    }
}

/// The files that the last load read, whether it worked or not.
pub(super) struct Watch {
    loaded: Arc<Sources>,
    retry_at: Option<Duration>,
}

impl Watch {
    pub(super) fn new(loaded: Sources) -> Self {
        Self { loaded: Arc::new(loaded), retry_at: None }
    }

    /// Polling sees a replaced file and a swapped symlink alike, which file events do not.
    pub(super) async fn changed(&self) {
        while self.retry_at.is_none_or(|time| clock::now() < time) {
            let Some(changed) = self.read_after(POLL).await.filter(|now| *now != *self.loaded) else { continue };
            if self.read_after(SETTLE).await == Some(changed) {
                return;
            }
        }
    }

    async fn read_after(&self, pause: Duration) -> Option<Sources> {
        tokio::time::sleep(pause).await;
        let loaded = Arc::clone(&self.loaded);
        spawn_blocking(move || loaded.reread()).await.ok()
    }
}
