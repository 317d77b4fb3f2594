//! The steps are tower's kind: stock layers fit between them.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::join_all;
use http::{HeaderValue, StatusCode};
use tower_http::set_header::SetRequestHeaderLayer;

use super::*;
use crate::{
    config::{self, Config, Link},
    proxy::{
        body,
        credentials::Upstream,
        server::{Listener, Shutdown},
    },
    store::Sqlite,
    telemetry::Telemetry,
    wire::headers,
};

fn serve(service: impl Next<Incoming, Response<Body>>) -> std::net::SocketAddr {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), "").unwrap();
    let address = listener.address;
    listener.serve(
        service,
        move || config::Listener::plain(address),
        None,
        &Shutdown::default(),
    );
    address
}

#[tokio::test]
async fn stock_layers_see_the_request_and_their_readiness_is_awaited() {
    static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);
    let peer = serve(tower::service_fn(|_| async {
        let others = IN_FLIGHT.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(5)).await;
        IN_FLIGHT.fetch_sub(1, SeqCst);
        Ok::<_, Infallible>(body::respond(
            StatusCode::OK,
            "text/plain",
            others.to_string(),
        ))
    }));
    let folder = tempfile::tempdir().unwrap();
    let text = format!(
        "org = 'a'\n[egress.peers.b]\nurl = 'http://{peer}'\ntrust = 'pinned'\nroutes = [{{ path = '/' }}]"
    );
    std::fs::write(folder.path().join("config"), text).unwrap();
    let config = Config::load(&folder.path().join("config")).unwrap();
    let (store, telemetry) = (
        Sqlite::open(&folder.path().join("db"), "a").unwrap(),
        Telemetry::new(),
    );
    let egress = Egress::start(
        &config,
        config.egress.as_ref().unwrap(),
        Arc::new(store),
        telemetry.into(),
        Default::default(),
    );
    let egress = egress.await.unwrap();

    let stack = ServiceBuilder::new()
        .map_request(move |incoming| Call::new(incoming, egress.snapshot.load_full()))
        .layer(check(authenticate))
        // Without it, the request names no capability and is refused.
        .layer(SetRequestHeaderLayer::overriding(
            headers::CAPABILITY,
            HeaderValue::from_static("work"),
        ))
        .layer(check(route))
        .layer(step::<_, _, Request<Routed>>(classify))
        .layer(step::<_, _, Outgoing<Warrant>>(gate))
        // It panics if it is called without having been polled ready.
        .concurrency_limit(1)
        .service(forward::stack());
    let agent = Upstream::new(
        Link::local(serve(stack), Duration::from_secs(30)).unwrap(),
        None,
    );
    for response in join_all(
        (0..8).map(|_| agent.fetch(Request::post("/b/work").body("".into()).unwrap(), 1024)),
    )
    .await
    {
        let response = response.unwrap();
        assert_eq!(
            (&response.headers()[headers::STATUS], &response.body()[..]),
            (&HeaderValue::from_static("FORWARDED"), &b"0"[..])
        );
    }
}
