//! What the agents were told about each task, beside what the service did with it.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::{
    client::{Connection, Reply, post},
    server::{Server, answer},
};

pub const CAPABILITIES: [&str; 2] = ["summarize", "translate"];
/// An agent's pause between tasks. It bounds the ledger of a long run.
const PACE: Duration = Duration::from_millis(15);
/// How long a task runs, so that faults find work in flight.
const WORK: Duration = Duration::from_millis(15);
const SUCCESS: &str = "200 DELEGATED";

#[derive(Default)]
pub struct Ledger {
    tasks: Mutex<Vec<Task>>,
    /// The highest epoch that a bump has returned.
    bumped: AtomicU64,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    number: usize,
    /// [`Ledger::bumped`] just before it was sent.
    bumped: u64,
    /// The epoch of each run.
    runs: Vec<u64>,
    /// None if the agent's own connection broke.
    told: Option<Told>,
}

#[derive(Clone, Debug)]
struct Told {
    outcome: String,
    /// The epoch that authorised it.
    epoch: Option<u64>,
    not_dispatched: bool,
    /// The task that the service's answer names.
    result: Option<usize>,
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

impl Told {
    fn of(reply: &Reply) -> Self {
        Self {
            outcome: reply.outcome(),
            epoch: number(&reply.headers, "federation-epoch"),
            not_dispatched: reply.code != 200 && reply.json()["dispatched"] == "no",
            result: reply.text().parse().ok(),
        }
    }
}

impl Task {
    fn broken_rules(&self) -> impl Iterator<Item = &'static str> {
        let mut rules = vec![
            ("ran under an epoch that a bump had ended", self.runs.iter().any(|epoch| *epoch < self.bumped)),
            ("ran twice", self.runs.len() > 1),
        ];
        if let Some(told) = &self.told {
            let success = told.outcome.starts_with('2');
            let other_epoch = self.runs.iter().any(|epoch| Some(*epoch) != told.epoch);
            rules.extend([
                ("ran despite `dispatched: no`", told.not_dispatched && !self.runs.is_empty()),
                ("succeeded without running", success && (self.runs.is_empty() || told.result != Some(self.number))),
                ("succeeded without being DELEGATED", success && told.outcome != SUCCESS),
                ("ran under another epoch than authorised them", success && other_epoch),
                ("took an honest peer for rolled back", told.outcome.contains("EPOCH_REGRESSION")),
            ]);
        }
        rules.into_iter().filter(|(_, broken)| *broken).map(|(rule, _)| rule)
    }
}

impl Ledger {
    /// A task counts as run as soon as its head arrives.
    pub async fn service(self: &Arc<Self>) -> Server {
        let ledger = Arc::clone(self);
        Server::streaming(move |request| {
            let task = number(request.headers(), "task").unwrap();
            let epoch = number(request.headers(), "federation-epoch").unwrap_or(0);
            ledger.tasks.lock()[task as usize].runs.push(epoch);
            async move {
                sleep(WORK).await;
                drop(request);
                answer(200, &[], task.to_string())
            }
        })
        .await
    }

    /// Sends each task once. It reconnects often, so that the load spreads again after a restart.
    pub async fn agent(self: Arc<Self>, address: SocketAddr, mut rng: Rng, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let mut connection = Connection::open(address).await;
            for _ in 0..rng.u32(1..40) {
                sleep(PACE).await;
                let capability = rng.choice(CAPABILITIES).unwrap();
                if stop.is_cancelled() || self.send(&mut connection, address, capability).await.is_none() {
                    break;
                }
            }
        }
    }

    /// Sends a new task, and tells whether it succeeded.
    pub async fn dispatch(&self, connection: &mut Connection, address: SocketAddr, capability: &str) -> bool {
        self.send(connection, address, capability).await.is_some_and(|reply| reply.outcome() == SUCCESS)
    }

    async fn send(&self, connection: &mut Connection, address: SocketAddr, capability: &str) -> Option<Reply> {
        let number = {
            let mut tasks = self.tasks.lock();
            let number = tasks.len();
            tasks.push(Task { number, bumped: self.bumped.load(SeqCst), ..Task::default() });
            number
        };
        let call = post(address, &format!("/org-b/{capability}")).header("task", number);
        let reply = connection.try_send(call).await.ok()?;
        self.tasks.lock()[number].told = Some(Told::of(&reply));
        Some(reply)
    }

    pub fn bumped(&self, epoch: u64) {
        self.bumped.fetch_max(epoch, SeqCst);
    }

    pub fn runs(&self) -> usize {
        self.tasks.lock().iter().map(|task| task.runs.len()).sum()
    }

    pub fn outcomes(&self) -> BTreeMap<String, usize> {
        let mut outcomes = BTreeMap::new();
        for task in self.tasks.lock().iter() {
            let outcome = task.told.as_ref().map_or("the agent's connection broke", |told| &told.outcome);
            *outcomes.entry(outcome.to_owned()).or_default() += 1;
        }
        outcomes
    }

    /// The tasks that broke each rule.
    pub fn violations(&self) -> BTreeMap<&'static str, Vec<Task>> {
        let mut violations = BTreeMap::<_, Vec<_>>::new();
        for task in self.tasks.lock().iter() {
            task.broken_rules().for_each(|rule| violations.entry(rule).or_default().push(task.clone()));
        }
        violations
    }
}
