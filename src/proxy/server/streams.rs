//! What both roles do to a response that is a stream, or a list of tools.

use std::{sync::Arc, time::Duration};

use http::{Response, header};
use tokio_util::sync::CancellationToken;

use crate::{
    gate::status::Reason,
    protocols::{
        Expects, ListRequest, events, is_compressed, is_event_stream, is_grpc, tool_list::Usable,
    },
    proxy::body::{
        Answer, Body, Parting, Quota, Tap, ToolFilter,
        editors::{EndpointFilter, Keepalive},
    },
    wire::refusal::Refusal,
};

/// A server of the old transport sends its first event with its head.
const FIRST_EVENT: Duration = Duration::from_millis(300);

pub(super) fn tend(
    answer: &mut Answer,
    expects: Expects,
    keepalive: Option<Duration>,
    draining: &CancellationToken,
) {
    let fields = answer.headers();
    let parting = match expects {
        Expects::News | Expects::NewsOrOldTransport if is_event_stream(fields) => {
            Some(Parting::End)
        }
        Expects::Updates if is_event_stream(fields) => Some(Parting::BreakOff),
        Expects::Updates if is_grpc(fields.get(header::CONTENT_TYPE)) => Some(Parting::Unavailable),
        _ => None,
    };
    let is_open_text = |_: &_| {
        is_event_stream(fields)
            && !is_compressed(fields)
            && !fields.contains_key(header::CONTENT_LENGTH)
    };
    if let Some(interval) = keepalive.filter(is_open_text) {
        answer.body_mut().edit_with(Keepalive::new(interval));
    }
    parting
        .into_iter()
        .for_each(|parting| answer.body_mut().end_on(draining, parting));
}

/// Its client would post to a URL that we cannot gate, and wait for ever for the answer.
pub(super) async fn refuse_old_transport(answer: &mut Answer) -> Result<(), Refusal> {
    if !is_event_stream(answer.headers()) {
        return Ok(());
    }
    let mut start = Start(String::new());
    let lacks_data = |start: &Start| events::values(&start.0, "data").next().is_none();
    answer
        .body_mut()
        .read_ahead(&mut start, lacks_data, 1024, FIRST_EVENT)
        .await;
    if events::values(&start.0, "event")
        .next()
        .is_none_or(|name| name != "endpoint")
    {
        // A standing stream may stay silent, so its head cannot wait for the first event.
        if lacks_data(&start) && !is_compressed(answer.headers()) {
            answer.headers_mut().remove(header::CONTENT_LENGTH);
            answer.body_mut().edit_with(EndpointFilter::default());
        }
        return Ok(());
    }
    let detail = "The server answered in MCP's deprecated HTTP+SSE transport, which cannot be gated; use its Streamable HTTP endpoint.";
    Err(Refusal::new(Reason::SseTransport, detail))
}

struct Start(String);

impl Tap for Start {
    fn chunk(&mut self, chunk: &[u8]) {
        self.0 += &String::from_utf8_lossy(&chunk[..chunk.len().min(1024)]);
    }

    fn end(&mut self, _: bool) {}

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<()> {
        std::task::Poll::Ready(())
    }
}

pub(crate) fn filter_tools(
    response: &mut Response<Body>,
    asked: ListRequest,
    memory: &Arc<Quota>,
    usable: Usable,
) {
    let may_hold_list =
        matches!(asked, ListRequest::Now { .. }) || is_event_stream(response.headers());
    if !may_hold_list || !response.status().is_success() {
        return;
    }
    let filter = ToolFilter::new(usable, asked, response.headers(), memory);
    if let Body::Right(relay) = response.body_mut() {
        relay.edit_with(filter);
        for name in [
            "content-length",
            "content-encoding",
            "etag",
            "content-digest",
            "repr-digest",
        ] {
            response.headers_mut().remove(name);
        }
    }
}
