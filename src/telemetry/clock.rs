//! The two clocks, in the form that the rules take.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Monotonic time.
pub(crate) fn now() -> Duration {
    START.elapsed()
}

/// A time from [`now`], for a timer.
pub(crate) fn instant(time: Duration) -> tokio::time::Instant {
    (*START + time).into()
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
