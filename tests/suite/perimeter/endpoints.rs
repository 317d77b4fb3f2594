//! Where a request that is not a dispatch may pass, on a route that lists no `endpoints`.

use http::Method;
use serde_json::json;

use super::{Fence, pinned};
use crate::support::{
    client,
    front::rpc,
    process::{BINARY, Folder, Gate},
    server::{Server, answer},
};

const CALLERS: &str = "callers.org-a = { {keys} }\ncapabilities.work.callers = ['org-a']";

async fn both(route: &str) -> (Fence, Gate) {
    let routes = format!("routes = [{{ {route}, capability = 'work' }}]");
    let service = Server::start(|_| async { answer(200, &[], "{}") }).await;
    let fence = Fence::before(service, &[BINARY], "", &format!("{CALLERS}\n{routes}")).await;
    let egress = pinned(&[BINARY], "", &[("org-b", &fence.service.url(), &routes)]).await;
    (fence, egress)
}

/// Each case has an HTTP method, a path, a JSON-RPC method, and the endpoint that its refusal must name, if it is refused.
async fn check(route: &str, cases: &[(Method, &str, &str, Option<&str>)]) {
    let (fence, egress) = both(route).await;
    for (method, path, rpc_method, missing) in cases {
        let body = if rpc_method.is_empty() {
            String::new()
        } else {
            rpc(rpc_method, json!({})).to_string()
        };
        let before = fence.service.seen().len();
        let out = client::call(
            method.clone(),
            egress.address("egress"),
            &format!("/org-b{path}"),
        )
        .body(body.clone());
        let (out, into) = (
            out.send().await,
            fence
                .call("org-a", method.clone(), path)
                .body(body)
                .send()
                .await,
        );
        assert_eq!(
            fence.service.seen().len() - before,
            if missing.is_some() { 0 } else { 2 },
            "{method} {path}"
        );
        let Some(missing) = missing else { continue };
        assert_eq!(
            (
                out.header("federation-reason"),
                into.header("federation-refused")
            ),
            ("unknown_route", "unrouted")
        );
        for said in [out.text(), into.text()] {
            assert!(
                said.contains(&format!(r#"add \"{missing}\" to the route's `endpoints`"#)),
                "{said}"
            );
        }
    }
}

#[tokio::test]
async fn what_mcp_lets_pass_does_so_only_at_the_routes_own_path() {
    let cases = [
        (Method::DELETE, "/records/7", "", Some("/records/7")),
        (Method::GET, "/records", "", Some("/records")),
        (Method::POST, "/mcp", "ping", Some("/mcp")),
        (Method::POST, "/", "ping", None),
        (Method::DELETE, "/", "", None),
        (
            Method::GET,
            "/.well-known/oauth-protected-resource",
            "",
            None,
        ),
    ];
    check("path = '/', protocol = 'mcp'", &cases).await;
}

#[tokio::test]
async fn what_a2a_lets_pass_does_so_only_at_the_routes_own_path() {
    let cases = [
        (Method::POST, "/a2a/run", "GetTask", Some("/a2a/run")),
        (
            Method::GET,
            "/a2a/admin/users/tasks/7",
            "",
            Some("/a2a/admin/users"),
        ),
        (
            Method::POST,
            "/a2a/records/extendedAgentCard",
            "GetTask",
            Some("/a2a/records"),
        ),
        (Method::POST, "/a2a/", "GetTask", None),
        (Method::GET, "/a2a/tenant/tasks/7", "", None),
        (Method::POST, "/a2a/v1/tasks/7:cancel", "", None),
        (Method::GET, "/a2a/.well-known/agent-card.json", "", None),
    ];
    check("path = '/a2a', protocol = 'a2a'", &cases).await;
}

#[tokio::test]
async fn an_a2a_route_for_a_whole_server_takes_no_other_folder_for_a_tenant() {
    let cases = [
        (Method::GET, "/admin/tasks", "", Some("/admin")),
        (Method::GET, "/api/rest/v1/tasks/7", "", Some("/api/rest")),
        (Method::GET, "/v1/tasks/7", "", None),
        (Method::GET, "/.well-known/agent-card.json", "", None),
    ];
    check("path = '/', protocol = 'a2a'", &cases).await;
}

#[tokio::test]
async fn a_dispatch_is_gated_at_any_path_under_the_route() {
    let (fence, egress) = both("path = '/', protocol = 'mcp'").await;
    let body = rpc("tools/call", json!({ "name": "any" })).to_string();
    let out = client::post(egress.address("egress"), "/org-b/work")
        .body(body.clone())
        .send()
        .await;
    assert_eq!(out.outcome(), "200 FORWARDED");
    assert_eq!(
        fence.dispatch("org-a").await.body(body).send().await.code,
        200
    );
}

#[tokio::test]
async fn an_observing_fence_forwards_what_it_would_refuse() {
    let routes = "routes = [{ path = '/', protocol = 'mcp' }]";
    let fence = Fence::start("", &format!("enforce = false\n{CALLERS}\n{routes}")).await;
    let reply = fence
        .call("org-a", Method::DELETE, "/records/7")
        .send()
        .await;
    assert_eq!(
        (reply.code, reply.header("federation-would-reason")),
        (200, "stale")
    );
}

#[tokio::test]
async fn the_smallest_config_of_each_role_and_what_init_writes_start_with_no_warning() {
    let server = Server::ok().await;
    for protocol in ["http", "a2a", "mcp"] {
        let (folder, url) = (Folder::with_keys().await, server.url());
        let init = format!(
            "init --org org-b --peer org-c={url} --trust pinned --upstream {url} --caller org-a=org-a.jwks.json \
             --capability work --protocol {protocol}"
        );
        assert!(
            folder
                .run(&init.split(' ').collect::<Vec<_>>())
                .await
                .success
        );
        let written = folder.read("epochgate.toml");
        assert!(
            !written.contains("\ntrusted_proxies") && !written.contains("\nendpoints"),
            "{written}"
        );
        let written = [":8080", ":8443", ":9464"]
            .iter()
            .fold(written, |text, port| text.replace(port, ":0"));
        folder.write("both.toml", format!("log.format = 'json'\n{written}"));
        let (fence, egress) = both(&format!("path = '/work', protocol = '{protocol}'")).await;
        for gate in [&egress, &fence.gate, &Gate::run(&folder, "both").await] {
            let checked = gate.command(&["check"]).await;
            assert!(checked.success && checked.stderr.is_empty(), "{checked:?}");
            assert!(
                !gate.log().to_lowercase().contains(r#""level":"warn"#),
                "{}",
                gate.log()
            );
        }
    }
}

#[tokio::test]
async fn init_takes_the_endpoints_of_both_roles_from_the_card() {
    let card =
        json!({ "skills": [], "supportedInterfaces": [{ "url": "/rest" }, { "url": "/rpc" }] })
            .to_string();
    let server = Server::start(move |_| std::future::ready(answer(200, &[], card.clone()))).await;
    let (folder, url) = (Folder::new(), server.url());
    let init = format!(
        "init --peer org-c={url} --trust pinned --upstream {url} --capability work --protocol a2a"
    );
    assert!(
        folder
            .run(&init.split(' ').collect::<Vec<_>>())
            .await
            .success
    );
    let written = folder.read("epochgate.toml");
    let lists: Vec<_> = written
        .lines()
        .filter_map(|line| line.strip_prefix("endpoints = ")?.split("  #").next())
        .collect();
    assert_eq!(
        lists,
        [r#"["/rest", "/rpc"]"#, r#"["/rest"]"#, r#"["/rpc"]"#]
    );
}

#[tokio::test]
async fn json_at_one_of_grpcs_paths_is_a_dispatch_whatever_its_method_says() {
    let (fence, egress) = both("path = '/', protocol = 'a2a'").await;
    let (path, body) = (
        "/lf.a2a.v1.A2AService/SendMessage",
        r#"{"method":"GetTask","message":{}}"#,
    );
    let out = client::post(egress.address("egress"), &format!("/org-b{path}"))
        .body(body)
        .send()
        .await;
    let into = fence
        .call("org-a", Method::POST, path)
        .body(body)
        .send()
        .await;
    assert_eq!(
        (
            out.header("federation-status"),
            into.header("federation-refused")
        ),
        ("FORWARDED", "stale")
    );
}
