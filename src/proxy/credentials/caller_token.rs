//! The token that tells one peer who is calling, signed once and reused.

use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwapOption;
use http::HeaderValue;

use crate::{
    telemetry::clock,
    wire::{names::Org, signer::Signer, token},
};

/// Well within a token's five minutes, whatever the skew.
const REUSE_SECONDS: u64 = 120;

pub(crate) struct CallerToken {
    signer: Arc<Signer>,
    caller: Org,
    peer: Org,
    current: ArcSwapOption<(u64, HeaderValue)>,
}

impl CallerToken {
    pub(crate) fn new(signer: Arc<Signer>, caller: Org, peer: Org) -> Self {
        Self {
            signer,
            caller,
            peer,
            current: ArcSwapOption::empty(),
        }
    }

    pub(crate) fn header(&self) -> Result<HeaderValue> {
        let now = clock::unix().as_secs();
        if let Some((issued, header)) = self.current.load().as_deref()
            && (*issued..*issued + REUSE_SECONDS).contains(&now)
        {
            return Ok(header.clone());
        }
        // Not marked sensitive, which would have HTTP/2 send all of it with every request. The mark guards against
        // guesses at HPACK's table (RFC 7541, 7.1), but a guess must match name and whole value: no agent can send
        // this name, and the value ends in a signature.
        let header =
            HeaderValue::try_from(token::mint(&self.signer, &self.caller, &self.peer, now)?)?;
        self.current.store(Some(Arc::new((now, header.clone()))));
        Ok(header)
    }

    /// Forgets a token that the peer refused, unless it has been replaced already. Tells its age in seconds.
    pub(crate) fn refused(&self, header: &HeaderValue) -> Option<u64> {
        let before = self
            .current
            .rcu(|current| current.clone().filter(|current| current.1 != *header));
        before
            .filter(|before| before.1 == *header)
            .map(|before| clock::unix().as_secs().saturating_sub(before.0))
    }
}
