//! The state directory, which one process owns at a time.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

pub(crate) struct StateDir {
    /// The kernel lets go of it when the process ends, however that happens.
    _lock: File,
}

impl StateDir {
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        let unusable =
            || format!("cannot use the state directory {} (make it writable, or change state_dir)", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = OpenOptions::new().create(true).append(true).open(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "the state directory {} is in use by another epochgate process; stop that one, or give this one its own state_dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub(crate) fn database_in(path: &Path) -> PathBuf {
        path.join("epochgate.db")
    }
}

/// Writes a new file that only its owner can read.
pub(crate) fn create_private(path: &Path, content: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()
}
