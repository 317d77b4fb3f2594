//! Connections to one upstream, kept apart for each worker.

use std::{
    cell::Cell,
    sync::{Arc, LazyLock, Weak},
    thread,
    time::Duration,
};

use hyper::client::conn::{http1, http2};
use parking_lot::{Mutex, MutexGuard};

use crate::{config::file::HttpVersion, proxy::body::Outbound, telemetry::clock};

/// What HTTP/2 servers are advised to allow. Past it we open another connection.
const STREAMS_PER_CONNECTION: usize = 100;

pub(crate) static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));

thread_local! {
    /// Workers count from 1. Every other thread is 0.
    pub(crate) static WORKER: Cell<usize> = const { Cell::new(0) };
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Outbound>),
    Http2(http2::SendRequest<Outbound>, Arc<Streams>),
}

/// Its clones count an HTTP/2 connection's streams, and it tells how many the server allows now.
pub(super) struct Streams(pub(super) Box<dyn Fn() -> usize + Send + Sync>);

impl Streams {
    /// Past the server's limit a request would queue inside the connection, after its permit was checked.
    fn has_room(self: &Arc<Self>) -> bool {
        let open = Arc::strong_count(self) - 1;
        open == 0 || open < STREAMS_PER_CONNECTION.min(self.0())
    }
}

pub(super) struct Pool {
    shards: Box<[Shard]>,
    idle_timeout: Duration,
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Kept>);

/// Each connection with the time at which it was last used.
#[derive(Default)]
struct Kept {
    http1: Vec<(http1::SendRequest<Outbound>, Duration)>,
    http2: Vec<(http2::SendRequest<Outbound>, Arc<Streams>, Duration)>,
    reaping: bool,
}

impl Kept {
    fn drop_spent_http2(&mut self, now: Duration, idle_timeout: Duration) {
        self.http2.retain(|(sender, streams, used)| {
            !sender.is_closed() && (Arc::strong_count(streams) > 1 || now < *used + idle_timeout)
        });
    }
}

/// A connection in use. It goes back to the pool when this is dropped.
pub(super) struct Checkout {
    pub(super) sender: Option<Sender>,
    pool: Arc<Pool>,
}

impl Pool {
    pub(super) fn new(idle_timeout: Duration) -> Arc<Self> {
        Arc::new(Self { shards: (0..=*CORES).map(|_| Shard::default()).collect(), idle_timeout })
    }

    pub(super) fn check_out(self: &Arc<Self>, version: HttpVersion) -> Option<Checkout> {
        let (now, mut kept) = (clock::now(), self.shard());
        if version != HttpVersion::Http1 {
            kept.drop_spent_http2(now, self.idle_timeout);
            if let Some((sender, streams, _)) = kept.http2.iter().find(|(_, streams, _)| streams.has_room()) {
                return Some(self.checkout(Sender::Http2(sender.clone(), Arc::clone(streams))));
            }
        }
        // The newest first: it is the least likely to be closing.
        while version != HttpVersion::Http2
            && let Some((sender, used)) = kept.http1.pop()
        {
            if sender.is_ready() && now < used + self.idle_timeout {
                return Some(self.checkout(Sender::Http1(sender)));
            }
        }
        None
    }

    pub(super) fn adopt(self: &Arc<Self>, sender: Sender) -> Checkout {
        if let Sender::Http2(sender, streams) = &sender {
            self.keep(|kept| kept.http2.push((sender.clone(), Arc::clone(streams), clock::now())));
        }
        self.checkout(sender)
    }

    fn checkout(self: &Arc<Self>, sender: Sender) -> Checkout {
        Checkout { sender: Some(sender), pool: Arc::clone(self) }
    }

    /// An HTTP/2 connection is idle from the end of its last stream.
    fn mark_used(&self, streams: &Arc<Streams>) {
        if let Some((.., used)) = self.shard().http2.iter_mut().find(|(_, kept, _)| Arc::ptr_eq(kept, streams)) {
            *used = clock::now();
        }
    }

    fn shard(&self) -> MutexGuard<'_, Kept> {
        self.shards[WORKER.get() % self.shards.len()].0.lock()
    }

    fn keep(self: &Arc<Self>, add: impl FnOnce(&mut Kept)) {
        let mut kept = self.shard();
        add(&mut kept);
        if !std::mem::replace(&mut kept.reaping, true) {
            spawn(reap(Arc::downgrade(self), self.idle_timeout.max(Duration::from_millis(50))));
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let mut sender = match self.sender.take() {
            Some(Sender::Http1(sender)) => sender,
            Some(Sender::Http2(_, streams)) => return self.pool.mark_used(&streams),
            None => return,
        };
        if sender.is_ready() {
            self.pool.keep(|kept| kept.http1.push((sender, clock::now())));
        } else if !sender.is_closed() {
            let pool = Arc::clone(&self.pool);
            spawn(async move {
                if sender.ready().await.is_ok() {
                    pool.keep(|kept| kept.http1.push((sender, clock::now())));
                }
            });
        }
    }
}

/// Closes this worker's idle connections, until it has none left.
async fn reap(pool: Weak<Pool>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(pool) = pool.upgrade() else { return };
        let (now, mut kept) = (clock::now(), pool.shard());
        kept.http1.retain(|(sender, used)| !sender.is_closed() && now < *used + pool.idle_timeout);
        kept.drop_spent_http2(now, pool.idle_timeout);
        if kept.http1.is_empty() && kept.http2.is_empty() {
            *kept = Kept::default();
            return;
        }
    }
}

/// A checkout may be dropped after its runtime has gone.
fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}
