//! One party against the others' connections, in a process that has few descriptors.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use http::Method;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{Fence, PLAIN, pinned};
use crate::support::{
    client::{self, Call, Connection},
    eventually,
    process::BINARY,
    server::{Server, answer},
};

const LIMITED: &[&str] = &["sh", "-c", "ulimit -n 300 && exec \"$0\" \"$@\"", BINARY];
const FEW_WORKERS: &str = "workers = 2";
/// More than the process has descriptors.
const FLOOD: usize = 320;

async fn hanging() -> Server {
    Server::start(async |request| {
        if request.uri().path().ends_with("/hang") {
            std::future::pending::<()>().await;
        }
        answer(200, &[], "done")
    })
    .await
}

fn two_callers() -> String {
    format!("callers.org-c = {{ {{keys}} }}\nclient_timeout = '10m'\n{PLAIN}")
}

/// Sends requests that hang at `server` until one is refused, and then runs `meanwhile`.
async fn flooded(server: &Server, call: impl Fn() -> Call, meanwhile: impl Future<Output = ()>) {
    let refused = AtomicUsize::new(0);
    let flood = join_all((0..FLOOD).map(async |number| {
        eventually("it is its turn", async || {
            server.seen().len() + refused.load(SeqCst) + 8 > number
        })
        .await;
        assert_eq!(call().send().await.code, 503);
        refused.fetch_add(1, SeqCst);
    }));
    let checked = async {
        eventually("each hangs or is refused", async || {
            server.seen().len() + refused.load(SeqCst) == FLOOD
        })
        .await;
        assert!(
            server.seen().len() > 20,
            "its share is only {}",
            server.seen().len()
        );
        meanwhile.await;
    };
    tokio::select! {
        _ = flood => panic!("none hung"),
        () = checked => {}
    }
}

#[tokio::test]
async fn a_peer_that_hangs_leaves_connections_for_the_others() {
    let (hung, healthy) = (hanging().await, Server::ok().await);
    let egress = pinned(
        LIMITED,
        "",
        &[("org-b", &hung.url(), ""), ("org-c", &healthy.url(), "")],
    )
    .await;
    let address = egress.address("egress");
    flooded(&hung, || client::post(address, "/org-b/hang"), async {
        assert_eq!(
            client::post(address, "/org-c/work").send().await.outcome(),
            "200 FORWARDED"
        );
        assert!(
            egress
                .metric("dispatches_total", &[("reason", "too_many_connections")])
                .await
                > 0.0
        );
    })
    .await;
}

#[tokio::test]
async fn a_caller_whose_requests_hang_leaves_connections_for_the_others() {
    let fence = Fence::before(hanging().await, LIMITED, FEW_WORKERS, &two_callers()).await;
    flooded(
        &fence.service,
        || fence.call("org-c", Method::GET, "/health/hang"),
        async {
            assert_eq!(fence.dispatch("org-a").await.send().await.code, 200);
        },
    )
    .await;
}

#[tokio::test]
async fn strangers_connections_are_closed_first_and_the_admin_listener_keeps_its_reserve() {
    let fence = Fence::before(Server::ok().await, LIMITED, FEW_WORKERS, &two_callers()).await;
    let mut kept = Connection::open(fence.gate.address("ingress")).await;
    assert_eq!(kept.send(fence.dispatch("org-a").await).await.code, 200);
    let mut strangers = Vec::new();
    for address in ["ingress", "admin"].map(|role| fence.gate.address(role)) {
        for number in 0..FLOOD {
            let mut stream = TcpStream::connect(address).await.unwrap();
            let heads = [
                "",
                "GET / HT",
                "POST /work HTTP/1.1\r\ncontent-length: 9\r\n\r\n",
            ];
            stream.write_all(heads[number % 3].as_bytes()).await.ok();
            strangers.push(stream);
        }
    }
    fence.gate.bump().await;
    assert_eq!(fence.dispatch("org-a").await.send().await.code, 200);
    assert_eq!(kept.send(fence.dispatch("org-a").await).await.code, 200);
}

#[tokio::test]
async fn the_caller_with_most_idle_connections_loses_them() {
    let fence = Fence::before(Server::ok().await, LIMITED, FEW_WORKERS, &two_callers()).await;
    let (address, mut open) = (fence.gate.address("ingress"), Vec::new());
    for caller in std::iter::once("org-a").chain(std::iter::repeat_n("org-c", FLOOD)) {
        let mut connection = Connection::open(address).await;
        assert_eq!(
            connection
                .send(fence.call(caller, Method::GET, "/health"))
                .await
                .code,
            200
        );
        open.push(connection);
    }
    assert_eq!(open[0].send(fence.dispatch("org-a").await).await.code, 200);
    assert!(
        open[1]
            .try_send(fence.call("org-c", Method::GET, "/health"))
            .await
            .is_err()
    );
}
