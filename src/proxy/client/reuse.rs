//! How long an HTTP/1.1 connection may have been idle and still be used. A request that meets the
//! server's own close may have run for all we know, so this stays well short of that.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use http::HeaderMap;

/// Short of gunicorn's 2 s, the least of the common servers. A `pool_idle_timeout` above its default is taken at its word.
const FIRST_GUESS: Duration = Duration::from_millis(1500);
const DEFAULT_IDLE: Duration = Duration::from_secs(4);
const LEAST: Duration = Duration::from_millis(100);

pub(super) struct Reuse {
    /// In milliseconds: what has been learned, and what the server has said.
    learned: AtomicU64,
    announced: AtomicU64,
}

impl Reuse {
    pub(super) fn new(idle_timeout: Duration) -> Self {
        let guess = if idle_timeout > DEFAULT_IDLE {
            idle_timeout
        } else {
            FIRST_GUESS
        };
        Self {
            learned: millis(guess).into(),
            announced: u64::MAX.into(),
        }
    }

    pub(super) fn allows(&self, idle: Duration) -> bool {
        millis(idle) < self.learned.load(Relaxed).min(self.announced.load(Relaxed))
    }

    /// Some servers close a second later than they might, so only a part of it counts.
    pub(super) fn survived(&self, idle: Duration) {
        self.learned.fetch_max(millis(idle) * 3 / 5, Relaxed);
    }

    /// The server closed it at some time before that.
    pub(super) fn was_closed(&self, idle: Duration) {
        if idle > LEAST {
            self.learned
                .fetch_min(millis(idle / 2).max(millis(LEAST)), Relaxed);
        }
    }

    /// `Keep-Alive: timeout=5, max=100`
    pub(super) fn hear(&self, headers: &HeaderMap) {
        let parameters = headers
            .get("keep-alive")
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
            .split(',');
        let mut pairs = parameters.filter_map(|parameter| parameter.split_once('='));
        let seconds = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"));
        if let Some(timeout) = seconds
            .and_then(|(_, seconds)| seconds.trim().parse::<u32>().ok())
            .map(|seconds| u64::from(seconds) * 1000)
        {
            let limit = timeout.saturating_sub(1000).max(timeout / 2);
            [&self.learned, &self.announced]
                .iter()
                .for_each(|known| known.store(limit, Relaxed));
        }
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(reuse: &Reuse) -> u64 {
        (0..)
            .find(|millis| !reuse.allows(Duration::from_millis(*millis)))
            .unwrap()
    }

    #[test]
    fn the_limit_starts_low_and_follows_what_connections_and_the_server_show() {
        let reuse = Reuse::new(DEFAULT_IDLE);
        assert_eq!(limit(&reuse), 1500);
        reuse.survived(Duration::from_secs(5));
        assert_eq!(limit(&reuse), 3000);
        [1, 1200, 9000]
            .into_iter()
            .for_each(|idle| reuse.was_closed(Duration::from_millis(idle)));
        assert_eq!(limit(&reuse), 600);
        reuse.hear(&HeaderMap::from_iter([(
            "keep-alive".parse().unwrap(),
            "max=9, Timeout=3".parse().unwrap(),
        )]));
        reuse.survived(Duration::from_secs(60));
        assert_eq!(limit(&reuse), 2000);
    }
}
