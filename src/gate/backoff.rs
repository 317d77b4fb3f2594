//! A delay that doubles.

use std::time::Duration;

/// The shape of one delay: its bounds, and where in its range of ±25 % it falls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    pub(crate) min: Duration,
    pub(crate) max: Duration,
    /// From -1 to 1.
    pub(crate) jitter: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Backoff {
    step: Duration,
    until: Duration,
}

impl Backoff {
    pub(crate) fn start(&mut self, now: Duration, delay: Delay) {
        self.step = self.step.saturating_mul(2).max(delay.min).min(delay.max);
        self.until = now + self.step.mul_f64(1.0 + delay.jitter.clamp(-1.0, 1.0) / 4.0);
    }

    /// The next one still doubles.
    pub(super) fn end(&mut self) {
        self.until = Duration::ZERO;
    }

    pub(crate) fn until(&self) -> Duration {
        self.until
    }
}
