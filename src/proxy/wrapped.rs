//! A program's own service, standing where our client would send a request.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Extensions, HeaderValue, Request, Response, Uri, Version, header, request::Parts};
use parking_lot::Mutex;
use tokio::time::timeout;
use tower::{BoxError, Service, ServiceExt};

use super::{
    body::{Answer, Outbound, Relay, Source},
    client::{Failure, Fate},
};
use crate::{config::Link, gate::status::Reason, telemetry::clock};

type Permitted<'a> = &'a (dyn Fn(Duration) -> bool + Sync);

/// It belongs to one request.
pub(crate) trait Wrapped: Send + Sync {
    /// `permitted` is asked once the service is ready.
    fn send<'a>(
        &'a self,
        request: Request<Outbound>,
        link: &'a Link,
        permitted: Permitted<'a>,
    ) -> BoxFuture<'a, Result<Answer, Failure>>;
}

pub(crate) enum Side {
    /// It gets the upstream's full URL.
    Client,
    /// It gets the URL that the caller asked for.
    Server,
}

struct Held<S> {
    /// Ready for the first attempt. Later ones wait for a clone.
    service: Mutex<S>,
    extensions: Extensions,
    version: Version,
    asked: Option<(Uri, Option<HeaderValue>)>,
}

/// Takes the request's extensions, to give them back with each attempt.
pub(crate) fn wrap<S, B>(ready: S, head: &mut Parts, side: Side) -> Arc<dyn Wrapped>
where
    S: Service<Request<Outbound>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data = Bytes> + Send + 'static,
{
    Arc::new(Held {
        service: Mutex::new(ready),
        extensions: std::mem::take(&mut head.extensions),
        version: head.version,
        asked: matches!(side, Side::Server)
            .then(|| (head.uri.clone(), head.headers.get(header::HOST).cloned())),
    })
}

impl<S, B> Wrapped for Held<S>
where
    S: Service<Request<Outbound>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data = Bytes> + Send + 'static,
{
    fn send<'a>(
        &'a self,
        mut request: Request<Outbound>,
        link: &'a Link,
        permitted: Permitted<'a>,
    ) -> BoxFuture<'a, Result<Answer, Failure>> {
        let mut service = {
            let mut held = self.service.lock();
            let unready = held.clone();
            std::mem::replace(&mut *held, unready)
        };
        Box::pin(async move {
            let limits = &link.timeouts;
            let not_sent =
                |cause: BoxError| Failure::new(Fate::Unreachable, Reason::ConnectFailed, cause);
            self.address(&mut request, link).map_err(not_sent)?;
            let ready = timeout(limits.connect, async {
                service.ready().await.map(drop).map_err(Into::into)
            })
            .await;
            ready
                .unwrap_or_else(|_| Err("the wrapped service did not become ready".into()))
                .map_err(not_sent)?;
            if !permitted(clock::now()) {
                return Err(Failure::lapsed());
            }
            // Nothing tells how far a foreign service got, so any error means that the work may have run.
            let answer = timeout(limits.response, service.call(request))
                .await
                .map_err(|_| Failure::timed_out(limits.response))?;
            let answer = answer.map_err(|error| {
                Failure::new(Fate::Broken, Reason::ConnectionLost, error.into())
            })?;
            Ok(answer.map(|body| Relay::new(Source::of_program(body), (), limits.stream_idle)))
        })
    }
}

impl<S> Held<S> {
    fn address(&self, request: &mut Request<Outbound>, link: &Link) -> Result<(), BoxError> {
        let (uri, host) = match &self.asked {
            Some(asked) => asked.clone(),
            None => (
                format!("{}{}", link.url.origin(), request.uri()).parse()?,
                None,
            ),
        };
        request.headers_mut().remove(header::HOST);
        request
            .headers_mut()
            .extend(host.map(|host| (header::HOST, host)));
        (
            *request.uri_mut(),
            *request.version_mut(),
            *request.extensions_mut(),
        ) = (uri, self.version, self.extensions.clone());
        Ok(())
    }
}
