//! Time, in the form that the rules take. The monotonic clock is tokio's, which a test can pause and move.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

static START: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());

/// Monotonic time.
pub(crate) fn now() -> Duration {
    START.elapsed()
}

/// A time from [`now`], for a timer.
pub(crate) fn instant(time: Duration) -> Instant {
    *START + time
}

pub(crate) fn unix() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn unix_ms() -> u64 {
    unix().as_millis().try_into().unwrap_or(u64::MAX)
}

/// Lets a repeated warning through once a second.
#[derive(Default)]
pub(crate) struct Throttle {
    next_ms: AtomicU64,
}

impl Throttle {
    pub(crate) fn allows(&self) -> bool {
        let now_ms = now().as_millis() as u64;
        self.next_ms
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |next| (now_ms >= next).then_some(now_ms + 1000))
            .is_ok()
    }
}
