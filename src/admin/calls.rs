//! What the operator's commands ask of the running process.

use std::sync::atomic::Ordering;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tokio::sync::oneshot;

use super::{Admin, Reload};
use crate::{
    egress::{Egress, dependency::DependencyReport, report::PeerReport},
    gate::Epoch,
    ingress::{Bump, Bumped, Ingress, IngressReport},
    store::{MayBeStored, history::Query},
    telemetry::{
        audit::{Entry, Operator},
        journal::Event,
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
    /// The secrets and files that the running configuration does without.
    #[serde(default)]
    pub(crate) unreadable: Vec<String>,
    pub(crate) ingress: Option<IngressReport>,
    pub(crate) peers: Vec<PeerReport>,
    #[serde(default)]
    pub(crate) dependencies: Vec<DependencyReport>,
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

/// In the order of time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub(crate) events: Vec<Event>,
    /// The `before` that gives the page of earlier ones.
    pub(crate) earlier: Option<jiff::Timestamp>,
}

const PAGE: usize = 1000;

impl Admin {
    /// None for a call that does not exist.
    pub(super) async fn call(
        &self,
        method: &Method,
        path: &str,
        arguments: &[u8],
        operator: &Operator,
    ) -> Option<Result<Value>> {
        let arguments = if arguments.is_empty() {
            b"{}"
        } else {
            arguments
        };
        let answer = async {
            Ok(Some(match (method, path) {
                (&Method::GET, "/status") => to_value(self.report())?,
                (&Method::POST, "/explain") => {
                    let Explain {
                        peer,
                        capability,
                        refresh,
                    } = parse_json(arguments, "a peer and a capability")?;
                    if refresh {
                        self.egress()?.refresh(&peer, &capability).await?;
                    }
                    to_value(self.egress()?.explain(&peer, &capability)?)?
                }
                (&Method::POST, "/release") => {
                    let Release {
                        peer,
                        reason,
                        accept_epoch,
                    } = parse_json(arguments, "a peer and a reason")?;
                    to_value(
                        self.egress()?
                            .release(&peer, &reason, accept_epoch, operator)
                            .await?,
                    )?
                }
                (&Method::POST, "/bump") => to_value(
                    self.bump(parse_json(arguments, "a bump")?, operator)
                        .await?,
                )?,
                (&Method::POST, "/pause") => {
                    let (ingress, pause) = (self.ingress()?, parse_json(arguments, "a pause")?);
                    // An emergency does not wait for a file to be mended.
                    self.reload_if_changed().await?;
                    to_value(Bumped::from(ingress.pause(pause, operator).await?))?
                }
                (&Method::POST, "/resume") => {
                    let (ingress, pause) = (self.ingress()?, parse_json(arguments, "a pause")?);
                    if let Some(cause) = self.reload_if_changed().await? {
                        bail!(
                            "the pause stays, since the config does not load and the old policy would resume: {cause}"
                        );
                    }
                    to_value(Bumped::from(ingress.resume(pause, operator).await?))?
                }
                (&Method::POST, "/history") => {
                    let query: Query = parse_json(arguments, "a peer, and times since and before")?;
                    let mut events = self.history.list(&query, PAGE + 1).await?;
                    let earlier = (events.drain(PAGE.min(events.len())..).count() > 0)
                        .then(|| events[PAGE - 1].time);
                    events.reverse();
                    // A peer that has been removed may still have a history.
                    query
                        .peer
                        .iter()
                        .filter(|_| events.is_empty())
                        .try_for_each(|name| self.check_partner(name))?;
                    to_value(Changes { events, earlier })?
                }
                (&Method::POST, "/tasks") => to_value(
                    self.egress()?
                        .tasks(&parse_json(arguments, "a filter")?)
                        .await?,
                )?,
                (&Method::POST, "/tasks/close") => {
                    let Close { id, reason } = parse_json(arguments, "an id and a reason")?;
                    to_value(self.egress()?.close_task(&id, &reason).await?)?
                }
                _ => return Ok(None),
            }))
        };
        answer
            .await
            .map_err(|error| self.unless_stored(path.trim_start_matches('/'), operator, error))
            .transpose()
    }

    /// A change that the store may hold is recorded, and is not said to have failed.
    fn unless_stored(&self, call: &str, operator: &Operator, error: Error) -> Error {
        let Some(doubt) = error.downcast_ref::<MayBeStored>() else {
            return error;
        };
        let detail = doubt.to_string();
        self.telemetry.record(&Entry {
            event: "store",
            role: if call == "release" {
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
            .any(|ingress| ingress.edition().policy.callers.contains_key(name));
        let is_peer = self.egress.iter().any(|egress| egress.has_peer(name));
        ensure!(
            is_caller || is_peer,
            "there is no peer or caller \"{}\"; `epochgate status` lists the peers",
            printable(name)
        );
        Ok(())
    }

    fn ingress(&self) -> Result<&Ingress> {
        self.ingress
            .as_deref()
            .context("this process runs no ingress, so it has no epoch to raise")
    }

    fn egress(&self) -> Result<&Egress> {
        self.egress
            .as_deref()
            .context("this process runs no egress, so it has no peers")
    }

    fn report(&self) -> Report {
        Report {
            org: self.org.clone(),
            config_current: self.reload_ok.load(Ordering::Relaxed),
            unreadable: self.unreadable.load().to_vec(),
            ingress: self.ingress.as_ref().map(|ingress| ingress.report()),
            peers: self
                .egress
                .as_ref()
                .map(|egress| egress.report())
                .unwrap_or_default(),
            dependencies: self
                .egress
                .as_ref()
                .map(|egress| egress.report_dependencies())
                .unwrap_or_default(),
        }
    }
}
