//! An HTTP/1.1 connection. Between requests it can rest as a bare socket, without hyper's 30 KiB of buffers.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use futures_util::FutureExt;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::AbortHandle,
};
use tokio_util::either::Either;

use super::tls::Tls;
use crate::proxy::body::{Outbound, Share};

pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;

pub(super) type Stream = Either<TcpStream, Box<Tls>>;

/// The share is its place under `max_connections`, which it holds until it closes.
pub(super) enum Socket {
    Resting(Stream, Share),
    Awake(Awake),
    Closed,
}

pub(super) struct Awake {
    sender: SendRequest<Outbound>,
    /// What `task` polls.
    running: Weak<Mutex<Option<Running>>>,
    task: AbortHandle,
    unflushed: Arc<AtomicBool>,
}

type Running = (Connection<TokioIo<Watched>, Outbound>, Share);

impl Socket {
    /// None if it is closed.
    pub(super) fn wake(&mut self) -> Option<&mut SendRequest<Outbound>> {
        if let Self::Resting(..) = self
            && let Self::Resting(stream, place) = std::mem::replace(self, Self::Closed)
        {
            *self = Self::Awake(Awake::new(stream, place)?);
        }
        if let Self::Awake(awake) = self {
            Some(&mut awake.sender)
        } else {
            None
        }
    }

    /// It stays awake if any of an exchange is left. That may be the end of an upload that was answered early.
    pub(super) fn rest(&mut self) {
        let Self::Awake(awake) = self else { return };
        let is_done = |_: &mut Running| awake.sender.is_ready() && !awake.unflushed.load(Relaxed);
        let taken = awake
            .running
            .upgrade()
            .and_then(|running| running.lock().take_if(is_done));
        let Some((connection, place)) = taken else {
            return;
        };
        awake.task.abort();
        let parts = connection.into_parts();
        // Bytes that nobody asked for would be read as the next answer.
        *self = if parts.read_buf.is_empty() {
            Self::Resting(parts.io.into_inner().stream, place)
        } else {
            Self::Closed
        };
    }

    /// Whether it can take a request now.
    pub(super) fn is_ready(&mut self) -> bool {
        match self {
            Self::Awake(awake) => awake.sender.is_ready(),
            Self::Resting(stream, _) => {
                let read = Pin::new(stream).poll_read(
                    &mut Context::from_waker(Waker::noop()),
                    &mut ReadBuf::new(&mut [0]),
                );
                if read.is_ready() {
                    *self = Self::Closed;
                }
                read.is_pending()
            }
            Self::Closed => false,
        }
    }

    /// Whether it is open, with an exchange that has not ended.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self, Self::Awake(Awake { sender, .. }) if !sender.is_ready() && !sender.is_closed())
    }
}

impl Awake {
    fn new(stream: Stream, place: Share) -> Option<Self> {
        let unflushed = Arc::<AtomicBool>::default();
        let stream = TokioIo::new(Watched {
            stream,
            unflushed: Arc::clone(&unflushed),
        });
        // Over HTTP/1.1 it sends nothing, and so is ready at once.
        let handshake = Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .writev(false)
            .handshake(stream);
        let (sender, connection) = handshake.now_or_never()?.ok()?;
        let polled = Arc::new(Mutex::new(Some((connection, place))));
        let running = Arc::downgrade(&polled);
        // A connection's errors reach the request that it carries, which reports them.
        let task = tokio::spawn(poll_fn(move |cx| {
            polled
                .lock()
                .as_mut()
                .map_or(Poll::Ready(()), |(connection, _)| {
                    connection.poll_unpin(cx).map(drop)
                })
        }));
        Some(Self {
            sender,
            running,
            task: task.abort_handle(),
            unflushed,
        })
    }
}

/// hyper does not tell whether it has bytes left to write, but it flushes the stream only once it has none.
struct Watched {
    stream: Stream,
    unflushed: Arc<AtomicBool>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unflushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.unflushed.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use http::Request;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::proxy::body::{Quota, outbound};

    const ANSWER: &[u8] = b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n";

    /// With the server's end.
    pub(in crate::proxy::client) async fn open(places: &Arc<Quota>) -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        (
            Socket::Resting(Stream::Left(near), places.take(1).unwrap()),
            listener.accept().await.unwrap().0,
        )
    }

    /// The server answers as soon as it has the head. Then the socket is asked to rest.
    async fn exchange(socket: &mut Socket, server: &mut TcpStream, body: Bytes, answer: &[u8]) {
        let sender = socket.wake().unwrap();
        let response = sender.send_request(Request::post("/").body(outbound(body)).unwrap());
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(server.read_u8().await.unwrap());
        }
        server.write_all(answer).await.unwrap();
        assert_eq!(response.await.unwrap().status(), 202);
        sender.ready().await.ok();
        socket.rest();
    }

    async fn until_not_ready(socket: &mut Socket) {
        let wait = async {
            while socket.is_ready() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), wait)
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn it_rests_between_requests_and_keeps_its_place_until_the_server_closes() {
        let places = Quota::new(1, None);
        let (mut socket, mut server) = open(&places).await;
        for _ in 0..3 {
            exchange(&mut socket, &mut server, Bytes::new(), ANSWER).await;
            assert!(
                matches!(socket, Socket::Resting(..))
                    && socket.is_ready()
                    && places.take(1).is_none()
            );
        }
        drop(server);
        until_not_ready(&mut socket).await;
        assert!(places.take(1).is_some());
    }

    #[tokio::test]
    async fn bytes_that_nobody_asked_for_close_it() {
        for (early, late) in [(ANSWER, &b""[..]), (b"", ANSWER)] {
            let (mut socket, mut server) = open(&Quota::new(1, None)).await;
            exchange(
                &mut socket,
                &mut server,
                Bytes::new(),
                &[ANSWER, early].concat(),
            )
            .await;
            server.write_all(late).await.unwrap();
            until_not_ready(&mut socket).await;
            assert!(!socket.is_ready());
        }
    }

    #[tokio::test]
    async fn an_upload_that_was_answered_early_still_arrives_whole() {
        let (mut socket, mut server) = open(&Quota::new(1, None)).await;
        // More than the kernel's buffers take.
        let upload = Bytes::from(vec![7; 32 << 20]);
        exchange(&mut socket, &mut server, upload.clone(), ANSWER).await;
        let mut arrived = vec![0; upload.len()];
        tokio::time::timeout(Duration::from_secs(20), server.read_exact(&mut arrived))
            .await
            .unwrap()
            .unwrap();
        assert!(arrived == upload);
    }

    #[tokio::test]
    async fn it_does_not_rest_in_the_middle_of_an_answer() {
        let (mut socket, mut server) = open(&Quota::new(1, None)).await;
        let response = socket
            .wake()
            .unwrap()
            .send_request(Request::new(outbound(Bytes::new())));
        server.read_u8().await.unwrap();
        server
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n")
            .await
            .unwrap();
        let _response = response.await.unwrap();
        socket.rest();
        assert!(socket.is_busy());
    }
}
