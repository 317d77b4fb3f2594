//! The egress's own endpoints, under `/-/`, which no peer's name can start with.

mod query;
mod ready;
mod tasks;

use http::{HeaderValue, Response, StatusCode, header, request::Parts};
use serde::Serialize;

use super::call::Call;
use crate::{
    gate::status::Reason,
    proxy::body::{self, Body, Reply},
    wire::{refusal::Refusal, text::printable},
};

pub(super) const PREFIX: &str = "/-/";

pub(super) async fn answer(head: Parts, mut call: Box<Call>) -> Reply {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    call.leave_unrecorded();
    let answer = match path.split_once('/').unwrap_or((path, "")) {
        ("tasks", id) => tasks::answer(&head, id, &mut call).await,
        ("ready", pair) => ready::answer(&head, pair, &mut call).await,
        _ => {
            let detail = format!(
                "There is no {PREFIX}{}; the egress itself answers only {PREFIX}tasks and {PREFIX}ready.",
                printable(path)
            );
            Err(Refusal::new(Reason::UnknownRoute, detail))
        }
    };
    match answer {
        Ok(value) => Ok(json(&value)),
        Err(refusal) => call.refuse(refusal).await,
    }
}

fn json(value: &impl Serialize) -> Response<Body> {
    let mut response = body::respond(
        StatusCode::OK,
        "application/json",
        serde_json::to_vec(value).unwrap_or_default(),
    );
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
