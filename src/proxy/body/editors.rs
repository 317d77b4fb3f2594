//! Changing a response's body as it goes by.

use std::{task::Context, time::Duration};

use bytes::Bytes;

use super::idle_timer::IdleTimer;
use crate::{
    protocols::events::{self, Boundaries},
    wire::text::BYTE_ORDER_MARK,
};

pub(crate) trait Editor: Send + Sync {
    /// What to pass on for `chunk`, which may be nothing yet.
    fn edit(&mut self, chunk: Bytes, is_last: bool) -> Bytes;

    /// What to send while the upstream sends nothing.
    fn fill(&mut self, _: &mut Context<'_>) -> Option<Bytes> {
        None
    }
}

/// Sends comments between the events of a quiet stream.
pub(crate) struct Keepalive {
    quiet: IdleTimer,
    boundaries: Boundaries,
    has_begun: bool,
}

impl Keepalive {
    pub(crate) fn new(interval: Duration) -> Self {
        Self {
            quiet: IdleTimer::new(interval),
            boundaries: Boundaries::default(),
            has_begun: false,
        }
    }
}

impl Editor for Keepalive {
    fn edit(&mut self, chunk: Bytes, _: bool) -> Bytes {
        self.quiet.progressed();
        // The last four bytes hold the longest ending of an event, and the one before them tells if it has a line.
        chunk[chunk.len().saturating_sub(5)..]
            .iter()
            .for_each(|byte| _ = self.boundaries.feed(*byte));
        // A byte-order mark means nothing once a comment may have gone before it.
        let has_mark = !std::mem::replace(&mut self.has_begun, true)
            && chunk.starts_with(BYTE_ORDER_MARK.as_bytes());
        if has_mark { chunk.slice(3..) } else { chunk }
    }

    fn fill(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        (self.boundaries.is_between_events() && self.quiet.has_expired(cx)).then(|| {
            self.quiet.progressed();
            Bytes::from_static(b": keep-alive\n\n")
        })
    }
}

/// Drops a stream's first event if it is the `endpoint` of MCP's deprecated transport, whose URL leads past the gates.
#[derive(Default)]
pub(crate) struct EndpointFilter {
    boundaries: Boundaries,
    held: Vec<u8>,
    /// Once an event has had data, the rest passes as it comes.
    is_done: bool,
}

impl EndpointFilter {
    /// A URL is shorter.
    const MAX_HELD: usize = 16 << 10;

    fn release(&mut self, passed: &mut Vec<u8>) {
        let held = std::mem::take(&mut self.held);
        let event = String::from_utf8_lossy(&held);
        if events::values(&event, "event").all(|name| name != "endpoint") {
            self.is_done = events::values(&event, "data").next().is_some();
            passed.extend(&held);
        }
    }
}

impl Editor for EndpointFilter {
    fn edit(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
        if self.is_done {
            return chunk;
        }
        let (mut passed, mut rest) = (Vec::new(), &chunk[..]);
        while !self.is_done
            && let Some((byte, after)) = rest.split_first()
        {
            self.held.push(*byte);
            rest = after;
            if self.boundaries.feed(*byte) || self.held.len() == Self::MAX_HELD {
                self.release(&mut passed);
            }
        }
        passed.extend(rest);
        if is_last {
            self.release(&mut passed);
        }
        passed.into()
    }
}
