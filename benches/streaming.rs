//! How far a 1 GiB upload and a 1 GiB download raise the resident memory of a real egress and ingress.

#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

mod common;

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use support::{
    orgs::{Extra, Orgs},
    process::Gate,
    server::Server,
};

const CHUNK: usize = 64 << 10;
const GIB: usize = 1 << 30;

#[tokio::main]
async fn main() {
    println!(
        "{:<10}{:<9}{:>8}{:>8}{:>8}   (MiB resident)",
        "1 GiB", "process", "before", "peak", "rise"
    );
    for (name, up, down) in [("upload", GIB, 0), ("download", 0, GIB)] {
        let service = Server::streaming(async |request: Request<Incoming>| {
            let down = request.uri().query().unwrap().parse()?;
            let received = length(request.into_body()).await;
            Ok(Response::builder()
                .header("received", received)
                .body(zeros(down).map_err(Into::into).boxed_unsync())?)
        });
        let orgs = Orgs::start(service.await, Extra::default()).await;
        transfer(&orgs.egress, CHUNK, CHUNK).await;
        let gates = [&orgs.egress, &orgs.ingress];
        let before = gates.map(|gate| common::resident_mebibytes(gate.pid(), "VmRSS"));
        transfer(&orgs.egress, up, down).await;
        for (gate, before) in gates.into_iter().zip(before) {
            let peak = common::resident_mebibytes(gate.pid(), "VmHWM");
            println!(
                "{name:<10}{:<9}{before:>8.1}{peak:>8.1}{:>8.1}",
                gate.name,
                peak - before
            );
        }
    }
}

async fn transfer(egress: &Gate, up: usize, down: usize) {
    let stream = tokio::net::TcpStream::connect(egress.address("egress"))
        .await
        .unwrap();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .unwrap();
    tokio::spawn(connection);
    let request = Request::post(format!("/org-b/summarize?{down}"))
        .header("host", "egress")
        .body(zeros(up))
        .unwrap();
    let response = sender.send_request(request).await.unwrap();
    assert_eq!(response.headers()["federation-status"], "DELEGATED");
    assert_eq!(response.headers()["received"], up.to_string());
    assert_eq!(length(response.into_body()).await, down);
}

fn zeros(length: usize) -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    StreamBody::new(stream::iter(
        (0..length / CHUNK).map(|_| Ok(Frame::data(Bytes::from_static(&[0; CHUNK])))),
    ))
}

async fn length(mut body: Incoming) -> usize {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    length
}
