//! The one place where a refusal becomes a response, in the form that its caller understands.

use std::{borrow::Cow, collections::BTreeMap, io::Write};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::grpc;
use crate::{
    gate::status::Status,
    wire::{
        headers,
        names::Capability,
        refusal::{Dispatched, Refusal},
    },
};

const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const PARSE_ERROR: i32 = -32700;
const HEADER_MISMATCH: i32 = -32020;
const JSON: &str = "application/json";

#[derive(Debug, Default)]
pub(crate) enum Dialect {
    /// RFC 9457.
    #[default]
    Problem,
    /// The same, with the members of JSON-RPC's error for a message that is no JSON.
    ParseError,
    Grpc,
    /// A2A's HTTP+JSON binding.
    GoogleStatus,
    /// With `event`, as one server-sent event.
    Rpc {
        id: Box<RawValue>,
        form: RpcForm,
        event: bool,
    },
    /// MCP's own error, which keeps its HTTP status.
    HeaderMismatch {
        id: Box<RawValue>,
    },
}

impl Dialect {
    /// A gRPC client understands no problem document.
    pub(crate) fn or_grpc(&self, is_grpc: bool) -> &Self {
        match self {
            Self::Problem | Self::ParseError if is_grpc => &Self::Grpc,
            own => own,
        }
    }
}

#[derive(Debug)]
pub(crate) enum RpcForm {
    Error,
    /// For A2A 0.3, where `data` is an object.
    LegacyError,
    /// An error, unless the outcome is unknown: frameworks retry errors, and not results.
    ToolError,
    ToolResult,
    RejectedTask {
        legacy: bool,
        context: Option<String>,
    },
}

/// A refusal with what is known of its request.
pub(crate) struct Notice<'a> {
    pub(crate) refusal: &'a Refusal,
    pub(crate) peer: Option<&'a str>,
    pub(crate) capability: Option<&'a str>,
    pub(crate) dispatch_id: Option<&'a str>,
    /// Where to wait until the pair is ready.
    pub(crate) ready: Option<&'a str>,
}

#[derive(Serialize)]
struct Problem<'a> {
    r#type: String,
    title: &'a str,
    status: u16,
    detail: &'a str,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capability: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capabilities: Option<&'a [Capability]>,
    dispatched: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    dispatch_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer_status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ready: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a Value>,
    #[serde(flatten)]
    rpc_error: Option<Value>,
}

/// A2A's and MCP's errors, without a tree on the way.
#[derive(Serialize)]
struct RpcError<T> {
    code: i32,
    message: String,
    data: T,
}

#[derive(Serialize)]
struct ErrorInfo<'a> {
    #[serde(rename = "@type")]
    r#type: &'a str,
    domain: &'a str,
    metadata: BTreeMap<&'a str, Cow<'a, str>>,
    reason: &'a str,
}

impl Notice<'_> {
    pub(crate) fn render(&self, dialect: &Dialect) -> Response<Bytes> {
        let refusal = self.refusal;
        let (code, media_type, body) = match dialect {
            Dialect::Problem | Dialect::ParseError => (
                refusal.code,
                "application/problem+json",
                self.problem(dialect),
            ),
            Dialect::Grpc => (StatusCode::OK, "application/grpc", Vec::new()),
            Dialect::GoogleStatus => (refusal.code, JSON, self.google_status().to_string().into()),
            Dialect::HeaderMismatch { id } => (
                refusal.code,
                JSON,
                self.error(id, HEADER_MISMATCH, false).into(),
            ),
            Dialect::Rpc {
                id,
                form,
                event: false,
            } => (StatusCode::OK, JSON, self.rpc(id, form).into()),
            Dialect::Rpc {
                id,
                form,
                event: true,
            } => (
                StatusCode::OK,
                "text/event-stream",
                format!("data: {}\n\n", self.rpc(id, form)).into(),
            ),
        };
        let mut response = Response::new(Bytes::from(body));
        *response.status_mut() = code;
        if code != StatusCode::OK {
            response
                .extensions_mut()
                .insert(ReasonPhrase::from_static(refusal.status.word().as_bytes()));
        }
        let headers = response.headers_mut();
        headers.reserve(10);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(
            headers::STATUS,
            HeaderValue::from_static(refusal.status.word()),
        );
        headers.insert(
            headers::REASON,
            HeaderValue::from_static(refusal.reason.word()),
        );
        if !refusal.may_retry() {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        headers.extend(
            refusal
                .allow
                .as_deref()
                .map(|allowed| (header::ALLOW, allowed.clone())),
        );
        if matches!(dialect, Dialect::Grpc) {
            self.write_grpc(headers);
        }
        response
    }

    fn dispatched(&self) -> &'static str {
        self.refusal.dispatched.word()
    }

    fn problem(&self, dialect: &Dialect) -> Vec<u8> {
        let refusal = self.refusal;
        let mut r#type = String::with_capacity(40) + "urn:epochgate:";
        r#type.extend(refusal.status.word().chars().map(|letter| {
            if letter == '_' {
                '-'
            } else {
                letter.to_ascii_lowercase()
            }
        }));
        let parse_error = || json!({ "jsonrpc": "2.0", "id": null, "error": { "code": PARSE_ERROR, "message": refusal.detail } });
        let problem = Problem {
            rpc_error: matches!(dialect, Dialect::ParseError).then(parse_error),
            r#type,
            title: refusal.status.word(),
            status: refusal.code.as_u16(),
            detail: &refusal.detail,
            reason: refusal.reason.word(),
            peer: self.peer,
            capability: self.capability,
            capabilities: refusal.routed.as_deref(),
            dispatched: self.dispatched(),
            dispatch_id: self.dispatch_id,
            peer_status: refusal.peer_status.map(|code| code.as_u16()),
            ready: self.ready,
            task: refusal.task.as_deref(),
        };
        let mut body = Vec::with_capacity(512);
        serde_json::to_writer(&mut body, &problem).ok();
        body
    }

    /// Some clients show their caller nothing but this text.
    fn message(&self) -> String {
        let Refusal {
            status,
            reason,
            detail,
            ..
        } = self.refusal;
        format!(
            "{} ({reason}): {detail} [dispatched: {}, id: {}]",
            status.word(),
            self.dispatched(),
            self.dispatch_id.unwrap_or("none")
        )
    }

    fn error_info(&self) -> ErrorInfo<'_> {
        let members = [
            ("reason", Some(self.refusal.reason.word())),
            ("peer", self.peer),
            ("capability", self.capability),
            ("dispatched", Some(self.dispatched())),
            ("dispatch_id", self.dispatch_id),
            (
                "peer_status",
                self.refusal.peer_status.as_ref().map(StatusCode::as_str),
            ),
            ("ready", self.ready),
        ];
        let mut metadata = BTreeMap::new();
        metadata.extend(
            members
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?.into()))),
        );
        metadata.extend(
            self.refusal
                .task
                .iter()
                .map(|task| ("task", task.to_string().into())),
        );
        ErrorInfo {
            r#type: "type.googleapis.com/google.rpc.ErrorInfo",
            domain: "epochgate",
            metadata,
            reason: self.refusal.status.word(),
        }
    }

    fn google_status(&self) -> Value {
        let (code, status) = (self.refusal.code.as_u16(), grpc::code(self.refusal).1);
        json!({ "error": { "code": code, "status": status, "message": self.message(), "details": [self.error_info()] } })
    }

    pub(crate) fn rpc(&self, id: &RawValue, form: &RpcForm) -> String {
        let is_unknown = self.refusal.status == Status::OutcomeUnknown;
        match form {
            RpcForm::ToolResult | RpcForm::ToolError
                if is_unknown || matches!(form, RpcForm::ToolResult) =>
            {
                let content = [json!({ "type": "text", "text": self.message() })];
                envelope(
                    id,
                    "result",
                    json!({ "resultType": "complete", "isError": true, "content": content }),
                )
            }
            // "Rejected" would say that the work did not run.
            RpcForm::RejectedTask { legacy, context }
                if self.refusal.dispatched == Dispatched::No =>
            {
                envelope(
                    id,
                    "result",
                    self.rejected_task(*legacy, context.as_deref()),
                )
            }
            _ => {
                let legacy = matches!(
                    form,
                    RpcForm::LegacyError | RpcForm::RejectedTask { legacy: true, .. }
                );
                self.error(id, -31000 - i32::from(self.refusal.code.as_u16()), legacy)
            }
        }
    }

    fn error(&self, id: &RawValue, code: i32, legacy: bool) -> String {
        let (message, data) = (self.message(), self.error_info());
        match legacy {
            true => envelope(
                id,
                "error",
                RpcError {
                    code,
                    message,
                    data,
                },
            ),
            false => envelope(
                id,
                "error",
                RpcError {
                    code,
                    message,
                    data: [data],
                },
            ),
        }
    }

    fn rejected_task(&self, legacy: bool, context: Option<&str>) -> Value {
        let id = self.dispatch_id.unwrap_or("refused");
        let context = context.unwrap_or(id);
        let text = self.message();
        let metadata = json!({ "epochgate": self.error_info() });
        if legacy {
            let message = json!({ "kind": "message", "messageId": id, "role": "agent", "parts": [{ "kind": "text", "text": text }] });
            json!({ "kind": "task", "id": id, "contextId": context, "status": { "state": "rejected", "message": message }, "metadata": metadata })
        } else {
            let message =
                json!({ "messageId": id, "role": "ROLE_AGENT", "parts": [{ "text": text }] });
            json!({ "task": { "id": id, "contextId": context, "status": { "state": "TASK_STATE_REJECTED", "message": message }, "metadata": metadata } })
        }
    }

    fn write_grpc(&self, headers: &mut HeaderMap) {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        headers.insert("grpc-status", grpc::code(self.refusal).0.into());
        headers.insert(
            "grpc-message",
            headers::visible(&utf8_percent_encode(&self.message(), ESCAPED).to_string()),
        );
        if !self.refusal.may_retry() {
            headers.insert("grpc-retry-pushback-ms", HeaderValue::from_static("-1"));
        }
    }
}

fn envelope(id: &RawValue, member: &str, value: impl Serialize) -> String {
    let mut text = Vec::with_capacity(1024);
    write!(text, r#"{{"jsonrpc":"2.0","id":{id},"{member}":"#).ok();
    serde_json::to_writer(&mut text, &value).ok();
    text.push(b'}');
    String::from_utf8(text).unwrap_or_default()
}
