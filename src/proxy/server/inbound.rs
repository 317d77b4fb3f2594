//! A client's request, and what both roles do with it before and after they judge it.

use std::sync::Arc;

use anyhow::Context;
use http::{HeaderValue, Request, Response, Uri, Version, header, request::Parts, uri::Authority};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::connection::Connection;
use crate::{
    config::{Route, file::Protocol},
    protocols::{
        Class, Subject, card, is_grpc,
        render::{Dialect, Notice},
        rewrite::Mapping,
    },
    proxy::{
        body::{self, Answer, Body, Quota, Upload},
        credentials::Upstream,
        hop_headers,
    },
    telemetry::clock::Throttle,
    wire::{headers::Received, refusal::Refusal, text::printable, url::Url},
};

pub(crate) type Incoming = Request<Inbound>;

/// A request's body, with what has been learned of the request so far.
pub(crate) struct Inbound {
    pub(crate) upload: Upload,
    pub(crate) connection: Arc<Connection>,
    /// Empty until the headers are cleaned.
    pub(crate) received: Received,
    pub(crate) class: Class,
    grpc: bool,
}

impl Inbound {
    pub(super) fn wrap(request: Request<hyper::body::Incoming>, connection: Arc<Connection>) -> Incoming {
        let (head, body) = request.into_parts();
        let inbound = Self {
            upload: Upload::new(&head, body, connection.client_timeout),
            class: Class::default(),
            received: Received::default(),
            grpc: is_grpc(head.headers.get(header::CONTENT_TYPE)),
            connection,
        };
        Request::from_parts(head, inbound)
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.grpc
    }

    pub(crate) fn clean_headers(&mut self, head: &mut Parts) -> Result<(), Refusal> {
        self.received = hop_headers::clean_request(head)?;
        Ok(())
    }

    /// Reads as much of the request as it takes to tell what it is.
    pub(crate) async fn classify(
        &mut self,
        head: &mut Parts,
        route: &Route,
        start: usize,
        max_body: usize,
        memory: &Arc<Quota>,
    ) -> Result<(), Refusal> {
        // An MCP request is named by its body alone.
        let claimed = if route.protocol == Protocol::Mcp { Ok(None) } else { self.received.capability.text() };
        let claimed = claimed.map_err(|error| {
            Refusal::bad_request("bad_capability", format!("Federation-Capability is not valid: {error}."))
        })?;
        let subject = Subject { route, head, path: path_from(&head.uri, start), claimed };
        self.class = if subject.needs_body() {
            subject.check_encoding()?;
            subject.classify(&self.upload.read_whole(max_body, memory).await?)?
        } else {
            subject.classify(&[])?
        };
        if self.class.card {
            card::prepare_request(&mut head.headers);
        }
        Ok(())
    }

    /// Our own address as the client used it, when no `public_url` says better.
    pub(crate) fn own_url(&self, host: Option<&[u8]>) -> Option<Url> {
        let named = host.and_then(|host| Authority::try_from(host).ok());
        let authority = named.map_or_else(|| self.connection.local.to_string(), |authority| authority.to_string());
        format!("{}://{authority}", if self.connection.secure { "https" } else { "http" }).parse().ok()
    }

    /// Makes the upstream's cleaned answer ours. `outer` says where clients reach the upstream through us.
    pub(crate) async fn pass_on(
        &self,
        mut answer: Answer,
        upstream: &Upstream,
        outer: impl FnOnce() -> Option<Url>,
        draining: &CancellationToken,
    ) -> Result<Response<Body>, Refusal> {
        self.upload.answered();
        *answer.version_mut() = Version::HTTP_11;
        if self.class.standing
            && answer
                .headers()
                .get(header::CONTENT_TYPE)
                .is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
        {
            answer.body_mut().end_on(draining);
        }
        let is_card = self.class.card && answer.status().is_success();
        if !is_card && !answer.headers().contains_key(header::LOCATION) {
            return Ok(answer.map(Body::Right));
        }
        let mapping = outer().map(|outer| Mapping { inner: upstream.url(), outer });
        mapping.iter().for_each(|mapping| mapping.map_location(answer.headers_mut()));
        if !is_card {
            return Ok(answer.map(Body::Right));
        }
        let peer_status = Some(answer.status());
        Box::pin(rewrite_card(answer, mapping, upstream)).await.map_err(|error| {
            let detail = format!(
                "The agent card was withheld, since its URLs cannot be kept behind the gates: {}.",
                printable(error)
            );
            Refusal { peer_status, ..Refusal::unknown("bad_card", detail) }
        })
    }

    /// Reads off up to `limit` bytes of the body, and renders the refusal.
    pub(crate) async fn refuse(&mut self, rendered: Response<bytes::Bytes>, limit: usize) -> Response<Body> {
        let mut response = rendered.map(body::whole);
        if self.upload.discard(limit).await {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    pub(crate) fn render(&self, notice: &Notice<'_>) -> Response<bytes::Bytes> {
        match &self.class.dialect {
            Dialect::Problem if self.grpc => notice.render(&Dialect::Grpc),
            dialect => notice.render(dialect),
        }
    }
}

/// The host that the client asked for.
pub(crate) fn host_of<'a>(uri: &'a Uri, header: Option<&'a HeaderValue>) -> Option<&'a [u8]> {
    uri.authority().map(|authority| authority.as_str().as_bytes()).or(header.map(HeaderValue::as_bytes))
}

/// The path from `start` on, as the routes see it.
pub(crate) fn path_from(uri: &Uri, start: usize) -> &str {
    uri.path().get(start..).filter(|path| !path.is_empty()).unwrap_or("/")
}

async fn rewrite_card(
    answer: Answer,
    mapping: Option<Mapping<'_>>,
    upstream: &Upstream,
) -> anyhow::Result<Response<Body>> {
    static WARNINGS: std::sync::LazyLock<Throttle> = std::sync::LazyLock::new(Throttle::default);
    let mapping = mapping.context("our own URL is unknown; set public_url")?;
    let (mut head, relay) = answer.into_parts();
    let bytes = tokio::time::timeout(upstream.link().timeouts.fetch, relay.read_whole(card::MAX_CARD_BYTES))
        .await
        .context("it came too slowly")??;
    let card = card::rewrite(&mut head.headers, &bytes, &mapping)?;
    if !card.dropped.is_empty() && WARNINGS.allows() {
        warn!(upstream = %mapping.inner, dropped = printable(card.dropped.join(" ")), "an agent card names URLs that are not under the upstream's");
    }
    Ok(Response::from_parts(head, body::whole(card.body)))
}
