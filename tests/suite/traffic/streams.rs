//! Bodies that take time: passed on as they come, and cut when either end gives up.

use std::time::Duration;

use super::ends::*;
use crate::support::{eventually, process::Gate};

async fn cuts(gate: &Gate, cause: &str) -> f64 {
    gate.metric("streams_cut_total", &[("cause", cause)]).await
}

#[tokio::test]
async fn each_event_reaches_the_agent_before_the_next_is_written() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let (_exchange, feed, mut body) = chain.open_stream().await;
        for event in [
            "data: one\n\n",
            ": ping\r\n\r\n",
            "data: half an ev",
            "ent\n\n",
        ] {
            feed.send(event);
            receive(&mut body, event).await;
        }
        drop(feed);
        assert_eq!(rest(&mut body).await.unwrap().0, "");
        for gate in [&chain.egress, &chain.ingress] {
            let audit = format!("{}.audit", gate.name);
            eventually("the dispatch is audited", async || {
                gate.folder.read(&audit).contains("\"dispatch\"")
            })
            .await;
            assert_eq!(gate.metric("streams_cut_total", &[]).await, 0.0);
        }
    }
}

#[tokio::test]
async fn both_bodies_flow_at_once() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let (questions, body) = fed();
        let pending = chain.send(summarize(), body);
        let mut exchange = chain.service.next().await;
        let answers = exchange.stream(&[]);
        let mut response = pending.response().await;
        for (question, answer) in [("one?", "one."), ("two?", "two.")] {
            questions.send(question);
            receive(exchange.request.body_mut(), question).await;
            answers.send(answer);
            receive(response.body_mut(), answer).await;
        }
        drop(questions);
        assert_eq!(rest(exchange.request.body_mut()).await.unwrap().0, "");
        drop(answers);
        assert_eq!(rest(response.body_mut()).await.unwrap().0, "");
    }
}

#[tokio::test]
async fn a_stream_that_ticks_outlives_every_timeout() {
    let limits = "stream_idle_timeout = \"3s\"\nresponse_timeout = \"3s\"";
    let ticks = async |version| {
        let chain = Chain::start(
            version,
            limits,
            &format!("{limits}\nclient_timeout = \"3s\""),
        )
        .await;
        let (_exchange, feed, mut body) = chain.open_stream().await;
        let mut clock = tokio::time::interval(Duration::from_millis(200));
        for _ in 0..22 {
            clock.tick().await;
            feed.send("tick");
            receive(&mut body, "tick").await;
        }
        drop(feed);
        assert_eq!(rest(&mut body).await.unwrap().0, "");
    };
    tokio::join!(ticks(HTTP1), ticks(HTTP2));
}

#[tokio::test]
async fn a_stalled_stream_is_cut_and_counted() {
    let limit = "stream_idle_timeout = \"1s\"";
    let stalls = async |version, peer, ingress| {
        let chain = Chain::start(version, peer, ingress).await;
        let (_exchange, feed, mut body) = chain.open_stream().await;
        assert!(rest(&mut body).await.is_err(), "{version:?}");
        feed.abandoned().await;
        let counted = [
            cuts(&chain.egress, "idle").await,
            cuts(&chain.ingress, "idle").await,
        ];
        assert_eq!(
            counted,
            [peer, ingress].map(|keys| f64::from(keys == limit)),
            "{version:?}"
        );
    };
    for version in VERSIONS {
        tokio::join!(stalls(version, limit, ""), stalls(version, "", limit));
    }
}

#[tokio::test]
async fn a_broken_response_fails_the_agents_read() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        for whole_connection in [false, true] {
            let (exchange, feed, mut body) = chain.open_stream().await;
            feed.send("a start");
            receive(&mut body, "a start").await;
            if whole_connection {
                exchange.closed.cancel()
            } else {
                feed.break_off()
            }
            assert!(rest(&mut body).await.is_err(), "{version:?}");
        }
        assert_eq!(
            [
                cuts(&chain.egress, "broken").await,
                cuts(&chain.ingress, "broken").await
            ],
            [2.0, 2.0]
        );
    }
}

#[tokio::test]
async fn a_broken_request_fails_the_services_read() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let (feed, body) = fed();
        feed.send("a start");
        let pending = chain.send(summarize(), body);
        let mut exchange = chain.service.next().await;
        receive(exchange.request.body_mut(), "a start").await;
        let _answers = exchange.stream(&[]);
        let _response = pending.response().await;
        feed.break_off();
        assert!(
            rest(exchange.request.body_mut()).await.is_err(),
            "{version:?}"
        );
    }
}

#[tokio::test]
async fn hanging_up_before_the_response_cancels_the_work() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let pending = chain.send(summarize(), whole("a task"));
        let mut exchange = chain.service.next().await;
        rest(exchange.request.body_mut()).await.unwrap();
        drop(pending);
        exchange.cancelled().await;
    }
}

#[tokio::test]
async fn hanging_up_during_a_quiet_response_cancels_the_work() {
    for version in VERSIONS {
        let chain = Chain::start(version, "", "").await;
        let (_exchange, feed, mut body) = chain.open_stream().await;
        feed.send("a start");
        receive(&mut body, "a start").await;
        drop(body);
        feed.abandoned().await;
    }
}
