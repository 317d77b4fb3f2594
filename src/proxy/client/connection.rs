//! An open connection to a server, as the pool keeps it.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::client::conn::http2;
use tokio::{sync::Notify, time::Sleep};

use super::{socket::Socket, tls::ClientAuth};
use crate::{
    config::file::HttpVersion,
    proxy::body::{Outbound, Share},
    telemetry::clock,
};

/// What HTTP/2 servers are advised to allow. Past it we open another connection.
pub(super) const MAX_STREAMS: usize = 100;

/// What a request needs of a connection.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub(super) version: HttpVersion,
    /// gRPC has connections of its own, since its servers hang up on frequent pings.
    pub(super) grpc: bool,
    /// No request follows, so a refusal that comes late would go unseen.
    pub(super) is_check: bool,
}

pub(super) enum Sender {
    Http1(Box<Http1>),
    Http2(http2::SendRequest<Outbound>, Arc<Streams>),
}

pub(super) struct Http1 {
    pub(super) socket: Socket,
    /// If the server may refuse our certificate in place of its first answer.
    pub(super) client_auth: Option<Arc<ClientAuth>>,
    /// For each response in turn, since moving a timer on costs less than setting one.
    pub(super) timer: Pin<Box<Sleep>>,
    /// None until it has been used.
    pub(super) idle_since: Option<Duration>,
    /// Its place among those that are kept only to show how long the server keeps them.
    pub(super) witness: Option<Share>,
    /// Its place among those that do not rest between requests.
    pub(super) wakeful: Option<Share>,
}

impl Http1 {
    pub(super) fn new(socket: Socket, client_auth: Option<Arc<ClientAuth>>) -> Box<Self> {
        let timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        Box::new(Self {
            socket,
            client_auth,
            timer,
            idle_since: None,
            witness: None,
            wakeful: None,
        })
    }

    pub(super) fn idle(&self, now: Duration) -> Duration {
        now.saturating_sub(self.idle_since.unwrap_or(now))
    }
}

/// Its clones count an HTTP/2 connection's streams.
pub(super) struct Streams {
    /// How many the server allows now.
    pub(super) allowed: Box<dyn Fn() -> usize + Send + Sync>,
    pub(super) heard: Arc<Heard>,
    pub(super) grpc: bool,
}

impl Streams {
    /// At the server's limit, hyper would park a request after its permit was checked, and could not say
    /// whether it had left. So one is kept spare.
    pub(super) fn capacity(&self) -> usize {
        let allowed = (self.allowed)();
        MAX_STREAMS.min(allowed - usize::from(allowed > 2))
    }

    pub(super) fn open(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }
}

/// When the server last sent anything.
#[derive(Default)]
pub(super) struct Heard {
    at_ms: AtomicU64,
    pub(super) more: Notify,
}

impl Heard {
    pub(super) fn mark(&self) {
        self.at_ms.store(clock::now().as_millis() as u64, Relaxed);
        self.more.notify_one();
    }

    pub(super) fn silence(&self, now: Duration) -> Duration {
        now.saturating_sub(Duration::from_millis(self.at_ms.load(Relaxed)))
    }
}
