//! One request from another organisation, as its metrics, its span, the audit log and its refusal tell of it.

use std::sync::Arc;

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderValue, Response};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    config::Route,
    gate::{
        outcomes::{Outcome, Trouble},
        status::{Reason, Status},
    },
    ingress::{
        callers::{Caller, CallerLimits},
        epochs::CurrentPolicy,
        snapshot::Snapshot,
    },
    protocols::{
        Classification,
        render::{Dialect, Notice},
    },
    proxy::{
        server::Connection,
        service::{Request, extension},
        stack::Reportable,
    },
    telemetry::{
        audit::{AuditLevel, Entry},
        clock,
        exchange::{Ending, Head, shown_path},
        trace::Span,
    },
    wire::{
        CHECK_CAPABILITY, DIRECTORY_PATH, KEYS_PATH, NEGOTIATE_PATH,
        headers::{self, Received},
        names::Capability,
        refusal::Refusal,
        text::printable,
    },
};

/// What is known of a request when it arrives.
pub(super) struct RequestContext {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) connection: Arc<Connection>,
    pub(super) span: Span,
    record: Mutex<ReportFields>,
}

/// What our own routes make of a request.
#[derive(Default)]
pub(super) struct Classified {
    pub(super) route: Option<Arc<Route>>,
    pub(super) capability: Option<Capability>,
    pub(super) class: Classification,
}

/// Layers write here what is to be reported, since a request can end in any of them. None of them reads it.
#[derive(Default)]
pub(super) struct ReportFields {
    pub(super) received: Option<Arc<Received>>,
    pub(super) caller: Option<Arc<Caller>>,
    pub(super) classified: Option<Arc<Classified>>,
    /// The policy that the fence judged it under.
    pub(super) policy: Option<Arc<CurrentPolicy>>,
    /// The metric's label. A request that has none is not counted.
    pub(super) result: Option<&'static str>,
    /// The fence's verdict, whether or not it enforces.
    pub(super) would_refuse: Option<Reason>,
    /// Once the application has answered, no refusal changes the result.
    pub(super) application_code: Option<u16>,
    /// Our own refusal, with its status code and its sentence.
    refusal: Option<(Reason, u16, String)>,
    pub(super) head: Option<Box<Head>>,
}

impl RequestContext {
    pub(super) fn of(extensions: &Extensions) -> Result<&Arc<Self>, Refusal> {
        extension(extensions)
    }

    pub(super) fn record(&self) -> MutexGuard<'_, ReportFields> {
        self.record.lock()
    }

    /// Without a valid token, a request is charged as a stranger's.
    pub(super) fn limits<'a>(&'a self, caller: Option<&'a Arc<Caller>>) -> &'a CallerLimits {
        caller.map_or(&self.snapshot.callers.unknown, |caller| &caller.limits)
    }

    #[cold]
    fn note_refusal(&self, record: &ReportFields) {
        let (reason, detail) = match (&record.refusal, record.would_refuse) {
            (Some((reason, _, detail)), _) => (*reason, detail.clone()),
            (None, Some(reason)) => (reason, String::new()),
            (None, None) => return,
        };
        let caller = record.caller.as_ref();
        self.limits(caller).refusals.lock().note_trouble(Trouble {
            outcome: Outcome::of(reason),
            detail,
            from: caller.map_or_else(
                || self.connection.remote.ip().to_string(),
                |caller| caller.name.to_string(),
            ),
            capability: record.capability().map(printable),
            dispatch_id: None,
            at: clock::now(),
            count: 1,
        });
    }

    /// Adds the dispatch id, and the stamp for a caller that may see it.
    pub(super) fn identify_response(&self, record: &ReportFields, fields: &mut HeaderMap) {
        if let Some(id) = record.dispatch_id() {
            fields.insert(headers::DISPATCH_ID, id.clone());
        }
        match &record.policy {
            _ if record.caller.is_none() => {}
            Some(policy) => policy.headers.write(fields),
            None => self.snapshot.shared.epochs.current().headers.write(fields),
        }
    }
}

impl Reportable for RequestContext {
    type Snapshot = Snapshot;

    fn begin(request: &Request, connection: Arc<Connection>, snapshot: Arc<Snapshot>) -> Self {
        let (telemetry, fields) = (&snapshot.shared.telemetry, request.headers());
        let span = match request.uri().path() {
            // These are read on a schedule, and belong to no trace.
            KEYS_PATH | DIRECTORY_PATH => Span::default(),
            NEGOTIATE_PATH => telemetry.tracing.serve("negotiation", fields),
            _ => telemetry.tracing.serve("dispatch", fields),
        };
        Self {
            connection,
            record: Mutex::new(ReportFields {
                head: telemetry.keep_head(request, &span),
                ..ReportFields::default()
            }),
            span,
            snapshot,
        }
    }

    fn report(&self, _: bool) {
        let mut record = self.record();
        let Some(result) = record.result.take() else {
            return;
        };
        let is_check = record.refusal.is_some() && record.is_check();
        let result = if is_check { "check" } else { result };
        self.limits(record.caller.as_ref()).count(result);
        // `stale` is how a caller ordinarily hears of a new epoch.
        if !matches!(result, "admitted" | "passed" | "stale" | "check") {
            self.note_refusal(&record);
        }
        let (level, event, verdict) = match result {
            "passed" => (AuditLevel::Pass, "pass", "PASSED"),
            "admitted" => (AuditLevel::Dispatch, "dispatch", "ADMITTED"),
            _ => (AuditLevel::Notable, "refusal", "REFUSED"),
        };
        let telemetry = &self.snapshot.shared.telemetry;
        if !telemetry.wants_report(&self.span, level) {
            return;
        }
        let published = record.policy.as_ref().map(|policy| &policy.published);
        let policy_epoch =
            published.and_then(|policy| policy.policy_epochs.get(record.capability()?));
        let policy_epoch = policy_epoch.map(|epoch| (*epoch).into());
        let presented = record
            .received
            .as_ref()
            .and_then(|received| received.stamp().ok()?);
        let head = record.head.as_deref();
        let host = head.and_then(Head::host);
        let ending = |head: &Head| Ending {
            path: Some(shown_path(head.path())),
            address: self.connection.remote.ip(),
            is_secure: self.connection.secure,
            their_code: record.application_code,
            our_code: record
                .refusal
                .as_ref()
                .map(|(_, code, _)| *code)
                .or(record.application_code),
        };
        let entry = Entry {
            host: host.as_deref(),
            exchange: head.map(|head| head.end(ending(head), &self.span)),
            detail: record
                .refusal
                .as_ref()
                .map(|(reason, ..)| reason.word())
                .filter(|_| result == "bad_request"),
            event,
            role: "ingress",
            dispatch_id: record.dispatch_id_text(),
            peer: record.caller.as_ref().map(|caller| &*caller.name),
            capability: record.capability(),
            stamp: published.map(|published| &published.stamp),
            presented_stamp: presented.as_ref(),
            directory_policy_epoch: policy_epoch.as_ref(),
            verdict: Some(match result {
                "outcome_unknown" | "duplicate" => "OUTCOME_UNKNOWN",
                _ if self.snapshot.enforce || record.refusal.is_some() => verdict,
                _ => "OBSERVED",
            }),
            reason: (level == AuditLevel::Notable).then_some(result),
            traceparent: head.and_then(Head::traceparent),
            ..Entry::default()
        };
        telemetry.report(&self.span, level, &entry);
    }

    fn render(&self, refusal: Refusal) -> Response<Bytes> {
        let mut record = self.record();
        // Only an egress translates: a fence refusal keeps its status in every protocol.
        let dialect = match record
            .classified
            .as_ref()
            .map(|classified| &classified.class.dialect)
        {
            Some(own @ (Dialect::HeaderMismatch { .. } | Dialect::ParseError)) => own,
            _ => &Dialect::Problem,
        };
        let notice = Notice {
            refusal: &refusal,
            peer: None,
            capability: record.capability(),
            dispatch_id: record.dispatch_id_text(),
            ready: None,
        };
        let mut response = notice.render(dialect);
        let fields = response.headers_mut();
        fields.remove(headers::STATUS);
        if refusal.reason != Reason::IdStoreUnavailable {
            fields.remove(headers::REASON);
        }
        self.identify_response(&record, fields);
        if record.application_code.is_some() {
            return response;
        }
        record.result = Some(if refusal.status == Status::OutcomeUnknown {
            fields.insert(headers::OUTCOME, HeaderValue::from_static("unknown"));
            if refusal.reason == Reason::Duplicate {
                "duplicate"
            } else {
                "outcome_unknown"
            }
        } else if refusal.is_fenced {
            fields.insert(
                headers::REFUSED,
                HeaderValue::from_static(refusal.reason.word()),
            );
            refusal.reason.word()
        } else {
            "bad_request"
        });
        if !self.snapshot.enforce && record.is_check() {
            fields.insert(
                headers::STATUS,
                HeaderValue::from_static(Status::Observed.word()),
            );
        }
        record.refusal = Some((refusal.reason, response.status().as_u16(), refusal.detail));
        response
    }

    fn discard_limit(&self) -> usize {
        self.snapshot.max_body
    }
}

impl Classified {
    pub(super) fn is_public(&self) -> bool {
        self.route.as_ref().is_some_and(|route| route.public)
    }
}

impl ReportFields {
    /// Whether it is one of a caller's `check --connect`.
    pub(super) fn is_check(&self) -> bool {
        let claimed = self
            .received
            .as_ref()
            .and_then(|received| received.capability.value());
        self.caller.is_some() && claimed.is_some_and(|claimed| claimed == CHECK_CAPABILITY)
    }

    fn dispatch_id(&self) -> Option<&HeaderValue> {
        self.received.as_ref()?.dispatch_id.value()
    }

    fn dispatch_id_text(&self) -> Option<&str> {
        self.dispatch_id()?.to_str().ok()
    }

    fn capability(&self) -> Option<&str> {
        self.classified.as_ref()?.capability.as_deref()
    }
}
