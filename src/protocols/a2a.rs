//! Classifying A2A 1.0 and 0.3, in the JSON-RPC, HTTP+JSON and gRPC bindings.

use http::{Method, header};

use super::{
    Class, Kind, Subject, is_grpc,
    json::Object,
    named, path,
    render::{Dialect, RpcForm},
    rpc,
    tasks::Topic,
};
use crate::{config::file::RefusalForm, wire::refusal::Refusal};

/// What one part of a request, its path or its body, asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Card,
    Subscribe,
    /// Getting, listing or cancelling tasks.
    Manage,
    Dispatch,
}

pub(super) fn classify(subject: &Subject<'_>, body: &[u8]) -> Result<Class, Refusal> {
    if let Some(method) = grpc_method(subject) {
        let operation = by_method(method);
        let kind = if operation == Operation::Dispatch { dispatch(subject, &Object::default())? } else { Kind::Pass };
        return Ok(Class { kind, dialect: Dialect::Grpc, ..Class::default() });
    }
    let envelope = if body.is_empty() { Object::default() } else { Object::of_body(body)? };
    let method = envelope.string("method")?;
    let (by_path, by_body) = (by_path(subject), method.as_deref().map(by_method));
    let asks = |operation| by_path == Some(operation) || by_body == Some(operation);
    // Only a POST is JSON-RPC: on any other request, a harmless body proves nothing.
    let unknown = by_path.is_none() && (by_body.is_none() || subject.head.method != Method::POST);
    let rpc_method = method.as_deref().filter(|_| by_path.is_none());
    let params = if rpc_method.is_some() { Some(envelope.object("params")?) } else { None };
    let request = params.as_ref().unwrap_or(&envelope);
    let kind = if unknown || asks(Operation::Dispatch) { dispatch(subject, request)? } else { Kind::Pass };
    let dialect = match rpc_method.zip(rpc::id(&envelope)?) {
        Some((method, id)) => {
            Dialect::Rpc { id, form: form(subject, method, request)?, event: method == "message/stream" }
        }
        None => Dialect::GoogleStatus,
    };
    let target = (&subject.head.method, subject.path, subject.head.uri.query());
    Ok(Class {
        topic: subject.route.follow.as_ref().and_then(|_| Topic::of_a2a(target, rpc_method, request)).map(Box::new),
        kind,
        dialect,
        card: asks(Operation::Card),
        standing: asks(Operation::Subscribe) && !asks(Operation::Dispatch),
    })
}

/// Both the path and the media type must say gRPC, so that neither alone switches off reading the body.
pub(super) fn grpc_method<'a>(subject: &Subject<'a>) -> Option<&'a str> {
    let (service, method) = subject.path.rsplit_once('/')?;
    (service.ends_with(".A2AService") && is_grpc(subject.head.headers.get(header::CONTENT_TYPE))).then_some(method)
}

pub(super) fn is_card_path(subject: &Subject<'_>) -> bool {
    by_path(subject) == Some(Operation::Card)
}

fn by_method(method: &str) -> Operation {
    match method {
        "GetExtendedAgentCard" | "GetAgentCard" | "agent/getAuthenticatedExtendedCard" => Operation::Card,
        "SubscribeToTask" | "TaskSubscription" | "tasks/resubscribe" => Operation::Subscribe,
        "GetTask" | "ListTasks" | "CancelTask" | "tasks/get" | "tasks/list" | "tasks/cancel" => Operation::Manage,
        _ => Operation::Dispatch,
    }
}

/// `None` for a path that is no HTTP+JSON operation, and so may be the JSON-RPC endpoint.
fn by_path(subject: &Subject<'_>) -> Option<Operation> {
    let Ok(path) = path::lenient(subject.path) else { return Some(Operation::Dispatch) };
    let mut segments = path.rsplit('/');
    let (last, parent) = (segments.next().unwrap_or_default(), segments.next().unwrap_or_default());
    let (get, post) = (subject.head.method == Method::GET, subject.head.method == Method::POST);
    let verb = last.rsplit_once(':').map(|(_, verb)| verb);
    // Lenient reading must not hide an ending that a strict server would act on.
    let strict_verb = subject.path.ends_with(last.rfind(':').map_or("", |colon| &last[colon..]));
    Some(match (parent, last, verb) {
        (".well-known", "agent-card.json" | "agent.json", _)
        | ("v1", "card", _)
        | (_, "extendedagentcard" | "authenticatedextendedcard", _)
            if get =>
        {
            Operation::Card
        }
        ("tasks", _, Some("subscribe")) if (get || post) && strict_verb => Operation::Subscribe,
        ("tasks", _, Some("cancel")) if post && strict_verb => Operation::Manage,
        (_, "message:send" | "message:stream", _) => Operation::Dispatch,
        ("tasks", ..) | (_, "tasks", _) if get => Operation::Manage,
        _ if path
            .get(subject.route.path.len()..)
            .is_some_and(|below| below.contains(':') || (!below.is_empty() && path.contains("/tasks"))) =>
        {
            Operation::Dispatch
        }
        _ => return None,
    })
}

fn dispatch(subject: &Subject<'_>, request: &Object<'_>) -> Result<Kind, Refusal> {
    let in_body = request.object("metadata")?.string("capability")?;
    match (subject.claimed.or(in_body.as_deref()), &subject.route.capability) {
        (None, Some(capability)) => Ok(Kind::Dispatch(capability.clone())),
        (name, _) => named(name),
    }
}

fn form(subject: &Subject<'_>, method: &str, request: &Object<'_>) -> Result<RpcForm, Refusal> {
    let legacy = match method {
        _ if subject.route.refusal == RefusalForm::Error => return Ok(RpcForm::Error),
        "SendMessage" | "SendStreamingMessage" => false,
        "message/send" | "message/stream" => true,
        _ => return Ok(RpcForm::Error),
    };
    let message = request.object("message")?;
    let either = |camel, snake| {
        Ok::<_, Refusal>(message.string(camel)?.or(message.string(snake)?).filter(|text| !text.is_empty()))
    };
    // A task that is being continued is still alive, and must not be reported as rejected.
    if either("taskId", "task_id")?.is_some() {
        return Ok(RpcForm::Error);
    }
    let context = either("contextId", "context_id")?.filter(|context| context.len() <= 1024).map(Into::into);
    Ok(RpcForm::RejectedTask { legacy, context })
}
