//! What both roles share: serving clients, reaching servers, and the bodies in between.

pub(crate) mod body;
pub(crate) mod client;
pub(crate) mod credentials;
pub(crate) mod forward;
pub(crate) mod hop_headers;
pub(crate) mod server;
pub(crate) mod step;
pub(crate) mod wrapped;
