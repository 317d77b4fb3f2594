//! The configuration: [`file`] is its shape, and the rest is the checked form made from it.

mod admin;
mod agent;
mod ca;
mod certificate;
mod connect_options;
mod credentials;
mod dependencies;
mod descriptors;
mod egress;
pub(crate) mod file;
mod follow;
mod host_pattern;
mod ingress;
mod intercept;
mod issuer;
mod link;
mod listener;
mod loader;
mod places;
mod problem;
mod proxy_settings;
mod published;
mod read;
mod routes;
mod schema;
mod sources;
mod stand_in;
mod store;
mod terms;
mod tls;
mod tree;
mod values;
pub(crate) mod variables;
mod warnings;
mod watched;
mod webhook;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use admin::{Admin, DATABASE_FILE, admin_token};
pub(crate) use agent::Agent;
use anyhow::{Result, ensure};
pub(crate) use ca::Ca;
pub(crate) use certificate::{Certificate, DateProblem, Validity};
pub(crate) use connect_options::ForwardProxy;
pub(crate) use dependencies::Dependencies;
use descriptors::Descriptors;
pub(crate) use egress::{DirectorySource, Egress, Peer};
pub(crate) use follow::{Follow, fold};
pub(crate) use ingress::{Ingress, digest_of};
pub(crate) use intercept::{Intercept, OTHER_HOSTS_TIMEOUTS};
pub(crate) use issuer::Issuer;
pub(crate) use link::{Keys, Link, OAuth, Remote, Timeouts};
pub(crate) use listener::{Listener, ListenerTls};
pub(crate) use loader::Purpose;
use loader::{Loader, secret_source};
use places::Key;
pub(crate) use problem::{Problem, Problems};
pub(crate) use proxy_settings::ProxySettings;
pub(crate) use published::{Published, Source};
pub(crate) use read::{MAX_FILE_BYTES, read_file};
pub(crate) use routes::Route;
pub(crate) use schema::schema;
pub(crate) use sources::Sources;
pub(crate) use store::Postgres;
pub(crate) use values::{HostName, Secret, parse_wait};
pub(crate) use watched::WatchedFiles;
pub(crate) use webhook::{EventType, Webhook};

use crate::{
    published::Lock,
    wire::{keys::KeySet, names::Org, random_text, signer::Signer},
};

const TRACES_PATH: &str = "/v1/traces";

pub(crate) struct Config {
    pub(crate) org: Org,
    pub(crate) signer: Option<Arc<Signer>>,
    /// The signing key's public half, and `publish_keys`.
    pub(crate) public_keys: KeySet,
    pub(crate) sealing_key: Option<Secret>,
    pub(crate) max_body: usize,
    pub(crate) drain_timeout: Duration,
    pub(crate) workers: Option<usize>,
    pub(crate) descriptors: Descriptors,
    pub(crate) log: file::Log,
    pub(crate) audit: Option<file::Audit>,
    /// Where spans are posted.
    pub(crate) collector: Option<Link>,
    pub(crate) postgres: Option<Postgres>,
    pub(crate) admin: Admin,
    pub(crate) admin_token: Option<Secret>,
    pub(crate) egress: Option<Egress>,
    pub(crate) ingress: Option<Ingress>,
    pub(crate) webhooks: Vec<Arc<Webhook>>,
    pub(crate) dependencies: Dependencies,
    pub(crate) lock_file: PathBuf,
    lock: Arc<Lock>,
    /// The files and variables that could not be read. What they belong to is refused, and all else works.
    pub(crate) unreadable: Vec<String>,
    /// Of the config's files, before variables are filled in.
    pub(crate) hash: String,
    /// Whether or not it has been read.
    pub(crate) names_signing_key: bool,
    /// The patterns of `include`.
    pub(crate) includes: Vec<PathBuf>,
    include_warnings: Vec<String>,
}

impl Config {
    /// For a command, which fails on a file that a running process would do without.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::load_for(Purpose::Check, None, path)
    }

    /// With `only_peer`, as if it had no other. A mistake gives [`Problems`].
    pub(crate) fn load_for(purpose: Purpose, only_peer: Option<&str>, path: &Path) -> Result<Self> {
        let mut loader = Loader::new(path);
        (loader.purpose, loader.only_peer) = (purpose, only_peer.map(str::to_owned));
        Self::check_parsed(loader.parse(), None, &mut loader)
    }

    /// Checks `bytes` as if they were the file at `path`, and reads nothing outside that file's folder.
    #[cfg(any(test, feature = "test-hooks"))]
    pub(crate) fn load_confined(
        path: &Path,
        bytes: &[u8],
        roots: rustls::RootCertStore,
    ) -> Result<Self> {
        let mut loader = Loader::new(path);
        (loader.purpose, loader.confined, loader.system_roots) =
            (Purpose::Check, true, Some(Arc::new(roots)));
        Self::check_parsed(loader.parse_text(bytes), None, &mut loader)
    }

    /// Also tells which files were read, even on failure, so that a reload can watch them.
    pub(crate) fn load_with_sources(path: &Path) -> (Result<Self>, Sources) {
        Self::load_after(None, path)
    }

    pub(crate) fn reload(&self, path: &Path) -> (Result<Self>, Sources) {
        Self::load_after(Some(self), path)
    }

    fn load_after(previous: Option<&Self>, path: &Path) -> (Result<Self>, Sources) {
        let mut loader = Loader::new(path);
        let config = Self::check_parsed(loader.parse(), previous, &mut loader);
        (config, loader.into_sources())
    }

    fn check_parsed(
        file: Result<file::File>,
        previous: Option<&Self>,
        loader: &mut Loader,
    ) -> Result<Self> {
        let config = file.and_then(|file| Self::check(file, previous, loader));
        loader.finish(config)
    }

    fn check(file: file::File, previous: Option<&Self>, loader: &mut Loader) -> Result<Self> {
        let root = Key::default();
        let fix = "there is nothing to run; add an [egress] section, an [ingress] section, or both";
        loader.require_defined(file.egress.is_some() || file.ingress.is_some(), &root, fix);
        let dependencies = dependencies::check(&file, loader);
        let names_signing_key = file.signing_key.is_some() || file.signing_key_env.is_some();
        let (signer, public_keys) = own_keys(&file, previous, loader)?;
        let sealing_key = loader
            .attempt(|loader| sealing_key(&file, previous, loader))
            .flatten();
        let webhooks = Webhook::check_all(&file, loader);
        let admin_token = secret_source!(file.admin, token_file, token_env)
            .given()
            .and_then(|source| {
                // One that nobody knows, since a token may have been emptied in order to revoke it.
                let closed = previous
                    .map(|_| Secret::parse(random_text()?.as_bytes()))
                    .transpose();
                loader.attempt(|loader| {
                    loader.or_previous(closed?, |loader| loader.secret(&root.at("admin"), source))
                })
            });
        let audit = file.audit.map(|audit| match audit.path.to_str() {
            Some("-") => audit,
            _ => file::Audit {
                path: loader.resolve(&root.at("audit").at("path"), &audit.path),
                ..audit
            },
        });
        let collector = file
            .tracing
            .and_then(|tracing| loader.attempt(|loader| collector(tracing, loader)));
        let workers = file.workers.map(|count| count.get().into());
        let cores = || std::thread::available_parallelism().map_or(1, Into::into);
        let roles = usize::from(file.egress.is_some()) + usize::from(file.ingress.is_some());
        let descriptors = Descriptors::divide(roles.max(1), workers.unwrap_or_else(cores));
        let room = descriptors.each_side;
        let postgres = file.store.and_then(|store| {
            let earlier = previous.and_then(|previous| previous.postgres.clone());
            loader.attempt(|loader| {
                loader.or_previous(earlier, |loader| Postgres::check(&store, loader))
            })
        });
        let mut peers = file.egress.iter().flat_map(|egress| egress.peers.values());
        let lock = if peers.any(|peer| peer.trust == file::Trust::Published) {
            let earlier = previous.map(|previous| Arc::clone(&previous.lock));
            loader
                .attempt(|loader| {
                    loader.or_previous(earlier, |loader| published::read_lock(&file.lock, loader))
                })
                .unwrap_or_default()
        } else {
            Arc::default()
        };
        let (earlier_egress, earlier_ingress) = previous.map_or((None, None), |previous| {
            (previous.egress.as_ref(), previous.ingress.as_ref())
        });
        Ok(Self {
            org: file.org,
            public_keys,
            sealing_key,
            max_body: file.max_body.0,
            drain_timeout: file.drain_timeout.0,
            workers,
            descriptors,
            names_signing_key,
            log: file.log,
            audit,
            collector,
            postgres,
            admin: Admin::new(&file.admin, file.state_dir.as_deref(), loader),
            admin_token,
            egress: file.egress.map(|egress| {
                Egress::check(
                    egress,
                    (signer.is_some(), &lock),
                    &dependencies,
                    room,
                    earlier_egress,
                    loader,
                )
            }),
            ingress: file.ingress.and_then(|ingress| {
                loader.attempt(|loader| {
                    Ingress::check(ingress, signer.clone(), room, earlier_ingress, loader)
                })
            }),
            signer,
            webhooks,
            dependencies,
            lock_file: loader.resolve(&root.at("lock"), &file.lock),
            lock,
            unreadable: loader.unreadable(),
            hash: loader.hash(),
            includes: std::mem::take(&mut loader.includes),
            include_warnings: std::mem::take(&mut loader.warnings),
        })
    }
}

fn collector(file::Tracing { endpoint }: file::Tracing, loader: &Loader) -> Result<Link> {
    let key = Key::default().at("tracing").at("endpoint");
    loader.require(
        endpoint.query().is_none(),
        &key,
        "it may have no query; remove it",
    );
    let url = if endpoint.base_path().ends_with(TRACES_PATH) {
        endpoint
    } else {
        endpoint.join(TRACES_PATH)
    };
    Link::bare(url, Duration::from_secs(10))
}

/// The signing key, and all the public keys that we publish.
fn own_keys(
    file: &file::File,
    previous: Option<&Config>,
    loader: &mut Loader,
) -> Result<(Option<Arc<Signer>>, KeySet)> {
    let root = Key::default();
    let mut public_keys = KeySet::default();
    let parse = |bytes: &[u8]| Signer::from_pem(&read::pem(bytes)?).map(Arc::new);
    let earlier = previous.and_then(|previous| previous.signer.clone());
    let read = |source| {
        let signer = loader.attempt(|loader| {
            loader.or_previous(earlier, |loader| loader.read_secret(&root, source, parse))
        });
        // Such a config never runs. The key only lets the rest of it be checked.
        signer.map_or_else(|| parse(Signer::generate_pem()?.as_bytes()), Ok)
    };
    let signer = secret_source!(file, signing_key, signing_key_env)
        .given()
        .map(read)
        .transpose()?;
    if let Some(signer) = &signer {
        public_keys.add(signer.public.clone())?;
    }
    for path in &file.publish_keys {
        let add = |bytes: &[u8]| {
            KeySet::parse(bytes)?
                .into_keys()
                .into_iter()
                .try_for_each(|key| public_keys.add(key))
        };
        loader.tolerate(|loader| loader.read(&root.at("publish_keys"), path, add))?;
    }
    Ok((signer, public_keys))
}

fn sealing_key(
    file: &file::File,
    previous: Option<&Config>,
    loader: &mut Loader,
) -> Result<Option<Secret>> {
    let parse = |bytes: &[u8]| {
        let secret = Secret::parse(bytes)?;
        ensure!(
            secret.expose().chars().count() >= 32,
            "it has fewer than 32 characters; make one with `openssl rand -base64 32`"
        );
        Ok(secret)
    };
    let earlier = previous.and_then(|previous| previous.sealing_key.clone());
    let read = |source| {
        loader.or_previous(earlier, |loader| {
            loader.read_secret(&Key::default(), source, parse)
        })
    };
    secret_source!(file, sealing_key, sealing_key_env)
        .given()
        .map(read)
        .transpose()
}
