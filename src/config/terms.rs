//! A capability's terms, in the form in which they are signed.

use serde_json::Value;

use crate::{gate::terms::Terms, wire::bundle::MAX_BUNDLE_BYTES};

/// Well within what JSON readers take, ours of the store included.
const MAX_DEPTH: usize = 32;
/// How serde hands over one of TOML's dates or times.
const DATE_MARK: &str = "$__toml_private_datetime";

/// An error says what could not be signed as it is written.
pub(super) fn canonical(written: &Terms) -> Result<Terms, String> {
    let mut terms = written.clone();
    for (name, term) in &mut terms {
        make_canonical(term, 1).map_err(|fault| format!("{name:?} {fault}"))?;
    }
    let fits = serde_json::to_vec(&terms).is_ok_and(|json| json.len() <= MAX_BUNDLE_BYTES / 2);
    fits.then_some(terms)
        .ok_or_else(|| "they would not fit in a bundle; keep them under 32 KiB".to_owned())
}

fn make_canonical(term: &mut Value, depth: usize) -> Result<(), String> {
    if let Some(date) = term.get_mut(DATE_MARK) {
        *term = date.take();
    }
    match term {
        _ if depth > MAX_DEPTH => Err(format!("is nested too deeply; keep to {MAX_DEPTH} levels")),
        // TOML has no null: this is what serde makes of a number that JSON lacks.
        Value::Null => Err("has nan or inf, which JSON lacks; write it in quotes".to_owned()),
        Value::Number(written) => {
            // So that `30` and `30.0` are one policy here, as they are in the digest.
            let signed =
                serde_json_canonicalizer::to_string(written).map_err(|error| error.to_string())?;
            if !written.is_f64() && signed != written.to_string() {
                return Err(format!(
                    "has the number {written}, which JSON would round to {signed}; write it in quotes"
                ));
            }
            *written = signed.parse().map_err(|error| format!("{error}"))?;
            Ok(())
        }
        Value::Array(members) => members
            .iter_mut()
            .try_for_each(|member| make_canonical(member, depth + 1)),
        Value::Object(members) => members
            .values_mut()
            .try_for_each(|member| make_canonical(member, depth + 1)),
        Value::Bool(_) | Value::String(_) => Ok(()),
    }
}
