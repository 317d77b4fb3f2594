//! The config. The input is its text, and it may name the files `key`, `jwks` and `token`.

use std::fs;

use rustls::RootCertStore;
use rustls_pki_types::TrustAnchor;
use tempfile::TempDir;

use super::bundle;
use crate::{
    config::Config,
    proxy::server::Routes,
    wire::{keys::KeySet, text},
};

const SECRET: &str = "kept-out-of-errors";

thread_local! {
    static FOLDER: TempDir = {
        let folder = TempDir::new().unwrap();
        let mut keys = KeySet::default();
        keys.add(bundle::SIGNER.public.clone()).unwrap();
        for (name, content) in [("key", bundle::pem()), ("jwks", keys.to_json()), ("token", SECRET.to_owned())] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        folder
    };
}

/// An error is one line that names a line of the file and no secret. Accepted routes can be reached.
pub fn check(input: &[u8]) {
    let path = FOLDER.with(|folder| folder.path().join("epochgate.toml"));
    let root = TrustAnchor {
        subject: vec![].into(),
        subject_public_key_info: vec![].into(),
        name_constraints: None,
    };
    match Config::load_confined(&path, input, RootCertStore { roots: vec![root] }) {
        Ok(config) => {
            assert!(config.egress.is_some() || config.ingress.is_some());
            if let Some(ingress) = &config.ingress {
                let routes = Routes::new(&ingress.routes);
                for route in &ingress.routes {
                    let method = route
                        .methods
                        .iter()
                        .flatten()
                        .next()
                        .cloned()
                        .unwrap_or_default();
                    let found = routes.find(&method, &format!("{}/", route.path));
                    assert!(
                        found.is_ok_and(|found| std::sync::Arc::ptr_eq(found, route)),
                        "{route:?} is out of reach"
                    );
                }
            }
        }
        Err(error) => {
            let message = format!("{error:#}");
            assert!(
                !message.contains(char::is_control),
                "{message:?} is not one line"
            );
            let Ok(text) = text::decode(input) else {
                return;
            };
            assert!(
                text.contains(SECRET) || !message.contains(SECRET),
                "{message:?} shows a secret"
            );
            let place = message
                .strip_prefix(&format!("{}:", path.display()))
                .and_then(|rest| rest.split_once(": "));
            let line = place.and_then(|(line, _)| line.parse().ok()).unwrap_or(0);
            assert!(
                (1..=text.split('\n').count()).contains(&line),
                "{message:?} names no line of the file"
            );
        }
    }
}
