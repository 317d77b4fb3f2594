//! Puts this replica's own policy in the store: at start, and when its own files change.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::sync::Mutex;
use tracing::error;

use super::epochs::Epochs;
use crate::{
    config::{self, WatchedFiles},
    gate::{
        Digest,
        policy::{Draft, Policy},
    },
    store::Store,
    telemetry::{Telemetry, clock},
    wire::{Hash, sha256, text::printable},
};

const WATCH_PERIOD: Duration = Duration::from_millis(200);
/// How long work is still admitted while a change is being stored.
const GRACE: Duration = Duration::from_millis(700);

/// What the config says.
pub(super) struct Own {
    policy: Policy,
    digest: Digest,
    key: Hash,
    watch: Vec<PathBuf>,
}

impl Own {
    pub(super) fn new(ingress: &config::Ingress) -> Self {
        Self {
            policy: ingress.policy.clone(),
            digest: ingress.digest.clone(),
            key: ingress.signer.public.thumbprint,
            watch: ingress.watch.clone(),
        }
    }

    /// Covers content and not paths, which may differ between replicas. A file that is gone has changed.
    async fn inputs(&self, files: &Files) -> Result<String> {
        let (watch, files, mut hashes) = (self.watch.clone(), Arc::clone(files), vec![self.key]);
        if !watch.is_empty() {
            let read = move || {
                let hashes = files.lock().hashes(&watch).into_iter().zip(&watch);
                hashes.map(|(hash, path)| hash.unwrap_or_else(|| hash_of_unreadable(path))).collect::<Vec<_>>()
            };
            hashes.extend(tokio::task::spawn_blocking(read).await?);
        }
        Ok(hex::encode(sha256(hashes.as_flattened())))
    }

    fn draft(&self, inputs: &str) -> Draft {
        Draft { policy: self.policy.clone(), digest: self.digest.clone(), inputs: inputs.to_owned() }
    }
}

type Files = Arc<parking_lot::Mutex<WatchedFiles<Hash>>>;

/// A file that cannot be read goes by its size and time.
fn hash_of_unreadable(path: &Path) -> Hash {
    sha256(format!("{:?}", fs::metadata(path).map(|file| (file.len(), file.modified().ok())).ok()).as_bytes())
}

pub(super) struct Publisher {
    pub(super) epochs: Arc<Epochs>,
    state: Mutex<State>,
}

struct State {
    own: Own,
    files: Files,
    /// What this replica last stored, which need not be what the store holds now: replicas that
    /// compared themselves with the store would fight over it. None after a write that failed.
    published: Option<(Digest, String)>,
}

impl Publisher {
    pub(super) async fn start(own: Own, store: Arc<dyn Store>, telemetry: Arc<Telemetry>) -> Result<Arc<Self>> {
        let files = Arc::new(WatchedFiles::new(sha256).into());
        let inputs = own.inputs(&files).await?;
        let epochs = Epochs::start(own.draft(&inputs), store, telemetry).await?;
        let published = Some((own.digest.clone(), inputs));
        let publisher = Arc::new(Self { epochs, state: Mutex::new(State { own, files, published }) });
        let watcher = Arc::clone(&publisher);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(WATCH_PERIOD).await;
                watcher.sync(&mut *watcher.state.lock().await).await;
            }
        });
        Ok(publisher)
    }

    pub(super) async fn change(&self, own: Own) {
        let mut state = self.state.lock().await;
        state.own = own;
        self.sync(&mut state).await;
    }

    async fn sync(&self, state: &mut State) {
        let Ok(inputs) = state.own.inputs(&state.files).await else { return };
        let cause = match &state.published {
            Some((digest, _)) if *digest != state.own.digest => "policy",
            Some((_, published)) if *published == inputs => return,
            Some(_) => "watched_file_or_key",
            None => "retry",
        };
        self.epochs.unpublished.set_unless_earlier(clock::now() + GRACE);
        match self.epochs.publish(state.own.draft(&inputs), cause).await {
            Ok(()) => {
                state.published = Some((state.own.digest.clone(), inputs));
                self.epochs.unpublished.clear();
            }
            Err(error) => {
                self.epochs.unpublished.set(Duration::ZERO);
                if state.published.take().is_some() {
                    error!(
                        error = printable(error),
                        cause, "cannot store the new epoch; nothing is admitted until it is stored"
                    );
                }
            }
        }
    }
}
