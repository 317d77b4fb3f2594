//! A client's certificate is checked in the handshake, and its connection may last for days. So it is checked again
//! when it expires, and when the listener's settings change.

use std::{sync::Arc, time::Duration};

use rustls_pki_types::CertificateDer;
use tokio::sync::watch;

use super::connection::Connection;
use crate::{
    config::{Listener, ListenerTls, Validity},
    telemetry::clock,
};

const POLL: Duration = Duration::from_millis(500);

/// A listener's settings, which change with each reload.
pub(super) type CurrentTls = watch::Receiver<Option<Arc<ListenerTls>>>;

pub(super) async fn publish(
    settings: impl Fn() -> Listener,
    current: watch::Sender<Option<Arc<ListenerTls>>>,
) {
    loop {
        tokio::time::sleep(POLL).await;
        let tls = settings().tls;
        if tls.as_ref().map(Arc::as_ptr) != current.borrow().as_ref().map(Arc::as_ptr) {
            current.send_replace(tls);
        }
    }
}

/// Closes the connection once a handshake with `chain` would fail. Work in flight runs to its end.
pub(super) async fn close_when_refused(
    connection: Arc<Connection>,
    chain: Vec<CertificateDer<'static>>,
    mut current: CurrentTls,
) {
    loop {
        tokio::select! {
            () = next_expiry(&chain) => {}
            Ok(()) = current.changed() => {}
        }
        if !current
            .borrow_and_update()
            .as_ref()
            .is_some_and(|tls| tls.accepts(&chain))
        {
            return connection.distrust();
        }
    }
}

async fn next_expiry(chain: &[CertificateDer<'_>]) {
    let (now, unix) = (clock::now(), clock::unix());
    // A certificate is good through its last second.
    let ends = chain
        .iter()
        .filter_map(Validity::of)
        .map(|validity| validity.not_after + Duration::from_secs(1));
    match ends.filter_map(|end| end.checked_sub(unix)).min() {
        Some(left) => clock::sleep_until(now + left).await,
        None => std::future::pending().await,
    }
}
