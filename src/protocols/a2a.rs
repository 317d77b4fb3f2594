//! Classifying A2A 1.0 and 0.3, in the JSON-RPC, HTTP+JSON and gRPC bindings.

use http::{HeaderMap, Method, header};

use super::{
    Classification, Expects, Kind, RoutedRequest, TaskRequest, capability, is_grpc,
    json::Object,
    path,
    render::{Dialect, RpcForm},
    rpc,
};
use crate::{config::file::RefusalForm, gate::status::Reason, wire::refusal::Refusal};

/// What one part of a request, its path or its body, asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Card,
    Subscribe,
    /// Getting, listing or cancelling tasks.
    Manage,
    Dispatch,
}

pub(super) fn classify(routed: &RoutedRequest<'_>, body: &[u8]) -> Result<Classification, Refusal> {
    if let Some(method) = grpc_method(routed) {
        let operation = by_method(method);
        let kind = if operation == Operation::Dispatch {
            dispatch(routed, &Object::default())?
        } else {
            Kind::Pass
        };
        let expects = match operation {
            Operation::Subscribe => Expects::TaskUpdates,
            _ if is_card_path(routed) => Expects::Card,
            _ => Expects::Anything,
        };
        return Ok(Classification {
            kind,
            dialect: Dialect::Grpc,
            expects,
            ..Classification::default()
        });
    }
    let envelope = if body.is_empty() {
        Object::default()
    } else {
        Object::of_body(body)?
    };
    let method = envelope.string("method")?;
    let (by_path, by_body) = (by_path(routed), method.as_deref().map(by_method));
    let asks = |operation| by_path == Some(operation) || by_body == Some(operation);
    // Only a POST is JSON-RPC: on any other request, a harmless body proves nothing.
    let unknown = by_path.is_none() && (by_body.is_none() || routed.head.method != Method::POST);
    let rpc_method = method.as_deref().filter(|_| by_path.is_none());
    let params = if rpc_method.is_some() {
        Some(envelope.object("params")?)
    } else {
        None
    };
    let request = params.as_ref().unwrap_or(&envelope);
    let kind = if unknown || asks(Operation::Dispatch) {
        dispatch(routed, request)?
    } else {
        Kind::Pass
    };
    let dialect = match rpc_method.zip(rpc::id(&envelope)?) {
        Some((method, id)) => Dialect::Rpc {
            id,
            form: form(routed, method, request)?,
            event: is_streamed(method, &routed.head.headers),
        },
        None => Dialect::GoogleStatus,
    };
    let target = (&routed.head.method, routed.path, routed.head.uri.query());
    Ok(Classification {
        topic: routed
            .route
            .follow
            .as_ref()
            .and_then(|_| TaskRequest::of_a2a(target, rpc_method, request))
            .map(Box::new),
        kind,
        dialect,
        expects: match () {
            () if asks(Operation::Card) || is_card_path(routed) => Expects::Card,
            () if asks(Operation::Subscribe) && !asks(Operation::Dispatch) => Expects::TaskUpdates,
            () => Expects::Anything,
        },
        ..Classification::default()
    })
}

pub(super) fn is_rest_path(routed: &RoutedRequest<'_>) -> bool {
    by_path(routed).is_some()
}

/// Both the path and the media type must say gRPC, so that neither alone switches off reading the body.
pub(super) fn grpc_method<'a>(routed: &RoutedRequest<'a>) -> Option<&'a str> {
    let (service, method) = routed.path.rsplit_once('/')?;
    (service.ends_with(".A2AService") && is_grpc(routed.head.headers.get(header::CONTENT_TYPE)))
        .then_some(method)
}

/// Whether any server could answer with a card at this path, be the request a dispatch or not.
pub(super) fn is_card_path(routed: &RoutedRequest<'_>) -> bool {
    let is_get = routed.head.method == Method::GET;
    let decoded = path::with_encoded_slashes_as(routed.path, "/");
    let Ok(path) = path::lenient(&decoded) else {
        return false;
    };
    let is_configured = routed
        .route
        .card_path
        .as_ref()
        .is_some_and(|card_path| card_path.eq_ignore_ascii_case(&path));
    // Some agents answer any GET of their endpoint with the card.
    let is_endpoint = routed.route.is_published && routed.route.is_an_endpoint(routed.path);
    let (parent, last) = last_two_segments(&path);
    (is_get && (is_configured || is_endpoint || names_a_card(parent, last)))
        || (parent.ends_with(".a2aservice")
            && matches!(last, "getextendedagentcard" | "getagentcard"))
}

fn last_two_segments(path: &str) -> (&str, &str) {
    let (rest, last) = path.rsplit_once('/').unwrap_or(("", path));
    (rest.rsplit('/').next().unwrap_or_default(), last)
}

/// By a path's last two segments, read leniently.
fn names_a_card(parent: &str, last: &str) -> bool {
    matches!(
        (parent, last),
        (".well-known", "agent-card.json" | "agent.json")
            | ("v1", "card")
            | (_, "extendedagentcard" | "authenticatedextendedcard")
    )
}

/// Some clients read nothing but events from these methods, and take plain JSON for an empty stream.
fn is_streamed(method: &str, headers: &HeaderMap) -> bool {
    let accepts_events = || {
        let mut accepted = headers
            .get_all(header::ACCEPT)
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        accepted.any(|value| value.to_ascii_lowercase().contains("text/event-stream"))
    };
    method == "message/stream"
        || (matches!(
            method,
            "SendStreamingMessage" | "SubscribeToTask" | "tasks/resubscribe"
        ) && accepts_events())
}

fn by_method(method: &str) -> Operation {
    match method {
        "GetExtendedAgentCard" | "GetAgentCard" | "agent/getAuthenticatedExtendedCard" => {
            Operation::Card
        }
        "SubscribeToTask" | "TaskSubscription" | "tasks/resubscribe" => Operation::Subscribe,
        "GetTask" | "ListTasks" | "CancelTask" | "tasks/get" | "tasks/list" | "tasks/cancel" => {
            Operation::Manage
        }
        _ => Operation::Dispatch,
    }
}

/// `None` for a path that is no HTTP+JSON operation, and so may be the JSON-RPC endpoint.
fn by_path(routed: &RoutedRequest<'_>) -> Option<Operation> {
    if routed.head.method == Method::GET && routed.route.card_path.as_deref() == Some(routed.path) {
        return Some(Operation::Card);
    }
    // An encoded slash is part of an id, unless a server that decoded it would see another operation.
    let joined = path::with_encoded_slashes_as(routed.path, "_");
    let Ok(path) = path::lenient(&joined) else {
        return Some(Operation::Dispatch);
    };
    if joined != routed.path
        && ["pushnotificationconfigs", "message:"]
            .iter()
            .any(|word| path.contains(word))
    {
        return Some(Operation::Dispatch);
    }
    let (parent, last) = last_two_segments(&path);
    let get = routed.head.method == Method::GET;
    let post = routed.head.method == Method::POST;
    let verb = last.rsplit_once(':').map(|(_, verb)| verb);
    // Lenient reading must not hide an ending that a strict server would act on.
    let strict_verb = routed
        .path
        .ends_with(last.rfind(':').map_or("", |colon| &last[colon..]));
    Some(match (parent, last, verb) {
        _ if get && names_a_card(parent, last) => Operation::Card,
        ("tasks", _, Some("subscribe")) if (get || post) && strict_verb => Operation::Subscribe,
        ("tasks", _, Some("cancel")) if post && strict_verb => Operation::Manage,
        (_, "message:send" | "message:stream", _) => Operation::Dispatch,
        // A server that takes JSON at gRPC's paths goes by the path, whatever `method` the body has.
        _ if parent.ends_with(".a2aservice") => Operation::Dispatch,
        ("tasks", ..) | (_, "tasks", _) if get => Operation::Manage,
        _ if path.get(routed.route.path.len()..).is_some_and(|below| {
            below.contains(':') || (!below.is_empty() && path.contains("/tasks"))
        }) =>
        {
            Operation::Dispatch
        }
        _ => return None,
    })
}

fn dispatch(routed: &RoutedRequest<'_>, request: &Object<'_>) -> Result<Kind, Refusal> {
    let claimed = routed.claimed()?;
    let in_body = request.string_in_payload("metadata", "capability")?;
    let Some(claimed) = claimed else {
        return Ok(routed.dispatch(in_body.as_deref().map(capability).transpose()?));
    };
    // An application that serves both may go by the body, while the gates went by the header.
    let conflicting = in_body
        .and_then(|name| capability(&name).ok())
        .filter(|name| *name != claimed);
    match conflicting.filter(|name| !routed.route.choices.is_empty() && routed.route.offers(name)) {
        Some(conflicting) => Err(Refusal::new(
            Reason::HeaderMismatch,
            format!(
                "Federation-Capability says {claimed} and metadata.capability says {conflicting}; make them agree."
            ),
        )),
        None => Ok(routed.dispatch(Some(claimed))),
    }
}

fn form(
    routed: &RoutedRequest<'_>,
    method: &str,
    request: &Object<'_>,
) -> Result<RpcForm, Refusal> {
    let legacy = method.contains('/');
    let error = if legacy {
        RpcForm::LegacyError
    } else {
        RpcForm::Error
    };
    let is_message = matches!(
        method,
        "SendMessage" | "SendStreamingMessage" | "message/send" | "message/stream"
    );
    if routed.route.refusal == RefusalForm::Error || !is_message {
        return Ok(error);
    }
    let message = request.object("message")?;
    let either = |camel, snake| {
        Ok::<_, Refusal>(
            message
                .string(camel)?
                .or(message.string(snake)?)
                .filter(|text| !text.is_empty()),
        )
    };
    // A task that is being continued is still alive, and must not be reported as rejected.
    if either("taskId", "task_id")?.is_some() {
        return Ok(error);
    }
    let context = either("contextId", "context_id")?
        .filter(|context| context.len() <= 1024)
        .map(Into::into);
    Ok(RpcForm::RejectedTask { legacy, context })
}
