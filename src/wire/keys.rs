//! Public keys, and checking a compact JWS against one.

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, ED25519, ParsedPublicKey};
use base64::prelude::*;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json, value::RawValue};

use super::{
    Hash,
    json::{for_each_element, pick},
    sha256, text,
};

pub(crate) const MAX_JWKS_BYTES: usize = 64 << 10;
const MAX_WARNINGS: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct KeySet {
    keys: Vec<PublicKey>,
    /// Why the first few entries that cannot be used were skipped.
    pub(crate) skipped: Vec<String>,
}

impl KeySet {
    /// Reads a JWKS. An entry that cannot be used is skipped, but a private key voids the set.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            keys: Box<RawValue>,
        }
        const PRIVATE: &str = "it holds a private key where a public JWKS belongs; use the .jwks.json file that `epochgate keygen` writes";
        ensure!(!text::decode(bytes)?.contains("PRIVATE KEY-----"), PRIVATE);
        ensure!(
            pick(text::decode(bytes)?, &["d"]).get("d").is_none(),
            PRIVATE
        );
        const EXPECTED: &str = r#"a JWKS such as {"keys": [...]}"#;
        let text::Object::<Document>(document) = text::parse_json(bytes, EXPECTED)?;
        ensure!(document.keys.get().starts_with('['), "it is not {EXPECTED}");
        let mut set = Self::default();
        let (mut disputed, mut index) = (Vec::new(), 0);
        for_each_element(document.keys.get(), |jwk| {
            let jwk = &pick(jwk, &["kty", "crv", "use", "x", "y", "kid", "d"]);
            ensure!(jwk.get("d").is_none(), PRIVATE);
            let added = PublicKey::from_jwk(jwk).and_then(|key| {
                let id = key.id.clone();
                set.add(key).inspect_err(|_| disputed.push(id))
            });
            if let Some(error) = added.err().filter(|_| set.skipped.len() < MAX_WARNINGS) {
                let id = jwk["kid"]
                    .as_str()
                    .map(|id| format!(" (kid {id:?})"))
                    .unwrap_or_default();
                set.skipped.push(text::printable(format!(
                    "keys[{index}]{id} is skipped: {error}"
                )));
            }
            index += 1;
            Ok(())
        })?;
        // Nothing says which of the two its owner meant.
        set.keys.retain(|key| !disputed.contains(&key.id));
        // An empty list is how an owner withdraws every key.
        ensure!(
            index == 0 || !set.keys.is_empty(),
            "it holds no Ed25519 or P-256 signing key; {}",
            set.skipped.join("; ")
        );
        Ok(set)
    }

    pub(crate) fn add(&mut self, key: PublicKey) -> Result<()> {
        match self.find(&key.id) {
            None => self.keys.push(key),
            Some(twin) => ensure!(
                twin.thumbprint == key.thumbprint,
                "two different keys have the id {:?}",
                key.id
            ),
        }
        Ok(())
    }

    pub(crate) fn find(&self, id: &str) -> Option<&PublicKey> {
        self.keys.iter().find(|key| key.id == id)
    }

    pub(crate) fn holds(&self, thumbprint: &Hash) -> bool {
        self.keys.iter().any(|key| key.thumbprint == *thumbprint)
    }

    pub(crate) fn into_keys(self) -> Vec<PublicKey> {
        self.keys
    }

    pub(crate) fn to_json(&self) -> String {
        format!(
            "{:#}\n",
            json!({ "keys": self.keys.iter().map(|key| &key.jwk).collect::<Vec<_>>() })
        )
    }
}

#[derive(Clone)]
pub(crate) struct PublicKey {
    pub(crate) id: String,
    pub(crate) thumbprint: Hash,
    pub(super) algorithm: Algorithm,
    decoding: DecodingKey,
    jwk: Value,
}

impl PublicKey {
    fn from_jwk(jwk: &Value) -> Result<Self> {
        let member = |name: &str| jwk.get(name).and_then(Value::as_str);
        let coordinate = |name: &str| {
            let bytes = member(name).and_then(|text| {
                BASE64_URL_SAFE_NO_PAD
                    .decode(text.trim_end_matches('='))
                    .ok()
            });
            bytes
                .filter(|bytes| bytes.len() == 32)
                .with_context(|| format!("its {name:?} is not 32 bytes of base64url"))
        };
        let mut key = match (member("kty"), member("crv"), member("use")) {
            (Some("OKP"), Some("Ed25519"), None | Some("sig")) => Self::ed25519(&coordinate("x")?)?,
            (Some("EC"), Some("P-256"), None | Some("sig")) => {
                Self::p256(&[vec![4], coordinate("x")?, coordinate("y")?].concat())?
            }
            (.., Some(other)) if other != "sig" => bail!("its \"use\" is not \"sig\""),
            _ => bail!("its \"kty\" and \"crv\" are not OKP and Ed25519, or EC and P-256"),
        };
        if let Some(id) = member("kid") {
            key.id = id.to_owned();
            key.jwk["kid"] = id.into();
        }
        Ok(key)
    }

    pub(super) fn ed25519(point: &[u8]) -> Result<Self> {
        ParsedPublicKey::new(&ED25519, point)
            .map_err(|_| anyhow!("an Ed25519 key is not valid"))?;
        let members =
            json!({ "crv": "Ed25519", "kty": "OKP", "x": BASE64_URL_SAFE_NO_PAD.encode(point) });
        Self::new(Algorithm::EdDSA, DecodingKey::from_ed_der(point), members)
    }

    /// From an uncompressed point.
    pub(super) fn p256(point: &[u8]) -> Result<Self> {
        let (Ok(_), 65) = (
            ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point),
            point.len(),
        ) else {
            bail!("a P-256 key is not on the curve")
        };
        let [x, y] = [&point[1..33], &point[33..]].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
        Self::new(
            Algorithm::ES256,
            DecodingKey::from_ec_der(point),
            json!({ "crv": "P-256", "kty": "EC", "x": x, "y": y }),
        )
    }

    /// `jwk` holds just the members that an RFC 7638 thumbprint covers.
    fn new(algorithm: Algorithm, decoding: DecodingKey, mut jwk: Value) -> Result<Self> {
        let thumbprint = sha256(&serde_json_canonicalizer::to_vec(&jwk)?);
        let id = BASE64_URL_SAFE_NO_PAD.encode(thumbprint);
        jwk["kid"] = id.as_str().into();
        jwk["alg"] = json!(algorithm);
        jwk["use"] = "sig".into();
        Ok(Self {
            id,
            thumbprint,
            algorithm,
            decoding,
            jwk,
        })
    }

    /// Checks the signature and the type. The claims are the caller's to check.
    pub(super) fn verify<T: DeserializeOwned>(&self, jws: &[u8], typ: &str) -> Result<T> {
        let (header, payload, signature) = split(jws)?;
        // RFC 9864 gives EdDSA on this curve a second name, which the library does not know.
        let named = if header.alg == "Ed25519" {
            Ok(Algorithm::EdDSA)
        } else {
            header.alg.parse()
        };
        ensure!(
            named.is_ok_and(|named| named == self.algorithm),
            "it does not verify: its alg is {:?}, and its key's is {:?}",
            header.alg,
            self.algorithm
        );
        ensure!(
            header.crit.is_none(),
            "its JWS header has crit, and no extension is known"
        );
        let signed = &jws[..jws.len() - signature.len() - 1];
        let is_good =
            jsonwebtoken::crypto::verify(signature, signed, &self.decoding, self.algorithm);
        ensure!(
            is_good.unwrap_or(false),
            "it does not verify: the signature is wrong"
        );
        // RFC 7515 makes `typ` a media type: any case, and the prefix is optional.
        let given = header.typ.unwrap_or_default().to_ascii_lowercase();
        ensure!(
            given.trim_start_matches("application/") == typ,
            "its typ is {given:?}, not {typ:?}"
        );
        decode(payload).context("its claims are not valid")
    }
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    typ: Option<String>,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// The id of the key that a JWS says it was signed with.
pub(crate) fn key_id(jws: &[u8]) -> Result<String> {
    split(jws)?.0.kid.context("its JWS header has no kid")
}

/// What a JWS claims, which nothing vouches for yet.
pub(super) fn unverified<T: DeserializeOwned>(jws: &[u8]) -> Result<T> {
    decode(split(jws)?.1)
}

fn split(jws: &[u8]) -> Result<(Header, &str, &str)> {
    let parts: Vec<_> = str::from_utf8(jws)
        .unwrap_or_default()
        .splitn(4, '.')
        .collect();
    let [header, payload, signature] = parts[..] else {
        bail!("it is not a compact JWS: it has not three parts")
    };
    Ok((
        decode(header).context("it is not a compact JWS")?,
        payload,
        signature,
    ))
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T> {
    Ok(serde_json::from_slice::<text::Object<T>>(&BASE64_URL_SAFE_NO_PAD.decode(part)?)?.0)
}
