//! Rate and concurrency limits. The rates are so low that only `burst` counts.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::{body::Incoming, client::conn::http1::handshake};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::Semaphore};

use super::{HEALTH, egress, ingress_and_egress};
use crate::support::{
    client, eventually,
    peer::{Peer, dispatch},
    process::Gate,
    server::{Answer, Seen, Server, answer},
};

const OK: &str = "200 DELEGATED";
const RATE: &str = "503 OVERLOADED rate_limit";
const CONCURRENCY: &str = "503 OVERLOADED concurrency_limit";
/// What an agent sees of any limit at the peer's ingress.
const AT_INGRESS: &str = "503 PEER_UNREACHABLE peer_unavailable";
const INGRESS_HEALTH: &str = "[[ingress.routes]]\npath = \"/health\"\ngated = false";

fn burst(count: u32) -> String {
    format!("{{ rate = 0.0001, burst = {count} }}")
}

async fn expect(egress: &Gate, steps: &[(&str, &str)]) {
    for (step, (path, expected)) in steps.iter().enumerate() {
        assert_eq!(
            dispatch(egress, path).send().await.outcome(),
            *expected,
            "step {step}: {path}"
        );
    }
}

/// Under a burst of 3 for all and 1 for `summarize`. The narrow limit's refusals cost the wide one nothing.
async fn expect_bursts(egress: &Gate, refused: &str) {
    let passed = ("health", "200 PASSED");
    expect(
        egress,
        &[
            passed,
            ("summarize", OK),
            ("summarize", refused),
            ("summarize", refused),
        ],
    )
    .await;
    expect(
        egress,
        &[
            ("translate", OK),
            ("translate", OK),
            ("translate", refused),
            passed,
        ],
    )
    .await;
}

/// Under a concurrency of 2 for all and 1 for `summarize`.
async fn expect_places(egress: &Gate, endings: &Semaphore, refused: &str) {
    let first = open_stream(egress, "summarize").await;
    expect(egress, &[("summarize", refused), ("translate", OK)]).await;
    let second = open_stream(egress, "translate").await;
    expect(egress, &[("translate", refused), ("health", "200 PASSED")]).await;

    let is_free = async |capability| dispatch(egress, capability).send().await.outcome() == OK;
    drop(second);
    eventually("hanging up frees a place", async || {
        is_free("translate").await
    })
    .await;
    expect(egress, &[("summarize", refused)]).await;
    endings.add_permits(2);
    assert_eq!(first.collect().await.unwrap().to_bytes(), "end");
    eventually("the end of a stream frees a place", async || {
        is_free("summarize").await
    })
    .await;
}

/// A request with a query gets a body that ends only with a permit.
fn streamed(request: &Seen, answer: Answer, endings: &Arc<Semaphore>) -> Answer {
    if request.uri().query().is_none() {
        return answer;
    }
    let endings = Arc::clone(endings);
    let body = stream::once(async move {
        endings.acquire().await?.forget();
        Ok(Frame::data(Bytes::from("end")))
    });
    Ok(Response::from_parts(
        answer?.into_parts().0,
        StreamBody::new(body).boxed_unsync(),
    ))
}

/// Returns once the headers have come. It retries, since a place is freed just after its answer ends.
async fn open_stream(egress: &Gate, capability: &str) -> Incoming {
    let mut body = None;
    eventually("a stream opens", async || {
        let stream = TcpStream::connect(egress.address("egress")).await.unwrap();
        let (mut sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let request =
            Request::post(format!("/org-b/{capability}?stream")).header("host", "localhost");
        let response = sender
            .send_request(request.body(Empty::<Bytes>::new()).unwrap())
            .await
            .unwrap();
        body = (response.status() == 200).then(|| response.into_body());
        body.is_some()
    })
    .await;
    body.unwrap()
}

fn with_limits(config: String, caller: &str, summarize: &str) -> String {
    config
        .replace(
            "[ingress.callers.org-a]",
            &format!("[ingress.callers.org-a]\nlimits = {caller}"),
        )
        .replace("# summarize", &format!("\nlimits = {summarize}"))
}

#[tokio::test]
async fn an_egress_limits_the_rate_per_peer_and_per_capability_across_a_reload() {
    let peer = Peer::start().await;
    let settings = format!(
        "limits = {}\ncapability_limits.summarize = {}\n{HEALTH}",
        burst(3),
        burst(1)
    );
    let egress = egress(&peer, &settings).await;
    expect_bursts(&egress, RATE).await;
    egress.edit_config("wait = \"20s\"", "wait = \"21s\"").await;
    expect(&egress, &[("translate", RATE)]).await;
    assert_eq!(peer.dispatches().len(), 5);
}

#[tokio::test]
async fn an_ingress_limits_the_rate_per_caller_and_per_capability() {
    let service = Server::ok().await;
    let (_ingress, egress) = ingress_and_egress(&service, INGRESS_HEALTH, |config| {
        with_limits(config, &burst(3), &burst(1))
    })
    .await;
    expect_bursts(&egress, AT_INGRESS).await;
    assert_eq!(service.seen().len(), 5);
}

#[tokio::test]
async fn a_spent_rate_comes_back_with_time() {
    let peer = Peer::start().await;
    let egress = egress(&peer, "limits = { rate = 2, burst = 1 }").await;
    for expected in [RATE, OK] {
        eventually(expected, async || {
            dispatch(&egress, "summarize").send().await.outcome() == expected
        })
        .await;
    }
}

#[tokio::test]
async fn a_stream_holds_its_place_at_an_egress_until_it_ends() {
    let (peer, endings) = (Peer::start().await, Arc::new(Semaphore::new(0)));
    let shared = Arc::clone(&endings);
    peer.intercept(move |request, scripted| {
        std::future::ready(streamed(&request, scripted, &shared))
    });
    let settings =
        format!("limits.concurrency = 2\ncapability_limits.summarize.concurrency = 1\n{HEALTH}");
    expect_places(&egress(&peer, &settings).await, &endings, CONCURRENCY).await;
}

#[tokio::test]
async fn a_stream_holds_its_place_at_an_ingress_until_it_ends() {
    let endings = Arc::new(Semaphore::new(0));
    let shared = Arc::clone(&endings);
    let service = Server::start(move |request| {
        std::future::ready(streamed(&request, answer(200, &[], "done"), &shared))
    })
    .await;
    let edit = |config| with_limits(config, "{ concurrency = 2 }", "{ concurrency = 1 }");
    let (_ingress, egress) = ingress_and_egress(&service, INGRESS_HEALTH, edit).await;
    expect_places(&egress, &endings, AT_INGRESS).await;
}

#[tokio::test]
async fn a_dispatch_that_the_gates_refuse_spends_nothing() {
    let peer = Peer::start().await;
    peer.script().directory["capabilities"]
        .as_array_mut()
        .unwrap()
        .pop();
    let egress = egress(&peer, &format!("limits = {}", burst(1))).await;
    for _ in 0..3 {
        assert_eq!(dispatch(&egress, "translate").send().await.code, 403);
    }
    expect(&egress, &[("summarize", OK), ("summarize", RATE)]).await;
}

#[tokio::test]
async fn a_stale_attempt_is_charged_neither_at_the_fence_nor_again_at_the_egress() {
    let service = Server::ok().await;
    let (ingress, egress) =
        ingress_and_egress(&service, "", |config| with_limits(config, &burst(2), "{}")).await;
    // No scheduled read may tell the egress of the new epoch.
    let settings =
        "directory_refresh = \"4m\"\nlimits = { rate = 0.0001, burst = 2, concurrency = 1 }";
    egress
        .edit_config("wait = \"20s\"", &format!("wait = \"20s\"\n{settings}"))
        .await;
    assert_eq!(
        client::post(ingress.address("ingress"), "/summarize")
            .send()
            .await
            .code,
        401
    );
    expect(&egress, &[("summarize", OK)]).await;
    ingress.bump().await;
    expect(&egress, &[("summarize", OK), ("summarize", RATE)]).await;
    assert_eq!(
        (
            egress.metric("resends_total", &[]).await,
            service.seen().len()
        ),
        (1.0, 2)
    );
}
