//! The guarantees on real networks: HTTP/2, balancers, forward proxies, TLS, names, clocks, and a process under strain.

mod balancers;
mod certificates;
mod clocks;
mod dispatch_ids;
mod handshakes;
mod http2;
mod names;
mod process;
mod repeats;
mod ways;

use std::net::SocketAddr;

use crate::support::{
    client::{Call, Reply},
    front::Front,
    wire::Wire,
};

/// Both roles, each before a mock of its own that is reached at `address(mock)`, with these connection keys.
async fn fronts<T>(
    keys: &str,
    address: impl AsyncFn(SocketAddr) -> (SocketAddr, T),
) -> Vec<(Front, T)> {
    let mut fronts = Vec::new();
    for front in Front::both().await {
        let (address, kept) = address(front.behind.server.address).await;
        front
            .gate
            .edit_config(
                &format!("\"{}\"", front.behind.server.url()),
                &format!("\"http://{address}\"\n{keys}"),
            )
            .await;
        fronts.push((front, kept));
    }
    fronts
}

async fn through_a_wire(mock: SocketAddr) -> (SocketAddr, Wire) {
    let wire = Wire::to(&[mock]).await;
    (wire.address, wire)
}

fn work(front: &Front) -> Call {
    front.claiming("summarize", front.post("/summarize", "a task"))
}

/// What either role says of whether the work ran: "yes", "no" or "maybe".
fn ran(reply: &Reply) -> String {
    if reply.code == 200 {
        "yes".to_owned()
    } else {
        reply.json()["dispatched"].as_str().unwrap().to_owned()
    }
}
