//! The verdict table against its vectors.

use std::time::Duration;

use epochgate::gate::{Decision, Epoch, Facts, Listing, PolicyEpoch, Stamp, Verdict, judge};
use serde_json::{from_value, json};

fn epoch(cell: &str) -> Option<Epoch> {
    (!cell.is_empty()).then(|| cell.parse::<u64>().unwrap().try_into().unwrap())
}

fn stamp(digest: &str, number: &str) -> Option<Stamp> {
    epoch(number).map(|epoch| Stamp {
        epoch,
        digest: from_value(json!(digest)).unwrap(),
    })
}

fn policy_epoch(cell: &str) -> Option<PolicyEpoch> {
    (!cell.is_empty()).then(|| from_value(json!(cell)).unwrap())
}

#[test]
fn every_vector_gets_its_verdict() {
    let rows: Vec<_> = include_str!("../data/verdicts.csv")
        .lines()
        .skip(1)
        .collect();
    assert_eq!(rows.len(), 264);
    for row in rows {
        let [
            floor,
            digest,
            number,
            ttl,
            state,
            agreed,
            listed,
            hint_digest,
            hint_number,
            expected,
        ] = row.split(',').collect::<Vec<_>>().try_into().unwrap();
        let decision = stamp(digest, number).map(|stamp| Decision {
            stamp,
            state: state.to_owned().into(),
            policy_epoch: policy_epoch(agreed),
            terms_met: true,
            expires: Duration::from_secs(if ttl == "live" { 11 } else { 10 }),
        });
        let (hint, listed) = (stamp(hint_digest, hint_number), policy_epoch(listed));
        let mut facts = Facts::default();
        facts.now = Duration::from_secs(10);
        facts.floor = epoch(floor);
        facts.floor_on_arrival = facts.floor;
        facts.hint = hint.as_ref();
        facts.listing = Listing::Granted(listed.as_ref());
        facts.decision = decision.as_ref();
        let expected = match expected {
            "advisory" => Verdict::Advisory,
            "delegate" => Verdict::Delegate,
            "regression" => Verdict::Regression,
            "renegotiate" => Verdict::Renegotiate,
            other => panic!("{other} is no verdict"),
        };
        assert_eq!(judge(&facts).verdict(), expected, "{row}");
    }
}
