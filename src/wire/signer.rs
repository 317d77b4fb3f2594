//! This organisation's private key.

use anyhow::{Result, anyhow, bail};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair,
};
use base64::prelude::*;
use jsonwebtoken::{EncodingKey, Header};
use rustls_pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde::Serialize;

use super::keys::PublicKey;

pub(crate) struct Signer {
    pub(crate) public: PublicKey,
    private: EncodingKey,
}

impl Signer {
    pub(crate) fn from_pem(pem: &str) -> Result<Self> {
        const FIX: &str =
            "make one with `epochgate keygen`, or convert it with `openssl pkcs8 -topk8 -nocrypt`";
        let Ok(der) = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()) else {
            bail!("it holds no PKCS#8 private key (BEGIN PRIVATE KEY); {FIX}")
        };
        let der = der.secret_pkcs8_der();
        if let Ok(pair) = Ed25519KeyPair::from_pkcs8(der) {
            Ok(Self {
                public: PublicKey::ed25519(pair.public_key().as_ref())?,
                private: EncodingKey::from_ed_der(der),
            })
        } else if let Ok(pair) = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der) {
            Ok(Self {
                public: PublicKey::p256(pair.public_key().as_ref())?,
                private: EncodingKey::from_ec_der(der),
            })
        } else {
            bail!("the key is neither Ed25519 nor P-256; make one with `epochgate keygen`")
        }
    }

    /// A new Ed25519 key, as PKCS#8 PEM.
    pub(crate) fn generate_pem() -> Result<String> {
        let der = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8v1())
            .map_err(|_| anyhow!("cannot generate a key"))?;
        Ok(format!(
            "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
            BASE64_STANDARD.encode(der)
        ))
    }

    pub(crate) fn sign(&self, typ: &str, claims: &impl Serialize) -> Result<String> {
        let mut header = Header::new(self.public.algorithm);
        header.typ = Some(typ.to_owned());
        header.kid = Some(self.public.id.clone());
        Ok(jsonwebtoken::encode(&header, claims, &self.private)?)
    }
}
