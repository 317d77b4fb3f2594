//! The flow-control window of a client's HTTP/2 streams. It is the most that an upload makes us hold while it is not read.

const WIDEST: usize = 512 << 10;
const NARROWEST: usize = 16 << 10;
/// A window leaves room for so many uploads, unless it is the narrowest.
const UPLOADS: usize = 128;

/// For a connection that opens while `room` is left of `max_buffered`. hyper cannot change it later.
pub(crate) fn stream_window(room: usize) -> u32 {
    (room / UPLOADS).clamp(NARROWEST, WIDEST) as u32
}
