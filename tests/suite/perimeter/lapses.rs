//! Time that passes between the check and the act.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use http::Method;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::sleep,
};

use super::{Fence, PLAIN, pinned};
use crate::{
    answers::moves::{DELEGATED, PATIENT, QUARANTINED, outcome},
    support::{
        client, eventually,
        peer::{NEGOTIATE, Peer, dispatch},
        process::{BINARY, Gate},
        server::{Server, answer, header},
    },
};

/// A token endpoint whose tokens last a second, and which can be made to keep a request waiting.
struct Tokens {
    server: Server,
    stalling: Arc<AtomicBool>,
    release: Arc<Semaphore>,
}

impl Tokens {
    async fn start() -> Self {
        let (stalling, release) = (
            Arc::new(AtomicBool::new(false)),
            Arc::new(Semaphore::new(0)),
        );
        let shared = (Arc::clone(&stalling), Arc::clone(&release));
        let server = Server::start(move |_| {
            let (stalls, release) = (shared.0.swap(false, SeqCst), Arc::clone(&shared.1));
            async move {
                if stalls {
                    release.acquire().await?.forget();
                }
                answer(
                    200,
                    &[],
                    json!({ "access_token": "t", "expires_in": 1 }).to_string(),
                )
            }
        });
        Self {
            server: server.await,
            stalling,
            release,
        }
    }

    fn settings(&self) -> String {
        format!(
            "fetch_timeout = '1m'\noauth = {{ token_url = '{}', client_id = 'a', client_secret_env = 'PATH' }}\n",
            self.server.url()
        )
    }

    /// Runs `meanwhile` while `request`, already admitted, waits for its token.
    async fn delay<T>(
        &self,
        request: impl Future<Output = T>,
        meanwhile: impl Future<Output = ()>,
    ) -> T {
        sleep(Duration::from_secs(1)).await;
        self.stalling.store(true, SeqCst);
        let between = async {
            eventually("a token is asked for", async || !self.stalling.load(SeqCst)).await;
            meanwhile.await;
            self.release.add_permits(1);
        };
        tokio::join!(request, between).0
    }
}

async fn negotiated(tokens: &Tokens, settings: &str) -> (Peer, Gate) {
    let peer = Peer::start().await;
    let egress = peer
        .egress(&format!(
            "directory_refresh = '1h'\n{}{settings}",
            tokens.settings()
        ))
        .await;
    eventually("a dispatch goes", async || {
        outcome(&egress, "summarize").await == DELEGATED
    })
    .await;
    (peer, egress)
}

#[tokio::test]
async fn a_decision_that_expires_on_the_way_is_negotiated_again_and_the_delay_is_not_its_wait() {
    let tokens = Tokens::start().await;
    // The body is over `max_replay_body`, which does not matter as none of it has been sent.
    let settings = "decision_ttl = '3s'\nwait = '3s'\nmax_replay_body = 1\nlimits = { rate = 0.001, burst = 2 }";
    let (peer, egress) = negotiated(&tokens, settings).await;
    let meanwhile = async {
        sleep(Duration::from_millis(3100)).await;
        peer.script().epoch = 42;
    };
    let reply = tokens
        .delay(dispatch(&egress, "summarize").send(), meanwhile)
        .await;
    assert_eq!(reply.outcome(), DELEGATED);
    let [_, sent] = peer.dispatches().try_into().unwrap();
    assert_eq!(
        (header(&sent, "federation-epoch"), &sent.body()[..]),
        ("42", &b"a task"[..])
    );
    assert!(header(&sent, "federation-dispatch-id").ends_with(".1"));
    assert_eq!(egress.metric("resends_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_newer_stamp_or_a_quarantine_overtakes_a_dispatch_that_has_not_left() {
    for (epoch, expected, sent) in [
        (42, DELEGATED, &["41", "42"][..]),
        (40, QUARANTINED, &["41"]),
    ] {
        let tokens = Tokens::start().await;
        let (peer, egress) = negotiated(&tokens, PATIENT).await;
        // Another pair's bundle, signed under `epoch`, is on its way when the dispatch is admitted.
        peer.script().epoch = epoch;
        let stall = crate::answers::moves::Stall::next(&peer, NEGOTIATE);
        let other = dispatch(&egress, "translate").send();
        let (arrived, go_on) = (Semaphore::new(0), Semaphore::new(0));
        let signing = stall.during(async {
            arrived.add_permits(1);
            drop(go_on.acquire().await);
        });
        let delayed = async {
            drop(arrived.acquire().await);
            let meanwhile = async {
                go_on.add_permits(1);
                eventually("the bundle is in", async || {
                    egress.metric("negotiations_total", &[]).await == 2.0
                })
                .await;
            };
            tokens.delay(outcome(&egress, "summarize"), meanwhile).await
        };
        assert_eq!(tokio::join!(delayed, other, signing).0, expected);
        let epochs: Vec<_> = peer
            .requests_to("/summarize")
            .iter()
            .map(|seen| header(seen, "federation-epoch").to_owned())
            .collect();
        assert_eq!(epochs, sent);
    }
}

#[tokio::test]
async fn a_reload_overtakes_a_dispatch_that_has_not_left() {
    let tokens = Tokens::start().await;
    let (peer, egress) = negotiated(
        &tokens,
        &format!("{PATIENT}\nrequire.data_residency = 'eu'"),
    )
    .await;
    let got = tokens
        .delay(
            outcome(&egress, "summarize"),
            egress.edit_config("'eu'", "'ch'"),
        )
        .await;
    assert_eq!(
        (got.as_str(), peer.dispatches().len()),
        ("403 CAPABILITY_DENIED terms_unmet", 1)
    );
}

#[tokio::test]
async fn a_bump_or_a_denial_overtakes_a_request_that_the_fence_has_not_yet_forwarded() {
    let tokens = Tokens::start().await;
    let fence = Fence::start("", &(tokens.settings() + PLAIN)).await;
    let bump = async || assert!(fence.gate.bump().await > 0);
    let reply = tokens
        .delay(fence.dispatch("org-a").await.send(), bump())
        .await;
    assert_eq!(
        (
            reply.code,
            reply.header("federation-refused"),
            fence.service.seen().len()
        ),
        (412, "stale", 0)
    );
    assert_eq!(
        reply.header("federation-epoch"),
        fence.gate.status().await["ingress"]["stamp"]["epoch"].to_string()
    );

    let pass = || fence.call("org-a", Method::GET, "/health").send();
    assert_eq!(tokens.delay(pass(), bump()).await.code, 200);
    let reply = tokens
        .delay(pass(), fence.gate.edit_config("'CONVERGED'", "'DENIED'"))
        .await;
    assert_eq!(
        (
            reply.header("federation-refused"),
            fence.service.seen().len()
        ),
        ("denied", 1)
    );
    assert_eq!(
        fence
            .gate
            .metric("fence_total", &[("result", "admitted")])
            .await,
        0.0
    );
}

#[tokio::test]
async fn nothing_overtakes_a_request_at_a_fence_that_only_observes() {
    let tokens = Tokens::start().await;
    let fence = Fence::start(
        "",
        &format!("enforce = false\n{}{PLAIN}", tokens.settings()),
    )
    .await;
    let pass = fence.call("org-a", Method::GET, "/health").send();
    let reply = tokens
        .delay(pass, fence.gate.edit_config("'CONVERGED'", "'DENIED'"))
        .await;
    assert_eq!(
        (
            reply.code,
            reply.header("federation-would-status"),
            fence.service.seen().len()
        ),
        (200, "PASSED", 1)
    );
}

#[tokio::test]
async fn no_dispatch_queues_behind_the_stream_limit_of_an_http2_server() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, arrived) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Arc::new(AtomicUsize::new(0)),
    );
    let counter = Arc::clone(&arrived);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let counter = Arc::clone(&counter);
            let service = hyper::service::service_fn(move |request: http::Request<_>| {
                counter.fetch_add(1, SeqCst);
                async move {
                    if request.uri().path() == "/hang" {
                        std::future::pending::<()>().await;
                    }
                    Ok::<_, http::Error>(http::Response::new(Full::new(&b"done"[..])))
                }
            });
            let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(
                server
                    .max_concurrent_streams(1)
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    let egress = pinned(&[BINARY], "", &[("org-b", &url, "http_version = '2'")]).await;
    // More of them than there are workers, each of which has connections of its own.
    let count = std::thread::available_parallelism().unwrap().get() + 1;
    let mut waiting = Vec::new();
    for number in 1..=count {
        let mut agent = TcpStream::connect(egress.address("egress")).await.unwrap();
        agent
            .write_all(b"GET /org-b/hang HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .await
            .unwrap();
        waiting.push(agent);
        eventually("it arrives beside the others", async || {
            arrived.load(SeqCst) == number
        })
        .await;
    }
    assert_eq!(
        client::post(egress.address("egress"), "/org-b/work")
            .send()
            .await
            .outcome(),
        "200 FORWARDED"
    );
}
