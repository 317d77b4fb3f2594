//! What both roles share: listeners, routes, header hygiene, bodies and forwarding.

pub(crate) mod body;
pub(crate) mod caller_token;
mod client;
mod connect;
mod connection;
pub(crate) mod document;
pub(crate) mod forward;
pub(crate) mod hygiene;
pub(crate) mod inbound;
pub(crate) mod key_ring;
pub(crate) mod limit;
mod linger;
pub(crate) mod listener;
mod oauth;
mod pool;
pub(crate) mod quota;
pub(crate) mod relay;
pub(crate) mod routes;
pub(crate) mod stack;
mod stall;
mod tape;
pub(crate) mod upload;
pub(crate) mod upstream;
pub(crate) mod workers;

pub(crate) use client::{Failure, Fate};
pub(crate) use connection::{Connection, Incoming};
