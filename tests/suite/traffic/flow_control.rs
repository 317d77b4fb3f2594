//! How much an HTTP/2 client can send of uploads that nobody reads.

use std::{
    future::{pending, poll_fn},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use h2::{SendStream, client::SendRequest};
use http::{Request, request::Builder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{net::TcpStream, time::sleep};

use super::ends::in_time;
use crate::support::{
    chain::admin,
    eventually,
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
        Self {
            sender,
            sent: Arc::clone(sent),
        }
    }

    /// Gives the response's status.
    async fn upload(self, head: Builder, size: usize, frame: usize) -> Option<u16> {
        let (response, mut body) = self
            .sender
            .ready()
            .await
            .ok()?
            .send_request(head.body(()).ok()?, false)
            .ok()?;
        tokio::select! {
            biased;
            response = response => Some(response.ok()?.status().as_u16()),
            // A refusal ends the stream before the body.
            () = async { Self::send(&self.sent, &mut body, size, frame).await; pending().await } => None,
        }
    }

    async fn send(
        sent: &AtomicUsize,
        body: &mut SendStream<Bytes>,
        mut rest: usize,
        frame: usize,
    ) -> Option<()> {
        while rest > 0 {
            body.reserve_capacity(rest.min(frame));
            while body.capacity() == 0 {
                poll_fn(|cx| body.poll_capacity(cx)).await?.ok()?;
            }
            let length = body.capacity().min(rest).min(frame);
            rest -= length;
            sent.fetch_add(length, Relaxed);
            body.send_data(Bytes::from_static(&CHUNK[..length]), rest == 0)
                .ok()?;
        }
        Some(())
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
    paused_with(MAX_BUFFERED).await
}

async fn paused_with(max_buffered: usize) -> Orgs {
    let peer = format!(
        "max_buffered = {max_buffered}\nmax_replay_body = '1KiB'\nwait = '20s'\nmax_wait = '5m'"
    );
    let orgs = Orgs::start(
        application().await,
        Extra {
            peer: &peer,
            ..Extra::default()
        },
    )
    .await;
    admin(
        &orgs.ingress,
        "/pause",
        r#"{"capability": "summarize", "reason": "a test"}"#,
    )
    .await;
    orgs
}

fn waiting(capability: &str) -> Builder {
    Request::post(format!("http://localhost/org-b/{capability}")).header("federation-wait", "5m")
}

fn grpc(head: Builder) -> Builder {
    head.header("content-type", "application/grpc")
}

async fn refused(orgs: &Orgs) -> usize {
    orgs.egress
        .metric("dispatches_total", &[("reason", "too_much_buffered")])
        .await as usize
}

#[tokio::test]
async fn uploads_that_would_wait_beyond_max_buffered_are_refused_until_there_is_room() {
    let heads: [fn(Builder) -> Builder; 3] = [
        |head| head.header("content-length", SIZE),
        |head| head,
        grpc,
    ];
    for head in heads {
        let (orgs, mut uploads) = (paused().await, Vec::new());
        let client = Client::connect(orgs.egress.address("egress"), &Arc::default()).await;
        for _ in 0..190 {
            let own = Client {
                sent: Arc::default(),
                ..client.clone()
            };
            uploads.push((
                Arc::clone(&own.sent),
                tokio::spawn(own.upload(head(waiting("summarize")), SIZE, CHUNK.len())),
            ));
        }
        eventually("some are refused", async || refused(&orgs).await > 0).await;
        when_still(&uploads[0].0).await;
        uploads.retain(|(_, upload)| !upload.is_finished());
        let held: usize = uploads.iter().map(|(sent, _)| sent.load(Relaxed)).sum();
        assert!(
            (MAX_BUFFERED / 2..=MAX_BUFFERED).contains(&held),
            "{held} bytes are held"
        );
        assert_eq!(refused(&orgs).await, 190 - uploads.len());

        // The rest are still stalled on the same connection.
        uploads[..10].iter().for_each(|(_, upload)| upload.abort());
        let another = || {
            client
                .clone()
                .upload(waiting("translate"), SIZE, CHUNK.len())
        };
        eventually("another upload goes through", async || {
            another().await == Some(200)
        })
        .await;
    }
}

#[tokio::test]
async fn quiet_grpc_streams_take_nothing_of_max_buffered() {
    let (orgs, sent, mut open) = (paused().await, Arc::default(), Vec::new());
    for _ in 0..10 {
        let mut sender = Client::connect(orgs.egress.address("egress"), &sent)
            .await
            .sender;
        for capability in ["summarize", "translate", "summarize"].repeat(60) {
            sender = sender.ready().await.unwrap();
            let (response, mut body) = sender
                .send_request(grpc(waiting(capability)).body(()).unwrap(), false)
                .unwrap();
            body.send_data(Bytes::from_static(&CHUNK[..100]), false)
                .unwrap();
            open.push((response, body));
        }
    }
    when_still(&sent).await;
    let client = Client::connect(orgs.egress.address("egress"), &sent).await;
    assert_eq!(
        in_time(
            "an upload",
            client.upload(grpc(waiting("translate")), SIZE, CHUNK.len())
        )
        .await,
        Some(200)
    );
    assert_eq!(refused(&orgs).await, 0);
}

#[tokio::test]
async fn uploads_that_have_waited_go_on_whole_whatever_the_size_of_their_frames() {
    let (orgs, sent) = (paused().await, Arc::default());
    let client = Client::connect(orgs.egress.address("egress"), &sent).await;
    let frames = [200, 5000].into_iter().chain([CHUNK.len(); 10]);
    let uploads: Vec<_> = frames
        .map(|frame| tokio::spawn(client.clone().upload(waiting("summarize"), SIZE, frame)))
        .collect();
    when_still(&sent).await;
    admin(&orgs.ingress, "/resume", r#"{"capability": "summarize"}"#).await;
    for upload in uploads {
        assert_eq!(in_time("an upload", upload).await.unwrap(), Some(200));
    }
}

/// What one window lets through is all that can cross in a round trip.
#[tokio::test]
async fn a_connection_has_windows_of_512_kib_unless_it_opens_while_there_is_little_room() {
    let orgs = paused_with(128 << 20).await;
    for (uploads, window) in [(150, 512 << 10), (56, 224 << 10)] {
        let sent = Arc::default();
        let client = Client::connect(orgs.egress.address("egress"), &sent).await;
        for _ in 0..uploads {
            tokio::spawn(
                client
                    .clone()
                    .upload(waiting("summarize"), SIZE, CHUNK.len()),
            );
        }
        assert_eq!(when_still(&sent).await, uploads * window);
    }
}

#[tokio::test]
async fn uploads_to_an_application_that_does_not_read_stay_within_max_buffered() {
    // Its own windows are narrow, so that nearly all that is sent is in the ingress.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stalled = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut connection = h2::server::Builder::new()
                .handshake::<_, Bytes>(stream)
                .await
                .unwrap();
            let mut unread = Vec::new();
            tokio::spawn(async move {
                while let Some(Ok(request)) = connection.accept().await {
                    unread.push(request);
                }
            });
        }
    });
    let (service, folder, key) = (
        application().await,
        Folder::with_keys().await,
        Key::new("caller-1"),
    );
    folder.write("org-a.jwks.json", Key::jwks(std::slice::from_ref(&key)));
    let keys = format!(
        "max_buffered = {}\nhttp_version = '2'\n[[ingress.routes]]\npath = '/slow'\ngated = false\nupstream = '{stalled}'\n\
         [[ingress.routes]]\npath = '/quick'\ngated = false",
        2 * MAX_BUFFERED
    );
    let config = ingress_config(
        &service.url(),
        &Extra {
            ingress: &keys,
            ..Extra::default()
        },
    );
    let (ingress, token) = (
        Gate::start(&folder, "ingress", &config).await,
        key.token("org-a"),
    );
    let head = |path| {
        Request::post(format!("http://localhost/{path}"))
            .header("federation-caller", &token)
            .header("content-length", SIZE)
    };
    let (sent, mut uploads) = (Arc::default(), Vec::new());
    let client = Client::connect(ingress.address("ingress"), &sent).await;
    for _ in 0..190 {
        let own = Client {
            sent: Arc::default(),
            ..client.clone()
        };
        uploads.push((
            Arc::clone(&own.sent),
            tokio::spawn(own.upload(head("slow"), SIZE, CHUNK.len())),
        ));
    }
    eventually("some are refused", async || {
        uploads.iter().any(|(_, upload)| upload.is_finished())
    })
    .await;
    when_still(&uploads[0].0).await;
    let (refused, stalled): (Vec<_>, Vec<_>) = uploads
        .into_iter()
        .partition(|(_, upload)| upload.is_finished());
    for (_, upload) in refused {
        assert_eq!(upload.await.unwrap(), Some(503));
    }
    let held: usize = stalled.iter().map(|(sent, _)| sent.load(Relaxed)).sum();
    assert!(held <= MAX_BUFFERED * 13 / 10, "{held} bytes are held");

    stalled[..10].iter().for_each(|(_, upload)| upload.abort());
    let another = || client.clone().upload(head("quick"), SIZE, CHUNK.len());
    eventually("another upload goes through", async || {
        another().await == Some(200)
    })
    .await;
}
