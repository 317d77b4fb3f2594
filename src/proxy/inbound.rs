//! A client's request, and what both roles do with it before and after they judge it.

use std::sync::Arc;

use anyhow::Context;
use http::{HeaderName, HeaderValue, Request, Response, Uri, Version, header, request::Parts, uri::Authority};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    Connection, Incoming,
    body::{self, Body},
    forward::Answer,
    hygiene,
    quota::Quota,
    upload::{Outbound, Upload},
    upstream::Upstream,
};
use crate::{
    config::{Route, file::Protocol},
    protocols::{
        Class, Subject, card, is_grpc,
        render::{Dialect, Notice},
        rewrite::Mapping,
    },
    telemetry::clock::Throttle,
    wire::{headers::Received, refusal::Refusal, text::printable, url::Url},
};

pub(crate) struct Inbound {
    pub(crate) head: Parts,
    pub(crate) upload: Upload,
    pub(crate) connection: Arc<Connection>,
    /// Empty until the headers are cleaned.
    pub(crate) received: Received,
    pub(crate) class: Class,
    /// The headers, once the first attempt has taken their map. A list is cheaper than a second map.
    sent_headers: Option<Vec<(HeaderName, HeaderValue)>>,
}

impl Inbound {
    pub(crate) fn new((request, connection): Incoming) -> Self {
        let (head, body) = request.into_parts();
        Self {
            upload: Upload::new(&head, body, connection.client_timeout),
            class: Class::default(),
            sent_headers: None,
            received: Received::default(),
            head,
            connection,
        }
    }

    pub(crate) fn clean_headers(&mut self) -> Result<(), Refusal> {
        self.received = hygiene::clean_request(&mut self.head)?;
        Ok(())
    }

    /// The path from `start` on, as the routes see it.
    pub(crate) fn path(&self, start: usize) -> &str {
        path_from(&self.head, start)
    }

    /// Reads as much of the request as it takes to tell what it is.
    pub(crate) async fn classify(
        &mut self,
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
        let subject = Subject { route, head: &self.head, path: path_from(&self.head, start), claimed };
        self.class = if subject.needs_body() {
            subject.check_encoding()?;
            subject.classify(&self.upload.read_whole(max_body, memory).await?)?
        } else {
            subject.classify(&[])?
        };
        if self.class.card {
            card::prepare_request(&mut self.head.headers);
        }
        Ok(())
    }

    /// One of the client's headers, before or after the request has been sent on.
    pub(crate) fn header(&self, name: &str) -> Option<&HeaderValue> {
        match &self.sent_headers {
            Some(sent) => sent.iter().find(|(sent, _)| sent == name).map(|(_, value)| value),
            None => self.head.headers.get(name),
        }
    }

    /// A request for one attempt.
    pub(crate) fn request(&mut self, target: Uri, body: Outbound) -> Request<Outbound> {
        let mut request = Request::new(body);
        *request.method_mut() = self.head.method.clone();
        *request.uri_mut() = target;
        *request.headers_mut() = match &self.sent_headers {
            Some(sent) => sent.iter().cloned().collect(),
            None => {
                self.sent_headers =
                    Some(self.head.headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect());
                std::mem::take(&mut self.head.headers)
            }
        };
        request
    }

    /// Our own address as the client used it, when no `public_url` says better.
    pub(crate) fn own_url(&self, trust_host: bool) -> Option<Url> {
        let from_header = || Authority::try_from(self.header("host")?.as_bytes()).ok();
        let named = self.head.uri.authority().cloned().or_else(from_header).filter(|_| trust_host);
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
            Dialect::Problem if is_grpc(self.header("content-type")) => notice.render(&Dialect::Grpc),
            dialect => notice.render(dialect),
        }
    }
}

fn path_from(head: &Parts, start: usize) -> &str {
    head.uri.path().get(start..).filter(|path| !path.is_empty()).unwrap_or("/")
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
