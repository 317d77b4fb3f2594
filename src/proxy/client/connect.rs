//! TLS and the HTTP handshake on a new connection.

use std::{fmt::Display, future::poll_fn, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls_pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::{either::Either, io::InspectReader};

use super::{
    connection::{Heard, Http1, MAX_STREAMS, Sender, Streams, Want},
    dial::dial,
    failure::{Failure, Fate},
    socket::{MAX_HEAD_BYTES, Socket, Stream},
};
use crate::{
    config::{Link, file::HttpVersion},
    proxy::body::Share,
    telemetry::clock,
};

/// A stream's window, and the one for a server that takes this long to reach. TCP's own grows about as far.
const WINDOW: u32 = 512 << 10;
const FAR_WINDOW: u32 = 8 << 20;
const FAR: Duration = Duration::from_millis(15);
/// A stock gRPC server hangs up on pings that are under five minutes apart while it sends nothing.
const GRPC_PING: Duration = Duration::from_secs(330);

/// The connection holds `place` until it closes. `last_took` is how long the one before took to open.
pub(super) async fn connect(link: &Link, want: Want, place: Share, last_took: Duration) -> Result<Sender, Failure> {
    let begun = clock::now();
    let (stream, is_http2) = secure(link, want.version, dial(link).await?).await?;
    if !is_http2 {
        return Ok(Sender::Http1(Http1::new(Socket::Resting(stream, place))));
    }
    let window = if last_took.max(clock::now() - begun) < FAR { WINDOW } else { FAR_WINDOW };
    start_http2(link, want.grpc, window, stream, place).await.map_err(|error| {
        Failure::new(Fate::Unreachable, "connect_failed", format!("no HTTP handshake with {}: {error}", link.target()))
    })
}

/// Also tells whether it is to speak HTTP/2.
async fn secure(link: &Link, version: HttpVersion, stream: TcpStream) -> Result<(Stream, bool), Failure> {
    let Some(config) = &link.tls else { return Ok((Either::Left(stream), version == HttpVersion::Http2)) };
    let protocols: &[&[u8]] = match version {
        HttpVersion::Auto => &[b"h2", b"http/1.1"],
        HttpVersion::Http1 => &[b"http/1.1"],
        HttpVersion::Http2 => &[b"h2"],
    };
    let failed = |error: &dyn Display| {
        Failure::new(Fate::Unreachable, "tls_failed", format!("TLS failed with {}: {error}", link.target()))
    };
    let name = link.way.server_name.as_deref().unwrap_or(link.url.host());
    let name = ServerName::try_from(name.to_owned()).map_err(|error| failed(&error))?;
    let connector = TlsConnector::from(Arc::clone(config));
    let connector = connector.with_alpn(protocols.iter().map(|protocol| protocol.to_vec()).collect());
    let stream = connector.connect(name, stream).await.map_err(|error| failed(&error))?;
    let is_http2 = version == HttpVersion::Http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Either::Right(Box::new(stream)), is_http2))
}

/// Returns once the server has said how many streams it allows.
async fn start_http2(link: &Link, grpc: bool, window: u32, stream: Stream, place: Share) -> anyhow::Result<Sender> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).max_header_list_size(MAX_HEAD_BYTES as u32).initial_max_send_streams(0);
    // So that streams which nobody reads cannot stall the others.
    builder.initial_stream_window_size(window).initial_connection_window_size(window * (MAX_STREAMS as u32 + 1));
    if let Some(interval) = link.timeouts.ping {
        builder.keep_alive_interval(if grpc { interval.max(GRPC_PING) } else { interval });
        builder.keep_alive_timeout(interval.max(Duration::from_secs(1)));
    }
    let heard = Arc::<Heard>::default();
    let listener = Arc::clone(&heard);
    let (mut sender, connection) =
        builder.handshake(TokioIo::new(InspectReader::new(stream, move |_| listener.mark()))).await?;
    let connection = Arc::new(Mutex::new(connection));
    let watched = Arc::downgrade(&connection);
    // A connection's errors reach the requests that it carries, which report them.
    tokio::spawn(poll_fn(move |cx| connection.lock().poll_unpin(cx)).map(move |_| drop(place)));
    let allowed = move || watched.upgrade().map_or(0, |connection| connection.lock().current_max_send_streams());
    while allowed() == 0 {
        // A close is not always a read.
        tokio::time::timeout(Duration::from_millis(20), heard.more.notified()).await.ok();
        sender.ready().await?;
    }
    Ok(Sender::Http2(sender, Arc::new(Streams { allowed: Box::new(allowed), heard, grpc })))
}
