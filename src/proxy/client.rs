//! Sending one request. It ends as not sent, as maybe sent, or with a response.

use std::{fmt, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderValue, Request, Response, Uri, Version, header, uri::Scheme};

use super::{
    connect::connect,
    pool::{Lease, Pool, Sender},
    quota::Quota,
    relay::Relay,
    upload::Outbound,
};
use crate::{
    config::{Link, file::HttpVersion},
    protocols::is_grpc,
    wire::{headers::visible, text::printable},
};

/// How many connections may hand a request back unwritten before we give up.
const HAND_BACKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Not sent: one of our own limits.
    Overloaded,
    /// Not sent: we have no credential for it.
    NoCredential,
    /// Not sent: no connection.
    Unreachable,
    /// Maybe sent: the connection failed.
    Broken,
    /// Maybe sent: no answer in time.
    TimedOut,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) fate: Fate,
    pub(crate) reason: &'static str,
    cause: String,
}

impl Failure {
    pub(super) fn new(fate: Fate, reason: &'static str, cause: impl fmt::Display) -> Self {
        Self { fate, reason, cause: printable(cause) }
    }

    pub(crate) fn may_have_left(&self) -> bool {
        matches!(self.fate, Fate::Broken | Fate::TimedOut)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Failure {}

pub(super) struct Client {
    pub(super) link: Link,
    host: HeaderValue,
    pool: Arc<Pool>,
    open: Arc<Quota>,
}

impl Client {
    pub(super) fn new(link: Link) -> Self {
        Self {
            host: visible(link.url.authority.as_str()),
            pool: Pool::new(link.timeouts.pool_idle),
            open: Quota::new(link.max_connections, None),
            link,
        }
    }

    /// Sends a request whose URI is only a path and a query.
    pub(super) async fn send(&self, mut request: Request<Outbound>) -> Result<Response<Box<Relay>>, Failure> {
        let version = match self.link.http_version {
            HttpVersion::Auto if self.link.tls.is_none() && is_grpc(request.headers().get(header::CONTENT_TYPE)) => {
                HttpVersion::Http2
            }
            HttpVersion::Auto if self.link.tls.is_none() => HttpVersion::Http1,
            version => version,
        };
        let timeouts = &self.link.timeouts;
        for _ in 0..HAND_BACKS {
            let mut lease = match self.pool.check_out(version) {
                Some(lease) => lease,
                None => Box::pin(self.connect(version)).await?,
            };
            let answer = match &mut lease.sender {
                Some(Sender::Http1(sender)) => Either::Left(sender.try_send_request(self.as_http1(request))),
                Some(Sender::Http2(sender, _)) => Either::Right(sender.try_send_request(self.as_http2(request))),
                None => break,
            };
            let Ok(answer) = tokio::time::timeout(timeouts.response, answer).await else {
                return Err(Failure::new(
                    Fate::TimedOut,
                    "response_timeout",
                    format!("no answer within {:?}", timeouts.response),
                ));
            };
            match answer {
                Ok(response) => return Ok(response.map(|body| Relay::new(body, lease, timeouts.stream_idle))),
                // hyper hands a request back only if it wrote no byte of it.
                Err(mut error) => match error.take_message() {
                    Some(unsent) => request = unsent,
                    None => {
                        return Err(Failure::new(
                            Fate::Broken,
                            "connection_lost",
                            anyhow::Error::new(error.into_error()),
                        ));
                    }
                },
            }
        }
        Err(Failure::new(
            Fate::Unreachable,
            "connect_failed",
            format!("{} closes each connection before a request can be written", self.link.url.authority),
        ))
    }

    /// Sends a request of our own and reads the whole answer, within `fetch_timeout`.
    pub(super) async fn fetch(&self, request: Request<Outbound>, limit: usize) -> Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.send(request).await?.into_parts();
            Ok(Response::from_parts(head, body.read_whole(limit).await?))
        };
        let patience = self.link.timeouts.fetch;
        tokio::time::timeout(patience, exchange)
            .await
            .ok()
            .with_context(|| format!("no complete answer within {patience:?}"))?
    }

    pub(super) async fn connect(&self, version: HttpVersion) -> Result<Lease, Failure> {
        let full = || {
            Failure::new(
                Fate::Overloaded,
                "too_many_connections",
                format!("max_connections to {} is reached", self.link.url.authority),
            )
        };
        Ok(self.pool.adopt(connect(&self.link, version, self.open.take(1).ok_or_else(full)?).await?))
    }

    fn as_http1(&self, mut request: Request<Outbound>) -> Request<Outbound> {
        if let Some(target) = request.uri().authority().and(request.uri().path_and_query()).cloned() {
            *request.uri_mut() = target.into();
        }
        *request.version_mut() = Version::HTTP_11;
        let unknown_length = http_body::Body::size_hint(request.body()).exact().is_none();
        let headers = request.headers_mut();
        // Without it, hyper takes a GET of unknown length to have no body.
        if unknown_length {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        headers.insert(header::HOST, self.host.clone());
        if headers.contains_key(header::TE) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
        }
        request
    }

    fn as_http2(&self, mut request: Request<Outbound>) -> Request<Outbound> {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(if self.link.url.secure { Scheme::HTTPS } else { Scheme::HTTP });
        uri.authority = Some(self.link.url.authority.clone());
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(header::HOST);
        request
    }
}
