//! With `filter_tools`, a list of tools is filtered or withheld, however it comes.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use http::Method;
use serde_json::{Value, json};

use super::mcp::tools;
use crate::support::{
    client::Reply,
    eventually,
    front::{Front, rpc},
    server::answer,
};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

async fn filtering() -> [Front; 2] {
    let fronts = Front::both().await;
    for front in &fronts {
        front.extend_route("/mcp", "filter_tools = true").await;
    }
    fronts
}

async fn list(
    front: &Front,
    media_type: &'static str,
    encoding: &'static str,
    body: Vec<u8>,
) -> Reply {
    front.serve(move |_| {
        answer(
            200,
            &[("content-type", media_type), ("content-encoding", encoding)],
            body.clone(),
        )
    });
    front
        .post("/mcp", rpc("tools/list", json!({})))
        .send()
        .await
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_list_that_is_compressed_unasked_is_filtered() {
    for front in filtering().await {
        let reply = list(
            &front,
            JSON,
            "gzip",
            gzip(&tools(&["summarize", "secret"]).to_string()),
        )
        .await;
        assert_eq!(
            (reply.header("content-encoding"), reply.json()),
            ("", tools(&["summarize"]))
        );
    }
}

#[tokio::test]
async fn a_list_that_cannot_be_filtered_becomes_an_error() {
    let all = tools(&["summarize", "secret"]).to_string();
    let huge = format!("{all}{}", " ".repeat(8 << 20));
    for front in filtering().await {
        for (media_type, encoding, body) in [
            (JSON, "identity", huge.clone().into_bytes()),
            (JSON, "gzip", gzip(&huge)),
            (JSON, "br", all.clone().into()),
            (JSON, "identity", format!("[{all}]").into()),
            (JSON, "identity", format!("{all},").into()),
            (JSON, "identity", br#"{"result":{"tools":"secret"}}"#.into()),
            (JSON, "identity", [all.as_bytes(), b"\xff"].concat()),
            (EVENTS, "identity", format!("data: {huge}\n\n").into()),
            (EVENTS, "identity", all.clone().into()),
            (EVENTS, "gzip", gzip(&format!("data: {all}\n\n"))),
        ] {
            let text = list(&front, media_type, encoding, body).await.text();
            assert!(
                !text.contains("secret"),
                "{media_type} {encoding}: {text:.200}"
            );
            let message = if media_type == EVENTS {
                text.strip_prefix("data: ").unwrap()
            } else {
                &text
            };
            let error: Value = serde_json::from_str(message).unwrap();
            assert_eq!(
                (&error["id"], &error["error"]["code"]),
                (&json!(1), &json!(-32603))
            );
        }
        eventually("the log says why", async || {
            !front.gate.events("`filter_tools`: it is over").is_empty()
        })
        .await;
    }
}

#[tokio::test]
async fn a_list_that_is_replayed_on_a_resumed_stream_is_filtered_and_other_events_pass() {
    let others =
        "event: ping\r\ndata: ping\r\n\r\nid: 3\ndata: {\"id\":2,\"result\":{\"content\":[]}}\n\n";
    let all = tools(&["summarize", "secret"]);
    for front in filtering().await {
        let events = format!("data: [{all}]\n\nid: 2\ndata: {all}\n\n{others}");
        front.serve(move |_| answer(200, &[("content-type", EVENTS)], events.clone()));
        let reply = front
            .call(Method::GET, "/mcp")
            .header("last-event-id", 1)
            .send()
            .await;
        assert_eq!(
            reply.text(),
            format!("id: 2\ndata: {}\n\n{others}", tools(&["summarize"]))
        );
    }
}

#[tokio::test]
async fn full_buffers_cost_a_stream_none_of_its_small_events() {
    let event = format!(
        "data: {{\"method\":\"notifications/message\",\"params\":\"{}\"}}\n\n",
        "a".repeat(4096)
    );
    let front = Front::ingress("max_buffered = '1KiB'").await;
    front.extend_route("/mcp", "filter_tools = true").await;
    let sent = event.clone();
    front.serve(move |_| answer(200, &[("content-type", EVENTS)], sent.clone()));
    assert_eq!(front.call(Method::GET, "/mcp").send().await.text(), event);
}
