//! A machine that sleeps, and a clock that is wrong.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::json;

use crate::support::{
    eventually,
    machine::{HOUR, Machine},
    orgs::{Extra, Orgs},
    peer::{KEYS, Key, NEGOTIATE, Peer, dispatch},
    process::Gate,
    server::{Server, answer, header},
};

const DELEGATED: &str = "200 DELEGATED";

/// So that only a sleep can end anything within a test.
const SLOW: &str = "wait = '20s'\ndirectory_refresh = '4m'";

async fn outcome(egress: &Gate) -> String {
    dispatch(egress, "summarize").send().await.outcome()
}

#[tokio::test]
async fn a_decision_ends_while_the_machine_sleeps() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let egress = machine.take_over(peer.egress(SLOW).await).await;
    assert_eq!(outcome(&egress).await, DELEGATED);
    peer.script().claims["state"] = json!("DENIED");
    assert_eq!(outcome(&egress).await, DELEGATED);
    machine.set_clock(8 * HOUR);
    assert!(outcome(&egress).await.starts_with("403 CAPABILITY_DENIED"));
}

#[tokio::test]
async fn a_copy_of_the_directory_ages_while_the_machine_sleeps() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let egress = machine
        .take_over(
            peer.egress(&format!(
                "{SLOW}\ntrust = 'directory'\nauthoritative = true"
            ))
            .await,
        )
        .await;
    assert_eq!(outcome(&egress).await, "200 FORWARDED");
    peer.script().directory = json!({ "capabilities": [] });
    machine.set_clock(8 * HOUR);
    assert!(outcome(&egress).await.starts_with("403 CAPABILITY_DENIED"));
}

#[tokio::test]
async fn an_oauth_token_expires_while_the_machine_sleeps() {
    let (peer, machine, issued) = (Peer::start().await, Machine::new(), AtomicUsize::new(0));
    let login = Server::start(move |_| {
        let token = json!({ "access_token": format!("t{}", issued.fetch_add(1, Relaxed)), "expires_in": 3600 });
        async move { answer(200, &[], token.to_string()) }
    });
    let login = login.await;
    let oauth = format!(
        "oauth = {{ token_url = '{}', client_id = 'a', client_secret_file = 'secret' }}",
        login.url()
    );
    let egress = peer.egress("trust = 'pinned'").await;
    egress.folder.write("secret", "a-client-secret");
    egress
        .edit_config("trust = 'pinned'", &format!("trust = 'pinned'\n{oauth}"))
        .await;
    let egress = machine.take_over(egress).await;
    for ahead in [0, 0, 8 * HOUR] {
        machine.set_clock(ahead);
        assert_eq!(outcome(&egress).await, "200 FORWARDED");
    }
    let sent = peer.dispatches();
    assert_eq!(
        [0, 1, 2].map(|index| header(&sent[index], "authorization")),
        ["Bearer t0", "Bearer t0", "Bearer t1"]
    );
}

#[tokio::test]
async fn a_key_that_was_withdrawn_while_the_machine_slept_is_not_trusted() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let keys = format!("wait = '2s'\nkeys = '{}{KEYS}'", peer.server.url());
    let egress = machine.take_over(peer.egress(&keys).await).await;
    eventually("a dispatch is delegated", async || {
        outcome(&egress).await == DELEGATED
    })
    .await;
    peer.script().published = vec![Key::new("key-2")];
    machine.set_clock(8 * HOUR);
    assert!(
        dispatch(&egress, "translate")
            .send()
            .await
            .outcome()
            .starts_with("428 NEGOTIATION_PENDING")
    );
}

#[tokio::test]
async fn keys_whose_url_cannot_be_read_are_trusted_for_an_hour_and_no_longer() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let keys = format!("wait = '2s'\nkeys = '{}{KEYS}'", peer.server.url());
    let egress = machine.take_over(peer.egress(&keys).await).await;
    eventually("a dispatch is delegated", async || {
        outcome(&egress).await == DELEGATED
    })
    .await;
    peer.intercept(async |request, usual| {
        if request.uri().path() == KEYS {
            Err("down".into())
        } else {
            usual
        }
    });
    machine.set_clock(HOUR / 2);
    eventually("a dispatch is still delegated", async || {
        outcome(&egress).await == DELEGATED
    })
    .await;
    machine.set_clock(2 * HOUR);
    assert!(
        outcome(&egress)
            .await
            .starts_with("428 NEGOTIATION_PENDING")
    );
}

#[tokio::test]
async fn timeouts_keep_their_length_after_a_sleep() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let egress = machine
        .take_over(
            peer.egress("trust = 'pinned'\nresponse_timeout = '300ms'")
                .await,
        )
        .await;
    peer.intercept(|_, _| std::future::pending());
    machine.set_clock(8 * HOUR);
    assert_eq!(
        outcome(&egress).await,
        "504 OUTCOME_UNKNOWN response_timeout"
    );
}

#[tokio::test]
async fn a_clock_that_is_set_back_neither_ends_a_decision_nor_hides_a_later_sleep() {
    let (peer, machine) = (Peer::start().await, Machine::new());
    let egress = machine.take_over(peer.egress(SLOW).await).await;
    for (ahead, negotiations) in [(0, 1), (-8 * HOUR, 1), (-7 * HOUR, 2)] {
        machine.set_clock(ahead);
        assert_eq!(outcome(&egress).await, DELEGATED);
        assert_eq!(peer.requests_to(NEGOTIATE).len(), negotiations);
    }
}

#[tokio::test]
async fn check_names_the_clock_when_that_is_why_a_peer_refuses_our_token() {
    let (orgs, machine) = (
        Orgs::start(Server::ok().await, Extra::default()).await,
        Machine::new(),
    );
    let check = async || {
        machine
            .run(
                &orgs.egress.folder,
                &["check", "--connect", "--config", "egress.toml"],
            )
            .await
    };
    for (ahead, side) in [(130, "ahead of"), (-HOUR, "behind")] {
        machine.set_clock(ahead);
        let said = check().await;
        assert!(
            said.contains("our clock is") && said.contains(side) && !said.contains("jwks"),
            "{said}"
        );
    }
    machine.set_clock(30);
    orgs.egress.folder.write(
        "egress.toml",
        orgs.egress
            .folder
            .read("egress.toml")
            .replace("org-a.key", "org-b.key"),
    );
    let said = check().await;
    assert!(
        said.contains("epochgate jwks") && !said.contains("our clock"),
        "{said}"
    );
}
