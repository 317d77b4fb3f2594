//! A real egress and a real ingress, from real files in a temporary folder.

use std::{fs, net::SocketAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::sample_agent::{self, Ledger};
use crate::{
    admin::{
        calls::{Bump, Bumped},
        client::{Client, Target},
    },
    app::App,
    cli::keygen,
    config::Config,
};

pub(crate) struct Stage {
    pub(super) ledger: Arc<Mutex<Ledger>>,
    pub(super) agent_address: SocketAddr,
    pub(super) egress: SocketAddr,
    pub(super) ingress: SocketAddr,
    pub(crate) org_a: App,
    pub(super) org_b: App,
    pub(super) folder: TempDir,
}

impl Stage {
    pub(crate) async fn set_up() -> Result<Self> {
        let folder = TempDir::with_prefix("epochgate-demo-")?;
        keygen::write(&folder.path().join("org-a"))?;
        keygen::write(&folder.path().join("org-b"))?;
        let (agent_address, ledger) = sample_agent::start()?;
        let org_b = start(&folder.path().join("org-b.toml"), include_str!("org-b.toml"), agent_address).await?;
        let ingress = org_b.ingress_address.context("the demo has no ingress")?;
        let org_a = start(&folder.path().join("org-a.toml"), include_str!("org-a.toml"), ingress).await?;
        Ok(Self {
            ledger,
            agent_address,
            egress: org_a.egress_address.context("the demo has no egress")?,
            ingress,
            org_a,
            org_b,
            folder,
        })
    }

    /// What `epochgate bump` does.
    pub(super) async fn bump(&self) -> Result<u64> {
        let client = Client::connect(&self.folder.path().join("org-b.toml"), &Target::default()).await?;
        Ok(client.post::<Bumped>("/bump", &Bump { to: None }).await?.epoch.get())
    }
}

async fn start(path: &Path, template: &str, next_hop: SocketAddr) -> Result<App> {
    fs::write(path, template.replace("{next_hop}", &next_hop.to_string()))?;
    let (config, sources) = Config::load_with_sources(path);
    App::start(path, config?, sources).await
}
