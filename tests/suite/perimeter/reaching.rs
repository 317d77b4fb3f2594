//! Who can reach the application, and with what.

use http::Method;
use serde_json::json;

use super::{Fence, PLAIN, pinned};
use crate::{
    audit::{line_with, lines},
    support::{
        client::{self, Call},
        front::{cause, rpc},
        peer::Key,
        process::BINARY,
        server::{Server, header},
    },
};

#[tokio::test]
async fn only_callers_that_a_route_lists_can_send_it_what_is_no_dispatch() {
    let fence = Fence::start(
        "",
        "callers = { granted = { {keys} }, denied = { {keys}, state = 'DENIED' }, pending = { {keys}, state = 'PENDING' }, unlisted = { {keys} }, elsewhere = { {keys} } }
         capabilities.work = { callers = ['granted', 'denied', 'pending'], state = 'DENIED' }
         capabilities.other.callers = ['elsewhere']
         routes = [
           { path = '/a2a', protocol = 'a2a', capability = 'work' }, { path = '/mcp', protocol = 'mcp', tools = ['work'] },
           { path = '/shared', protocol = 'mcp', capability = 'work' }, { path = '/any', protocol = 'mcp' },
           { path = '/health', gated = false },
         ]",
    )
    .await;
    let (listed, anywhere) = (
        &["granted", "pending"][..],
        &["granted", "pending", "elsewhere"][..],
    );
    for (method, path, rpc_method, allowed) in [
        (Method::POST, "/a2a", "GetTask", listed),
        (Method::POST, "/a2a/tasks/7:cancel", "", listed),
        (Method::POST, "/mcp", "tools/list", listed),
        (Method::GET, "/mcp", "", listed),
        (Method::POST, "/shared", "tasks/cancel", listed),
        (Method::POST, "/any", "tools/list", anywhere),
        (
            Method::GET,
            "/health",
            "",
            &["granted", "pending", "elsewhere", "unlisted"],
        ),
    ] {
        for caller in ["granted", "denied", "pending", "unlisted", "elsewhere"] {
            let body = if rpc_method.is_empty() {
                String::new()
            } else {
                rpc(rpc_method, json!({})).to_string()
            };
            let before = fence.service.seen().len();
            let reply = fence
                .call(caller, method.clone(), path)
                .body(body)
                .send()
                .await;
            let expected = if allowed.contains(&caller) {
                (200, "", 1)
            } else {
                (403, "denied", 0)
            };
            let got = (
                reply.code,
                reply.header("federation-refused"),
                fence.service.seen().len() - before,
            );
            assert_eq!(got, expected, "{caller} at {path}");
        }
    }
}

const ONE_AND_TWO: &str =
    "limits = { rate = 0.001, burst = 1 }, pass_limits = { rate = 0.001, burst = 2 }";

async fn codes<const N: usize>(calls: [Call; N]) -> Vec<u16> {
    let mut codes = Vec::new();
    for call in calls {
        codes.push(call.send().await.code);
    }
    codes
}

#[tokio::test]
async fn what_is_no_dispatch_has_its_own_allowance_and_can_be_audited_at_the_ingress() {
    let fence = Fence::start(
        "audit = { path = 'audit', passes = true }",
        &PLAIN.replace("state = 'CONVERGED'", ONE_AND_TWO),
    )
    .await;
    let pass = || fence.call("org-a", Method::GET, "/health");
    let calls = [
        fence.dispatch("org-a").await,
        fence.dispatch("org-a").await,
        pass(),
        pass(),
        pass(),
    ];
    assert_eq!(codes(calls).await, [200, 503, 200, 200, 503]);
    line_with(
        &fence.gate,
        "audit",
        json!({ "event": "pass", "peer": "org-a", "verdict": "PASSED" }),
    )
    .await;
    assert!(
        lines(&fence.gate, "audit")
            .iter()
            .all(|line| line["event"] != "dispatch")
    );
}

#[tokio::test]
async fn what_is_no_dispatch_has_its_own_allowance_and_can_be_audited_at_the_egress() {
    let peer = Server::ok().await;
    let keys = ONE_AND_TWO.replace("}, ", "}\n")
        + "\nroutes = [{ path = '/work', capability = 'work' }, { path = '/health', gated = false }]";
    let egress = pinned(
        &[BINARY],
        "[audit]\npath = 'audit'\npasses = true",
        &[("org-b", &peer.url(), &keys)],
    )
    .await;
    let calls = ["work", "work", "health", "health", "health"]
        .map(|path| client::get(egress.address("egress"), &format!("/org-b/{path}")));
    assert_eq!(codes(calls).await, [200, 503, 200, 200, 503]);
    line_with(
        &egress,
        "audit",
        json!({ "event": "pass", "peer": "org-b", "verdict": "PASSED" }),
    )
    .await;
}

#[tokio::test]
async fn a_route_with_endpoints_refuses_every_other_path_in_both_roles() {
    let routes = "routes = [{ path = '/', protocol = 'a2a', capability = 'work', endpoints = ['/a2a'] }, { path = '/tools', protocol = 'mcp', endpoints = ['/tools/mcp/'] }]";
    let fence = Fence::start(
        "",
        &format!("callers.org-a = {{ {{keys}} }}\ncapabilities.work.callers = ['org-a']\n{routes}"),
    )
    .await;
    let egress = pinned(&[BINARY], "", &[("org-b", &fence.service.url(), routes)]).await;
    for (method, path, passes) in [
        (Method::POST, "/a2a", true),
        (Method::GET, "/a2a/tasks/7", true),
        (Method::GET, "/a2a/v1/tasks/7", true),
        (Method::GET, "/a2a/tenant/tasks", true),
        (Method::GET, "/tools/mcp", true),
        (Method::POST, "/run", false),
        (Method::POST, "/a2a/run", false),
        (Method::POST, "/a2ax", false),
        (Method::GET, "/admin/tasks", false),
        (Method::GET, "/a2a/admin/users/tasks/7", false),
        (Method::GET, "/tools/mcp/secrets", false),
        (Method::DELETE, "/tools/everything", false),
    ] {
        let body = if method == Method::POST {
            rpc("GetTask", json!({})).to_string()
        } else {
            String::new()
        };
        let before = fence.service.seen().len();
        let out = client::call(
            method.clone(),
            egress.address("egress"),
            &format!("/org-b{path}"),
        )
        .body(body.clone())
        .send()
        .await;
        assert_eq!(
            out.outcome(),
            if passes {
                "200 PASSED"
            } else {
                "404 BAD_REQUEST unknown_route"
            },
            "{path}"
        );
        fence.call("org-a", method, path).body(body).send().await;
        assert_eq!(
            fence.service.seen().len() - before,
            if passes { 2 } else { 0 },
            "{path}"
        );
    }
}

#[tokio::test]
async fn naming_another_capability_escapes_neither_the_agents_list_nor_the_routes_limit() {
    let peer = Server::ok().await;
    let keys = "capability_limits.costly = { rate = 0.001, burst = 1 }\nroutes = [{ path = '/a2a', protocol = 'a2a', capability = 'costly' }]";
    let agent = "agents.planner = { token_file = 'agent.token', peers = ['org-b'], capabilities = ['cheap'] }";
    let egress = pinned(&[BINARY], agent, &[("org-b", &peer.url(), keys)]).await;
    let send = async |method, params| {
        let call = client::post(egress.address("egress"), "/org-b/a2a")
            .header("proxy-authorization", "Bearer let-me-in");
        call.body(rpc(method, params).to_string())
    };
    let by_header = async || {
        send("SendMessage", json!({}))
            .await
            .header("federation-capability", "cheap")
    };
    let in_body = send(
        "SendMessage",
        json!({ "metadata": { "capability": "cheap" } }),
    )
    .await;
    for call in [
        by_header().await,
        in_body,
        send("ListTasks", json!({})).await,
    ] {
        assert_eq!(cause(&call.send().await), "agent_not_allowed");
    }
    assert!(peer.seen().is_empty());
    egress.edit_config("['cheap']", "['cheap', 'costly']").await;
    assert_eq!(by_header().await.send().await.outcome(), "200 FORWARDED");
    assert_eq!(cause(&by_header().await.send().await), "rate_limit");
}

#[tokio::test]
async fn an_observing_fence_lends_its_credential_only_to_callers() {
    let fence = Fence::start(
        "",
        &format!("enforce = false\ncredentials.file = 'api.secret'\n{PLAIN}"),
    )
    .await;
    assert_eq!(
        client::post(fence.gate.address("ingress"), "/work")
            .send()
            .await
            .code,
        200
    );
    assert_eq!(
        fence.call("org-a", Method::POST, "/work").send().await.code,
        200
    );
    let seen = fence.service.seen();
    assert_eq!(
        [
            header(&seen[0], "authorization"),
            header(&seen[1], "authorization")
        ],
        ["", "hush"]
    );
}

#[tokio::test]
async fn only_a_trusted_proxy_says_where_a_request_came_from() {
    let names = [
        "x-forwarded-for",
        "x-real-ip",
        "forwarded",
        "x-forwarded-host",
        "x_forwarded_user",
        "true-client-ip",
    ];
    let corrected = ["127.0.0.1", "127.0.0.1", "for=127.0.0.1", "", "", ""];
    for (setting, expected) in [
        ("", corrected),
        ("trusted_proxies = ['127.0.0.0/8']", ["10.9.9.9"; 6]),
        ("trusted_proxies = []", corrected),
        ("trusted_proxies = [' 10.9.9.9', '::1/128']", corrected),
    ] {
        let fence = Fence::start("", &format!("{setting}\n{PLAIN}")).await;
        names
            .iter()
            .fold(fence.dispatch("org-a").await, |call, name| {
                call.header(name, "10.9.9.9")
            })
            .send()
            .await;
        let seen = fence.service.seen();
        assert_eq!(
            names.map(|name| header(&seen[0], name)),
            expected,
            "{setting}"
        );
    }
}

#[tokio::test]
async fn no_header_or_method_turns_a_request_into_another_or_shows_the_credential() {
    let fence = Fence::start("", &format!("credentials.file = 'api.secret'\n{PLAIN}")).await;
    let names = [
        "x-http-method-override",
        "x_http_method",
        "x-method-override",
        "x-original-url",
        "x-rewrite-url",
    ];
    names
        .iter()
        .fold(fence.call("org-a", Method::GET, "/health"), |call, name| {
            call.header(name, "/work")
        })
        .send()
        .await;
    assert_eq!(
        fence
            .call("org-a", Method::TRACE, "/health")
            .send()
            .await
            .code,
        405
    );
    let [seen] = fence.service.seen().try_into().unwrap();
    assert_eq!(names.map(|name| header(&seen, name)), [""; 5]);
}

#[tokio::test]
async fn a_stranger_cannot_tell_a_caller_from_an_unknown_org() {
    let fence = Fence::start("", PLAIN).await;
    let with = async |token: String| {
        let reply = client::get(fence.gate.address("ingress"), "/health")
            .header("federation-caller", token)
            .send()
            .await;
        (reply.code, reply.text())
    };
    let unknown = with(fence.key.token("org-x")).await;
    assert_eq!(unknown.0, 401);
    assert_eq!(with(Key::new("caller").token("org-a")).await, unknown);
    assert_eq!(with(Key::new("another").token("org-a")).await, unknown);
    assert!(
        fence.gate.event("not valid").await["cause"]
            .as_str()
            .unwrap()
            .contains("org-x")
    );
}
