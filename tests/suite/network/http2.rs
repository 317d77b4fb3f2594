//! HTTP/2, towards a server and from a client.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use h2::Reason;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{fronts, ran, through_a_wire, work};
use crate::support::{
    PATIENCE, client::Connection, eventually, front::Front, server::answer, wire::Wire,
};

const HTTP2: &str = "http_version = '2'";

#[derive(Default)]
struct Counts {
    connections: AtomicUsize,
    tries: AtomicUsize,
    runs: AtomicUsize,
}

/// Allows 10 streams. A request's `resets` header says how many of its tries are reset, and `reason` with what code.
async fn strict_server() -> (SocketAddr, (Arc<Counts>, AbortOnDropHandle<()>)) {
    let (listener, counts) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::<Counts>::default(),
    );
    let (address, shared) = (listener.local_addr().unwrap(), Arc::clone(&counts));
    let serve = async |stream, counts: Arc<Counts>| {
        let mut connection = h2::server::Builder::new()
            .max_concurrent_streams(10)
            .handshake::<_, Bytes>(stream)
            .await?;
        while let Some((request, mut respond)) = connection.accept().await.transpose()? {
            let number = |name| {
                request
                    .headers()
                    .get(name)
                    .map_or(0, |value| value.to_str().unwrap().parse().unwrap())
            };
            if counts.tries.fetch_add(1, SeqCst) < number("resets") {
                respond.send_reset(Reason::from(number("reason") as u32));
                continue;
            }
            if let Some(reason) = request.headers().get("go-away") {
                connection.abrupt_shutdown(Reason::from(
                    reason.to_str().unwrap().parse::<u32>().unwrap(),
                ));
                continue;
            }
            let (together, counts) = (number("together"), Arc::clone(&counts));
            tokio::spawn(async move {
                let mut body = request.into_body();
                while body.data().await.is_some() {}
                counts.runs.fetch_add(1, SeqCst);
                while counts.runs.load(SeqCst) < together {
                    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                }
                respond.send_response(Response::new(()), true).ok();
            });
        }
        Ok::<_, h2::Error>(())
    };
    let task = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            shared.connections.fetch_add(1, SeqCst);
            tokio::spawn(serve(stream, Arc::clone(&shared)));
        }
    });
    (address, (counts, AbortOnDropHandle::new(task)))
}

async fn before_a_strict_server() -> Vec<(Front, (Arc<Counts>, AbortOnDropHandle<()>))> {
    let mut fronts = Vec::new();
    for front in Front::both().await {
        let (address, server) = strict_server().await;
        let pinned = if front.is_egress() {
            "trust = 'pinned'\n#"
        } else {
            ""
        };
        let from = format!("\"{}\"\n", front.behind.server.url());
        front
            .gate
            .edit_config(&from, &format!("'http://{address}'\n{HTTP2}\n{pinned}"))
            .await;
        fronts.push((front, server));
    }
    fronts
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_a_few_times_and_any_other_reset_never() {
    for (front, (counts, _server)) in before_a_strict_server().await {
        for (reason, resets, wanted, tries) in [
            (Reason::REFUSED_STREAM, 2, "yes", 3),
            (Reason::REFUSED_STREAM, 99, "no", 6),
            (Reason::CANCEL, 1, "maybe", 1),
            (Reason::INTERNAL_ERROR, 1, "maybe", 1),
        ] {
            counts.tries.store(0, SeqCst);
            let reply = work(&front)
                .header("resets", resets)
                .header("reason", u32::from(reason))
                .send()
                .await;
            assert_eq!(
                (ran(&reply).as_str(), counts.tries.load(SeqCst)),
                (wanted, tries),
                "{reason:?}: {reply:?}"
            );
        }
        assert_eq!(counts.runs.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_stream_that_a_goaway_includes_may_have_run_and_is_not_sent_again() {
    for (front, (counts, _server)) in before_a_strict_server().await {
        for reason in [
            Reason::NO_ERROR,
            Reason::REFUSED_STREAM,
            Reason::INTERNAL_ERROR,
        ] {
            counts.tries.store(0, SeqCst);
            let reply = work(&front)
                .header("go-away", u32::from(reason))
                .send()
                .await;
            assert_eq!(
                (ran(&reply).as_str(), counts.tries.load(SeqCst)),
                ("maybe", 1),
                "{reason:?}: {reply:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_burst_opens_about_as_many_connections_as_the_server_s_streams_need() {
    for (front, (counts, _server)) in before_a_strict_server().await {
        let replies = join_all((0..180).map(|_| work(&front).header("together", 180).send())).await;
        assert!(replies.iter().all(|reply| reply.code == 200));
        let workers = std::thread::available_parallelism().unwrap().get();
        let connections = counts.connections.load(SeqCst);
        assert!(
            (18..=22 + 2 * workers).contains(&connections),
            "{connections}"
        );
    }
}

async fn pinging_through_a_wire() -> Vec<(Front, Wire)> {
    let keys = format!("{HTTP2}\nping_interval = '1s'\npool_idle_timeout = '1m'");
    fronts(&keys, through_a_wire).await
}

#[tokio::test]
async fn a_ping_finds_that_a_connection_has_gone_silent_under_a_request() {
    for (front, wire) in pinging_through_a_wire().await {
        front.behind.intercept(async |request, answer| {
            if request.headers().contains_key("unanswered") {
                std::future::pending::<()>().await;
            }
            answer
        });
        let runs = || front.behind.requests_to("/summarize").len();
        let mut agent = Connection::open(front.address).await;
        let silence = async {
            eventually("the server has it", async || runs() == 1).await;
            wire.change(|wire| wire.silences += 1);
        };
        let (lost, ()) = tokio::join!(agent.send(work(&front).header("unanswered", 1)), silence);
        assert_eq!(ran(&lost), "maybe", "{lost:?}");
        assert_eq!(lost.json()["reason"], "connection_lost");
        assert_eq!(agent.send(work(&front)).await.code, 200);
        assert_eq!(runs(), 2);
    }
}

#[tokio::test]
async fn a_connection_that_has_been_silent_for_the_ping_interval_takes_no_new_request() {
    for (front, wire) in pinging_through_a_wire().await {
        // One connection keeps both requests on one worker, and so with one pool.
        let mut agent = Connection::open(front.address).await;
        assert_eq!(agent.send(work(&front)).await.code, 200);
        wire.change(|wire| wire.silences += 1);
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
        assert_eq!(agent.send(work(&front)).await.code, 200);
    }
}

async fn client_of(front: &Front) -> h2::client::SendRequest<Bytes> {
    let stream = TcpStream::connect(front.address).await.unwrap();
    let (sender, connection) = h2::client::Builder::new()
        .initial_connection_window_size(16 << 20)
        .handshake(stream)
        .await
        .unwrap();
    tokio::spawn(connection);
    sender
}

fn request(front: &Front) -> Request<()> {
    let head = front.raw_head("/summarize");
    let headers = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .filter(|(name, _)| name.starts_with("federation"));
    let request = Request::post(format!("{}/summarize", front.url()))
        .header("federation-capability", "summarize");
    headers
        .fold(request, |request, (name, value)| {
            request.header(name, value)
        })
        .body(())
        .unwrap()
}

#[tokio::test]
async fn an_upload_that_stalls_holds_up_no_other_stream_of_its_connection() {
    let front = Front::egress("").await;
    front.behind.script().claims["state"] = "PENDING".into();
    let (mut client, mut stalled) = (client_of(&front).await, Vec::new());
    for chunk in [64 << 10, 64 << 10, 64 << 10, 32] {
        let mut waiting = request(&front);
        waiting
            .headers_mut()
            .insert("federation-wait", "1m".parse().unwrap());
        let (response, mut upload) = client.send_request(waiting, false).unwrap();
        (0..(1 << 20) / chunk)
            .for_each(|_| upload.send_data(vec![0; chunk].into(), false).unwrap());
        stalled.push((response, upload));
    }
    for _ in 0..20 {
        let (response, mut upload) = client
            .send_request(
                Request::post(format!("{}/mcp", front.url()))
                    .body(())
                    .unwrap(),
                false,
            )
            .unwrap();
        upload
            .send_data(
                format!(r#"{{"id":1,"method":"ping","x":"{}"}}"#, "x".repeat(15_000)).into(),
                true,
            )
            .unwrap();
        let response = tokio::time::timeout(PATIENCE, response)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(response.headers()["federation-status"], "PASSED");
    }
}

#[tokio::test]
async fn a_stream_that_its_client_never_reads_is_cut_and_the_connection_goes_on() {
    for (front, ()) in fronts("stream_idle_timeout = '1s'", async |mock| (mock, ())).await {
        front.serve(|_| {
            let endless = stream::repeat_with(|| Ok(Frame::data(Bytes::from(vec![0; 16 << 10]))));
            Ok(answer(200, &[], "")?.map(|_| StreamBody::new(endless).boxed_unsync()))
        });
        let mut client = client_of(&front).await;
        let mut unread = client
            .send_request(request(&front), true)
            .unwrap()
            .0
            .await
            .unwrap()
            .into_body();
        eventually("it is cut", async || {
            front
                .gate
                .metric("streams_cut_total", &[("cause", "idle")])
                .await
                == 1.0
        })
        .await;
        while unread
            .data()
            .await
            .expect("a cut stream does not look finished")
            .is_ok()
        {}
        assert_eq!(
            client
                .send_request(request(&front), true)
                .unwrap()
                .0
                .await
                .unwrap()
                .status(),
            200
        );
    }
}
