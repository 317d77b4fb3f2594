//! The response headers that hold URLs, and where in each the URLs are.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Our URL for a server's, or None if it must be withheld.
type Map<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

pub(crate) fn holds_urls(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "location"
            | "operation-location"
            | "azure-asyncoperation"
            | "content-location"
            | "link"
            | "refresh"
    )
}

/// Returns false if a URL was withheld.
pub(crate) fn map_all(headers: &mut HeaderMap, map: impl Fn(&str) -> Option<String>) -> bool {
    let mut all_kept = true;
    let mut map = |url: &str| {
        let mapped = map(url);
        all_kept &= mapped.is_some();
        mapped
    };
    let names: Vec<_> = headers
        .keys()
        .filter(|name| holds_urls(name))
        .cloned()
        .collect();
    for name in names {
        let values: Vec<_> = headers.get_all(&name).iter().cloned().collect();
        headers.remove(&name);
        for value in values {
            let written = String::from_utf8_lossy(value.as_bytes());
            let mapped = match name.as_str() {
                "link" => map_links(&written, &mut map),
                "refresh" => map_refresh(&written, &mut map),
                _ => map(&written),
            };
            if let Some(mapped) = mapped.and_then(|mapped| HeaderValue::try_from(mapped).ok()) {
                headers.append(&name, mapped);
            }
        }
    }
    all_kept
}

/// `<URL>; rel="next", <URL>`. What is not a link is dropped, with all that follows it.
fn map_links(mut rest: &str, map: Map<'_>) -> Option<String> {
    let mut links = Vec::new();
    while let Some((url, after)) = rest
        .trim_start_matches([',', ' ', '\t'])
        .strip_prefix('<')
        .and_then(|link| link.split_once('>'))
    {
        let parameters;
        (parameters, rest) = after.split_at(end_of_parameters(after));
        // Some clients start a new link at any `<`, even one in quotes.
        let parameters = parameters.replace('<', "%3C");
        links.extend(map(url.trim()).map(|url| format!("<{url}>{parameters}")));
    }
    (!links.is_empty()).then(|| links.join(", "))
}

/// The first comma outside quotes.
fn end_of_parameters(text: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let end = text.bytes().position(|byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        byte == b',' && !is_quoted
    });
    end.unwrap_or(text.len())
}

/// `5; url=URL`, or only the seconds.
fn map_refresh(written: &str, map: Map<'_>) -> Option<String> {
    const SEPARATORS: [char; 4] = [';', ',', ' ', '\t'];
    let Some((seconds, rest)) = written.split_once(SEPARATORS) else {
        return Some(written.to_owned());
    };
    let rest = rest.trim_start_matches(SEPARATORS);
    let named = rest
        .split_once('=')
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case("url"));
    let url = named
        .map_or(rest, |(_, url)| url)
        .trim()
        .trim_matches(['"', '\'']);
    Some(format!("{seconds}; url={}", map(url)?))
}
