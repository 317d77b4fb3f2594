//! Headers that must not cross a hop.

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, header, request::Parts};

use crate::wire::{
    headers::{PREFIX, Received},
    refusal::Refusal,
};

/// Room for the headers that we add, so that the map is allocated once.
const ADDED: usize = 6;

/// Refuses what a proxy that gates single requests cannot carry, and cleans the rest.
pub(crate) fn clean_request(head: &mut Parts) -> Result<Received, Refusal> {
    if head.method == Method::CONNECT {
        let detail = "A tunnel would pass no gate; use this address as the base URL, not as a forward proxy.";
        return Err(Refusal::bad_request("connect_unsupported", detail).with_code(StatusCode::METHOD_NOT_ALLOWED));
    }
    let any_but =
        |name, allowed: &str| tokens(&head.headers, name).any(|token| !token.eq_ignore_ascii_case(allowed.as_bytes()));
    // An offer of h2c may be ignored, and some clients make it on every request.
    if any_but(header::UPGRADE, "h2c") {
        return Err(Refusal::bad_request(
            "upgrade_unsupported",
            "An upgraded connection would pass no gate; use plain HTTP requests or SSE.",
        ));
    }
    if any_but(header::TRANSFER_ENCODING, "chunked") {
        return Err(Refusal::bad_request(
            "compressed_body",
            "Only the chunked transfer coding is supported; remove the others.",
        ));
    }
    let wants_trailers = tokens(&head.headers, header::TE).any(|token| token.eq_ignore_ascii_case(b"trailers"));
    let received = filter(&mut head.headers, |name| name == header::HOST || name == header::EXPECT);
    if wants_trailers {
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if head.version == Version::HTTP_2 {
        join_cookies(&mut head.headers);
    }
    Ok(received)
}

/// Removes hop-by-hop headers, then every `Federation-*` header, which it returns.
pub(crate) fn clean(headers: &mut HeaderMap) -> Received {
    filter(headers, |_| false)
}

fn filter(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) -> Received {
    let common = |token: &&[u8]| token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close");
    let mut nominated: foldhash::HashSet<_> =
        tokens(headers, header::CONNECTION).filter(|token| !common(token)).flat_map(HeaderName::from_bytes).collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        nominated.insert(header::CONTENT_LENGTH);
    }
    let mut received = Received::default();
    let mut kept = HeaderMap::with_capacity(headers.keys_len() + ADDED);
    for (name, value) in &*headers {
        if is_hop_by_hop(name) || also(name) || nominated.contains(name) {
            continue;
        }
        // CGI-style servers read an underscore as a hyphen.
        match name.as_str().strip_prefix(PREFIX.trim_end_matches('-')) {
            Some(rest) if rest.starts_with(['-', '_']) => received.note(name, value.clone()),
            _ => drop(kept.append(name, value.clone())),
        }
    }
    *headers = kept;
    received
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|token| !token.is_empty())
}

/// HTTP/2 may split the cookie header, and HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}
