//! Letting a client find a server's OAuth metadata (RFC 9728) through us. The document itself is never rewritten,
//! so that a token is still asked for in the real server's name.

use http::{HeaderMap, HeaderValue, Method, Uri, header};

use super::rewrite::{Mapping, OtherPeers, below};
use crate::wire::{RESOURCE_METADATA_PATH as WELL_KNOWN, url::is_under};

const PARAMETER: &str = "resource_metadata";

/// Some MCP clients try each of these places before every session, so a 404 there is no sign of trouble.
pub(crate) fn is_search_for_login(method: &Method, path: &str) -> bool {
    let places = ["/.well-known/oauth-", "/.well-known/openid-configuration"];
    method == Method::GET && places.iter().any(|place| path.contains(place))
}

/// A client puts the well-known path before all of its URL's path, and so before the peer's name.
pub(crate) fn move_under_peer<'a>(
    uri: &mut Uri,
    base_path_of: impl FnOnce(&str) -> Option<&'a str>,
) {
    let Some(rest) = uri
        .path()
        .strip_prefix(WELL_KNOWN)
        .and_then(|rest| rest.strip_prefix('/'))
    else {
        return;
    };
    let (peer, below) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if let Some(moved) =
        base_path_of(peer).and_then(|base| format!("/{peer}{WELL_KNOWN}{base}{below}").parse().ok())
    {
        *uri = moved;
    }
}

/// Whether `path` names the metadata of something under `base`, which is kept at the root and not under `base`.
pub(crate) fn is_at_the_root(path: &str, base: &str) -> bool {
    path.strip_prefix(WELL_KNOWN)
        .is_some_and(|rest| is_under(rest, base))
}

/// Maps `resource_metadata` in each challenge, and removes a challenge that could lead to another peer.
pub(crate) fn map_challenges(
    headers: &mut HeaderMap,
    mapping: &Mapping<'_>,
    other_peers: Option<&OtherPeers<'_>>,
) {
    let header::Entry::Occupied(challenges) = headers.entry(header::WWW_AUTHENTICATE) else {
        return;
    };
    let challenges: Vec<_> = challenges.remove_entry_mult().1.collect();
    for challenge in challenges {
        let text = String::from_utf8_lossy(challenge.as_bytes());
        let parts: Option<Vec<_>> = parameters(&text)
            .iter()
            .map(|part| map_parameter(part, mapping, other_peers))
            .collect();
        let mapped = parts.and_then(|parts| HeaderValue::try_from(parts.concat()).ok());
        if let Some(mapped) = mapped {
            headers.append(header::WWW_AUTHENTICATE, mapped);
        }
    }
}

/// Splits after each parameter: at a comma outside quotes, or at a space, since some servers leave out the commas.
fn parameters(challenges: &str) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut has_value = false;
    let mut has_equals = false;
    for (index, byte) in challenges.bytes().enumerate() {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        has_value |= has_equals && byte != b' ';
        has_equals |= byte == b'=';
        if !is_quoted && (byte == b',' || (byte == b' ' && has_value)) {
            parts.push(&challenges[start..=index]);
            (start, has_value, has_equals) = (index + 1, false, false);
        }
    }
    parts.push(&challenges[start..]);
    parts
}

fn map_parameter(
    part: &str,
    mapping: &Mapping<'_>,
    other_peers: Option<&OtherPeers<'_>>,
) -> Option<String> {
    let is_ours =
        |(name, _): &(&str, &str)| name.trim_end().to_ascii_lowercase().ends_with(PARAMETER);
    let Some((name, value)) = part.split_once('=').filter(is_ours) else {
        return Some(part.to_owned());
    };
    let value = value.trim_start();
    let (url, after) = match value.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => value.split_at(value.find([',', ' ']).unwrap_or(value.len())),
    };
    let at_the_root = [mapping.inner]
        .into_iter()
        .chain(mapping.aliases)
        .find_map(|base| {
            let rest = below(&base.origin().join(WELL_KNOWN).join(base.base_path()), url)?;
            Some(format!(
                "{}{WELL_KNOWN}{}{rest}",
                mapping.outer.with_path(),
                mapping.inner.base_path()
            ))
        });
    // An authorisation server on the same machine may hold the document, so only a well-known path is taken for ours.
    let own = || mapping.map(url, "/").filter(|_| url.contains(WELL_KNOWN));
    let mapped = at_the_root
        .or_else(own)
        .or_else(|| mapping.map_location(url, "/", other_peers))?;
    Some(format!("{}=\"{mapped}\"{after}", name.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_metadata_for_the_peers_own_base_path_leaves_that_path() {
        let leaves = |below: &str| is_at_the_root(&format!("{WELL_KNOWN}{below}"), "/api");
        assert_eq!(
            ["/api", "/api/mcp", "/api-admin", "/other", ""].map(leaves),
            [true, true, false, false, false]
        );
    }
}
