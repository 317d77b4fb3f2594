//! Serving HTTP/2 on h2 itself. hyper's server fixes a connection's windows when it opens, and ours follow `max_buffered`.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::{Either, select};
use h2::{SendStream, server::SendResponse};
use http::{HeaderMap, Method, Request, Response, header};
use http_body::Body;
use http_body_util::BodyExt;
use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    proxy::body::{Http2Uploads, IdleTimer, Source, WIDEST, spawn_stream},
    wire::headers::visible,
};

const MAX_STREAMS: u32 = 200;
/// h2 closes a connection whose small unread frames take more. By default that would shrink with the window.
const SMALL_FRAME_BYTES: usize = 32 << 20;
/// Nothing tells a connection when its quota has room again.
const RETRY: Duration = Duration::from_millis(100);

/// Ends with the connection.
pub(super) struct Http2<T, S> {
    connection: h2::server::Connection<T, Bytes>,
    uploads: Http2Uploads,
    retry: IdleTimer,
    service: S,
}

impl<T: AsyncRead + AsyncWrite + Unpin, S> Http2<T, S> {
    pub(super) async fn open(stream: T, max_head: usize, service: S) -> Result<Self, h2::Error> {
        let mut builder = h2::server::Builder::new();
        builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(max_head as u32);
        builder.initial_window_size(WIDEST as u32).data_frame_budget(SMALL_FRAME_BYTES);
        let connection = builder.handshake(stream).await?;
        Ok(Self { connection, uploads: Http2Uploads::new(), retry: IdleTimer::new(RETRY), service })
    }

    pub(super) fn graceful_shutdown(&mut self) {
        self.connection.graceful_shutdown();
    }

    fn resize_windows(&mut self, cx: &mut Context<'_>) {
        let target = self.uploads.resize_windows(cx, |window| {
            // h2 sends it at the next poll, and does not ask for one.
            self.connection.set_initial_window_size(window).inspect(|()| cx.waker().wake_by_ref()).is_ok()
        });
        self.connection.set_target_window_size(target.size);
        while target.is_short && self.retry.has_expired(cx) {
            self.retry.progressed();
        }
    }
}

impl<T, S, F, B> Future for Http2<T, S>
where
    T: AsyncRead + AsyncWrite + Unpin,
    S: Fn(Request<Source>) -> F + Unpin,
    F: Future<Output = Result<Response<B>, Infallible>> + Send + 'static,
    B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    /// As hyper's connections have it. An error concerns only the requests on the connection, which see it.
    type Output = hyper::Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Poll::Ready(accepted) = self.connection.poll_accept(cx) {
            let Some(Ok((request, sender))) = accepted else { return Poll::Ready(Ok(())) };
            let (length, is_head) = (content_length(request.headers()), request.method() == Method::HEAD);
            let response = (self.service)(request.map(|stream| Source::Http2(self.uploads.add(stream, length))));
            spawn_stream(answer(Box::pin(response), sender, is_head));
        }
        self.resize_windows(cx);
        Poll::Pending
    }
}

/// h2 holds the body to it.
fn content_length(headers: &HeaderMap) -> Option<u64> {
    let mut lengths = headers.get_all(header::CONTENT_LENGTH).iter().map(|value| value.to_str().ok()?.parse().ok());
    let first = lengths.next()?;
    first.filter(|_| lengths.all(|other| other == first))
}

async fn answer<B: Body<Data = Bytes> + Unpin>(
    response: impl Future<Output = Result<Response<B>, Infallible>> + Unpin,
    mut sender: SendResponse<Bytes>,
    is_head: bool,
) {
    // The reset is looked at first, so that nothing more is done for a client that has hung up.
    let (mut head, body) = match select(poll_fn(|cx| sender.poll_reset(cx)), response).await {
        Either::Left(_) => return,
        Either::Right((Ok(response), _)) => response.into_parts(),
    };
    complete(&mut head.headers, body.size_hint().exact().filter(|_| !body.is_end_stream()));
    let is_last = is_head || body.is_end_stream();
    match sender.send_response(Response::from_parts(head, ()), is_last) {
        Ok(_) if is_last => {}
        Ok(mut stream) => {
            if send_body(body, &mut stream).await.is_none() {
                stream.send_reset(h2::Reason::INTERNAL_ERROR);
            }
        }
        Err(_) => sender.send_reset(h2::Reason::INTERNAL_ERROR),
    }
}

fn complete(headers: &mut HeaderMap, length: Option<u64>) {
    if let Some(length) = length {
        headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    if !headers.contains_key(header::DATE)
        && let Ok(now) = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now())
    {
        headers.insert(header::DATE, visible(&now));
    }
}

/// None if either side breaks off.
async fn send_body(mut body: impl Body<Data = Bytes> + Unpin, stream: &mut SendStream<Bytes>) -> Option<()> {
    loop {
        let frame = match select(poll_fn(|cx| stream.poll_reset(cx)), body.frame()).await {
            Either::Left(_) => return None,
            Either::Right((Some(frame), _)) => frame.ok()?,
            Either::Right((None, _)) => break,
        };
        let data = match frame.into_data() {
            Ok(data) => data,
            Err(frame) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
        };
        // h2 would queue any amount, so a chunk waits here until the ones before it have nearly left.
        if !data.is_empty() {
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
        }
        let is_last = body.is_end_stream();
        stream.send_data(data, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
    stream.send_data(Bytes::new(), true).ok()
}
