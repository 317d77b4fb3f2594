//! What `diff`, `approve` and `init` have in common: reading a published peer, and showing its changes.

use std::{collections::BTreeSet, fmt::Write, fs::File, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::{
    config::{self, Config, MAX_FILE_BYTES, Published, file::OnReworded, read_file},
    discovery::{self, BadStatus, Login},
    proxy::credentials::Upstream,
    published::{Definition, Lock, Review, Subject},
    store::files,
    wire::text::{printable, visible},
};

#[derive(clap::Args)]
pub(super) struct Headers {
    /// A header to read the peer with, for a server that wants a user's own login. May be given more than once
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl Headers {
    /// Not through clap, whose error would show the value.
    pub(super) fn login(&self) -> Result<Login> {
        let field = |text: &String| {
            let (name, value) = text.split_once(':')?;
            let mut value = HeaderValue::try_from(value.trim()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name.trim()).ok()?, value))
        };
        let headers = self.header.iter().map(field).collect::<Option<_>>();
        Ok(Login {
            headers: headers.context(r#"write --header as "Authorization: Bearer TOKEN""#)?,
            query: None,
        })
    }
}

/// How to give a credential to `command`.
pub(super) fn login_advice(name: &str, command: &str) -> String {
    format!(
        "if each agent sends its own, run `{command} --header \"Authorization: Bearer TOKEN\"` with yours; for the egress to hold one, \
         add credentials = {{ prefix = \"Bearer \", env = \"TOKEN\" }} under [egress.peers.{name}]"
    )
}

/// Our own secrets and another peer's need not be at hand, as in CI.
pub(super) fn load(path: &Path) -> Result<Config> {
    Config::load_for(config::Purpose::Review, None, path)
}

/// The one with this name, or all.
pub(super) fn peers<'a>(
    config: &'a Config,
    name: Option<&str>,
) -> Result<Vec<&'a Arc<config::Peer>>> {
    let all = config.egress.iter().flat_map(|egress| &egress.peers);
    let published: Vec<_> = all
        .filter(|peer| peer.settings.trust == config::file::Trust::Published)
        .collect();
    let named = published
        .iter()
        .filter(|peer| name.is_none_or(|name| *peer.name == *name));
    let named: Vec<_> = named.copied().collect();
    let names: Vec<&str> = published.iter().map(|peer| &*peer.name).collect();
    match name {
        Some(name) if named.is_empty() => {
            let others = if names.is_empty() {
                "none".to_owned()
            } else {
                names.join(", ")
            };
            bail!(
                "there is no peer \"{}\" with trust = \"published\"; those are: {others}",
                printable(name)
            )
        }
        _ => Ok(named),
    }
}

pub(super) struct PeerReview<'a> {
    pub(super) peer: &'a config::Peer,
    pub(super) published: &'a Published,
    pub(super) review: Review,
    /// The names of the headers that it was read with.
    pub(super) headers: BTreeSet<String>,
}

impl<'a> PeerReview<'a> {
    pub(super) async fn read(
        config: &Config,
        peer: &'a config::Peer,
        login: &Login,
    ) -> Result<Self> {
        let name = &peer.name;
        let published = peer.published.as_ref().filter(|_| !peer.link.is_closed);
        let published = published
            .with_context(|| format!("cannot read {name}: {}", config.unreadable.join(". ")))?;
        let server = Upstream::new(peer.link.clone(), None);
        if let Some(header) = login
            .headers
            .keys()
            .find(|header| !server.takes_from_clients(header))
        {
            bail!(
                "the config of {name} replaces or removes an agent's {header}; leave that --header out"
            );
        }
        let review = discovery::review(&server, published, login)
            .await
            .map_err(|error| {
                let wants_login = error.downcast_ref().is_some_and(BadStatus::wants_login);
                let advice = wants_login.then(|| {
                    format!(
                        "; it wants another credential: {}",
                        login_advice(name, &format!("epochgate approve {name}"))
                    )
                });
                anyhow!(
                    "cannot read {name} at {}: {}{}",
                    peer.link.url,
                    printable(error),
                    advice.unwrap_or_default()
                )
            })?;
        let headers = login.headers.keys().map(HeaderName::to_string).collect();
        Ok(Self {
            peer,
            published,
            review,
            headers,
        })
    }

    pub(super) fn differs(&self) -> bool {
        !self.review.changes.is_empty() || !self.published.is_in_lock
    }

    fn allows_reworded(&self) -> bool {
        self.peer.settings.on_reworded == OnReworded::Allow
    }

    pub(super) fn to_json(&self) -> Value {
        let changes = self.review.changes.iter().map(|(subject, change)| {
            json!({
                "name": subject.tool().map_or_else(|| subject.to_string(), |tool| tool.spelled()),
                "kind": change.kind,
                "stops_calls": change.stops_calls(subject, self.allows_reworded()),
                "effect": change.effect(subject, self.allows_reworded()),
                "findings": change.findings,
            })
        });
        json!({
            "peer": self.peer.name,
            "in_lock": self.published.is_in_lock,
            "version": self.review.published.version,
            "approved_version": self.published.approval.server_version,
            "digest": self.differs().then(|| self.review.digest()),
            "changes": changes.collect::<Vec<_>>(),
        })
    }

    /// The changes of those subjects for which `is_shown` holds.
    pub(super) fn to_text(&self, is_shown: impl Fn(&Subject) -> bool) -> Result<String> {
        let versions = [
            &self.review.published.version,
            &self.published.approval.server_version,
        ];
        let [now, approved] = versions.map(|version| {
            version
                .as_deref()
                .map(|version| visible(&printable(version)))
        });
        let mut text = match (now, approved) {
            (Some(now), Some(approved)) if now != approved => {
                format!("{} (version {now}, approved at {approved})", self.peer.name)
            }
            (Some(now), _) => format!("{} (version {now})", self.peer.name),
            (None, _) => self.peer.name.to_string(),
        };
        text += match self.differs() {
            _ if !self.published.is_in_lock => " is not in the lock.",
            true => " differs from the lock.",
            false => " agrees with the lock.",
        };
        for (subject, change) in self
            .review
            .changes
            .iter()
            .filter(|(subject, _)| is_shown(subject))
        {
            write!(
                text,
                "\n\n{subject}: {}; {}",
                change.kind.word(),
                change.effect(subject, self.allows_reworded())
            )?;
            for finding in &change.findings {
                let member = Some(visible(&finding.member)).filter(|member| !member.is_empty());
                write!(
                    text,
                    "\n  {} {}",
                    member.as_deref().unwrap_or("it"),
                    finding.what
                )?;
                let values = [&finding.approved, &finding.published]
                    .map(|value| value.as_ref().map(Definition::to_pretty));
                for (label, value) in ["approved: ", "published:"].iter().zip(&values) {
                    if let Some(value) = value {
                        write!(text, "\n    {label} {}", value.replace('\n', "\n    "))?;
                    }
                }
                if let [Some(approved), Some(published)] = &values {
                    text.extend(first_difference(approved, published));
                }
            }
        }
        Ok(text)
    }

    /// Takes `subjects` into the lock as it is now, which another command may have changed since it was read.
    pub(super) fn write_lock(
        &self,
        config: &Config,
        config_path: &Path,
        subjects: &[&Subject],
    ) -> Result<()> {
        let file = &config.lock_file;
        let write = || {
            // The lock file itself is replaced, so it cannot hold the turn.
            let turn = File::open(config_path)?;
            turn.lock()?;
            let mut lock = match file.try_exists()? {
                true => Lock::parse(&read_file(file, MAX_FILE_BYTES)?)?,
                false => Lock::default(),
            };
            let approval = Arc::make_mut(lock.peers.entry(self.peer.name.clone()).or_default());
            approval.headers.extend(self.headers.iter().cloned());
            for subject in subjects {
                self.review.approve(subject, approval);
            }
            let text = lock.to_text()?;
            ensure!(
                text.len() <= MAX_FILE_BYTES,
                "it would be larger than {MAX_FILE_BYTES} bytes"
            );
            Ok(files::rewrite(file, &text)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

/// Nobody finds a changed word in two texts that each fill the screen.
fn first_difference(approved: &str, published: &str) -> Option<String> {
    const SHOWN: usize = 80;
    let is_long_text = |value: &str| value.starts_with('"') && value.len() > 2 * SHOWN;
    (is_long_text(approved) && is_long_text(published)).then(|| {
        let same = approved
            .chars()
            .zip(published.chars())
            .take_while(|(old, new)| old == new);
        let start = same.count().saturating_sub(SHOWN / 2);
        let [approved, published] = [approved, published]
            .map(|text| String::from_iter(text.chars().skip(start).take(SHOWN)));
        format!("\n    They first differ here:\n      …{approved}…\n      …{published}…")
    })
}

#[cfg(test)]
mod tests {
    use super::first_difference;

    #[test]
    fn only_long_texts_are_shown_again_around_their_first_difference() {
        let text = |word| format!("\"{}{word}{}\"", "é".repeat(300), "z".repeat(300));
        let shown = first_difference(&text(" page "), &text(" tab ")).unwrap();
        assert!(shown.contains("é page z") && shown.contains("é tab z") && shown.len() < 400);
        assert_eq!(first_difference("\"a page\"", "\"a tab\""), None);
    }
}
