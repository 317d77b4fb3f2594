//! What is known of one client connection.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time;

use crate::{config::Listener, telemetry::clock};

pub(crate) struct Connection {
    pub(crate) local: SocketAddr,
    pub(crate) secure: bool,
    /// The DNS and URI names in the client's verified certificate.
    pub(crate) certificate_names: Vec<String>,
    pub(crate) client_timeout: Duration,
    in_flight: AtomicUsize,
    idle_since_ms: AtomicU64,
}

impl Connection {
    pub(super) fn new(local: SocketAddr, settings: &Listener) -> Self {
        Self {
            local,
            secure: settings.tls.is_some(),
            certificate_names: Vec::new(),
            client_timeout: settings.client_timeout,
            in_flight: 0.into(),
            idle_since_ms: 0.into(),
        }
    }

    /// When the connection will have been idle for `limit`, at the earliest.
    fn idle_deadline(&self, limit: Duration) -> Duration {
        let since = if self.in_flight.load(Relaxed) > 0 {
            clock::now()
        } else {
            Duration::from_millis(self.idle_since_ms.load(Relaxed))
        };
        since + limit
    }

    /// One timer for each connection, in place of one for each request. It also covers what hyper's
    /// header timeout does not: HTTP/2.
    pub(super) async fn idle_for(&self, limit: Duration) {
        while let Some(deadline) = Some(self.idle_deadline(limit)).filter(|deadline| *deadline > clock::now()) {
            time::sleep_until(clock::instant(deadline)).await;
        }
    }

    pub(super) fn mark_activity(&self) {
        self.idle_since_ms.store(clock::now().as_millis() as u64, Relaxed);
    }
}

/// Lives from a request's head to the end of its response.
pub(super) struct InFlight(Arc<Connection>);

impl InFlight {
    pub(super) fn on(connection: &Arc<Connection>) -> Self {
        connection.in_flight.fetch_add(1, Relaxed);
        Self(Arc::clone(connection))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.mark_activity();
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
