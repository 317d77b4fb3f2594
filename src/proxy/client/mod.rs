//! Reaching a server: connecting, pools, HTTP/2 and limits.

mod connect;
mod connection;
mod dial;
mod exchange;
mod failure;
pub(crate) mod limit;
mod opener;
mod pool;
mod reuse;
mod socket;

pub(super) use dial::tune;
pub(super) use exchange::Client;
pub(crate) use exchange::Lone;
pub(crate) use failure::{Failure, Fate};
pub(super) use pool::{CORES, WORKER};
