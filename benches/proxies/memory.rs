//! Resident memory: idle, with many peers, and with many open streams.

use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    cases::{many_peers, negotiate_all},
    common::resident_mebibytes,
    rig::{CAPABILITIES, Rig},
    support::{
        peer::{Peer, is_dispatch},
        process::Gate,
    },
};

const STREAMS: u64 = 10_000;

pub async fn report(rig: &Rig) {
    let resident = |gate: &Gate| resident_mebibytes(gate.pid(), "VmRSS");
    println!();
    for (peers, capabilities) in [(1, 1), (100, CAPABILITIES)] {
        let (config, started) = (many_peers(rig, peers, capabilities), Instant::now());
        let gate = rig.gate(&format!("memory-{peers}"), &config).await;
        let (start_up, at_start) = (started.elapsed(), resident(&gate));
        negotiate_all(&gate, peers, capabilities).await;
        println!(
            "{peers} x {capabilities} pairs: listens after {start_up:.0?} in {at_start:.1} MiB; idle with every decision made, {:.1} MiB",
            resident(&gate)
        );
    }

    let peer = Peer::start().await;
    peer.intercept(async |request, answer| {
        let event = stream::once(async { Ok(Frame::data(Bytes::from("data: started\n\n"))) });
        let endless = StreamBody::new(event.chain(stream::pending())).boxed_unsync();
        if is_dispatch(&request) {
            Ok(answer?.map(|_| endless))
        } else {
            answer
        }
    });
    let egress = peer.egress("").await;
    let address = egress.address("egress");
    let open = async |_| {
        let (mut stream, mut seen) = (TcpStream::connect(address).await.unwrap(), Vec::new());
        stream
            .write_all(b"POST /org-b/summarize HTTP/1.1\r\nhost: localhost\r\ncontent-length: 6\r\n\r\na task")
            .await
            .unwrap();
        while !String::from_utf8_lossy(&seen).contains("data: started") {
            assert!(
                stream.read_buf(&mut seen).await.unwrap() > 0,
                "the stream ended"
            );
            assert!(
                seen.len() < 12 || seen.starts_with(b"HTTP/1.1 200"),
                "{}",
                String::from_utf8_lossy(&seen)
            );
        }
        stream
    };
    // Each takes two descriptors, here and in the egress. The egress keeps a 32nd in reserve, and the rig some.
    let count = STREAMS.min(rlimit::increase_nofile_limit(u64::MAX).unwrap() * 31 / 64 - 100);
    let _first = open(0).await;
    let before = resident(&egress);
    let streams: Vec<_> = stream::iter(0..count)
        .map(open)
        .buffer_unordered(64)
        .collect()
        .await;
    assert_eq!(
        egress
            .metric("dispatches_total", &[("status", "DELEGATED")])
            .await,
        (streams.len() + 1) as f64
    );
    println!(
        "{count} open streams: {:.1} KiB each",
        (resident(&egress) - before) * 1024.0 / count as f64
    );
}
