//! Reaching a server: connecting, pools, HTTP/2 and limits.

mod connect;
mod exchange;
mod failure;
pub(crate) mod limit;
mod pool;

pub(super) use connect::tune;
pub(super) use exchange::Client;
pub(crate) use failure::{Failure, Fate};
pub(super) use pool::{CORES, WORKER};
