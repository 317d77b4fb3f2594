//! The request bodies on a client's HTTP/2 connection.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::{
    cut::Cut,
    quota::Quota,
    windows::{Progress, Target, Windows},
};

const BLOCK: usize = 8 << 10;

pub(crate) struct Http2Uploads(Arc<Mutex<Shared>>);

struct Shared {
    /// By stream id, so the oldest is first.
    uploads: BTreeMap<u32, Entry>,
    windows: Windows,
    connection: Waker,
}

struct Entry {
    stream: RecvStream,
    progress: Progress,
    memory: Option<Arc<Quota>>,
    /// Copied out of the stream, and still counted in its window.
    blocks: VecDeque<Vec<u8>>,
    in_blocks: usize,
}

impl Http2Uploads {
    pub(crate) fn new() -> Self {
        let shared = Shared { uploads: BTreeMap::new(), windows: Windows::new(), connection: Waker::noop().clone() };
        Self(Arc::new(Mutex::new(shared)))
    }

    pub(crate) fn add(&self, stream: RecvStream, length: Option<u64>) -> Http2Upload {
        let (id, length) = (stream.stream_id().as_u32(), length.or(stream.is_end_stream().then_some(0)));
        let progress = Progress { length, ..Progress::default() };
        let entry = Entry { stream, progress, memory: None, blocks: VecDeque::new(), in_blocks: 0 };
        self.0.lock().uploads.insert(id, entry);
        Http2Upload { shared: Arc::clone(&self.0), id }
    }

    /// Call it after each poll of the connection. `announce` sets the streams' window, if it can.
    pub(crate) fn resize_windows(&self, cx: &Context<'_>, announce: impl FnOnce(u32) -> bool) -> Target {
        let Shared { uploads, windows, connection } = &mut *self.0.lock();
        connection.clone_from(cx.waker());
        uploads.values_mut().for_each(Entry::measure);
        if let Some(memory) = uploads.values().find_map(|entry| entry.memory.as_ref()) {
            windows.charge_to(memory);
        }
        windows.resize(uploads.values().map(|entry| entry.progress), announce)
    }
}

impl Entry {
    fn measure(&mut self) {
        let is_stalled = self.progress.held > 0;
        self.progress.held = self.stream.flow_control().used_capacity();
        // However small a frame is, it takes a few hundred bytes and keeps a whole read buffer alive.
        while is_stalled && self.in_blocks < self.progress.held {
            let Poll::Ready(Some(Ok(data))) = self.stream.poll_data(&mut Context::from_waker(Waker::noop())) else {
                break;
            };
            self.in_blocks += data.len();
            match self.blocks.back_mut().filter(|block| block.len() + data.len() <= BLOCK) {
                Some(block) => block.extend_from_slice(&data),
                None => self.blocks.push_back(data.to_vec()),
            }
        }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let Some(block) = self.blocks.pop_front() else { return self.stream.poll_data(cx) };
        self.in_blocks -= block.len();
        Poll::Ready(Some(Ok(block.into())))
    }
}

pub(crate) struct Http2Upload {
    shared: Arc<Mutex<Shared>>,
    id: u32,
}

impl Http2Upload {
    /// Until then, it is granted no window beyond the narrowest.
    pub(super) fn charge_to(&self, memory: &Arc<Quota>) {
        let Shared { uploads, connection, .. } = &mut *self.shared.lock();
        if let Some(entry) = uploads.get_mut(&self.id) {
            entry.memory = Some(Arc::clone(memory));
            if entry.progress.length != Some(entry.progress.held as u64) {
                connection.wake_by_ref();
            }
        }
    }
}

impl Body for Http2Upload {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        let Shared { uploads, windows, .. } = &mut *self.shared.lock();
        let entry = uploads.get_mut(&self.id).ok_or(Cut::Broken)?;
        let Some(data) = ready!(entry.poll_data(cx)).transpose().map_err(|_| Cut::Broken)? else {
            let trailers = ready!(entry.stream.poll_trailers(cx)).map_err(|_| Cut::Broken)?;
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        entry.stream.flow_control().release_capacity(data.len()).ok();
        entry.progress.read += data.len() as u64;
        entry.progress.held = entry.progress.held.saturating_sub(data.len());
        windows.release(data.len());
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        let shared = self.shared.lock();
        shared.uploads.get(&self.id).is_some_and(|entry| entry.blocks.is_empty() && entry.stream.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let progress = self.shared.lock().uploads.get(&self.id).map(|entry| entry.progress).unwrap_or_default();
        let rest = progress.length.map(|length| length.saturating_sub(progress.read));
        rest.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Http2Upload {
    fn drop(&mut self) {
        let Shared { uploads, windows, .. } = &mut *self.shared.lock();
        if let Some(mut entry) = uploads.remove(&self.id) {
            windows.release(entry.stream.flow_control().used_capacity());
            // The stream itself releases what it still has.
            entry.stream.flow_control().release_capacity(entry.in_blocks).ok();
        }
    }
}
