//! What the layers know of one agent's request.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use http::{Extensions, Version};
use parking_lot::{Mutex, MutexGuard};

use super::dispatch_id::DispatchId;
use crate::{
    config::Agent,
    egress::{
        peer::{Peer, VerdictDetails},
        snapshot::Snapshot,
    },
    gate::{
        Stamp,
        status::{Reason, Status},
    },
    protocols::{Classification, Kind},
    proxy::{
        server::{Connection, Target},
        service::{Request, extension},
    },
    tasks::{JobHeaders, Unanswered},
    telemetry::{
        clock,
        exchange::{Head, shown_path},
        trace::Span,
    },
    wire::{
        names::Capability,
        refusal::{Dispatched, Refusal},
        url::Url,
    },
};

/// After the peer's name in a ready URL, it asks whether the lock has every input that the tool now takes.
pub(super) const ALL_INPUTS: &str = ";inputs";

/// What is known of a request when it arrives.
pub(super) struct RequestContext {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) connection: Arc<Connection>,
    pub(super) id: DispatchId,
    pub(super) span: Span,
    pub(super) is_grpc: bool,
    /// The host that the agent asked for, if our own address does not tell.
    pub(super) host: Option<Vec<u8>>,
    pub(super) arrived: Duration,
    /// An attempt is past the gates, and may run.
    pub(super) has_left: AtomicBool,
    pub(super) record: Mutex<ReportFields>,
}

/// Layers write here what is to be reported, since a request can end in any of them. None of them reads it.
#[derive(Default)]
pub(super) struct ReportFields {
    pub(super) agent: Option<Arc<Agent>>,
    pub(super) target: Option<Arc<Target>>,
    pub(super) peer: Option<Arc<Peer>>,
    pub(super) class: Option<Arc<Classification>>,
    pub(super) details: VerdictDetails,
    /// The agent's hint, or the stamp in a response that shows another than the one sent.
    pub(super) presented: Option<Stamp>,
    pub(super) outcome: Option<(Status, Option<Reason>)>,
    /// The peer's status code, if it has answered.
    pub(super) peer_code: Option<u16>,
    /// The status code and the sentence of our own refusal.
    pub(super) refusal: Option<(u16, String)>,
    pub(super) head: Option<Box<Head>>,
    pub(super) may_have_run: bool,
    /// It is a repeat, and is answered for the dispatch with this id.
    pub(super) earlier: Option<(String, Dispatched)>,
    /// If its agent hangs up after it has left, it goes on, and is reported when it ends.
    pub(super) outlives_agent: bool,
    /// For `Federation-Task`, if it has a record though the agent is refused.
    pub(super) task: Option<&'static str>,
    /// A 404 for it is counted, and needs nobody's attention.
    pub(super) is_search_for_login: bool,
    /// It is for the egress itself, so it is no dispatch and has no outcome.
    pub(super) is_own_endpoint: bool,
    /// A tunnel, or a request to a host that is no peer's, has a report of its own.
    pub(super) is_reported: bool,
}

impl RequestContext {
    pub(super) fn of(extensions: &Extensions) -> Result<&Arc<Self>, Refusal> {
        extension(extensions)
    }

    pub(super) fn record(&self) -> MutexGuard<'_, ReportFields> {
        self.record.lock()
    }

    /// The id that the agent is told.
    pub(super) fn shown_id<'a>(&'a self, record: &'a ReportFields) -> &'a str {
        record
            .earlier
            .as_ref()
            .map_or(self.id.as_str(), |(id, _)| id)
    }

    /// None unless it is a dispatch.
    pub(super) fn unanswered(&self, job: &JobHeaders) -> Option<Unanswered> {
        let record = self.record();
        let age = clock::awake().saturating_sub(self.arrived);
        Some(Unanswered {
            dispatch_id: self.id.as_str().to_owned(),
            peer: record.peer()?.to_owned(),
            capability: record.capability()?.to_string(),
            agent: record.agent().map(str::to_owned),
            epoch: record
                .details
                .latest
                .as_ref()
                .map(|latest| latest.stamp.epoch.get()),
            sent: clock::date_ms().saturating_sub(age.as_millis() as u64),
            job: job.read(record.class.as_ref()?),
        })
    }

    /// Whether it takes us for a forward proxy, and we are one.
    pub(super) fn is_proxy_request(&self, request: &Request) -> bool {
        self.snapshot.intercept.is_some()
            && request.uri().authority().is_some()
            && request.version() != Version::HTTP_2
            && self.connection.tunnel().is_none()
    }

    /// Where the agent reaches us. With a real URL, the host that it asked for is not ours.
    pub(super) fn own_url(&self, has_real_url: bool) -> Option<Url> {
        let public = self.snapshot.listener.public_url.clone();
        let host = self.host.as_deref().filter(|_| !has_real_url);
        public.or_else(|| self.connection.own_url(host))
    }

    /// As `/PEER/PATH`, also for a real URL, whose base may hold a key. None for one that is under no base.
    pub(super) fn shown_path(&self, record: &ReportFields, path: &str) -> Option<String> {
        let Some(target) = &record.target else {
            return Some(shown_path(path));
        };
        let base = self
            .snapshot
            .peer_urls
            .get(&target.server)?
            .find(path)
            .ok()??;
        Some(shown_path(&format!(
            "/{}{}",
            base.peer.name(),
            path.get(base.path.len()..)?
        )))
    }
}

impl ReportFields {
    pub(super) fn agent(&self) -> Option<&str> {
        Some(&self.agent.as_ref()?.name)
    }

    pub(super) fn peer(&self) -> Option<&str> {
        Some(self.peer.as_ref()?.name())
    }

    pub(super) fn capability(&self) -> Option<&Capability> {
        match &self.class.as_ref()?.kind {
            Kind::Dispatch(capability) | Kind::Unlisted(capability) => Some(capability),
            Kind::Pass | Kind::Unnamed => None,
        }
    }

    pub(super) fn dispatched(&self) -> Dispatched {
        match &self.earlier {
            Some((_, dispatched)) => *dispatched,
            None if self.may_have_run => Dispatched::Maybe,
            None => Dispatched::No,
        }
    }
}
