//! TLS and the HTTP handshake on a new connection.

use std::{future::poll_fn, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio_util::{either::Either, io::InspectReader};

use super::{
    connection::{Heard, Http1, MAX_STREAMS, Sender, Streams, Want},
    dial::dial,
    failure::{Failure, Fate},
    socket::{MAX_HEAD_BYTES, Socket, Stream},
    tls::Tls,
};
use crate::{
    config::{Link, file::HttpVersion},
    gate::status::Reason,
    proxy::body::Share,
    telemetry::clock,
};

/// A stream's window, and the one for a server that takes this long to reach. TCP's own grows about as far.
const WINDOW: u32 = 512 << 10;
const FAR_WINDOW: u32 = 8 << 20;
const FAR: Duration = Duration::from_millis(15);
/// A stock gRPC server hangs up on pings that are under five minutes apart while it sends nothing.
const GRPC_PING: Duration = Duration::from_secs(330);
/// How long a server gets to refuse our certificate, beyond the network's delay.
const REFUSAL_TIME: Duration = Duration::from_millis(20);
const CHECK_REFUSAL_TIME: Duration = Duration::from_secs(1);

/// The connection holds `place` until it closes. `last_took` is how long the one before took to open.
pub(super) async fn connect(
    link: &Link,
    want: Want,
    place: Share,
    last_took: Duration,
) -> Result<Sender, Failure> {
    let begun = clock::now();
    let stream = dial(link).await?;
    let (mut stream, is_http2, client_auth) = match &link.tls {
        Some(config) => {
            let tls = Box::new(Tls::connect(link, config, want.version, stream).await?);
            let (is_http2, client_auth) = (tls.chose_http2(), tls.unconfirmed.clone());
            (Either::Right(tls), is_http2, client_auth)
        }
        None => (Either::Left(stream), false, None),
    };
    let took = clock::now() - begun;
    if !is_http2 && want.version != HttpVersion::Http2 {
        if let Either::Right(tls) = &mut stream {
            // The handshakes took two round trips, and a refusal takes one. Most of `connect_timeout` stays free.
            let patience = took
                + if want.is_check {
                    CHECK_REFUSAL_TIME
                } else {
                    REFUSAL_TIME
                };
            tls.await_acceptance(
                link,
                patience.min(link.timeouts.connect.saturating_sub(took) / 2),
            )
            .await?;
        }
        return Ok(Sender::Http1(Http1::new(
            Socket::Resting(stream, place),
            client_auth,
        )));
    }
    let window = if last_took.max(took) < FAR {
        WINDOW
    } else {
        FAR_WINDOW
    };
    start_http2(link, want.grpc, window, stream, place)
        .await
        .map_err(|error| {
            client_auth
                .and_then(|auth| auth.unanswered(link, &error))
                .unwrap_or_else(|| {
                    Failure::new(
                        Fate::Unreachable,
                        Reason::ConnectFailed,
                        format!("no HTTP handshake with {}: {error}", link.target()),
                    )
                })
        })
}

/// Returns once the server has said how many streams it allows.
async fn start_http2(
    link: &Link,
    grpc: bool,
    window: u32,
    stream: Stream,
    place: Share,
) -> anyhow::Result<Sender> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_max_send_streams(0);
    // So that streams which nobody reads cannot stall the others.
    builder
        .initial_stream_window_size(window)
        .initial_connection_window_size(window * (MAX_STREAMS as u32 + 1));
    if let Some(interval) = link.timeouts.ping {
        builder.keep_alive_interval(if grpc {
            interval.max(GRPC_PING)
        } else {
            interval
        });
        builder.keep_alive_timeout(interval.max(Duration::from_secs(1)));
    }
    let heard = Arc::<Heard>::default();
    let listener = Arc::clone(&heard);
    let (mut sender, connection) = builder
        .handshake(TokioIo::new(InspectReader::new(stream, move |_| {
            listener.mark()
        })))
        .await?;
    let connection = Arc::new(Mutex::new(connection));
    let watched = Arc::downgrade(&connection);
    // A connection's errors reach the requests that it carries, which report them.
    tokio::spawn(poll_fn(move |cx| connection.lock().poll_unpin(cx)).map(move |_| drop(place)));
    let allowed = move || {
        watched
            .upgrade()
            .map_or(0, |connection| connection.lock().current_max_send_streams())
    };
    while allowed() == 0 {
        // A close is not always a read.
        tokio::time::timeout(Duration::from_millis(20), heard.more.notified())
            .await
            .ok();
        sender.ready().await?;
    }
    Ok(Sender::Http2(
        sender,
        Arc::new(Streams {
            allowed: Box::new(allowed),
            heard,
            grpc,
        }),
    ))
}
