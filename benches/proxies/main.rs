//! epochgate beside nginx and HAProxy. It needs Linux, two cores, and `nginx`, `haproxy`, `wrk`, `valgrind` and
//! `taskset` on the path.
//!
//! Arguments name the parts to run (`speed`, `traffic`, `fleet`, `layers`, `instructions`, `scale`, `workers`, `memory`, `answers`, `tasks`, `keys`, `team`, `chain`,
//! `network`, `tunnels`, `published`); the default is all. `ROUNDS` sets the number of rounds, and `CASE` picks those of `traffic` by a part of their names. `BASELINE` names another epochgate
//! binary, which `speed` and `instructions` measure beside this one. `BINARY` names one to run on the proxy's core in
//! its place. `retries` is the long run of blind retries under faults, which runs only when it is named, with `JOBS` jobs.

#[allow(dead_code)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

mod buffers;
mod cases;
mod chain;
mod chunks;
#[path = "../common/mod.rs"]
mod common;
mod fleet;
mod instructions;
mod keys;
mod layers;
mod load;
mod memory;
mod network;
mod published;
mod report;
mod rig;
mod tasks;
mod team;
mod traffic;
mod tunnels;

use cases::Case;
use report::Results;
use rig::Rig;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let parts: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|given| given == part);
    let cores = std::thread::available_parallelism().unwrap().get();
    if parts == ["retries"] {
        let jobs = std::env::var("JOBS").map_or(2_100_000, |jobs| jobs.parse().unwrap());
        let run = move || {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(support::retries::run(jobs, 1))
        };
        return std::thread::spawn(run).join().unwrap();
    }
    let rig = Rig::start().await;

    if wanted("speed") {
        let results = measure(cases::speed(&rig).await).await;
        results.print();
        for case in [
            "egress, http",
            "egress, mcp",
            "egress, TLS to the peer",
            "ingress",
        ] {
            ["HAProxy", "nginx"]
                .iter()
                .for_each(|plain| results.print_cpu_ratio(case, plain));
        }
        results.print_cpu_ratio("egress, http", "HAProxy, same headers");
        results.print_cpu_ratio("egress, http", "nginx, auth_request");
        results.print_cpu_ratio("egress, TLS and HTTP/2", "HAProxy, TLS and HTTP/2");
        if std::env::var_os("BASELINE").is_some() {
            for case in ["egress, http", "egress, mcp", "ingress"] {
                results.print_cpu_ratio(case, &format!("baseline {case}"));
            }
        }
        results.print_cpu_ratio("egress, refusals", "egress, http");
        results.print_throughput_ratio("chain, a bump every 100 ms", "chain");
        let plot = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
        std::fs::write(&plot, results.plot("HAProxy")).unwrap();
        println!("\nThe plot is in {}", plot.display());
    }
    if wanted("traffic") {
        traffic::report(&rig).await;
    }
    if wanted("fleet") {
        fleet::report(&rig).await;
    }
    if wanted("layers") {
        layers::report(&rig).await;
    }
    if wanted("instructions") {
        instructions::report(&rig).await;
    }
    if wanted("workers") {
        let cases = cases::workers(&rig, cores).await;
        let names: Vec<_> = cases.iter().map(|case| case.name).collect();
        let results = measure(cases).await;
        results.print();
        names[1..]
            .iter()
            .for_each(|name| results.print_throughput_ratio(name, names[0]));
    }
    if wanted("scale") {
        let results = measure(cases::scale(&rig).await).await;
        results.print();
        results.print_cpu_ratio("1,000 peers of 100 capabilities", "one peer");
        results.print_cpu_ratio("1,000 peers of one capability", "one peer");
        results.print_cpu_ratio("1,000 peers, 10 in use", "one peer");
        results.print_cpu_ratio("HAProxy, 1,000 backends", "HAProxy, one backend");
    }
    if wanted("memory") {
        memory::report(&rig).await;
        buffers::report().await;
    }
    if wanted("answers") {
        let mut cases = tasks::final_answers(&rig).await;
        cases.extend(tasks::tool_lists(&rig).await);
        let names: Vec<_> = cases.iter().map(|case| case.name).collect();
        let results = measure(cases).await;
        names
            .chunks(2)
            .for_each(|pair| results.print_cpu_ratio(pair[0], pair[1]));
    }
    if wanted("tasks") {
        tasks::report(&rig).await;
    }
    if wanted("keys") {
        keys::report(&rig).await;
    }
    if wanted("team") {
        team::report(&rig).await;
    }
    if wanted("chain") {
        chain::report(&rig).await;
    }
    if wanted("network") {
        network::report(&rig).await;
    }
    if wanted("tunnels") {
        tunnels::report(&rig).await;
    }
    if wanted("published") {
        published::report(&rig).await;
    }
}

/// The rounds are interleaved, so that a slow spell of the machine falls on every case alike.
async fn measure(cases: Vec<Case>) -> Results {
    let rounds = rounds();
    let mut results = Results::default();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for case in &cases {
            results.add(case.name, load::sample(case).await);
        }
    }
    results
}

fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(7, |rounds| rounds.parse().unwrap())
}
