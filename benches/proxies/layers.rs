//! What the layers for Rust add to a request, in one process and with no socket.

use std::{convert::Infallible, time::Instant};

use bytes::Bytes;
use epochgate::Node;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt, service_fn};

use crate::{
    cases::{body_of, peer},
    report::Spread,
    rig::Rig,
};

const ROUTES: &str =
    "routes = [{ path = '/http', capability = 'task-0' }, { path = '/mcp', protocol = 'mcp' }]";

pub async fn report(rig: &Rig) {
    let peer = peer("org-b", &format!("http://{}", rig.upstream));
    let node = start(rig, "org-a", &peer).await;
    let client = node.gate_layer().unwrap().layer(service_fn(answer));
    measure("GateLayer", async |path, body| {
        let request = Request::post(format!("/org-b{path}")).body(body);
        let response = client.clone().oneshot(request.unwrap()).await.unwrap();
        assert_eq!(response.headers()["federation-status"], "DELEGATED");
    })
    .await;
    node.stop().await.unwrap();

    let ingress = "[ingress]\nupstream = 'http://localhost'\ncallers.org-a.keys = 'peer.jwks.json'\ncapabilities.task-0.callers = ['org-a']\n";
    let node = start(rig, "org-b", ingress).await;
    let server = node.fence_layer().unwrap().layer(service_fn(answer));
    let send = async |path: &str, headers: &HeaderMap, body| {
        let id = format!("{:032x}.1", fastrand::u128(..));
        let mut request = Request::post(path).body(body).unwrap();
        request.headers_mut().clone_from(headers);
        request
            .headers_mut()
            .insert("federation-dispatch-id", id.parse().unwrap());
        server.clone().oneshot(request).await.unwrap()
    };
    let mut headers = HeaderMap::new();
    headers.insert("federation-caller", rig.key.token("org-a").parse().unwrap());
    headers.insert("federation-capability", "task-0".parse().unwrap());
    // Its refusal as stale shows the stamp.
    let refusal = send("/http", &headers, Full::default()).await;
    for name in STAMP {
        headers.insert(name, refusal.headers()[name].clone());
    }
    measure("FenceLayer", async |path, body| {
        assert_eq!(send(path, &headers, body).await.status(), 200);
    })
    .await;
    node.stop().await.unwrap();
}

const STAMP: [&str; 2] = ["federation-epoch", "federation-policy-digest"];

/// `section` is the one that takes the routes.
async fn start(rig: &Rig, org: &str, section: &str) -> Node {
    let top = format!(
        "org = '{org}'\nsigning_key = '{org}.key'\nstate_dir = 'layers-{org}.state'\nadmin.listen = '127.0.0.1:0'"
    );
    rig.folder
        .write("layers.toml", format!("{top}\n{section}{ROUTES}"));
    Node::start(rig.folder.path("layers.toml")).await.unwrap()
}

async fn measure(layer: &str, send: impl AsyncFn(&str, Full<Bytes>)) {
    for (path, size, count) in [
        ("/http", 1 << 10, 20_000),
        ("/mcp", 1 << 10, 20_000),
        ("/http", 1 << 20, 500),
        ("/mcp", 1 << 20, 500),
    ] {
        let (body, mut times) = (Bytes::from(body_of(size)), Vec::new());
        for _ in 0..crate::rounds() {
            let begun = Instant::now();
            for _ in 0..count {
                send(path, Full::new(body.clone())).await;
            }
            times.push(begun.elapsed().as_secs_f64() * 1e6 / f64::from(count));
        }
        let time = Spread::of(times.into_iter()).show(1);
        println!("{layer}, {size} bytes at {path}: {time} µs");
    }
}

/// Under the stamp that the request came with.
async fn answer(request: Request<impl Body>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    body.collect().await.ok();
    let mut response = Response::new(Full::from(
        r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#,
    ));
    for name in STAMP {
        response.headers_mut().extend(
            head.headers
                .get(name)
                .map(|value| (http::HeaderName::from_static(name), value.clone())),
        );
    }
    Ok(response)
}
