//! Rewriting the URLs and cookies in an answer, so that its client stays behind the gates.

use std::sync::LazyLock;

use anyhow::Context;
use http::{HeaderMap, Response, Uri, header};
use tracing::warn;

use crate::{
    protocols::{
        card, cookies,
        rewrite::{LOCATIONS, Mapping, Neighbours},
    },
    proxy::{
        body::{self, Answer, Body},
        credentials::Upstream,
    },
    telemetry::clock::Throttle,
    wire::{refusal::Refusal, text::printable, url::Url},
};

static WARNINGS: LazyLock<Throttle> = LazyLock::new(Throttle::default);

pub(crate) struct Outward<'a> {
    pub(crate) upstream: &'a Upstream,
    /// The path and query that the upstream got.
    pub(crate) requested: Uri,
    /// Where clients reach the upstream through us.
    pub(crate) outer: Option<Url>,
    /// Only an egress has any.
    pub(crate) neighbours: Option<Neighbours<'a>>,
}

impl Outward<'_> {
    pub(super) fn concerns(headers: &HeaderMap) -> bool {
        headers.keys().any(|name| name == header::SET_COOKIE || LOCATIONS.contains(name))
    }

    pub(super) async fn rewrite(self, mut answer: Answer, is_card: bool) -> Result<Response<Body>, Refusal> {
        let Self { upstream, requested, outer, neighbours } = self;
        let (mapping, fields) = (outer.map(|outer| Mapping { inner: upstream.url(), outer }), answer.headers_mut());
        if neighbours.is_some() {
            cookies::confine(fields, mapping.as_ref(), requested.path());
        }
        let target = requested.path_and_query().map_or("/", |target| target.as_str());
        let all_kept = match &mapping {
            Some(mapping) => mapping.map_locations(fields, target, neighbours.as_ref()),
            None => LOCATIONS.map(|name| fields.remove(name)) == [None, None],
        };
        if !all_kept && WARNINGS.allows() {
            warn!(upstream = %upstream.url(), "a Location was withheld, since it is not a URL or could lead to another peer");
        }
        if !is_card {
            return Ok(answer.map(Body::Right));
        }
        let peer_status = Some(answer.status());
        rewrite_card(answer, mapping, upstream).await.map_err(|error| {
            let detail = format!(
                "The agent card was withheld, since its URLs cannot be kept behind the gates: {}.",
                printable(error)
            );
            Refusal { peer_status, ..Refusal::unknown("bad_card", detail) }
        })
    }
}

async fn rewrite_card(
    answer: Answer,
    mapping: Option<Mapping<'_>>,
    upstream: &Upstream,
) -> anyhow::Result<Response<Body>> {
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
