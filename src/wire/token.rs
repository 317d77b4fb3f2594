//! The token in `Federation-Caller`.

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    keys::{self, PublicKey},
    random_text,
    signer::Signer,
};

pub(crate) const TYPE: &str = "federation-caller+jwt";
pub(crate) const LIFE_SECONDS: u64 = 300;
pub(crate) const SKEW_SECONDS: f64 = 60.0;
pub(crate) const MAX_TOKEN_BYTES: usize = 4096;

pub(crate) fn mint(signer: &Signer, caller: &str, peer: &str, unix: u64) -> Result<String> {
    // Without `jti`, two tokens from the same second would be the same token.
    signer.sign(
        TYPE,
        &json!({ "iss": caller, "aud": peer, "iat": unix, "exp": unix + LIFE_SECONDS, "jti": random_text()? }),
    )
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    aud: Value,
    iat: f64,
    exp: f64,
    nbf: Option<f64>,
}

/// Who a token says it is from, which tells whose keys to check it with.
pub(crate) fn claimed_issuer(token: &[u8]) -> Result<String> {
    let claims = keys::unverified::<Claims>(token);
    Ok(claims
        .map_err(|_| anyhow!("it is not a JWT with iss, aud, iat and exp"))?
        .iss)
}

pub(crate) fn verify(token: &[u8], key: &PublicKey, audience: &str) -> Result<Validity> {
    let Claims {
        aud, iat, exp, nbf, ..
    } = key.verify(token, TYPE)?;
    ensure!(
        names(&aud, audience),
        "its aud is {aud}, and this is {audience:?}"
    );
    ensure!(
        (0.0..=LIFE_SECONDS as f64).contains(&(exp - iat)),
        "its iat and exp are more than 5 minutes apart"
    );
    Ok(Validity {
        iat,
        exp,
        nbf: nbf.unwrap_or(iat),
    })
}

/// Whether an `aud` claim, a string or a list of them, names `org`.
pub(super) fn names(audience: &Value, org: &str) -> bool {
    audience == org
        || audience
            .as_array()
            .is_some_and(|list| list.iter().any(|member| member == org))
}

#[derive(Clone, Copy)]
pub(crate) struct Validity {
    iat: f64,
    exp: f64,
    nbf: f64,
}

impl Validity {
    pub(crate) fn check(self, unix: u64) -> Result<()> {
        let now = unix as f64;
        ensure!(
            now >= self.iat - SKEW_SECONDS,
            "it was issued {} s in the future; check both clocks",
            self.iat - now
        );
        ensure!(
            now >= self.nbf - SKEW_SECONDS,
            "its nbf is {} s in the future; check both clocks",
            self.nbf - now
        );
        ensure!(
            now <= self.exp + SKEW_SECONDS,
            "it expired {} s ago; check both clocks",
            now - self.exp
        );
        Ok(())
    }
}
