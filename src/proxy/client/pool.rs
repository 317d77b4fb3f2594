//! Connections to one upstream, kept apart for each worker.

use std::{
    cell::Cell,
    sync::{Arc, LazyLock, Weak},
    thread,
    time::Duration,
};

use hyper::client::conn::http2;
use parking_lot::{Mutex, MutexGuard};

use super::{
    connection::{Http1, Sender, Streams, Want},
    reuse::Reuse,
};
use crate::{
    config::{Timeouts, file::HttpVersion},
    proxy::body::{Outbound, Quota},
    telemetry::clock,
};

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));
/// Connections that stay open only to show how long a server keeps them. Without a limit, each quiet peer would have one.
static WITNESSES: LazyLock<Arc<Quota>> = LazyLock::new(|| Quota::new(32, None));
/// HTTP/1.1 connections that keep their buffers between requests. The others rest, and make them anew for each.
static WAKEFUL: LazyLock<Arc<Quota>> = LazyLock::new(|| Quota::new(128, None));

thread_local! {
    /// Workers count from 1. Every other thread is 0.
    pub(crate) static WORKER: Cell<usize> = const { Cell::new(0) };
}

/// One `T` for each worker, on a cache line of its own.
pub(super) struct PerWorker<T>(Box<[Aligned<T>]>);

#[derive(Default)]
#[repr(align(64))]
struct Aligned<T>(T);

impl<T: Default> Default for PerWorker<T> {
    fn default() -> Self {
        Self((0..=*CORES).map(|_| Aligned::default()).collect())
    }
}

impl<T> PerWorker<T> {
    pub(super) fn own(&self) -> &T {
        &self.0[WORKER.get() % self.0.len()].0
    }
}

pub(super) struct Pool {
    shards: PerWorker<Mutex<Kept>>,
    idle_timeout: Duration,
    ping: Option<Duration>,
    pub(super) reuse: Reuse,
}

#[derive(Default)]
struct Kept {
    /// The newest last.
    #[expect(clippy::vec_box, reason = "each moves in and out for every request")]
    http1: Vec<Box<Http1>>,
    /// Each with the time at which it was last used.
    http2: Vec<(http2::SendRequest<Outbound>, Arc<Streams>, Duration)>,
    reaping: bool,
}

/// A connection in use. It goes back to the pool when this is dropped.
pub(super) struct Checkout {
    pub(super) sender: Option<Sender>,
    pool: Arc<Pool>,
    stays: bool,
}

impl Pool {
    pub(super) fn new(timeouts: &Timeouts) -> Arc<Self> {
        let Timeouts {
            pool_idle: idle_timeout,
            ping,
            ..
        } = *timeouts;
        Arc::new(Self {
            shards: PerWorker::default(),
            idle_timeout,
            ping,
            reuse: Reuse::new(idle_timeout),
        })
    }

    pub(super) fn check_out(self: &Arc<Self>, want: Want, now: Duration) -> Option<Checkout> {
        let mut kept = self.shard();
        if want.version != HttpVersion::Http1 {
            self.drop_spent_http2(&mut kept, now);
            // One that has been silent for so long has a ping unanswered, or due.
            let is_sound = |streams: &Streams| {
                self.ping
                    .is_none_or(|ping| streams.heard.silence(now) < ping)
            };
            let fits = |streams: &Arc<Streams>| {
                streams.grpc == want.grpc
                    && is_sound(streams)
                    && streams.open() < streams.capacity()
            };
            if let Some((sender, streams, _)) =
                kept.http2.iter().find(|(_, streams, _)| fits(streams))
            {
                return Some(self.checkout(Sender::Http2(sender.clone(), Arc::clone(streams))));
            }
        }
        // The newest first: it is the least likely to be closing.
        while want.version != HttpVersion::Http2
            && let Some(mut connection) = kept.http1.pop()
        {
            let idle = connection.idle(now);
            connection.witness = None;
            if connection.socket.is_ready() && idle < self.idle_timeout && self.reuse.allows(idle) {
                return Some(self.checkout(Sender::Http1(connection)));
            }
            if self.learn_from(&mut connection, now)
                && let Some(place) = WITNESSES.take(1)
            {
                // It stays, to show how long the server keeps it.
                connection.witness = Some(place);
                kept.http1.push(connection);
                break;
            }
        }
        None
    }

    /// Unless it is `shared`, the connection is for this request, and stays only if there is room for a witness.
    pub(super) fn adopt(self: &Arc<Self>, mut sender: Sender, shared: bool) -> Checkout {
        let mut stays = shared;
        match &mut sender {
            Sender::Http2(sender, streams) if shared => {
                self.keep(|kept| {
                    kept.http2
                        .push((sender.clone(), Arc::clone(streams), clock::now()))
                });
            }
            Sender::Http1(connection) if !shared => {
                connection.witness = WITNESSES.take(1);
                stays = connection.witness.is_some();
            }
            _ => {}
        }
        Checkout {
            sender: Some(sender),
            pool: Arc::clone(self),
            stays,
        }
    }

    /// Closes an idle connection of any worker, if there is one, to make room for a new one.
    pub(super) fn close_one(&self) -> bool {
        self.shards.0.iter().any(|Aligned(shard)| {
            let Kept { http1, http2, .. } = &mut *shard.lock();
            http1.drain(..http1.len().min(1)).count() > 0
                || http2
                    .extract_if(.., |(_, streams, _)| streams.open() == 0)
                    .next()
                    .is_some()
        })
    }

    /// Returns whether it is worth keeping.
    fn learn_from(&self, connection: &mut Http1, now: Duration) -> bool {
        let (idle, is_open) = (connection.idle(now), connection.socket.is_ready());
        if is_open {
            self.reuse.survived(idle)
        } else {
            self.reuse.was_closed(idle)
        }
        is_open && idle < self.idle_timeout
    }

    fn drop_spent_http2(&self, kept: &mut Kept, now: Duration) {
        kept.http2.retain(|(sender, streams, used)| {
            !sender.is_closed() && (streams.open() > 0 || now < *used + self.idle_timeout)
        });
    }

    fn checkout(self: &Arc<Self>, sender: Sender) -> Checkout {
        Checkout {
            sender: Some(sender),
            pool: Arc::clone(self),
            stays: true,
        }
    }

    fn shard(&self) -> MutexGuard<'_, Kept> {
        self.shards.own().lock()
    }

    fn keep(self: &Arc<Self>, add: impl FnOnce(&mut Kept)) {
        let mut kept = self.shard();
        add(&mut kept);
        if !std::mem::replace(&mut kept.reaping, true) {
            spawn(reap(
                Arc::downgrade(self),
                (self.idle_timeout / 4).max(Duration::from_millis(50)),
            ));
        }
    }

    fn keep_http1(self: &Arc<Self>, mut connection: Box<Http1>) {
        connection.idle_since = Some(clock::now());
        connection.wakeful = connection.wakeful.take().or_else(|| WAKEFUL.take(1));
        if connection.wakeful.is_none() {
            connection.socket.rest();
        }
        self.keep(|kept| kept.http1.push(connection));
    }
}

impl Checkout {
    /// No further request goes to this HTTP/2 connection.
    pub(super) fn retire(&self) {
        if let Some(Sender::Http2(_, streams)) = &self.sender {
            self.pool
                .shard()
                .http2
                .retain(|(_, kept, _)| !Arc::ptr_eq(kept, streams));
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        match self.sender.take().filter(|_| self.stays) {
            Some(Sender::Http1(mut connection)) => {
                if connection.socket.is_busy() {
                    let pool = Arc::clone(&self.pool);
                    spawn(async move {
                        if let Some(sender) = connection.socket.wake()
                            && sender.ready().await.is_ok()
                        {
                            pool.keep_http1(connection);
                        }
                    });
                } else if connection.socket.is_ready() {
                    self.pool.keep_http1(connection);
                }
            }
            // It is idle from the end of its last stream.
            Some(Sender::Http2(_, streams)) => {
                if let Some((.., used)) = self
                    .pool
                    .shard()
                    .http2
                    .iter_mut()
                    .find(|(_, kept, _)| Arc::ptr_eq(kept, &streams))
                {
                    *used = clock::now();
                }
            }
            None => {}
        }
    }
}

/// Closes this worker's idle connections, until it has none left.
async fn reap(pool: Weak<Pool>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(pool) = pool.upgrade() else { return };
        let (now, mut kept) = (clock::now(), pool.shard());
        kept.http1
            .retain_mut(|connection| pool.learn_from(connection, now));
        pool.drop_spent_http2(&mut kept, now);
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

#[cfg(test)]
mod tests {
    use super::{super::socket, *};

    #[tokio::test]
    async fn many_peers_keep_only_a_few_connections_that_are_too_idle_to_use() {
        let idle_timeout = Duration::from_secs(4);
        let mut pools = Vec::new();
        for _ in 0..100 {
            let (socket, far) = socket::tests::open(&Quota::new(1, None)).await;
            let pool = Arc::new(Pool {
                shards: PerWorker::default(),
                idle_timeout,
                ping: None,
                reuse: Reuse::new(idle_timeout),
            });
            pool.shard().http1.push(Box::new(Http1 {
                idle_since: Some(Duration::ZERO),
                ..*Http1::new(socket, None)
            }));
            assert!(
                pool.check_out(
                    Want {
                        version: HttpVersion::Http1,
                        grpc: false,
                        is_check: false
                    },
                    Duration::from_secs(2)
                )
                .is_none()
            );
            pools.push((pool, far));
        }
        let kept: usize = pools.iter().map(|(pool, _)| pool.shard().http1.len()).sum();
        assert!((1..=32).contains(&kept), "{kept} were kept");
    }
}
