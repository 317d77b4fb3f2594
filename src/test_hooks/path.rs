//! Paths and routes. The input is a path.

use std::sync::{Arc, LazyLock};

use http::Method;

use crate::{config::Route, proxy::server::Routes};

const PREFIXES: [&str; 6] = ["", "/a", "/a/b", "/a/b/task", "/Open", "/a.b"];

/// With a route at the root, and without.
static TABLES: LazyLock<[(&[&str], Routes); 2]> = LazyLock::new(|| {
    [&PREFIXES[..], &PREFIXES[1..]].map(|prefixes| {
        let route = |path: &&str| {
            Arc::new(Route {
                path: (*path).to_owned(),
                ..Route::default()
            })
        };
        (
            prefixes,
            Routes::new(&prefixes.iter().map(route).collect::<Vec<_>>()),
        )
    })
});

/// An accepted path leads to the same route however a server reads it, and a plain one is accepted.
pub fn check(input: &[u8]) {
    let Ok(path) = std::str::from_utf8(input) else {
        return;
    };
    for (prefixes, routes) in &*TABLES {
        let Ok(route) = routes.find(&Method::GET, path) else {
            let plain = path.starts_with('/')
                && path.bytes().all(|byte| matches!(byte, b'/' | b'c'..=b'n'));
            assert!(
                !(plain && prefixes.contains(&"")),
                "{path:?} is plain, and was refused"
            );
            continue;
        };
        for decodings in 0..=3 {
            let decoded = (0..decodings).fold(input.to_vec(), |bytes, _| decode(&bytes));
            let decoded = String::from_utf8_lossy(&decoded);
            for habits in 0..32 {
                let habits = std::array::from_fn(|bit| habits >> bit & 1 == 1);
                let reached = reach(&decoded, habits, prefixes);
                assert_eq!(
                    reached,
                    Some(&*route.path),
                    "{path:?}, decoded {decodings} times, with {habits:?}"
                );
            }
        }
    }
}

fn decode(mut rest: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::new();
    while let Some(&first) = rest.first() {
        let escaped = rest
            .get(1..3)
            .filter(|_| first == b'%')
            .and_then(|digits| hex::decode(digits).ok());
        decoded.push(escaped.as_ref().map_or(first, |byte| byte[0]));
        rest = &rest[if escaped.is_some() { 3 } else { 1 }..];
    }
    decoded
}

/// The route that a server with these habits would choose.
fn reach<'a>(path: &str, habits: [bool; 5], prefixes: &[&'a str]) -> Option<&'a str> {
    let [
        cuts_short,
        drops_parameters,
        is_windows,
        merges_slashes,
        ignores_case,
    ] = habits;
    let path = path
        .split(|letter| cuts_short && matches!(letter, '?' | '#' | '\0'))
        .next()?;
    let mut segments = Vec::new();
    for segment in path
        .split(|letter| letter == '/' || (is_windows && letter == '\\'))
        .skip(1)
    {
        match segment
            .split(|letter| drops_parameters && letter == ';')
            .next()?
        {
            "." => {}
            ".." => drop(segments.pop()),
            name if is_windows => segments.push(name.trim_end_matches(['.', ' '])),
            name => segments.push(name),
        }
        segments.pop_if(|name| merges_slashes && name.is_empty());
    }
    let same = |one: &str, other: &str| {
        one == other || (ignores_case && super::classify::same_letters(one, other))
    };
    let covers = |prefix: &&str| {
        let mut segments = segments.iter();
        prefix
            .split('/')
            .skip(1)
            .all(|name| segments.next().is_some_and(|segment| same(segment, name)))
    };
    prefixes
        .iter()
        .copied()
        .filter(covers)
        .max_by_key(|prefix| prefix.len())
}
