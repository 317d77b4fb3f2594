//! What a legal document or request can make the process spend. The bounds are wide: each shows only an order of size.

use http::Method;

use crate::support::{
    front::{Front, rpc},
    peer::{DIRECTORY, Peer, dispatch},
    process::Gate,
    server::answer,
};

const CARD: &str = "/.well-known/agent-card.json";

/// The most that it has had resident.
pub fn peak_mebibytes(gate: &Gate) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gate.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    peak.unwrap().parse::<usize>().unwrap() >> 10
}

/// The elements of a list of nearly `size` bytes, each of which would be a node of a tree.
fn small_values(size: usize) -> String {
    r#"{"":0},"#.repeat(size / 7 - 100) + "0"
}

#[tokio::test]
async fn a_directory_of_many_small_values_takes_little_more_than_its_text() {
    let (many, entry) = (small_values(4 << 20), r#""name":"summarize","status":"granted""#);
    let card = "trust = 'directory'\ndirectory_format = 'agent-card'";
    for (settings, document, code) in [
        ("", format!(r#"{{"capabilities":[{{{entry},"policy_epoch":"7","state":[{many}]}}]}}"#), 200),
        ("", format!(r#"{{"capabilities":[{{{entry},"policy_epoch":[{many}]}}]}}"#), 428),
        (card, format!(r#"{{"skills":[{{"id":"summarize","tags":[{many}]}}]}}"#), 200),
    ] {
        let peer = Peer::start().await;
        peer.intercept(move |request, usual| {
            let is_directory = request.uri() == DIRECTORY || request.uri() == CARD;
            std::future::ready(if is_directory { answer(200, &[], document.clone()) } else { usual })
        });
        let egress = peer.egress(&format!("wait = '20s'\nbackoff_min = '1m'\nbackoff_max = '1m'\n{settings}")).await;
        assert_eq!(dispatch(&egress, "summarize").send().await.code, code, "{settings}");
        assert!(peak_mebibytes(&egress) < 120, "{} MiB", peak_mebibytes(&egress));
    }
}

#[tokio::test]
async fn a_card_of_many_small_values_is_rewritten_in_little_more_than_its_text() {
    for front in Front::both().await {
        let (url, many) = (front.behind.server.url(), small_values(1 << 20));
        let card = format!(r#"{{"supportedInterfaces":[{{"url":"{url}/a2a","tags":[{many}]}}]}}"#);
        front.serve(move |_| answer(200, &[], card.clone()));
        let before = peak_mebibytes(&front.gate);
        let card = front.call(Method::GET, CARD).send().await.text();
        assert!(card.contains(&format!("\"{}/a2a\"", front.url())) && card.contains(&many));
        assert!(peak_mebibytes(&front.gate) - before < 40, "{} MiB", peak_mebibytes(&front.gate) - before);
    }
}

#[tokio::test]
async fn a_tool_list_of_many_small_values_is_filtered_in_little_more_than_its_text() {
    let front = Front::ingress("").await;
    front.extend_route("/mcp", "filter_tools = true").await;
    let tools = format!(r#"[{{"name":[{}]}},{{"name":"summarize"}}]"#, small_values(4 << 20));
    front.serve(move |_| answer(200, &[], format!(r#"{{"result":{{"tools":{tools}}}}}"#)));
    let list = front.post("/mcp", rpc("tools/list", serde_json::json!({}))).send().await;
    assert_eq!(list.text(), r#"{"result":{"tools":[{"name":"summarize"}]}}"#);
    assert!(peak_mebibytes(&front.gate) < 120, "{} MiB", peak_mebibytes(&front.gate));
}
