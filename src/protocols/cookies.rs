//! Keeping a peer's cookies to that peer, since every peer shares the egress's origin.

use http::{HeaderMap, HeaderValue, header};

use super::rewrite::Mapping;

/// `requested` is the path that the peer got.
pub(crate) fn confine(headers: &mut HeaderMap, mapping: Option<&Mapping<'_>>, requested: &str) {
    let header::Entry::Occupied(cookies) = headers.entry(header::SET_COOKIE) else { return };
    let cookies: Vec<_> = cookies.remove_entry_mult().1.collect();
    for cookie in cookies.iter().filter_map(|cookie| confined(cookie, mapping?, requested)) {
        headers.append(header::SET_COOKIE, cookie);
    }
}

/// Every other attribute stays as it was written, which a parser that rebuilt the cookie would not promise.
fn confined(cookie: &HeaderValue, mapping: &Mapping<'_>, requested: &str) -> Option<HeaderValue> {
    let mut parts = cookie.as_bytes().split(|byte| *byte == b';');
    let (mut kept, mut path) = (vec![parts.next()?], None);
    for attribute in parts {
        let mut halves = attribute.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        match halves.next()?.to_ascii_lowercase().as_slice() {
            b"path" => {
                path = halves.next().and_then(|path| str::from_utf8(path).ok()).filter(|path| path.starts_with('/'))
            }
            b"domain" | b"" => {}
            _ => kept.push(attribute),
        }
    }
    let path = path.or_else(|| Some(requested.rsplit_once('/')?.0)).unwrap_or_default();
    let below = mapping.below_inner(path).filter(|below| *below != "/" && !below.contains([';', ',', '"']));
    let path = format!(" Path={}{}", mapping.outer.base_path(), below.unwrap_or_default());
    kept.push(path.as_bytes());
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}
