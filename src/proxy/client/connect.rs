//! Opening a connection to an upstream.

use std::{future::poll_fn, io, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls_pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::{
    failure::{Failure, Fate},
    pool::{Sender, Streams},
};
use crate::{
    config::{Link, file::HttpVersion},
    proxy::body::Share,
};

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Connects, and runs the connection in a task that holds `place` until it closes.
pub(super) async fn connect(link: &Link, version: HttpVersion, place: Share) -> Result<Sender, Failure> {
    let limit = link.timeouts.connect;
    let timed_out = || {
        Failure::new(
            Fate::Unreachable,
            "connect_timeout",
            format!("no connection to {} within {limit:?}", link.url.authority),
        )
    };
    tokio::time::timeout(limit, open(link, version, place)).await.unwrap_or_else(|_| Err(timed_out()))
}

async fn open(link: &Link, version: HttpVersion, place: Share) -> Result<Sender, Failure> {
    let url = &link.url;
    let failed = |reason, what: &str, error: &dyn std::fmt::Display| {
        Failure::new(Fate::Unreachable, reason, format!("{what} {}: {error}", url.authority))
    };
    let stream = TcpStream::connect((url.host(), url.port())).await;
    let stream = stream.and_then(|stream| tune(&stream, link.timeouts.stream_idle).map(|()| stream));
    let stream = stream.map_err(|error| failed("connect_failed", "cannot connect to", &error))?;
    let (stream, is_http2) = match &link.tls {
        None => (Either::Left(stream), version == HttpVersion::Http2),
        Some(config) => {
            let protocols: &[&[u8]] = match version {
                HttpVersion::Auto => &[b"h2", b"http/1.1"],
                HttpVersion::Http1 => &[b"http/1.1"],
                HttpVersion::Http2 => &[b"h2"],
            };
            let tls_failed = |error: &dyn std::fmt::Display| failed("tls_failed", "TLS failed with", error);
            let name = ServerName::try_from(url.host().to_owned()).map_err(|error| tls_failed(&error))?;
            let connector = TlsConnector::from(Arc::clone(config));
            let connector = connector.with_alpn(protocols.iter().map(|protocol| protocol.to_vec()).collect());
            let stream = connector.connect(name, stream).await.map_err(|error| tls_failed(&error))?;
            let is_http2 = version == HttpVersion::Http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Either::Right(Box::new(stream)), is_http2)
        }
    };
    let no_handshake = |error: hyper::Error| failed("connect_failed", "no HTTP handshake with", &error);
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).max_header_list_size(MAX_HEAD_BYTES as u32);
        // Until the server has said how many it allows.
        builder.initial_max_send_streams(1);
        // Wide enough that streams which nobody reads cannot stall the others on the connection.
        builder.initial_stream_window_size(512 << 10).initial_connection_window_size(64 << 20);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(no_handshake)?;
        let connection = Arc::new(Mutex::new(connection));
        let watched = Arc::downgrade(&connection);
        tokio::spawn(run(poll_fn(move |cx| connection.lock().poll_unpin(cx)), place));
        let allowed = move || watched.upgrade().map_or(0, |connection| connection.lock().current_max_send_streams());
        Ok(Sender::Http2(sender, Arc::new(Streams(Box::new(allowed)))))
    } else {
        let handshake =
            http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).writev(false).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(no_handshake)?;
        tokio::spawn(run(connection, place));
        Ok(Sender::Http1(sender))
    }
}

/// A connection's errors reach the request that it carries, which reports them.
async fn run(connection: impl Future, _place: Share) {
    connection.await;
}

/// `patience` is how long the other end may leave what we write unread.
pub(crate) fn tune(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(patience.min(Duration::from_secs(86_400))))?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(patience.clamp(Duration::from_secs(10), Duration::from_secs(60))),
    )?;
    stream.set_nodelay(true)
}
