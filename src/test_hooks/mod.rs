//! For benchmarks and fuzz targets. Nothing here is a stable interface.
//!
//! Each submodule has a `check` that takes any bytes and panics if a parser breaks one of its rules.
//! The fuzz targets and the property tests call the same functions.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a panic is how a check fails"
)]

pub mod agent;
pub mod bundle;
pub mod classify;
pub mod config;
pub mod directory;
pub mod headers;
pub mod path;
pub mod published;
pub mod tasks;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;

use crate::{
    config::{Route, file::Protocol},
    protocols::{Kind, RoutedRequest},
};

/// Negotiates between two of the demo's organisations, and returns a function that takes a new
/// dispatch through the egress's own look-up and verdict, and tells whether it is delegated.
#[cfg(feature = "test-hooks")]
pub async fn cache_hit() -> anyhow::Result<impl FnMut() -> bool> {
    use anyhow::Context;

    let demo = crate::cli::demo::setup::Demo::set_up().await?;
    let egress = demo
        .org_a
        .admin
        .egress
        .as_ref()
        .context("the demo has no egress")?;
    let mut judge = egress.rehearse("org-b", "summarize.document").await?;
    Ok(move || {
        let _running = &demo;
        judge()
    })
}

/// Classifies a POST to an `mcp` or an `a2a` route. Returns the capability of a dispatch, or the
/// reason for a refusal.
pub fn classify(mcp: bool, path: &str, body: &[u8]) -> Result<Option<String>, &'static str> {
    let route = Route {
        protocol: if mcp { Protocol::Mcp } else { Protocol::A2a },
        gated: true,
        ..Route::default()
    };
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.method = http::Method::POST;
    match (RoutedRequest {
        route: &route,
        head: &head,
        path,
        claimed: None,
    })
    .classify(body)
    {
        Ok(class) => Ok(match class.kind {
            Kind::Dispatch(name) | Kind::Unlisted(name) => Some(name.to_string()),
            Kind::Unnamed => Some(String::new()),
            Kind::Pass => None,
        }),
        Err(refusal) => Err(refusal.reason.word()),
    }
}

/// The document as a tree, which is how most other programs would read it.
fn tree(bytes: &[u8]) -> Option<serde_json::Value> {
    serde_json::from_str(crate::wire::text::decode(bytes).ok()?).ok()
}
