//! Mapping a server's URLs to ours, so that clients stay behind the gates.

use http::{HeaderMap, HeaderValue, header};

use crate::wire::url::Url;

pub(crate) struct Mapping<'a> {
    /// The server behind us.
    pub(crate) inner: &'a Url,
    /// Where clients reach `inner` through us.
    pub(crate) outer: Url,
}

impl Mapping<'_> {
    /// Our URL for an absolute one, if it is under the server's or already under ours.
    pub(super) fn map(&self, url: &str) -> Option<String> {
        match below(self.inner, url) {
            Some(rest) => Some(format!("{}{rest}", self.outer)),
            None => below(&self.outer, url).map(|_| url.to_owned()),
        }
    }

    pub(crate) fn map_location(&self, headers: &mut HeaderMap) {
        let Some(location) = headers.get(header::LOCATION).and_then(|value| value.to_str().ok()) else { return };
        let mapped = if location.starts_with("//") {
            self.map(&format!("{}:{location}", if self.inner.secure { "https" } else { "http" }))
        } else if location.starts_with('/') {
            under(self.inner, location)
                .map(|rest| format!("{}{rest}", self.outer.base_path()))
                .map(|path| if path.starts_with('/') { path } else { format!("/{path}") })
        } else {
            self.map(location)
        };
        if let Some(value) = mapped.and_then(|mapped| HeaderValue::try_from(mapped).ok()) {
            headers.insert(header::LOCATION, value);
        }
    }
}

/// What follows `base` in the absolute `url`.
fn below<'a>(base: &Url, url: &'a str) -> Option<&'a str> {
    let host_start = url.find("://")? + 3;
    let (origin, target) =
        url.split_at(url[host_start..].find(['/', '?', '#']).map_or(url.len(), |end| host_start + end));
    origin.parse().ok().filter(|origin| base.same_origin(origin)).and_then(|_| under(base, target))
}

fn under<'a>(base: &Url, target: &'a str) -> Option<&'a str> {
    let rest = target.strip_prefix(base.base_path())?;
    // A client would resolve dot segments, and could so reach another peer's routes.
    let path = rest.split(['?', '#']).next().unwrap_or_default();
    ((path.is_empty() || path.starts_with('/')) && super::path::lenient(path).is_ok()).then_some(rest)
}
