//! An upstream's response body, on its way through.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{body::Cut, hygiene, limit::Permits, pool::Lease, stall::Stall};
use crate::telemetry::peer_metrics::Cuts;

type Item = Result<Frame<Bytes>, Cut>;

pub(crate) struct Relay {
    source: Incoming,
    /// Read from the source already, and still to be passed on.
    ahead: VecDeque<Item>,
    stall: Stall,
    drain: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    pub(super) cuts: Option<std::sync::Arc<Cuts>>,
    pub(super) permits: Permits,
    _connection: Lease,
}

impl Relay {
    pub(super) fn new(source: Incoming, connection: Lease, idle_timeout: Duration) -> Box<Self> {
        let stall = Stall::new(idle_timeout);
        Box::new(Self {
            source,
            ahead: VecDeque::new(),
            stall,
            drain: None,
            cuts: None,
            permits: Permits::default(),
            _connection: connection,
        })
    }

    /// Ends the body, as if the upstream had, when the process starts to drain.
    pub(crate) fn end_on(&mut self, draining: &CancellationToken) {
        self.drain = Some(Box::pin(draining.clone().cancelled_owned()));
    }

    /// Whether `needle` is in the first `window` bytes that come within `patience`. They are not lost.
    pub(crate) async fn starts_with_mention_of(&mut self, needle: &[u8], window: usize, patience: Duration) -> bool {
        let mut seen = Vec::<u8>::new();
        let search = async {
            while let Some(item) = poll_fn(|cx| self.poll_source(cx)).await {
                let data = item.as_ref().ok().and_then(Frame::data_ref).cloned();
                self.ahead.push_back(item);
                let Some(data) = data else { break };
                seen.extend(data.iter().take(window - seen.len()));
                if seen.windows(needle.len()).any(|part| part == needle) {
                    return true;
                }
                if seen.len() == window || self.ahead.len() > window {
                    break;
                }
            }
            false
        };
        tokio::time::timeout(patience, search).await.unwrap_or(false)
    }

    pub(crate) async fn read_whole(self: Box<Self>, limit: usize) -> Result<Bytes> {
        match Limited::new(self, limit).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<Cut>() => Err(anyhow!("{error}")),
            Err(_) => Err(anyhow!("it is larger than {limit} bytes")),
        }
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let cut = match Pin::new(&mut self.source).poll_frame(cx) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(Ok(mut frame))) => {
                self.stall.progressed();
                frame.trailers_mut().map(hygiene::clean);
                return Poll::Ready(Some(Ok(frame)));
            }
            Poll::Ready(Some(Err(_))) => Cut::Broken,
            Poll::Pending if self.drain.as_mut().is_some_and(|drain| drain.as_mut().poll(cx).is_ready()) => {
                return Poll::Ready(None);
            }
            Poll::Pending if self.stall.has_expired(cx) => Cut::Stalled,
            Poll::Pending => return Poll::Pending,
        };
        if let Some(cuts) = &self.cuts {
            if cut == Cut::Stalled { &cuts.idle } else { &cuts.broken }.inc();
        }
        Poll::Ready(Some(Err(cut)))
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        if let Some(item) = self.ahead.pop_front() {
            return Poll::Ready(Some(item));
        }
        match self.poll_source(cx) {
            // hyper drops what it has buffered when a body fails. Yielding first lets the head
            // out, without which the client would see a closed connection and might retry.
            Poll::Ready(Some(Err(cut))) => {
                self.ahead.push_back(Err(cut));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            other => other,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead: usize = self.ahead.iter().flatten().filter_map(Frame::data_ref).map(Buf::remaining).sum();
        self.source.size_hint().exact().map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + ahead as u64))
    }
}
