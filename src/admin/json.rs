//! The answers to calls.

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde_json::{Value, json};

pub(super) fn failure(code: StatusCode, message: &str) -> Response {
    json_response(code, &json!({ "error": message }))
}

pub(super) fn json_response(code: StatusCode, value: &Value) -> Response {
    let media_type = [(header::CONTENT_TYPE, "application/json")];
    (code, media_type, value.to_string()).into_response()
}
