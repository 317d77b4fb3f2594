//! Serving one client connection.

use std::{
    pin::Pin,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{TryFutureExt, future};
use http::{HeaderValue, Request, Response, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};
use tower::ServiceExt;
use tracing::debug;

use super::{
    client_certificate::{CurrentTls, close_when_refused},
    connection::{Connection, InFlight},
    http2::Http2,
    inbound::{Inbound, Incoming},
    linger::Lingering,
    preface::Peeked,
};
use crate::{
    config::Listener,
    proxy::{
        body::{Body, Guarded, Share, Source},
        client::{certificate_advice, tune},
        step::Next,
    },
    wire::text::printable,
};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a connection that has been asked to close gets, once nothing is in flight on it.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// How long an idle HTTP/1.1 connection stays open in a drain. A request that met its close would be an unknown outcome.
const GRACE: Duration = Duration::from_secs(2);

pub(super) async fn serve<S: Next<Incoming, Response<Body>>>(
    stream: std::net::TcpStream,
    connection: Arc<Connection>,
    _place: Share,
    // Boxed, so that its room is freed once the connection is open.
    settings: Box<Listener>,
    current_tls: CurrentTls,
    service: S,
) {
    let stream = tokio::select! {
        opened = Box::pin(open(stream, &connection, settings)) => match opened {
            Ok(opened) => opened,
            Err(error) => {
                return debug!(error = printable(&error), advice = certificate_advice(&*error), "a connection failed to open");
            }
        },
        () = Box::pin(must_close(&connection)) => return,
    };
    let _rechecking = match &stream {
        Either::Left(_) => None,
        Either::Right(tls) => {
            let chain = tls.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
            Some(AbortOnDropHandle::new(tokio::spawn(close_when_refused(Arc::clone(&connection), chain, current_tls))))
        }
    };
    connection.mark_activity();
    let stream = tokio::select! {
        peeked = Box::pin(time::timeout(connection.client_timeout, Peeked::new(stream))) => match peeked {
            Ok(Ok(stream)) => stream,
            _ => return,
        },
        () = Box::pin(must_close(&connection)) => return,
    };
    let is_http1 = !stream.is_http2();
    let answer = |request: Request<Source>| {
        let guard = InFlight::on(&connection);
        let response = service.clone().oneshot(Inbound::wrap(request, Arc::clone(&connection)));
        response.map_ok(move |mut response| {
            if is_http1 && guard.is_closing() {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response.map(|body| Guarded { body, _guard: guard })
        })
    };
    let mut serving = if is_http1 {
        let service = service_fn(|request: Request<_>| answer(request.map(Source::Wire)));
        future::Either::Left(HTTP1.serve_connection(TokioIo::new(Lingering::new(stream)), service))
    } else {
        let opening = Http2::open(Lingering::new(stream), MAX_HEAD_BYTES, answer);
        let Ok(Ok(http2)) = Box::pin(time::timeout(connection.client_timeout, opening)).await else { return };
        future::Either::Right(Box::new(http2))
    };
    // In a task of its own, so that it is not polled again each time that the connection is.
    let watched = Arc::clone(&connection);
    let watch = async move { watched.closing.run_until_cancelled(watched.idle_for(watched.client_timeout)).await };
    tokio::select! {
        biased;
        _ = &mut serving => return,
        _ = AbortOnDropHandle::new(tokio::spawn(watch)) => {}
    }
    if connection.is_evicted() && connection.expendable().is_some() {
        return;
    }
    if connection.closing.is_cancelled() {
        connection.is_closing.store(true, Relaxed);
        // HTTP/2 says which requests it has taken, and needs no grace.
        if is_http1 {
            tokio::select! {
                _ = &mut serving => return,
                () = Box::pin(must_close(&connection)) => {}
            }
        }
    }
    match &mut serving {
        future::Either::Left(http1) => Pin::new(http1).graceful_shutdown(),
        future::Either::Right(http2) => http2.graceful_shutdown(),
    }
    connection.mark_activity();
    tokio::select! {
        _ = serving => {}
        () = connection.idle_for(CLOSING_TIME) => {}
    }
}

async fn must_close(connection: &Connection) {
    connection.closing.cancelled().await;
    if !connection.is_evicted() {
        connection.mark_activity();
        connection.idle_for(GRACE).await;
    }
}

static HTTP1: LazyLock<http1::Builder> = LazyLock::new(|| {
    let mut builder = http1::Builder::new();
    // Copying a small response into one buffer is cheaper than a vectored write.
    builder.header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES).writev(false);
    builder
});

type Stream = Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>;

async fn open(stream: std::net::TcpStream, connection: &Connection, settings: Box<Listener>) -> Result<Stream> {
    let stream = TcpStream::from_std(stream)?;
    tune(&stream, settings.client_timeout)?;
    let Some(tls) = settings.tls else { return Ok(Either::Left(stream)) };
    let stream = time::timeout(settings.client_timeout, TlsAcceptor::from(Arc::clone(&tls.config)).accept(stream))
        .await
        .context("TLS handshake")??;
    if let Some(certificate) = stream.get_ref().1.peer_certificates().and_then(<[_]>::first) {
        let certificate = webpki::EndEntityCert::try_from(certificate)
            .map_err(|error| anyhow::anyhow!("client certificate: {error}"))?;
        connection.certificate_names.get_or_init(|| {
            certificate.valid_dns_names().chain(certificate.valid_uri_names()).map(str::to_owned).collect()
        });
    }
    Ok(Either::Right(Box::new(stream)))
}
