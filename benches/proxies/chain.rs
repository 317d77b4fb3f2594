//! Three organisations: how fast news travels with no dispatch, and what waiting and watching cost.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::sleep};

use crate::{
    common::resident_mebibytes,
    report::Spread,
    rig::Rig,
    support::{
        chain::{Chain, admin, ready},
        client,
        orgs::{Extra, Orgs, ingress_config},
        peer::{DIRECTORY, dispatch},
        server::Server,
    },
};

const ROUNDS: usize = 30;
const MANY: usize = 1000;

pub async fn report(rig: &Rig) {
    let chain = Chain::start(Server::ok().await, "").await;
    news(&chain).await;
    rotations(&chain).await;
    println!(
        "In 5 s of waiting, the peer gets (negotiations, directory reads): {:?} for one agent, {:?} for {MANY}",
        waiters(1).await,
        waiters(MANY).await
    );
    watchers(rig).await;
}

/// From just before the call at org-c until org-a's `/-/ready` tells.
async fn news(chain: &Chain) {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        assert_eq!(ready(&chain.a, "org-b/summarize?wait=10s").await.code, 200);
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let revoked = Instant::now();
        admin(
            &chain.c,
            "/pause",
            r#"{"deny": true, "reason": "a benchmark"}"#,
        )
        .await;
        while ready(&chain.a, "org-b/summarize").await.code == 200 {
            assert!(
                revoked.elapsed() < Duration::from_secs(20),
                "the revocation never arrived"
            );
            sleep(Duration::from_millis(2)).await;
        }
        times[0].push(revoked.elapsed());
        let (waited, resumed) = tokio::join!(ready(&chain.a, "org-b/summarize?wait=30s"), async {
            sleep(Duration::from_secs(3)).await;
            let resumed = Instant::now();
            admin(&chain.c, "/resume", r#"{"deny": true}"#).await;
            resumed
        });
        assert_eq!(waited.code, 200);
        times[1].push(resumed.elapsed());
    }
    assert!(chain.service.seen().is_empty());
    let [revocation, recovery] =
        times.map(|times| Spread::of(times.iter().map(|time| time.as_secs_f64() * 1e3)).show(0));
    println!(
        "\nMilliseconds to the first organisation, in {ROUNDS} rounds: a revocation {revocation}, a recovery {recovery}"
    );
}

async fn rotations(chain: &Chain) {
    let (mut sent, mut refused) = (0, 0);
    let dispatches = async {
        loop {
            refused += usize::from(
                dispatch(&chain.a, "summarize").send().await.outcome() != "200 DELEGATED",
            );
            sent += 1;
            sleep(Duration::from_millis(1)).await;
        }
    };
    let bumps = async {
        for _ in 0..100 {
            admin(&chain.c, "/bump", "").await;
            sleep(Duration::from_millis(fastrand::u64(..200))).await;
        }
    };
    tokio::select! {
        () = dispatches => {}
        () = bumps => {}
    }
    println!(
        "During 100 rotations at the third, {refused} of the first's {sent} dispatches were refused"
    );
}

async fn waiters(count: usize) -> (f64, f64) {
    let Orgs {
        egress,
        ingress,
        service: _service,
    } = Orgs::start(Server::ok().await, Extra::default()).await;
    admin(&ingress, "/pause", r#"{"reason": "a benchmark"}"#).await;
    let replies = join_all((0..count).map(|_| ready(&egress, "org-b/summarize?wait=5s"))).await;
    assert!(replies.iter().all(|reply| reply.code == 428));
    (
        egress.metric("negotiations_total", &[]).await,
        egress.metric("directory_reads_total", &[]).await,
    )
}

async fn watchers(rig: &Rig) {
    let names: Vec<_> = (0..MANY).map(|number| format!("caller-{number}")).collect();
    let callers: String = names
        .iter()
        .map(|name| format!("callers.{name}.keys = \"peer.jwks.json\"\n"))
        .collect();
    let config = ingress_config(
        "http://127.0.0.1:1",
        &Extra {
            ingress: &callers,
            ..Extra::default()
        },
    );
    let ingress = rig
        .gate(
            "watched",
            &config
                .replace("[ingress.callers.org-a]\nkeys = \"org-a.jwks.json\"", "")
                .replace("[\"org-a\"]", &format!("{names:?}")),
        )
        .await;
    let address = ingress.address("ingress");
    let tag = client::get(address, DIRECTORY)
        .header("federation-caller", rig.key.token(&names[0]))
        .send()
        .await;
    let (tag, before) = (
        tag.header("etag"),
        resident_mebibytes(ingress.pid(), "VmRSS"),
    );
    let watch = async |name: &String| {
        let (mut stream, token) = (
            TcpStream::connect(address).await.unwrap(),
            rig.key.token(name),
        );
        let head = format!(
            "GET {DIRECTORY} HTTP/1.1\r\nhost: b\r\nfederation-caller: {token}\r\nif-none-match: {tag}\r\nprefer: wait=25\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).await.unwrap();
        stream
    };
    let streams: Vec<_> = stream::iter(&names).then(watch).collect().await;
    sleep(Duration::from_secs(2)).await;
    let each = (resident_mebibytes(ingress.pid(), "VmRSS") - before) * 1024.0 / MANY as f64;
    assert!(
        streams
            .iter()
            .all(|stream| stream.try_read(&mut [0]).is_err()),
        "a read was not held"
    );
    println!("{MANY} watching callers: {each:.1} KiB each");
}
