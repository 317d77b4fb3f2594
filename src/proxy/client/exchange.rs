//! Sending one request. It ends as not sent, as maybe sent, or with a response.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderValue, Request, Response, Uri, Version, header, uri::Scheme};

use super::{
    connect::connect,
    failure::{Failure, Fate},
    pool::{Checkout, Pool, Sender},
};
use crate::{
    config::{Link, file::HttpVersion},
    protocols::is_grpc,
    proxy::body::{Answer, Outbound, Quota, Relay, outbound},
    wire::headers::visible,
};

/// How many connections may hand a request back unwritten before we give up.
const HAND_BACKS: usize = 3;

pub(in crate::proxy) struct Client {
    pub(in crate::proxy) link: Link,
    host: HeaderValue,
    pool: Arc<Pool>,
    open: Arc<Quota>,
}

impl Client {
    pub(in crate::proxy) fn new(link: Link, share: Option<&Arc<Quota>>) -> Self {
        Self {
            host: visible(link.url.authority.as_str()),
            pool: Pool::new(link.timeouts.pool_idle),
            open: Quota::new(link.max_connections, share),
            link,
        }
    }

    /// Sends a request whose URI is only a path and a query. `permitted` is asked once a connection is ready.
    pub(in crate::proxy) async fn send(
        &self,
        mut request: Request<Outbound>,
        permitted: impl Fn() -> bool,
    ) -> Result<Answer, Failure> {
        let version = match self.link.http_version {
            HttpVersion::Auto if self.link.tls.is_none() && is_grpc(request.headers().get(header::CONTENT_TYPE)) => {
                HttpVersion::Http2
            }
            HttpVersion::Auto if self.link.tls.is_none() => HttpVersion::Http1,
            version => version,
        };
        let timeouts = &self.link.timeouts;
        for _ in 0..HAND_BACKS {
            let mut checkout = match self.pool.check_out(version) {
                Some(checkout) => checkout,
                None => Box::pin(self.connect(version)).await?,
            };
            if !permitted() {
                return Err(Failure::new(Fate::Lapsed, "permit_lapsed", "its permit lapsed before it could leave"));
            }
            let answer = match &mut checkout.sender {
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
                Ok(response) => return Ok(response.map(|body| Relay::new(body, checkout, timeouts.stream_idle))),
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
    pub(in crate::proxy) async fn fetch(&self, request: Request<Bytes>, limit: usize) -> Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.send(request.map(outbound), || true).await?.into_parts();
            Ok(Response::from_parts(head, body.read_whole(limit).await?))
        };
        let patience = self.link.timeouts.fetch;
        tokio::time::timeout(patience, exchange)
            .await
            .ok()
            .with_context(|| format!("no complete answer within {patience:?}"))?
    }

    /// Opens a connection, and sends nothing.
    pub(in crate::proxy) async fn try_out(&self) -> Result<(), Failure> {
        self.connect(self.link.http_version).await.map(drop)
    }

    async fn connect(&self, version: HttpVersion) -> Result<Checkout, Failure> {
        let full = || {
            Failure::new(
                Fate::Overloaded,
                "too_many_connections",
                format!("max_connections to {}, or its share of the descriptors, is reached", self.link.url.authority),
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
