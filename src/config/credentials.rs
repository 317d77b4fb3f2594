//! The headers that carry a secret to another server.

use anyhow::Result;
use http::{HeaderName, HeaderValue, header};

use super::{Key, Loader, file, loader::secret_source};
use crate::wire::headers::PREFIX;

pub(super) fn header_credentials(
    all: &[file::Credentials],
    has_oauth: bool,
    section: &Key,
    loader: &mut Loader,
) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let mut headers = Vec::<(HeaderName, HeaderValue)>::new();
    for (index, given) in all.iter().enumerate() {
        let key = match all {
            [_] => section.at("credentials"),
            _ => section.at("credentials").at(index),
        };
        let (name, value) = header_credential(given, &key, loader)?;
        let is_taken = headers.iter().any(|(other, _)| *other == name)
            || (has_oauth && name == header::AUTHORIZATION);
        let fix = format_args!(
            "`oauth` or another credential sets {name} too; give this one another `header`"
        );
        loader.require(!is_taken, &key, fix);
        headers.push((name, value));
    }
    Ok(headers)
}

fn header_credential(
    given: &file::Credentials,
    key: &Key,
    loader: &mut Loader,
) -> Result<(HeaderName, HeaderValue)> {
    const FRAMING: [&str; 6] = [
        "host",
        "connection",
        "content-length",
        "transfer-encoding",
        "te",
        "upgrade",
    ];
    let name = given
        .header
        .as_ref()
        .map_or(Some(header::AUTHORIZATION), |name| name.trim().parse().ok());
    let name =
        name.filter(|name| !name.as_str().starts_with(PREFIX) && !FRAMING.contains(&name.as_str()));
    let name = name.ok_or_else(|| {
        loader.error(
            &key.at("header"),
            r#"name a header that can carry a credential, such as "X-Api-Key""#,
        )
    })?;
    let secret = loader.secret(key, secret_source!(given, file, env))?;
    let value = HeaderValue::try_from(format!("{}{}", given.prefix, secret.expose()));
    let mut value =
        value.map_err(|_| loader.error(&key.at("prefix"), "remove the control characters"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
