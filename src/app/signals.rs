//! The signals that a running process obeys.

use anyhow::Result;
use tokio::signal::unix::{self, SignalKind, signal};

#[derive(PartialEq, Eq)]
pub(crate) enum Signal {
    Reload,
    Stop,
}

pub(crate) struct Signals {
    hangup: unix::Signal,
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Signals {
    /// From here on, no signal is lost and none kills the process.
    pub(crate) fn listen() -> Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub(super) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.hangup.recv() => Signal::Reload,
            _ = self.terminate.recv() => Signal::Stop,
            _ = self.interrupt.recv() => Signal::Stop,
        }
    }

    pub(super) async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}
