//! What the operator's commands ask of the running process.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use axum::{
    Extension, Router,
    extract::{Query, Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, any},
};
use bytes::Bytes;
use http::{StatusCode, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value};
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};

use super::{
    Admin, Reload,
    json::{failure, json_response},
    request::{Fields, UnreadBody},
};
use crate::{
    egress::concerns::MissingTasks,
    egress::{
        Egress, concerns::Concern, dependency::DependencyReport, intercept::InterceptReport,
        overview::PeerSummary, report::PeerReport,
    },
    gate::{
        Epoch,
        pause::{Pause, PeerPause},
    },
    ingress::{Bump, Bumped, Ingress, IngressReport},
    proxy::server::Connection,
    store::{MayBeStored, history},
    telemetry::{
        audit::{Entry, Operator},
        history_queue::Event,
        unrouted::UnroutedPath,
    },
    wire::{
        names::Org,
        text::{parse_json, printable},
    },
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) org: Org,
    /// False while the files on disk are not the running configuration.
    pub(crate) config_current: bool,
    /// Of the files in force, before variables are filled in.
    #[serde(default)]
    pub(crate) config_hash: String,
    /// The secrets and files that the running configuration does without.
    #[serde(default)]
    pub(crate) unreadable: Vec<String>,
    pub(crate) ingress: Option<IngressReport>,
    pub(crate) peers: Vec<PeerReport>,
    #[serde(default)]
    pub(crate) peer_pauses: Vec<PeerPause>,
    #[serde(default)]
    pub(crate) dependencies: Vec<DependencyReport>,
    pub(crate) intercept: Option<InterceptReport>,
    /// The worst first.
    #[serde(default)]
    pub(crate) concerns: Vec<Concern>,
    #[serde(default)]
    pub(crate) unrouted: Vec<UnroutedPath>,
    /// Where the egress listens, which the config does not tell if its port is 0.
    pub(crate) egress_address: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Explain {
    pub(crate) peer: String,
    pub(crate) capability: String,
    #[serde(default)]
    pub(crate) refresh: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Release {
    pub(crate) peer: String,
    pub(crate) reason: String,
    pub(crate) accept_epoch: Option<Epoch>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Close {
    pub(crate) id: String,
    pub(crate) reason: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cancel {
    pub(crate) id: String,
    pub(crate) reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    pub(crate) message: String,
    /// The pauses that still stop some of the work that was resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) still_paused: Vec<String>,
}

/// In the order of time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub(crate) events: Vec<Event>,
    /// The `before` that gives the page of earlier ones.
    pub(crate) earlier: Option<jiff::Timestamp>,
}

const PAGE: usize = 1000;
pub(super) const STORE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn router(admin: &Arc<Admin>) -> Router {
    Router::new()
        .route("/status", on(MethodFilter::GET, status).head(unknown))
        .route("/explain", on(MethodFilter::POST, explain))
        .route("/release", on(MethodFilter::POST, release))
        .route("/bump", on(MethodFilter::POST, bump))
        .route("/pause", on(MethodFilter::POST, pause))
        .route("/resume", on(MethodFilter::POST, resume))
        .route("/peers/pause", on(MethodFilter::POST, pause_peer))
        .route("/peers/resume", on(MethodFilter::POST, resume_peer))
        .route("/history", on(MethodFilter::POST, history))
        .route("/tasks", on(MethodFilter::POST, tasks))
        .route("/tasks/cancel", on(MethodFilter::POST, cancel_task))
        .route("/tasks/close", on(MethodFilter::POST, close_task))
        .fallback(unknown)
        .layer(from_fn_with_state(Arc::clone(admin), authenticate))
}

fn on<F>(method: MethodFilter, action: fn(Call) -> F) -> MethodRouter
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    any(unknown).on(method, move |Extension(call): Extension<Call>| async move {
        match call.run(action).await {
            Ok(answer) => json_response(StatusCode::OK, &answer),
            Err(error) => failure(StatusCode::UNPROCESSABLE_ENTITY, &format!("{error:#}")),
        }
    })
}

async fn unknown() -> Response {
    failure(
        StatusCode::NOT_FOUND,
        "the calls are GET /status, and POST /explain, /release, /bump, /pause, /resume, /peers/pause, /peers/resume, /history, /tasks, /tasks/cancel and /tasks/close",
    )
}

/// The token is needed even on loopback, which the agents share.
async fn authenticate(
    State(admin): State<Arc<Admin>>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(body): Extension<UnreadBody>,
    Query(fields): Query<Fields>,
    mut request: Request,
    next: Next,
) -> Response {
    if !admin.has_token(request.headers()) {
        let response = failure(
            StatusCode::UNAUTHORIZED,
            "the admin token is missing or wrong; it is in admin.token under state_dir, or in admin.token_file",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], response).into_response();
    }
    connection.belongs_to(&admin);
    let arguments = match body.read().await {
        Ok(arguments) => arguments,
        Err(refusal) => return failure(refusal.code, &refusal.detail),
    };
    let call = Call {
        admin,
        name: request.uri().path().trim_start_matches('/').to_owned(),
        arguments,
        operator: fields.operator().into(),
    };
    request.extensions_mut().insert(call);
    next.run(request).await
}

/// From an operator who has been authenticated, by a command or through the console.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) admin: Arc<Admin>,
    pub(super) name: String,
    /// JSON, or nothing.
    pub(super) arguments: Bytes,
    pub(super) operator: Arc<Operator>,
}

impl Call {
    /// In a task of its own, so that an operator who hangs up leaves nothing half done.
    pub(super) async fn run<F>(self, action: fn(Self) -> F) -> Result<Value>
    where
        F: Future<Output = Result<Value>> + Send + 'static,
    {
        tokio::spawn(async move {
            let answer = action(self.clone()).await;
            answer.map_err(|error| self.admin.unless_stored(&self.name, &self.operator, error))
        })
        .await?
    }

    fn parse<T: DeserializeOwned>(&self, expected: &str) -> Result<T> {
        match &*self.arguments {
            [] => parse_json(b"{}", expected),
            arguments => parse_json(arguments, expected),
        }
    }
}

async fn status(call: Call) -> Result<Value> {
    let missing = call.admin.missing_tasks().await;
    // With many peers this takes a while, and this thread also reads their directories.
    Ok(spawn_blocking(move || to_value(call.admin.report(&missing))).await??)
}

async fn explain(call: Call) -> Result<Value> {
    let asked: Explain = call.parse("a peer and a capability")?;
    let egress = call.admin.egress()?;
    if asked.refresh {
        let refreshed = egress.refresh(&asked.peer, Some(&asked.capability)).await;
        refreshed.map_err(|error| {
            anyhow!("{error:#}. For what was known before, leave out --refresh")
        })?;
    }
    Ok(to_value(egress.explain(&asked.peer, &asked.capability)?)?)
}

pub(super) async fn release(call: Call) -> Result<Value> {
    let asked: Release = call.parse("a peer and a reason")?;
    let egress = call.admin.egress()?;
    let floor = asked.accept_epoch;
    let released = egress.release(&asked.peer, &asked.reason, floor, &call.operator);
    Ok(to_value(released.await?)?)
}

pub(super) async fn bump(call: Call) -> Result<Value> {
    let asked = call.parse("a bump")?;
    Ok(to_value(call.admin.bump(asked, &call.operator).await?)?)
}

pub(super) async fn pause(call: Call) -> Result<Value> {
    let ingress = call.admin.ingress()?;
    let pause = call.parse("a pause")?;
    // An emergency does not wait for a file to be mended.
    call.admin.reload_if_changed().await?;
    let epoch = ingress.pause(pause, &call.operator).await?;
    Ok(to_value(Bumped::from(epoch))?)
}

pub(super) async fn resume(call: Call) -> Result<Value> {
    let ingress = call.admin.ingress()?;
    let pause: Pause = call.parse("a pause")?;
    if let Some(cause) = call.admin.reload_if_changed().await? {
        bail!(
            "the pause stays, since the config does not load and the old policy would resume: {cause}"
        );
    }
    let epoch = ingress.resume(pause.clone(), &call.operator).await?;
    let pauses = ingress.report().pauses.into_iter();
    let remaining = pauses.filter(|other| other.overlaps(&pause));
    let still_paused = remaining
        .map(|other| format!("{} ({})", other.scope(), other.reason))
        .collect();
    Ok(to_value(Bumped {
        still_paused,
        ..epoch.into()
    })?)
}

pub(super) async fn pause_peer(call: Call) -> Result<Value> {
    let pause: PeerPause = call.parse("a peer")?;
    let message = format!("Nothing more leaves until `epochgate resume{pause}`.");
    call.admin.egress()?.pause(pause, &call.operator).await?;
    Ok(to_value(Done {
        message,
        still_paused: Vec::new(),
    })?)
}

pub(super) async fn resume_peer(call: Call) -> Result<Value> {
    let pause: PeerPause = call.parse("a peer")?;
    let (egress, message) = (
        call.admin.egress()?,
        format!("`epochgate pause{pause}` is lifted."),
    );
    egress.resume(pause.clone(), &call.operator).await?;
    let remaining = egress
        .pauses()
        .into_iter()
        .filter(|other| other.overlaps(&pause));
    let describe = |other: PeerPause| format!("{} ({})", other.scope(), other.reason);
    Ok(to_value(Done {
        message,
        still_paused: remaining.map(describe).collect(),
    })?)
}

async fn history(call: Call) -> Result<Value> {
    let query: history::Query = call.parse("a peer, and times since and before")?;
    let mut events = call.admin.history.list(&query, PAGE + 1).await?;
    let earlier = (events.len() > PAGE).then(|| events[PAGE - 1].time);
    events.truncate(PAGE);
    events.reverse();
    // A peer that has been removed may still have a history.
    if let Some(name) = &query.peer
        && events.is_empty()
    {
        call.admin.check_partner(name)?;
    }
    Ok(to_value(Changes { events, earlier })?)
}

async fn tasks(call: Call) -> Result<Value> {
    let egress = call.admin.egress()?;
    let filter = call.parse("a filter")?;
    Ok(to_value(egress.tasks(&filter).await?)?)
}

pub(super) async fn cancel_task(call: Call) -> Result<Value> {
    let Cancel { id, reason } = call.parse("an id")?;
    Ok(to_value(
        call.admin
            .egress()?
            .cancel_task(&id, reason.as_deref())
            .await?,
    )?)
}

pub(super) async fn close_task(call: Call) -> Result<Value> {
    let Close { id, reason } = call.parse("an id and a reason")?;
    let closed = call.admin.egress()?.close_task(&id, &reason).await?;
    Ok(to_value(closed)?)
}

impl Admin {
    /// A change that the store may hold is recorded, and is not said to have failed.
    fn unless_stored(&self, call: &str, operator: &Operator, error: Error) -> Error {
        let Some(doubt) = error.downcast_ref::<MayBeStored>() else {
            return error;
        };
        let detail = doubt.to_string();
        self.telemetry.record(&Entry {
            event: "store",
            role: if call == "release" || call.starts_with("peers/") {
                "egress"
            } else {
                "ingress"
            },
            verdict: Some("unconfirmed"),
            reason: Some(call),
            by: operator.by.as_deref(),
            detail: Some(&detail),
            ..Entry::default()
        });
        anyhow!("{detail}; `epochgate status` shows whether the {call} stands")
    }

    /// Reloads first, or an edit just made would leave the old policy signed under the new epoch.
    pub(crate) async fn bump(&self, request: Bump, operator: &Operator) -> Result<Bumped> {
        let ingress = self.ingress()?;
        let Some(cause) = self.reload_if_changed().await? else {
            return Ok(Bumped {
                unreadable: self.unreadable.load().to_vec(),
                ..ingress.bump(request, operator).await?
            });
        };
        ensure!(
            !request.publish,
            "nothing was published, since the config does not load: {cause}"
        );
        let epoch = ingress.bump(request, operator).await?.epoch;
        bail!(
            "the epoch rose to {epoch}, but the config does not load, so the old policy stands: {cause}"
        )
    }

    /// Returns why the files are not the running configuration, if they are not.
    async fn reload_if_changed(&self) -> Result<Option<String>> {
        let (reply, reloaded) = oneshot::channel();
        self.reloads
            .send(Reload::IfChanged(reply))
            .await
            .ok()
            .context("the process is stopping")?;
        Ok(reloaded.await?)
    }

    fn check_partner(&self, name: &str) -> Result<()> {
        let is_caller = self
            .ingress
            .iter()
            .any(|ingress| ingress.published().policy.callers.contains_key(name));
        ensure!(
            is_caller || self.has_peer(name),
            "there is no peer or caller \"{}\"; `epochgate status` lists the peers",
            printable(name)
        );
        Ok(())
    }

    pub(super) fn has_peer(&self, name: &str) -> bool {
        self.egress.iter().any(|egress| egress.has_peer(name))
    }

    pub(super) fn dependencies(&self) -> Vec<DependencyReport> {
        self.egress()
            .map(Egress::report_dependencies)
            .unwrap_or_default()
    }

    pub(super) fn ingress(&self) -> Result<&Ingress> {
        self.ingress
            .as_deref()
            .context("this process runs no ingress, so it has no epoch to raise; to pause a peer, give --peer")
    }

    pub(super) fn egress(&self) -> Result<&Egress> {
        self.egress
            .as_deref()
            .context("this process runs no egress, so it has no peers")
    }

    /// A store that hangs must not keep an operator from hearing of it.
    pub(super) async fn missing_tasks(&self) -> HashMap<String, MissingTasks> {
        let missing = async { Some(self.egress.as_ref()?.missing_tasks().await) };
        timeout(STORE_PATIENCE, missing)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    pub(super) fn summaries(&self, missing: &HashMap<String, MissingTasks>) -> Vec<PeerSummary> {
        self.egress()
            .map(|egress| egress.summaries(None, missing))
            .unwrap_or_default()
    }

    fn report(&self, missing: &HashMap<String, MissingTasks>) -> Report {
        let of_egress = self
            .egress
            .iter()
            .flat_map(|egress| egress.unrouted_paths());
        let of_ingress = self
            .ingress
            .iter()
            .flat_map(|ingress| ingress.unrouted_paths());
        Report {
            concerns: self.concerns(&self.summaries(missing), &self.dependencies()),
            unrouted: of_egress.chain(of_ingress).collect(),
            org: self.org.clone(),
            config_current: self.reload_ok.load(Ordering::Relaxed),
            config_hash: self.config_hash.load().to_string(),
            unreadable: self.unreadable.load().to_vec(),
            ingress: self.ingress.as_ref().map(|ingress| ingress.report()),
            peers: self.egress().map(Egress::report).unwrap_or_default(),
            peer_pauses: self.egress().map(Egress::pauses).unwrap_or_default(),
            dependencies: self.dependencies(),
            intercept: self
                .egress
                .as_ref()
                .and_then(|egress| egress.report_intercept()),
            egress_address: self.egress_address,
        }
    }
}
