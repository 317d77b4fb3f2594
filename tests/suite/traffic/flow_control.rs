//! How much an HTTP/2 client can send of uploads that nobody reads.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, request::Builder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{net::TcpStream, time::sleep};

use super::ends::in_time;
use crate::support::{
    chain::admin,
    orgs::{Extra, Orgs, ingress_config},
    peer::Key,
    process::{Folder, Gate},
    server::{Server, answer},
};

const MAX_BUFFERED: usize = 16 << 20;
const SIZE: usize = 2 << 20;
const CHUNK: &[u8] = &[7; 16 << 10];

#[derive(Clone)]
struct Client {
    sender: SendRequest<Bytes>,
    /// The bytes that flow control has let go.
    sent: Arc<AtomicUsize>,
}

impl Client {
    async fn connect(address: SocketAddr, sent: &Arc<AtomicUsize>) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self { sender, sent: Arc::clone(sent) }
    }

    /// Gives the response's status.
    async fn upload(self, head: Builder, size: usize, frame: usize) -> Option<u16> {
        let (response, mut body) = self.sender.ready().await.ok()?.send_request(head.body(()).ok()?, false).ok()?;
        let mut rest = size;
        while rest > 0 {
            body.reserve_capacity(rest.min(frame));
            while body.capacity() == 0 {
                poll_fn(|cx| body.poll_capacity(cx)).await?.ok()?;
            }
            let length = body.capacity().min(rest).min(frame);
            rest -= length;
            self.sent.fetch_add(length, Relaxed);
            body.send_data(Bytes::from_static(&CHUNK[..length]), rest == 0).ok()?;
        }
        Some(response.await.ok()?.status().as_u16())
    }
}

async fn when_still(sent: &AtomicUsize) -> usize {
    loop {
        let before = sent.load(Relaxed);
        sleep(Duration::from_millis(1500)).await;
        if sent.load(Relaxed) == before {
            return before;
        }
    }
}

/// It answers 200 to a body of `SIZE` bytes.
async fn application() -> Server {
    Server::streaming(async |request: Request<Incoming>| {
        let length = request.into_body().collect().await?.to_bytes().len();
        answer(if length == SIZE { 200 } else { 400 }, &[], "")
    })
    .await
}

async fn paused() -> Orgs {
    let peer = format!("max_buffered = {MAX_BUFFERED}\nmax_replay_body = '1KiB'\nwait = '20s'\nmax_wait = '5m'");
    let orgs = Orgs::start(application().await, Extra { peer: &peer, ..Extra::default() }).await;
    admin(&orgs.ingress, "/pause", r#"{"capability": "summarize", "reason": "a test"}"#).await;
    orgs
}

fn waiting(capability: &str) -> Builder {
    Request::post(format!("http://localhost/org-b/{capability}")).header("federation-wait", "5m")
}

#[tokio::test]
async fn uploads_that_wait_at_the_gates_stay_within_max_buffered_and_starve_no_other() {
    let (orgs, sent, mut clients) = (paused().await, Arc::default(), Vec::new());
    for number in 0..4 {
        let client = Client::connect(orgs.egress.address("egress"), &sent).await;
        // Half of the connections have had their windows opened wide by then.
        if number % 2 == 0 {
            let first = client.clone().upload(waiting("translate"), SIZE, CHUNK.len());
            assert_eq!(in_time("an upload", first).await, Some(200));
        }
        clients.push(client);
    }
    sent.store(0, Relaxed);
    for (number, client) in clients.iter().cycle().take(400).enumerate() {
        let head =
            if number % 3 == 0 { waiting("summarize") } else { waiting("summarize").header("content-length", SIZE) };
        tokio::spawn(client.clone().upload(head, SIZE, CHUNK.len()));
    }
    let held = when_still(&sent).await;
    assert!(held <= MAX_BUFFERED, "{held} bytes were let in");
    assert_eq!(orgs.egress.metric("dispatches_total", &[]).await, 2.0, "none is refused");
    for client in clients {
        assert_eq!(in_time("another upload", client.upload(waiting("translate"), SIZE, CHUNK.len())).await, Some(200));
    }
}

#[tokio::test]
async fn uploads_that_have_waited_go_on_whole_whatever_the_size_of_their_frames() {
    let (orgs, sent) = (paused().await, Arc::default());
    let client = Client::connect(orgs.egress.address("egress"), &sent).await;
    let frames = [200, 5000].into_iter().chain([CHUNK.len(); 10]);
    let uploads: Vec<_> =
        frames.map(|frame| tokio::spawn(client.clone().upload(waiting("summarize"), SIZE, frame))).collect();
    when_still(&sent).await;
    admin(&orgs.ingress, "/resume", r#"{"capability": "summarize"}"#).await;
    for upload in uploads {
        assert_eq!(in_time("an upload", upload).await.unwrap(), Some(200));
    }
}

/// What one window lets through is all that can cross in a round trip.
#[tokio::test]
async fn an_upload_has_a_window_of_512_kib_while_there_is_room() {
    let (orgs, sent) = (paused().await, Arc::default());
    let client = Client::connect(orgs.egress.address("egress"), &sent).await;
    tokio::spawn(client.upload(waiting("summarize"), SIZE, CHUNK.len()));
    assert_eq!(when_still(&sent).await, 512 << 10);
}

#[tokio::test]
async fn uploads_to_an_application_that_does_not_read_stay_within_max_buffered_and_starve_no_other() {
    // Its own windows are narrow, so that nearly all that is sent is in the ingress.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stalled = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(stream).await.unwrap();
            let mut unread = Vec::new();
            tokio::spawn(async move {
                while let Some(Ok(request)) = connection.accept().await {
                    unread.push(request);
                }
            });
        }
    });
    let (service, folder, key) = (application().await, Folder::with_keys().await, Key::new("caller-1"));
    folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
    let keys = format!(
        "max_buffered = {}\nhttp_version = '2'\n[[ingress.routes]]\npath = '/slow'\ngated = false\nupstream = '{stalled}'\n\
         [[ingress.routes]]\npath = '/quick'\ngated = false",
        2 * MAX_BUFFERED
    );
    let config = ingress_config(&service.url(), &Extra { ingress: &keys, ..Extra::default() });
    let (ingress, token) = (Gate::start(&folder, "ingress", &config).await, key.token("org-a"));
    let head = |path| {
        Request::post(format!("http://localhost/{path}"))
            .header("federation-caller", &token)
            .header("content-length", SIZE)
    };
    let (sent, mut clients) = (Arc::default(), Vec::new());
    for _ in 0..4 {
        clients.push(Client::connect(ingress.address("ingress"), &sent).await);
    }
    for client in clients.iter().cycle().take(200) {
        tokio::spawn(client.clone().upload(head("slow"), SIZE, CHUNK.len()));
    }
    let held = when_still(&sent).await;
    assert!(held <= MAX_BUFFERED * 13 / 10, "{held} bytes were let in");
    for client in clients {
        assert_eq!(in_time("another upload", client.upload(head("quick"), SIZE, CHUNK.len())).await, Some(200));
    }
}
