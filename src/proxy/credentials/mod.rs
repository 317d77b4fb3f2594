//! What we show to other servers, and the keys that we check theirs with.

mod caller_token;
mod clock_skew;
mod document;
mod key_ring;
mod oauth;
mod upstream;

pub(crate) use caller_token::CallerToken;
pub(crate) use clock_skew::ClockSkew;
pub(crate) use document::Document;
pub(crate) use key_ring::KeyRing;
pub(crate) use upstream::Upstream;
