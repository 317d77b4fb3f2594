//! Changing a response's body as it goes by.

use std::{sync::LazyLock, task::Context, time::Duration};

use bytes::Bytes;
use tracing::warn;

use super::{idle_timer::IdleTimer, quota::Share};
use crate::{
    protocols::{
        events::Boundaries,
        tool_list::{self, Usable},
    },
    telemetry::clock::Throttle,
    wire::text::printable,
};

const MAX_TOOL_LIST: usize = 8 << 20;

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
        Self { quiet: IdleTimer::new(interval), boundaries: Boundaries::default(), has_begun: false }
    }
}

impl Editor for Keepalive {
    fn edit(&mut self, chunk: Bytes, _: bool) -> Bytes {
        self.quiet.progressed();
        // The last four bytes hold the longest ending of an event, and the one before them tells if it has a line.
        chunk[chunk.len().saturating_sub(5)..].iter().for_each(|byte| _ = self.boundaries.feed(*byte));
        // A byte-order mark means nothing once a comment may have gone before it.
        let has_mark = !std::mem::replace(&mut self.has_begun, true) && chunk.starts_with("\u{feff}".as_bytes());
        if has_mark { chunk.slice(3..) } else { chunk }
    }

    fn fill(&mut self, cx: &mut Context<'_>) -> Option<Bytes> {
        (self.boundaries.is_between_events() && self.quiet.has_expired(cx)).then(|| {
            self.quiet.progressed();
            Bytes::from_static(b": keep-alive\n\n")
        })
    }
}

/// Holds one message at a time. What it cannot filter it passes on as it is, since the gates judge each call anyway.
pub(crate) struct ToolFilter {
    usable: Usable,
    /// None for a body that is one message.
    boundaries: Option<Boundaries>,
    held: Vec<u8>,
    /// None once it has given up.
    room: Option<Share>,
}

impl ToolFilter {
    pub(crate) fn new(usable: Usable, is_stream: bool, room: Option<Share>) -> Self {
        Self { usable, boundaries: is_stream.then(Boundaries::default), held: Vec::new(), room }
    }

    fn release(&mut self, passed: &mut Vec<u8>) {
        let held = std::mem::take(&mut self.held);
        let filter = if self.boundaries.is_some() { tool_list::filter_event } else { tool_list::filter };
        match str::from_utf8(&held).map_err(Into::into).and_then(|message| filter(message, &self.usable)) {
            Ok(Some(filtered)) => return passed.extend(filtered.as_bytes()),
            Ok(None) => {}
            Err(error) => report_unfiltered(&printable(error)),
        }
        passed.extend(held);
    }
}

impl Editor for ToolFilter {
    fn edit(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
        let needed = self.held.len() + chunk.len();
        if self.room.take_if(|room| needed > MAX_TOOL_LIST || !room.grow_to(needed)).is_some() {
            report_unfiltered("it is over 8 MiB, or does not fit in `max_buffered`");
        }
        if self.room.is_none() {
            return if self.held.is_empty() {
                chunk
            } else {
                [&std::mem::take(&mut self.held)[..], &chunk].concat().into()
            };
        }
        let (mut passed, mut rest) = (Vec::new(), &chunk[..]);
        while let Some(end) = self.boundaries.as_mut().and_then(|ends| rest.iter().position(|byte| ends.feed(*byte))) {
            self.held.extend(&rest[..=end]);
            self.release(&mut passed);
            rest = &rest[end + 1..];
        }
        self.held.extend(rest);
        if is_last && !self.held.is_empty() {
            self.release(&mut passed);
        }
        passed.into()
    }
}

pub(crate) fn report_unfiltered(cause: &str) {
    static WARNINGS: LazyLock<Throttle> = LazyLock::new(Throttle::default);
    if WARNINGS.allows() {
        warn!("a tool list was passed on as it is, despite `filter_tools`: {cause}");
    }
}
