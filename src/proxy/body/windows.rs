//! Sizing the flow-control windows of a client's HTTP/2 connection, so that `max_buffered` covers all that it may send.
//!
//! The connection's window is the bound. It is charged to the quota before it is granted, and it grows with what stalled
//! uploads hold, so that they starve no other. The streams' window narrows as the quota runs short.

use std::sync::Arc;

use super::quota::{Quota, Share};

/// A stream's window while there is room.
pub(crate) const WIDEST: usize = 512 << 10;
/// Each upload may hold so much uncharged, as an HTTP/1.1 request does in its connection's buffer.
const NARROWEST: usize = 8 << 10;
/// The protocol gives a connection this much unasked.
const INITIAL: usize = 65_535;
/// For all the uploads that are being read. TCP has no more than this on the way.
const MAX_IN_FLIGHT: usize = 4 << 20;
/// A connection keeps wide windows while it takes at most one part in so many, so that the next finds room too.
const PARTS: usize = 8;

/// What is known of one upload.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) length: Option<u64>,
    pub(super) read: u64,
    /// It has arrived, and is not read yet.
    pub(super) held: usize,
}

impl Progress {
    /// How much more it can be expected to send under `window`, if nothing is read.
    fn room(&self, window: usize) -> usize {
        let rest = match self.length {
            Some(length) => length.saturating_sub(self.read),
            // Most of these are small calls and quiet streams.
            None if self.read + (self.held as u64) < NARROWEST as u64 => NARROWEST as u64,
            None => u64::MAX,
        };
        (rest.min(window as u64) as usize).saturating_sub(self.held)
    }
}

pub(super) struct Windows {
    stream: usize,
    connection: usize,
    /// What is held, and what the client may still send. A window that was granted cannot be taken back.
    granted: usize,
    share: Option<Share>,
}

/// The size for the connection's window.
pub(crate) struct Target {
    pub(crate) size: u32,
    /// It is too small for every upload to go on, and the quota has no more now.
    pub(crate) is_short: bool,
}

impl Windows {
    pub(super) fn new() -> Self {
        Self { stream: WIDEST, connection: INITIAL, granted: INITIAL, share: None }
    }

    /// So many bytes have been read or thrown away.
    pub(super) fn release(&mut self, bytes: usize) {
        self.granted = self.granted.saturating_sub(bytes).max(self.connection);
    }

    /// Moves the charge to `memory`, if that has room for it.
    pub(super) fn charge_to(&mut self, memory: &Arc<Quota>) {
        if self.share.as_ref().is_none_or(|share| !Arc::ptr_eq(share.quota(), memory) && memory.spare() >= self.paid())
            && let Some(share) = memory.take(self.paid())
        {
            self.share = Some(share);
        }
    }

    /// `announce` sets the streams' window, and fails while the client has yet to acknowledge the last one.
    pub(super) fn resize(
        &mut self,
        uploads: impl Iterator<Item = Progress> + Clone,
        announce: impl FnOnce(u32) -> bool,
    ) -> Target {
        let (free, paid) = (INITIAL + uploads.clone().count() * NARROWEST, self.paid());
        let cost = |window| match needed(uploads.clone(), window) {
            needed if needed <= free && paid == 0 => 0,
            // With one window more, the next upload starts without waiting for a round trip.
            needed => (needed + window).saturating_sub(free),
        };
        let Some(share) = &mut self.share else { return self.grant(free, false) };
        let allowed = (share.quota().spare() + paid) / PARTS;
        let mut window = WIDEST;
        while window > NARROWEST && cost(window) > allowed {
            window /= 2;
        }
        if window != self.stream && announce(window as u32) {
            self.stream = window;
        }
        if window < self.stream {
            // The wide streams would take what is granted for the others.
            return self.grant(self.connection, false);
        }
        let cost = cost(self.stream);
        let is_paid = share.grow_to(cost);
        let size = free + if is_paid { cost } else { paid };
        share.shrink_to(self.granted.max(size).saturating_sub(free));
        self.grant(size, !is_paid)
    }

    fn grant(&mut self, size: usize, is_short: bool) -> Target {
        self.connection = size.min(i32::MAX as usize);
        self.granted = self.granted.max(self.connection);
        Target { size: self.connection as u32, is_short }
    }

    fn paid(&self) -> usize {
        self.share.as_ref().map_or(0, Share::amount)
    }
}

/// The connection's window that lets every upload go on. One that nobody reads will fill its own.
fn needed(uploads: impl Iterator<Item = Progress>, window: usize) -> usize {
    let (mut kept, mut in_flight) = (0, 0);
    for upload in uploads {
        kept += upload.held;
        *(if upload.read == 0 { &mut kept } else { &mut in_flight }) += upload.room(window);
    }
    kept + in_flight.min(MAX_IN_FLIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: Progress = Progress { length: Some(1 << 30), read: 0, held: 0 };

    fn windows(quota: &Arc<Quota>) -> Windows {
        let mut windows = Windows::new();
        windows.charge_to(quota);
        windows
    }

    fn resize(windows: &mut Windows, upload: Progress, count: usize) -> usize {
        windows.resize(std::iter::repeat_n(upload, count), |_| true).size as usize
    }

    #[test]
    fn small_uploads_and_quiet_streams_are_charged_nothing() {
        let mut windows = windows(&Quota::new(0, None));
        for length in [Some(1000), None] {
            resize(&mut windows, Progress { length, read: 100, held: 0 }, 200);
            assert_eq!((windows.stream, windows.paid()), (WIDEST, 0));
        }
    }

    #[test]
    fn crowded_connections_narrow_and_leave_the_next_a_wide_window() {
        let quota = Quota::new(128 << 20, None);
        let mut crowded: Vec<_> = (0..16).map(|_| windows(&quota)).collect();
        let granted: usize = crowded.iter_mut().map(|windows| resize(windows, LARGE, 200)).sum();
        assert!(granted <= 128 << 20 && crowded.iter().all(|windows| windows.stream < WIDEST));
        let mut next = windows(&quota);
        assert!(resize(&mut next, LARGE, 1) > WIDEST && next.stream == WIDEST);
    }

    #[test]
    fn a_window_stays_charged_until_the_client_has_used_it() {
        let mut windows = windows(&Quota::new(128 << 20, None));
        let granted = resize(&mut windows, LARGE, 10);
        resize(&mut windows, LARGE, 0);
        assert!(windows.paid() >= 10 * (WIDEST - NARROWEST));
        windows.release(granted);
        resize(&mut windows, LARGE, 0);
        assert!(windows.paid() < WIDEST);
    }

    #[test]
    fn a_client_that_does_not_acknowledge_a_narrower_window_is_granted_no_more() {
        let mut windows = windows(&Quota::new(16 << 20, None));
        assert_eq!(windows.resize(std::iter::repeat_n(LARGE, 200), |_| false).size as usize, INITIAL);
    }
}
