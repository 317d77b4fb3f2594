//! How the commands find the running process.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use super::{HostName, Key, Loader, MAX_FILE_BYTES, Secret, file, read_file};
use crate::wire::text;

pub(crate) const DATABASE_FILE: &str = "epochgate.db";
const TOKEN_FILE: &str = "admin.token";
const ADDRESS_FILE: &str = "admin.address";

pub(crate) struct Admin {
    pub(crate) listen: SocketAddr,
    pub(crate) state_dir: PathBuf,
    pub(crate) token_file: PathBuf,
    /// The variable that has the token, in place of that file.
    token_env: Option<String>,
    pub(crate) hosts: Vec<HostName>,
}

/// The container image sets the variable, since its config is mounted read-only. State that lies beside the config stays
/// in use, unless the variable's directory has state too.
fn default_state_dir(resolve: impl Fn(&Path) -> PathBuf) -> PathBuf {
    let beside = resolve(Path::new("state"));
    let named = std::env::var_os("EPOCHGATE_STATE_DIR").filter(|path| !path.is_empty());
    let has_state = |directory: &Path| directory.join(DATABASE_FILE).exists();
    let named = named.map(|path| resolve(Path::new(&path)));
    named
        .filter(|named| has_state(named) || !has_state(&beside))
        .unwrap_or(beside)
}

impl Admin {
    /// Reads only what is needed, so that a mistake elsewhere in the file locks no operator out.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let mut loader = Loader::new(path);
        loader.only = Some(&["state_dir", "admin"]);
        let file = loader.parse::<file::AdminOnly>();
        let file = loader.finish(file)?;
        Ok(Self::new(&file.admin, file.state_dir.as_deref(), &loader))
    }

    pub(super) fn new(admin: &file::Admin, state_dir: Option<&Path>, loader: &Loader) -> Self {
        let resolve = |path: &Path| loader.resolve(&Key::default().at("state_dir"), path);
        let state_dir = state_dir.map_or_else(|| default_state_dir(resolve), resolve);
        let token_file = admin.token_file.as_ref().map_or_else(
            || state_dir.join(TOKEN_FILE),
            |path| loader.resolve(&Key::default().at("admin").at("token_file"), path),
        );
        Self {
            listen: admin.listen.0,
            state_dir,
            token_file,
            token_env: admin.token_env.clone(),
            hosts: admin.hosts.clone(),
        }
    }

    pub(crate) fn token(&self) -> Result<Secret> {
        let Some(name) = &self.token_env else {
            return admin_token(&self.token_file);
        };
        let token = Secret::parse(
            std::env::var_os(name)
                .unwrap_or_default()
                .as_encoded_bytes(),
        );
        token.map_err(|error| {
            anyhow!("cannot read the admin token in the environment variable {name}: {error}")
        })
    }

    pub(crate) fn default_token_file(&self) -> PathBuf {
        self.state_dir.join(TOKEN_FILE)
    }

    /// Where the process writes the address that it got, for when the configured port is 0.
    pub(crate) fn address_file(&self) -> PathBuf {
        self.state_dir.join(ADDRESS_FILE)
    }

    pub(crate) fn address(&self) -> Result<SocketAddr> {
        if self.listen.port() != 0 {
            return Ok(self.listen);
        }
        Ok(text::decode(&read_file(&self.address_file(), 100)?)?
            .trim()
            .parse()?)
    }
}

pub(crate) fn admin_token(file: &Path) -> Result<Secret> {
    let token = read_file(file, MAX_FILE_BYTES).and_then(|bytes| Secret::parse(&bytes));
    token.map_err(|error| {
        anyhow!(
            "cannot read the admin token in {}: {error:#}",
            file.display()
        )
    })
}
