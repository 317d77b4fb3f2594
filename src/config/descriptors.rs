//! How the process's file descriptors are divided, so that no connection finds none left.

use rlimit::Resource;

/// For the store, files, the workers' own, and reads of keys and tokens.
const FILES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    /// Connections to the admin listener.
    pub(crate) admin: usize,
    /// For each role: connections from clients, and as many again to servers.
    pub(crate) each_side: usize,
}

impl Descriptors {
    pub(super) fn divide(roles: usize, workers: usize) -> Self {
        let limit = Resource::NOFILE
            .get_soft()
            .map_or(1024, |limit| usize::try_from(limit).unwrap_or(usize::MAX));
        let admin = (limit / 32).clamp(4, 1024);
        let left = limit.saturating_sub(admin + FILES + 4 * workers);
        Self {
            admin,
            each_side: (left / (2 * roles)).max(4),
        }
    }
}
