//! A resolver that gives no answer for some names.

use futures_util::future::join_all;

use crate::support::{
    client, eventually, machine::Machine, postgres::Database, process::Folder, server::Server,
};

/// More than tokio has threads for blocking work.
const MANY: usize = 520;

fn peer(name: &str, url: &str, keys: &str) -> String {
    format!(
        "[egress.peers.{name}]\nurl = '{url}'\nallow_plaintext = true\nroutes = [{{ path = '/', capability = 'work' }}]\n{keys}\n"
    )
}

fn egress(peers: &str) -> String {
    format!("org = 'org-a'\nworkers = 1\n[egress]\nlisten = '127.0.0.1:0'\n{peers}")
}

#[tokio::test]
async fn a_name_that_hangs_is_looked_up_once_and_costs_other_peers_nothing() {
    let (service, machine) = (Server::ok().await, Machine::new());
    let peers = peer(
        "lost",
        "http://hangs.test",
        "trust = 'pinned'\nconnect_timeout = '50ms'",
    ) + &peer(
        "healthy",
        &format!("http://healthy.test:{}", service.address.port()),
        "trust = 'pinned'",
    );
    let egress = machine
        .start(&Folder::new(), "egress", &egress(&peers))
        .await;
    let outcome = async |path| {
        client::post(egress.address("egress"), path)
            .send()
            .await
            .outcome()
    };
    for _ in 0..MANY / 40 {
        for outcome in join_all((0..40).map(|_| outcome("/lost/"))).await {
            assert_eq!(outcome, "503 PEER_UNREACHABLE connect_timeout");
        }
    }
    assert_eq!(outcome("/healthy/").await, "200 FORWARDED");
    assert_eq!(machine.hung_lookups(), ["hangs.test"]);
}

#[tokio::test]
async fn a_changed_file_counts_while_many_names_hang() {
    let machine = Machine::new();
    let peers = (0..MANY).map(|number| {
        peer(
            &format!("p{number}"),
            &format!("http://hangs-{number}.test"),
            "trust = 'directory'",
        )
    });
    let egress = machine
        .start(
            &Folder::new(),
            "egress",
            &egress(&peers.collect::<String>()),
        )
        .await;
    eventually("the look-ups hang", async || {
        machine.hung_lookups().len() >= 512
    })
    .await;
    egress.edit_config("hangs-0.test", "hangs-still.test").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_host_whose_name_hangs_gives_way_to_the_next() {
    let (database, machine) = (Database::start(), Machine::new());
    let url = database.url().replace(
        "127.0.0.1",
        &format!("hangs.test:{},database.test", database.port),
    );
    let config = egress(&format!(
        "[store]\nurl = '{url}?sslmode=disable&connect_timeout=1'"
    ));
    let egress = machine.start(&Folder::new(), "egress", &config).await;
    assert!(egress.command(&["health"]).await.success);
    assert_eq!(machine.hung_lookups(), ["hangs.test"]);
}
