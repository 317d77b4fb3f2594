//! Where under its path a route speaks its protocol. Paths are compared as written, since any other spelling could
//! reach another handler.

use http::Method;

use super::A2A_SERVICES;
use crate::{
    config::{Route, file::Protocol},
    gate::status::Reason,
    wire::{refusal::Refusal, text::printable},
};

/// Whether a route takes any request at `path`. One without `endpoints` takes dispatches anywhere.
pub(crate) fn speaks_at(route: &Route, path: &str) -> bool {
    let Some(endpoints) = &route.endpoints else {
        return true;
    };
    endpoints
        .iter()
        .any(|endpoint| is_at(route, endpoint, path))
        || route.shows_card_at(path)
}

/// For a request that is not a dispatch. Elsewhere than at an endpoint, the server may not look at what made it seem
/// harmless.
pub(super) fn check_pass(route: &Route, method: &Method, path: &str) -> Result<(), Refusal> {
    if !route.gated || route.for_discovery {
        return Ok(());
    }
    let passes_at = |endpoint: &String| match path.strip_prefix(endpoint.as_str()) {
        Some("" | "/") => true,
        Some(below) if is_at(route, endpoint, path) => {
            // On a route for the whole server, any first segment would pass for a tenant.
            let may_have_tenant = route.endpoints.is_some() || !endpoint.is_empty();
            let segments = segments(below);
            (may_have_tenant || !has_tenant(&segments))
                && (method == Method::GET || !is_card(&segments))
        }
        _ => false,
    };
    let endpoints = route
        .endpoints
        .as_deref()
        .unwrap_or(std::slice::from_ref(&route.path));
    if endpoints.iter().any(passes_at) || (method == Method::GET && route.shows_card_at(path)) {
        return Ok(());
    }
    Err(refuse(route, path))
}

pub(crate) fn refuse(route: &Route, path: &str) -> Refusal {
    let is_a2a = route.protocol == Protocol::A2a;
    // The longest of A2A's own paths has five segments.
    let ends = path
        .rmatch_indices('/')
        .take(5)
        .map(|(end, _)| end)
        .filter(|end| is_a2a && *end >= route.path.len());
    let is_base = |end: &usize| {
        let below = segments(&path[*end..]);
        is_http_json(&below) && !has_tenant(&below)
    };
    let base = ends
        .filter(is_base)
        .min()
        .map_or(path, |end| &path[..end])
        .trim_end_matches('/');
    let detail = format!(
        "The route takes no such request at {}; if the server speaks {} there, add \"{}\" to the route's `endpoints`.",
        printable(path),
        if is_a2a { "A2A" } else { "MCP" },
        printable(if base.is_empty() { "/" } else { base })
    );
    Refusal::new(Reason::UnknownRoute, detail)
}

fn is_at(route: &Route, endpoint: &str, path: &str) -> bool {
    match path.strip_prefix(endpoint) {
        Some("" | "/") => true,
        Some(below) if route.protocol == Protocol::A2a && below.starts_with('/') => {
            match &segments(below)[..] {
                [_] if endpoint.ends_with(".A2AService") => true,
                [service, _] if route.endpoints.is_none() && A2A_SERVICES.contains(service) => true,
                segments => is_http_json(segments),
            }
        }
        _ => false,
    }
}

fn segments(below: &str) -> Vec<&str> {
    below.split('/').skip(1).collect()
}

/// The paths of A2A's HTTP+JSON binding: under `/v1` in 0.3, and under an optional tenant in 1.0.
fn is_http_json(segments: &[&str]) -> bool {
    is_card(segments)
        || is_operation(segments)
        || matches!(segments, [_, rest @ ..] if is_operation(rest))
}

fn has_tenant(segments: &[&str]) -> bool {
    !is_operation(segments)
        && matches!(segments, [first, rest @ ..] if *first != "v1" && is_operation(rest))
}

fn is_operation(segments: &[&str]) -> bool {
    matches!(
        segments,
        ["message:send" | "message:stream" | "tasks" | "extendedAgentCard"]
            | ["tasks", _]
            | ["tasks", _, "pushNotificationConfigs"]
            | ["tasks", _, "pushNotificationConfigs", _]
    )
}

fn is_card(segments: &[&str]) -> bool {
    matches!(
        segments,
        ["extendedAgentCard"]
            | [_, "extendedAgentCard"]
            | ["v1", "card"]
            | ["agent", "authenticatedExtendedCard"]
            | [".well-known", "agent-card.json" | "agent.json"]
    )
}
