//! Passwords, TLS, and what is said when the database cannot be used.

use super::{DELEGATED, config, folder_for, store, until};
use crate::support::{
    peer::Peer,
    postgres::{Database, PASSWORD},
    process::{Folder, Gate},
    tls::Authority,
};

/// Every password in this file has `horse` in each of its parts.
async fn assert_refused(folder: &Folder, config: &str, cause: &str) {
    folder.write(
        "bad.toml",
        format!("state_dir = \"bad.state\"\nadmin.listen = \"127.0.0.1:0\"\n{config}"),
    );
    for command in [&["run"][..], &["check", "--connect"]] {
        let output = folder
            .run(&[command, &["--config", "bad.toml"]].concat())
            .await;
        let said = output.stdout + &output.stderr;
        assert!(
            !output.success && said.contains(cause) && !said.contains("horse"),
            "{command:?}, {cause}: {said}"
        );
    }
}

#[tokio::test]
async fn a_malformed_url_is_refused_without_showing_its_password() {
    let peer = Peer::start().await;
    let folder = folder_for(&peer).await;
    for (url, cause) in [
        ("mysql://me:horse@127.0.0.1/db", "not a PostgreSQL URL"),
        ("postgres://me:horse@127.0.0.1:port/db", "not valid"),
        ("postgres://me:horse/db", "not valid"),
        ("postgres://me:horse@horse@127.0.0.1/db", "%40"),
        (
            "postgres://127.0.0.1/db?user=me&password=horse@127.0.0.1:1/horse",
            "%40",
        ),
        (
            "postgres://127.0.0.1/db?user=me&password=horse&horse=horse",
            "not valid",
        ),
        (
            "postgres://me:horse@127.0.0.1/db?sslcert=horse&sslkey=horse",
            "`sslcert`, and epochgate does not support the option `sslkey`",
        ),
        (
            "postgres://me@127.0.0.1/db?sslpassword=horse",
            "the option `sslpassword`",
        ),
        (
            "postgres://me:horse@127.0.0.1/db?sslmode=horse",
            "the value of `sslmode`",
        ),
        ("postgres://me:horse\"horse@127.0.0.1/db", "bad.toml"),
        ("postgres://me:horse\\horse@127.0.0.1/db", "bad.toml"),
    ] {
        assert_refused(&folder, &config(&peer, &store(url)), cause).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_cannot_be_used_stops_start_up_with_the_cause_and_no_password() {
    let (database, peer) = (Database::start(), Peer::start().await);
    let (folder, url) = (folder_for(&peer).await, database.url());
    let refused =
        async |url: &str, cause| assert_refused(&folder, &config(&peer, &store(url)), cause).await;
    for wrong in [
        "horse",
        "horse:horse/horse?horse#horse",
        "horse%40horse%zz horse",
    ] {
        refused(
            &url.replace(PASSWORD, wrong),
            "password authentication failed",
        )
        .await;
    }
    refused(&format!("{url}_other"), "does not exist").await;
    refused(&format!("{url}?sslmode=verify-full"), "TLS").await;
    database.sql("CREATE TABLE epochgate_schema AS SELECT 99::bigint AS version");
    refused(&url, "run a newer epochgate").await;
    database.crash();
    refused(&url, "refused").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_verifies_the_chain_and_the_name_and_the_password_can_come_from_a_file() {
    let (database, peer) = (Database::start(), Peer::start().await);
    let folder = folder_for(&peer).await;
    Authority::new(&folder, "ca").server("database", &["127.0.0.1"]);
    Authority::new(&folder, "other-ca");
    database.write("data/server.crt", &folder.read("database.pem"));
    database.write("data/server.key", &folder.read("database.key"));
    database.write(
        "data/pg_hba.conf",
        "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n",
    );
    database.sql("ALTER SYSTEM SET ssl = on");
    database.crash();
    database.resume();
    folder.write("password", format!("{PASSWORD}\n"));
    let settings = |host: &str, ca: &str| {
        let url = format!(
            "postgres://epochgate@{host}:{}/postgres?sslmode=verify-full",
            database.port
        );
        config(
            &peer,
            &format!(
                "{}password_file = \"password\"\nca_file = \"{ca}.pem\"",
                store(&url)
            ),
        )
    };

    assert_refused(&folder, &settings("127.0.0.1", "other-ca"), "certificate").await;
    assert_refused(&folder, &settings("localhost", "ca"), "certificate").await;
    let egress = Gate::start(&folder, "egress", &settings("127.0.0.1", "ca")).await;
    until(&egress, "summarize", DELEGATED).await;
    assert!(!egress.log().contains(PASSWORD));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_accepts_and_says_nothing_gives_way_to_the_next() {
    let (database, peer) = (Database::start(), Peer::start().await);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("@{},", silent.local_addr().unwrap());
    let url = database.url().replace('@', &hosts) + "?connect_timeout=1";
    let folder = folder_for(&peer).await;
    let egress = Gate::start(&folder, "egress", &config(&peer, &store(&url))).await;
    until(&egress, "summarize", DELEGATED).await;
}
