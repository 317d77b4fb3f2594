//! Epochs, digests and required terms, at their edges.

use serde_json::{from_value, json};

use super::*;
use crate::gate::{
    Digest,
    terms::{Requirement, unmet},
};

#[test]
fn an_epoch_is_plain_decimal_and_bounded() {
    for (text, valid) in [
        ("0", true),
        ("999999999999999", true),
        ("1000000000000000", false),
        ("+1", false),
        ("", false),
    ] {
        assert_eq!(text.parse::<Epoch>().is_ok(), valid, "{text}");
    }
    assert!(epoch(998_999_999_999_999).leaves_room() && !epoch(999_000_000_000_000).leaves_room());
}

#[test]
fn a_digest_is_short_visible_text() {
    for (text, valid) in [
        ("a".repeat(128), true),
        ("a".repeat(129), false),
        ("a b".into(), false),
        (String::new(), false),
    ] {
        assert_eq!(text.parse::<Digest>().is_ok(), valid, "{text}");
    }
}

#[test]
fn a_policy_epoch_is_a_string_or_an_exact_integer() {
    for same in [json!("7"), json!(7), json!(7.0)] {
        assert_eq!(from_value::<PolicyEpoch>(same).unwrap(), epoch(7).into());
    }
    assert!(
        from_value::<PolicyEpoch>(json!(u64::MAX)).is_ok()
            && from_value::<PolicyEpoch>(json!(1e15)).is_ok()
    );
    for bad in [json!(7.5), json!(2f64.powi(53)), json!(""), json!(null)] {
        assert!(from_value::<PolicyEpoch>(bad.clone()).is_err(), "{bad}");
    }
}

#[test]
fn a_term_meets_a_requirement_only_as_a_whole() {
    let cases = [
        (json!("eu"), json!("eu"), true),
        (json!(["eu", "uk"]), json!(["uk", "eu"]), true),
        (json!(["eu", "uk"]), json!(["eu", "us"]), false),
        (json!("eu"), json!([]), false),
        (json!(true), json!("true"), false),
        (json!(30), json!(30.0), true),
        (json!(30), json!(31), false),
        (json!({ "min": 1, "max": 1 }), json!(1), true),
        (json!({ "max": 30 }), json!(31), false),
        (json!({ "min": 1 }), json!(0), false),
        (json!({ "min": 1 }), json!("2"), false),
    ];
    for (required, term, met) in cases {
        let require = [("t".to_owned(), from_value(required.clone()).unwrap())].into();
        assert_eq!(
            unmet(&require, &from_value(json!({ "t": term })).unwrap()).is_none(),
            met,
            "{required} {term}"
        );
        assert!(
            unmet(&require, &Default::default())
                .unwrap()
                .starts_with("t is missing and must be ")
        );
    }
}

#[test]
fn a_requirement_that_means_nothing_is_refused() {
    for bad in [
        json!({}),
        json!({ "min": 2, "max": 1 }),
        json!({ "min": 1, "mx": 2 }),
        json!([]),
        json!([[1]]),
    ] {
        assert!(from_value::<Requirement>(bad.clone()).is_err(), "{bad}");
    }
}
