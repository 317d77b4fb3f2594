//! 10,000 peers, each with a key file of its own: a start, a reload, being idle, the commands, and what holds up a dispatch.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::{
    cases::many_peers,
    report::Spread,
    rig::Rig,
    support::{client, eventually, process::Gate},
};

const PEERS: usize = 10_000;
/// The default `directory_refresh`.
const PERIOD: Duration = Duration::from_secs(10);

pub async fn report(rig: &Rig) {
    let (keys, mut config) = (rig.folder.read("peer.jwks.json"), String::new());
    for (number, part) in many_peers(rig, PEERS, 1)
        .split_inclusive("peer.jwks.json")
        .enumerate()
    {
        rig.folder.write(&format!("keys/{number}.json"), &keys);
        config += &part.replace("peer.jwks.json", &format!("keys/{number}.json"));
    }
    // HAProxy asks each server as often as we read each directory. It reloads by starting anew.
    let backend = |peer| {
        format!(
            "backend peer-{peer}\n option httpchk GET /check\n server upstream {} check inter 10s\n",
            rig.upstream
        )
    };
    let routing = format!(
        "use_backend %[path,word(1,/)]\n{}",
        String::from_iter((0..PEERS).map(backend))
    );
    let (mut ratios, mut delays) = (Vec::new(), Vec::new());
    for _ in 0..crate::rounds().min(3) {
        let haproxy = rig.haproxy_with(1000, &routing).await;
        client::get(haproxy.address, "/peer-0/work").send().await;
        let their_start = cpu_seconds(haproxy.child.id());
        let gate = rig.gate("fleet", &config).await;
        let start = cpu_seconds(gate.pid());
        sleep(PERIOD).await;
        let pids = [gate.pid(), haproxy.child.id()];
        let before = pids.map(cpu_seconds);
        sleep(PERIOD).await;
        let [idle, their_idle] = [0, 1].map(|side| cpu_seconds(pids[side]) - before[side]);
        drop(haproxy);

        let (before, begun) = (cpu_seconds(gate.pid()), Instant::now());
        reload(&gate).await;
        // What it has put off counts too.
        sleep(PERIOD / 3).await;
        let reload_cpu =
            cpu_seconds(gate.pid()) - before - idle * begun.elapsed().div_duration_f64(PERIOD);
        println!(
            "CPU seconds: start {start:.2} and {their_start:.2}; idle {idle:.2} and {their_idle:.2}; reload {reload_cpu:.2}"
        );
        ratios.push([
            start / their_start,
            reload_cpu / their_start,
            idle / their_idle,
        ]);
        let afterwards = async {
            reload(&gate).await;
            sleep(Duration::from_millis(1500)).await;
        };
        delays.push([
            slowest_dispatch(&gate, sleep(Duration::from_secs(2))).await,
            slowest_dispatch(&gate, afterwards).await,
            slowest_dispatch(&gate, scrape(&gate)).await,
        ]);
        for command in [
            &["check"][..],
            &["status"],
            &["explain", "peer-7", "task-0"],
        ] {
            let begun = Instant::now();
            let output = gate.command(command).await;
            assert!(output.success, "{}", output.stderr);
            println!("`{}` takes {:.0?}", command[0], begun.elapsed());
        }
    }
    for (index, name) in ["a start", "a reload", "being idle"]
        .into_iter()
        .enumerate()
    {
        let ratio = Spread::of(ratios.iter().map(|round| round[index]));
        println!("CPU for {name}, against HAProxy: {}", ratio.show(2));
    }
    for (index, name) in ["with nothing else", "during a reload", "during scrapes"]
        .into_iter()
        .enumerate()
    {
        let slowest = Spread::of(delays.iter().map(|round| round[index]));
        println!("The slowest dispatch {name}: {} ms", slowest.show(1));
    }
}

/// In steps of 10 ms, but with the threads that have ended.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / 100.0
}

async fn reload(gate: &Gate) {
    let before = gate.events("reloaded").len();
    gate.signal("HUP");
    eventually("it reloads", async || {
        gate.events("reloaded").len() > before
    })
    .await;
}

/// In a process of its own, so that reading it holds up no dispatch on this side.
async fn scrape(gate: &Gate) {
    let url = format!("http://{}/metrics?[1-3]", gate.address("admin"));
    let mut curl = tokio::process::Command::new("curl");
    let curl = curl
        .args(["--silent", "--fail", "--noproxy", "*", &url])
        .stdout(std::process::Stdio::null());
    assert!(curl.status().await.unwrap().success());
}

/// In milliseconds. Each is on a new connection.
async fn slowest_dispatch(gate: &Gate, meanwhile: impl Future) -> f64 {
    let (address, mut slowest) = (gate.address("egress"), Duration::ZERO);
    client::post(address, "/peer-0/task-0").send().await;
    let dispatches = async {
        loop {
            let begun = Instant::now();
            assert_eq!(
                client::post(address, "/peer-0/task-0").send().await.code,
                200
            );
            slowest = slowest.max(begun.elapsed());
            sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        _ = meanwhile => {}
        () = dispatches => {}
    }
    slowest.as_secs_f64() * 1e3
}
