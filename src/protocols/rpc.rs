//! The JSON-RPC envelope.

use serde_json::value::RawValue;

use super::json::Object;
use crate::{gate::status::Reason, wire::refusal::Refusal};

const MAX_ID_BYTES: usize = 1024;

/// The request's `id` exactly as written, if it has one that an answer could carry.
pub(super) fn id(envelope: &Object<'_>) -> Result<Option<Box<RawValue>>, Refusal> {
    let id = envelope.get("id")?.filter(|id| {
        id.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
    });
    if id.is_some_and(|id| id.len() > MAX_ID_BYTES) {
        return Err(Refusal::new(
            Reason::InvalidRpc,
            format!("The body's \"id\" is longer than {MAX_ID_BYTES} bytes; shorten it."),
        ));
    }
    Ok(id.and_then(|id| RawValue::from_string(id.to_owned()).ok()))
}
