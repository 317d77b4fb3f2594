//! Where under its path a route speaks its protocol.

use crate::config::{Route, file::Protocol};

/// Paths are compared as written, since any other spelling could reach another handler.
pub(crate) fn speaks_at(route: &Route, path: &str) -> bool {
    let Some(endpoints) = &route.endpoints else { return true };
    let is_a2a = route.protocol == Protocol::A2a;
    let at = |endpoint: &String| match path.strip_prefix(endpoint.as_str()) {
        Some("" | "/") => true,
        Some(below) if is_a2a && below.starts_with('/') => {
            let segments: Vec<_> = below.split('/').skip(1).collect();
            (endpoint.ends_with(".A2AService") && segments.len() == 1) || is_http_json(&segments)
        }
        _ => false,
    };
    endpoints.iter().any(at) || route.shows_card_at(path)
}

/// The paths of A2A's HTTP+JSON binding: under `/v1` in 0.3, and under an optional tenant in 1.0.
fn is_http_json(segments: &[&str]) -> bool {
    let operation = |segments: &[&str]| {
        matches!(
            segments,
            ["message:send" | "message:stream" | "tasks" | "extendedAgentCard"]
                | ["tasks", _]
                | ["tasks", _, "pushNotificationConfigs"]
                | ["tasks", _, "pushNotificationConfigs", _]
        )
    };
    match segments {
        ["v1", "card"] | ["agent", "authenticatedExtendedCard"] | [".well-known", "agent-card.json" | "agent.json"] => {
            true
        }
        [_, rest @ ..] if operation(rest) => true,
        _ => operation(segments),
    }
}
