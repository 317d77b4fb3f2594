//! Telling HTTP/2 from HTTP/1.1 by a connection's first bytes.

use std::{
    io,
    ops::Range,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A stream that gives its first bytes once more.
pub(super) struct Peeked<S> {
    stream: S,
    start: [u8; PREFACE.len()],
    unread: Range<usize>,
}

impl<S: AsyncRead + Unpin> Peeked<S> {
    pub(super) async fn new(mut stream: S) -> io::Result<Self> {
        let (mut start, mut length) = ([0; PREFACE.len()], 0);
        while length < PREFACE.len() && PREFACE.starts_with(&start[..length]) {
            match stream.read(&mut start[length..]).await? {
                0 => break,
                read => length += read,
            }
        }
        Ok(Self { stream, start, unread: 0..length })
    }

    pub(super) fn is_http2(&self) -> bool {
        self.start == *PREFACE
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Peeked<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, start, unread } = self.get_mut();
        let length = unread.len().min(buffer.remaining());
        if length == 0 {
            return Pin::new(stream).poll_read(cx, buffer);
        }
        buffer.put_slice(&start[unread.start..][..length]);
        unread.start += length;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Peeked<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
