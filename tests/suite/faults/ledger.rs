//! What the agents were told about each task, beside what the service did with it.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::Value;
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
const SUCCESS: &str = "DELEGATED";

/// With more agents the share of tasks that are followed shrinks, so that the looks keep up.
pub static AGENTS: LazyLock<u64> = LazyLock::new(|| super::setting("FAULT_AGENTS", 12));

/// What the service does with a task of `summarize`, by its number.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Answered,
    /// These are acknowledged with a 202.
    Finished,
    LeftQueued,
    Forgotten,
}

impl Fate {
    fn of(number: u64) -> Self {
        match number % (32 * (*AGENTS / 12).max(1)) {
            0 => Self::LeftQueued,
            1 => Self::Forgotten,
            2..8 => Self::Finished,
            _ => Self::Answered,
        }
    }
}

pub fn was_forgotten(task_id: &Value) -> bool {
    Fate::of(
        task_id
            .as_str()
            .unwrap()
            .trim_start_matches("/jobs/")
            .parse()
            .unwrap(),
    ) == Fate::Forgotten
}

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
    /// Its state in the egress's record.
    followed: Option<String>,
}

#[derive(Clone, Debug)]
struct Told {
    outcome: String,
    dispatch_id: String,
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
            dispatch_id: reply.header("federation-dispatch-id").to_owned(),
            epoch: number(&reply.headers, "federation-epoch"),
            not_dispatched: reply.code != 200 && reply.json()["dispatched"] == "no",
            result: reply.text().parse().ok(),
        }
    }
}

impl Task {
    fn broken_rules(&self) -> impl Iterator<Item = &'static str> {
        let mut rules = vec![
            (
                "ran under an epoch that a bump had ended",
                self.runs.iter().any(|epoch| *epoch < self.bumped),
            ),
            ("ran twice", self.runs.len() > 1),
        ];
        if let Some(told) = &self.told {
            let success = told.outcome.starts_with('2');
            let other_epoch = self.runs.iter().any(|epoch| Some(*epoch) != told.epoch);
            let (acknowledged, followed) =
                (told.outcome.starts_with("202"), self.followed.as_deref());
            let is_dropped = acknowledged && Fate::of(self.number as u64) != Fate::Finished;
            rules.extend([
                (
                    "ran despite `dispatched: no`",
                    told.not_dispatched && !self.runs.is_empty(),
                ),
                (
                    "succeeded without running",
                    success && (self.runs.is_empty() || told.result != Some(self.number)),
                ),
                (
                    "succeeded without being DELEGATED",
                    success && !told.outcome.ends_with(SUCCESS),
                ),
                (
                    "were dropped and not reported",
                    is_dropped && !matches!(followed, Some("stalled" | "lost")),
                ),
                (
                    "were finished and not seen to be",
                    acknowledged && !is_dropped && followed != Some("done"),
                ),
                (
                    "ran under another epoch than authorised them",
                    success && other_epoch,
                ),
                (
                    "took an honest peer for rolled back",
                    told.outcome.contains("EPOCH_REGRESSION"),
                ),
            ]);
        }
        rules
            .into_iter()
            .filter(|(_, broken)| *broken)
            .map(|(rule, _)| rule)
    }
}

impl Ledger {
    /// A task counts as run as soon as its head arrives.
    pub async fn service(self: &Arc<Self>) -> Server {
        let ledger = Arc::clone(self);
        Server::streaming(move |request| {
            let job = request
                .uri()
                .path()
                .strip_prefix("/jobs/")
                .map(|job| job.parse().unwrap());
            let task = job.or(number(request.headers(), "task")).unwrap();
            if job.is_none() {
                let epoch = number(request.headers(), "federation-epoch").unwrap_or(0);
                ledger.tasks.lock()[task as usize].runs.push(epoch);
            }
            let fate = if request.uri().path() == "/translate" {
                Fate::Answered
            } else {
                Fate::of(task)
            };
            async move {
                sleep(WORK).await;
                drop(request);
                match (job, fate) {
                    (_, Fate::Answered) => answer(200, &[], task.to_string()),
                    (None, _) => answer(
                        202,
                        &[("location", &format!("/jobs/{task}"))],
                        task.to_string(),
                    ),
                    (Some(_), Fate::Finished) => answer(200, &[], r#"{"status":"done"}"#),
                    (Some(_), Fate::LeftQueued) => answer(200, &[], r#"{"status":"queued"}"#),
                    (Some(_), Fate::Forgotten) => answer(404, &[], ""),
                }
            }
        })
        .await
    }

    /// Sends each task once. It reconnects often, so that the load spreads again after a restart.
    pub async fn agent(
        self: Arc<Self>,
        address: SocketAddr,
        mut rng: Rng,
        stop: CancellationToken,
    ) {
        while !stop.is_cancelled() {
            let mut connection = Connection::open(address).await;
            for _ in 0..rng.u32(1..40) {
                sleep(PACE).await;
                let capability = rng.choice(CAPABILITIES).unwrap();
                if stop.is_cancelled()
                    || self
                        .send(&mut connection, address, capability)
                        .await
                        .is_none()
                {
                    break;
                }
            }
        }
    }

    /// Sends a new task, and tells whether it succeeded.
    pub async fn dispatch(
        &self,
        connection: &mut Connection,
        address: SocketAddr,
        capability: &str,
    ) -> bool {
        self.send(connection, address, capability)
            .await
            .is_some_and(|reply| reply.outcome().ends_with(SUCCESS))
    }

    async fn send(
        &self,
        connection: &mut Connection,
        address: SocketAddr,
        capability: &str,
    ) -> Option<Reply> {
        let number = {
            let mut tasks = self.tasks.lock();
            let number = tasks.len();
            tasks.push(Task {
                number,
                bumped: self.bumped.load(SeqCst),
                ..Task::default()
            });
            number
        };
        let call = post(address, &format!("/org-b/{capability}")).header("task", number);
        let reply = connection.try_send(call).await.ok()?;
        self.tasks.lock()[number].told = Some(Told::of(&reply));
        Some(reply)
    }

    /// Takes in the output of `tasks --json`. Returns how many acknowledged tasks are in each state.
    pub fn note_records(&self, records: &Value) -> BTreeMap<String, usize> {
        let text = |record: &Value, name| record[name].as_str().unwrap().to_owned();
        let records = records["tasks"].as_array().unwrap().iter();
        let states: BTreeMap<_, _> = records
            .map(|record| (text(record, "dispatch_id"), text(record, "state")))
            .collect();
        let mut counts = BTreeMap::new();
        for task in self.tasks.lock().iter_mut() {
            task.followed = task
                .told
                .as_ref()
                .and_then(|told| states.get(&told.dispatch_id))
                .cloned();
            task.followed
                .iter()
                .for_each(|state| *counts.entry(state.clone()).or_default() += 1);
        }
        counts
    }

    pub fn bumped(&self, epoch: u64) {
        self.bumped.fetch_max(epoch, SeqCst);
    }

    pub fn runs(&self) -> usize {
        self.tasks.lock().iter().map(|task| task.runs.len()).sum()
    }

    /// The agent was told "maybe", and nothing ran. By the outcome.
    pub fn false_unknowns(&self) -> BTreeMap<String, usize> {
        let (tasks, mut causes) = (self.tasks.lock(), BTreeMap::new());
        let never_run = tasks
            .iter()
            .filter(|task| task.runs.is_empty())
            .filter_map(|task| task.told.as_ref());
        for told in never_run.filter(|told| told.outcome.contains("OUTCOME_UNKNOWN")) {
            *causes.entry(told.outcome.clone()).or_default() += 1;
        }
        causes
    }

    pub fn outcomes(&self) -> BTreeMap<String, usize> {
        let mut outcomes = BTreeMap::new();
        for task in self.tasks.lock().iter() {
            let outcome = task
                .told
                .as_ref()
                .map_or("the agent's connection broke", |told| &told.outcome);
            *outcomes.entry(outcome.to_owned()).or_default() += 1;
        }
        outcomes
    }

    /// The tasks that broke each rule.
    pub fn violations(&self) -> BTreeMap<&'static str, Vec<Task>> {
        let mut violations = BTreeMap::<_, Vec<_>>::new();
        for task in self.tasks.lock().iter() {
            task.broken_rules()
                .for_each(|rule| violations.entry(rule).or_default().push(task.clone()));
        }
        violations
    }
}
