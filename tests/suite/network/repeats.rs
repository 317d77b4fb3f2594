//! What a gateway or a balancer on the way may do: answer in the peer's place, repeat a request, reuse a connection.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{fronts, ran, through_a_wire, work};
use crate::support::{
    client::{self, Connection},
    eventually,
    front::Front,
    peer::{Peer, dispatch, is_dispatch},
    server::answer,
};

#[tokio::test]
async fn a_gateway_s_error_is_an_unknown_outcome_and_the_application_s_own_is_relayed() {
    let peer = Peer::start().await;
    peer.intercept(async |request, usual| {
        let Some(code) = request
            .headers()
            .get("code")
            .filter(|_| is_dispatch(&request))
        else {
            return usual;
        };
        let mut response = if request.headers().contains_key("stamped") {
            usual?
        } else {
            answer(200, &[], "")?
        };
        *response.status_mut() = code.to_str()?.parse()?;
        Ok(response)
    });
    let egress = peer.egress("wait = '20s'").await;
    let send = |code| dispatch(&egress, "summarize").header("code", code);
    for (code, wanted) in [(502, 502), (503, 502), (504, 504)] {
        let reply = send(code).send().await;
        assert_eq!(
            reply.outcome(),
            format!("{wanted} OUTCOME_UNKNOWN gateway_error")
        );
        assert_eq!(
            (
                ran(&reply).as_str(),
                reply.json()["peer_status"].as_u64(),
                reply.header("x-should-retry")
            ),
            ("maybe", Some(code), "false")
        );
        assert_eq!(
            send(code).header("stamped", 1).send().await.outcome(),
            format!("{code} DELEGATED")
        );
    }
    egress.edit_config("wait = '20s'", "enforce = false").await;
    let observed = send(503).send().await;
    assert_eq!(
        (
            observed.outcome().as_str(),
            observed.header("federation-would-reason")
        ),
        ("503 OBSERVED", "gateway_error")
    );
}

#[tokio::test]
async fn a_draining_listener_answers_on_an_idle_connection_and_says_that_it_closes() {
    for mut front in Front::both().await {
        let mut idle = Connection::open(front.address).await;
        assert_eq!(idle.send(work(&front)).await.header("connection"), "");
        let mut unused = TcpStream::connect(front.address).await.unwrap();
        front.gate.signal("TERM");
        eventually("it drains", async || {
            client::get(front.gate.address("admin"), "/readyz")
                .send()
                .await
                .code
                == 503
        })
        .await;
        let reply = idle.send(work(&front)).await;
        assert_eq!((reply.code, reply.header("connection")), (200, "close"));
        unused
            .write_all(
                format!("{}content-length: 0\r\n\r\n", front.raw_head("/summarize")).as_bytes(),
            )
            .await
            .unwrap();
        assert!(unused.read(&mut [0; 100]).await.unwrap() > 0);
        drop(unused);
        assert!(front.gate.exits_cleanly().await);
    }
}

#[tokio::test]
async fn a_connection_outlives_a_reload_and_not_the_time_that_its_server_announces() {
    for (front, wire) in fronts("pool_idle_timeout = '1m'", through_a_wire).await {
        let mut agent = Connection::open(front.address).await;
        assert_eq!(agent.send(work(&front)).await.code, 200);
        let opened = wire.accepted();
        front
            .gate
            .edit_config("signing_key", "drain_timeout = '1m'\nsigning_key")
            .await;
        assert_eq!(
            (agent.send(work(&front)).await.code, wire.accepted()),
            (200, opened)
        );

        front.serve(|_| answer(200, &[("keep-alive", "timeout=1")], ""));
        front
            .gate
            .edit_config("pool_idle_timeout = '1m'", "pool_idle_timeout = '2m'")
            .await;
        agent.send(work(&front)).await;
        let opened = wire.accepted();
        tokio::time::sleep(std::time::Duration::from_millis(600)).await;
        agent.send(work(&front)).await;
        assert!(wire.accepted() > opened);
    }
}
