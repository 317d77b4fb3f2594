//! Stopping on SIGTERM, at an egress and at an ingress.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::{body::Frame, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Notify,
    time::timeout,
};

use crate::support::{PATIENCE, client, front::Front};

const LAST_CHUNK: &str = "0\r\n\r\n";

/// Makes every answer an event stream. A POST's ends once the result is notified; a GET's never does.
fn serve_streams(front: &Front) -> Arc<Notify> {
    let finish = Arc::new(Notify::new());
    let signal = Arc::clone(&finish);
    front.serve(move |request| {
        let signal = if request.method() == Method::GET {
            Arc::default()
        } else {
            Arc::clone(&signal)
        };
        let last = stream::once(async move {
            signal.notified().await;
            "data: last\n\n"
        });
        let events = stream::iter(["data: first\n\n"])
            .chain(last)
            .map(|event| Ok(Frame::data(event.into())));
        Ok(Response::builder()
            .header("content-type", "text/event-stream")
            .body(StreamBody::new(events).boxed_unsync())?)
    });
    finish
}

/// Sends a request that leaves its connection open, and reads the answer as far as `mark`.
async fn begin(front: &Front, method: &str, path: &str, mark: &str) -> TcpStream {
    let head = front
        .raw_head(path)
        .replacen("POST", method, 1)
        .replace("connection: close\r\n", "");
    let claim = if method == "POST" {
        "federation-capability: summarize\r\n"
    } else {
        ""
    };
    let mut socket = TcpStream::connect(front.address).await.unwrap();
    socket
        .write_all(format!("{head}{claim}content-length: 0\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains(mark) {
        let read = timeout(PATIENCE, socket.read_buf(&mut seen)).await;
        assert!(
            matches!(read, Ok(Ok(1..))),
            "{}",
            String::from_utf8_lossy(&seen)
        );
    }
    socket
}

async fn until_closed(mut socket: TcpStream) -> String {
    let mut rest = String::new();
    timeout(PATIENCE, socket.read_to_string(&mut rest))
        .await
        .expect("the connection closes")
        .unwrap();
    rest
}

#[tokio::test]
async fn a_drain_closes_what_is_idle_and_lets_work_in_flight_finish() {
    let patient = "client_timeout = '10m'";
    for mut front in [Front::egress(patient).await, Front::ingress(patient).await] {
        front
            .gate
            .edit_config(
                "signing_key",
                "audit = { path = 'audit', dispatches = true }\nsigning_key",
            )
            .await;
        let (finish, admin) = (serve_streams(&front), front.gate.address("admin"));
        let probe = async |path| client::get(admin, path).send().await.code;
        let working = begin(&front, "POST", "/summarize", "first").await;
        let standing = begin(&front, "GET", "/mcp", "first").await;
        let silent = TcpStream::connect(front.address).await.unwrap();
        let idle = begin(&front, "GET", "/nowhere", "}").await;
        let socket = TokioIo::new(TcpStream::connect(front.address).await.unwrap());
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket)
            .await
            .unwrap();
        let idle_http2 = tokio::spawn(connection);
        let request = Request::get(format!("{}/nowhere", front.url()))
            .body(Empty::<Bytes>::new())
            .unwrap();
        sender
            .send_request(request)
            .await
            .unwrap()
            .into_body()
            .collect()
            .await
            .unwrap();
        assert_eq!(probe("/readyz").await, 200);

        front.gate.signal("TERM");
        until_closed(idle).await;
        assert_eq!(
            [probe("/readyz").await, probe("/healthz").await],
            [503, 200]
        );
        until_closed(silent).await;
        timeout(PATIENCE, idle_http2)
            .await
            .expect("the HTTP/2 connection closes")
            .unwrap()
            .unwrap();
        assert!(until_closed(standing).await.ends_with(LAST_CHUNK));

        finish.notify_one();
        let rest = until_closed(working).await;
        assert!(
            rest.contains("data: last") && rest.ends_with(LAST_CHUNK),
            "{rest:?}"
        );
        assert!(front.gate.exits_cleanly().await);
        assert!(front.gate.events("cutting").is_empty());
        let audit = front.gate.folder.read("audit");
        assert!(
            audit
                .lines()
                .any(|line| !line.contains("negotiation") && line.contains("summarize")),
            "{audit}"
        );
    }
}

#[tokio::test]
async fn drain_timeout_or_a_second_signal_cuts_what_is_left() {
    for (limit, signals, cause) in [
        ("200ms", &["TERM"][..], "drain_timeout has passed"),
        ("10m", &["TERM", "INT"], "told to stop again"),
    ] {
        for mut front in Front::both().await {
            front
                .gate
                .edit_config(
                    "signing_key",
                    &format!("drain_timeout = '{limit}'\nsigning_key"),
                )
                .await;
            serve_streams(&front);
            let working = begin(&front, "POST", "/summarize", "first").await;
            signals.iter().for_each(|signal| front.gate.signal(signal));
            assert!(
                !until_closed(working).await.ends_with(LAST_CHUNK),
                "a cut stream looks finished"
            );
            assert!(front.gate.exits_cleanly().await);
            assert_eq!(front.gate.events(cause).len(), 1);
        }
    }
}
