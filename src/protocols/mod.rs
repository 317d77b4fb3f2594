//! HTTP, A2A, MCP and gRPC: what a request is, and how its caller is refused.

mod a2a;
pub(crate) mod answer;
pub(crate) mod card;
pub(crate) mod compression;
pub(crate) mod cookies;
pub(crate) mod endpoints;
pub(crate) mod events;
mod grpc;
pub(crate) mod grpc_card;
mod json;
pub(crate) mod json_hash;
pub(crate) mod keys;
pub(crate) mod links;
mod mcp;
pub(crate) mod oauth;
pub(crate) mod path;
pub(crate) mod render;
pub(crate) mod rewrite;
mod rpc;
pub(crate) mod target;
mod task_request;
pub(crate) mod tool_list;

pub(crate) use grpc::{A2A_SERVICES, is_grpc};
use http::{HeaderMap, header, request::Parts};
pub(crate) use mcp::{ListRequest, STATELESS, ToolCall, VERSION as MCP_VERSION};
use render::Dialect;
pub(crate) use task_request::{Binding, Intent, TaskRequest};

use crate::{
    config::{Route, file::Protocol},
    gate::status::Reason,
    wire::{names::Capability, refusal::Refusal},
};

/// What a request turned out to be.
#[derive(Debug, Default)]
pub(crate) struct Classification {
    pub(crate) kind: Kind,
    pub(crate) dialect: Dialect,
    /// It is an MCP request or notification.
    pub(crate) is_mcp: bool,
    pub(crate) expects: Expects,
    /// Set if the response may hold a list of tools that is to be edited.
    pub(crate) tool_list: Option<ListRequest>,
    /// Read only on a published peer's route.
    pub(crate) tool_call: Option<ToolCall>,
    /// Where in the body an MCP request's `_meta` is.
    pub(crate) meta: Option<std::ops::Range<usize>>,
    /// Read only on an `a2a` or `mcp` route that follows.
    pub(crate) topic: Option<Box<TaskRequest>>,
}

/// What its response is, where that is more than something to pass on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Expects {
    #[default]
    Anything,
    Card,
    /// An MCP stream that only waits for notifications. A drain ends it, and its client opens another.
    Notifications,
    /// The same, unless it turns out to be MCP's deprecated HTTP+SSE transport.
    NotificationsOrOldTransport,
    /// A task's updates. Their end means that the task is over, so a drain breaks them off instead.
    TaskUpdates,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Kind {
    /// Discovery, a handshake, or reading or cancelling work already handed over.
    Pass,
    /// A dispatch, with the capability that the route or the body gives it.
    Dispatch(Capability),
    /// A dispatch that names no capability.
    #[default]
    Unnamed,
    /// A dispatch that the route's `tools` or `capabilities` leave out.
    Unlisted(Capability),
}

/// A request, with its path as the route sees it.
pub(crate) struct RoutedRequest<'a> {
    pub(crate) route: &'a Route,
    pub(crate) head: &'a Parts,
    pub(crate) path: &'a str,
    /// From `Federation-Capability`.
    pub(crate) claimed: Option<&'a str>,
}

impl RoutedRequest<'_> {
    /// Whether [`RoutedRequest::classify`] needs the whole body.
    pub(crate) fn needs_body(&self) -> bool {
        self.route.gated
            && match self.route.protocol {
                Protocol::Http => false,
                Protocol::A2a => a2a::grpc_method(self).is_none(),
                Protocol::Mcp => true,
            }
    }

    /// Refuses a body that the server would decode to other bytes than those we read.
    pub(crate) fn check_encoding(&self) -> Result<(), Refusal> {
        let unsupported = |reason, detail| Err(Refusal::new(reason, detail));
        if is_compressed(&self.head.headers) {
            return unsupported(
                Reason::CompressedBody,
                "A compressed body cannot be classified; send it without Content-Encoding.",
            );
        }
        for value in self
            .head
            .headers
            .get_all(header::CONTENT_TYPE)
            .iter()
            .filter(|value| value.as_bytes().contains(&b';'))
        {
            let value = String::from_utf8_lossy(value.as_bytes())
                .to_ascii_lowercase()
                .replace([' ', '\t', '"'], "");
            let mut charsets = value
                .split(';')
                .filter(|parameter| parameter.starts_with("charset"));
            if charsets.any(|charset| !matches!(charset, "charset=utf-8" | "charset=utf8")) {
                return unsupported(
                    Reason::OtherCharset,
                    "Content-Type names a charset other than UTF-8; send UTF-8.",
                );
            }
        }
        Ok(())
    }

    pub(crate) fn classify(&self, body: &[u8]) -> Result<Classification, Refusal> {
        let plain = |kind| Classification {
            kind,
            ..Classification::default()
        };
        match self.route.protocol {
            _ if self.route.for_discovery && !body.is_empty() => Err(Refusal::new(
                Reason::UnexpectedBody,
                "This path is only for reading; send the GET without a body.",
            )),
            Protocol::A2a if !self.route.gated && a2a::is_card_path(self) => Ok(Classification {
                expects: Expects::Card,
                ..plain(Kind::Pass)
            }),
            _ if !self.route.gated => Ok(plain(Kind::Pass)),
            Protocol::Http => Ok(plain(match &self.route.capability {
                Some(capability) if self.route.choices.is_empty() => {
                    Kind::Dispatch(capability.clone())
                }
                _ => self.dispatch(self.claimed()?),
            })),
            Protocol::A2a => a2a::classify(self, body),
            Protocol::Mcp if self.route.for_discovery => Ok(plain(Kind::Pass)),
            Protocol::Mcp => mcp::classify(self, body),
        }
    }

    /// Refuses a request that is not a dispatch, unless it is at a path where its protocol is spoken.
    pub(crate) fn check_pass(&self) -> Result<(), Refusal> {
        endpoints::check_pass(self.route, &self.head.method, self.path)
    }

    /// The form for a refusal that [`RoutedRequest::classify`] gave.
    pub(crate) fn dialect_of(&self, refusal: &Refusal, body: &[u8]) -> Dialect {
        let is_rpc = self.route.protocol == Protocol::Mcp || !a2a::is_rest_path(self);
        match refusal.reason {
            Reason::InvalidJson | Reason::TrailingData | Reason::NotUtf8 if is_rpc => {
                Dialect::ParseError
            }
            _ => mcp::mismatch_dialect(&self.head.headers, refusal, body).unwrap_or_default(),
        }
    }

    fn claimed(&self) -> Result<Option<Capability>, Refusal> {
        self.claimed
            .map(|name| name.parse().map_err(bad_capability))
            .transpose()
    }

    fn dispatch(&self, named: Option<Capability>) -> Kind {
        let Route {
            capability,
            choices,
            ..
        } = self.route;
        match named.or_else(|| capability.clone()) {
            Some(name) if choices.is_empty() || self.route.offers(&name) => Kind::Dispatch(name),
            Some(name) => Kind::Unlisted(name),
            None => Kind::Unnamed,
        }
    }
}

fn capability(name: &str) -> Result<Capability, Refusal> {
    Capability::of_name(name).map_err(bad_capability)
}

fn bad_capability(error: String) -> Refusal {
    Refusal::new(Reason::BadCapability, format!("{error}."))
}

pub(crate) fn is_compressed(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::CONTENT_ENCODING)
        .iter()
        .any(|value| !value.as_bytes().eq_ignore_ascii_case(b"identity"))
}

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let start = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().get(..17));
    start.is_some_and(|start| start.eq_ignore_ascii_case(b"text/event-stream"))
}
