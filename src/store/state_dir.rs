//! The state directory, which one process owns at a time.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::in_place::FileId;

const LOCK: &str = "lock";

pub(crate) struct StateDir {
    path: PathBuf,
    /// The kernel lets go of it when the process ends, however that happens.
    lock: Mutex<File>,
}

impl StateDir {
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            lock: lock(path)?.into(),
        })
    }

    /// Claims the directory again if it, or its lock, was deleted or replaced.
    pub(crate) fn reclaim(&self) -> Result<()> {
        let mut held = self.lock.lock();
        if FileId::at(&self.path.join(LOCK)).ok().flatten() != Some(FileId::of(&held.metadata()?)) {
            *held = lock(&self.path)?;
        }
        Ok(())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn database_in(path: &Path) -> PathBuf {
        path.join(crate::config::DATABASE_FILE)
    }
}

fn lock(path: &Path) -> Result<File> {
    let unusable = || {
        format!(
            "cannot use the state directory {} (make it writable, or change state_dir)",
            path.display()
        )
    };
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(unusable)?;
    let lock = OpenOptions::new()
        .create(true)
        .append(true)
        .open(path.join(LOCK))
        .with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "the state directory {} is in use by another epochgate process; stop that one, or give this one its own state_dir",
                path.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}
