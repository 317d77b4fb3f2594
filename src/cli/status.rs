use std::path::Path;

use anyhow::Result;

use super::output::{cell, say, say_json, table};
use crate::{
    admin::{
        calls::Report,
        client::{Client, Target},
    },
    egress::{
        advice::Advice,
        concerns::Concern,
        dependency::DependencyReport,
        intercept::InterceptReport,
        report::{PairReport, PeerReport},
    },
    gate::pause::{Pause, PeerPause},
    telemetry::unrouted::UnroutedPath,
    wire::text::printable_line,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(config: &Path, args: &Args) -> Result<()> {
    let report: Report = Client::connect(config, &args.target)
        .await?
        .get("/status")
        .await?;
    if args.json {
        return say_json(&report);
    }
    let mut sections = Vec::new();
    if let Some(ingress) = &report.ingress {
        let mode = match (ingress.enforce, ingress.admitting) {
            (false, _) => "observing only",
            (true, true) => "enforcing",
            (true, false) => "ADMITTING NOTHING: the store cannot confirm the epoch",
        };
        sections.push(format!(
            "Ingress of {}: {}, {mode}",
            report.org, ingress.stamp
        ));
        if ingress.files_differ {
            sections.push(
                "This replica's files differ from the policy in force, which came from another replica. Update them, \
                 or put them in force with `epochgate bump --publish`."
                    .to_owned(),
            );
        }
        if !ingress.pauses.is_empty() {
            sections.push(table(
                ["PAUSED CALLER", "CAPABILITY", "STATE", "REASON"],
                ingress.pauses.iter().map(pause_row),
            ));
        }
    }
    if !report.dependencies.is_empty() {
        sections.push(table(
            ["DEPENDENCY", "NEEDED BY", "STATE", "REASON"],
            report.dependencies.iter().map(dependency_row),
        ));
    }
    if !report.peers.is_empty() {
        sections.push(table(
            [
                "PEER",
                "TRUST",
                "STANDING",
                "FLOOR",
                "EPOCH",
                "DIGEST",
                "DIRECTORY AGE",
            ],
            report.peers.iter().map(peer_row),
        ));
        let pairs = report
            .peers
            .iter()
            .flat_map(|peer| peer.pairs.iter().map(move |pair| pair_row(peer, pair)));
        sections.push(table(
            [
                "PEER",
                "CAPABILITY",
                "GRANTED",
                "STATE",
                "LISTED POLICY",
                "AGREED POLICY",
                "TTL",
                "HOLD",
                "LAST REASON",
                "HEALTH",
            ],
            pairs,
        ));
        if let Some(first) = report.peers.iter().find(|peer| peer.unused_pairs_omitted) {
            sections.push(format!(
                "From {} on, only capabilities in use are listed. `epochgate explain PEER CAPABILITY` tells of any other.",
                first.peer
            ));
        }
    } else if report.ingress.is_none() {
        sections.push(format!("{} has no peers.", report.org));
    }
    if !report.peer_pauses.is_empty() {
        let row = |pause: &PeerPause| {
            [
                &*pause.peer,
                pause.capability.as_deref().unwrap_or("(all)"),
                &pause.reason,
            ]
            .map(printable_line)
        };
        sections.push(table(
            ["PAUSED PEER", "CAPABILITY", "REASON"],
            report.peer_pauses.iter().map(row),
        ));
    }
    let changes: Vec<_> = report.peers.iter().flat_map(change_rows).collect();
    if !changes.is_empty() {
        let changes = table(
            ["PEER", "UNAPPROVED", "KIND", "STOPS CALLS", "WHAT"],
            changes,
        );
        sections.push(changes + "\n`epochgate diff` shows each in full, and `epochgate approve PEER` accepts them.");
    }
    sections.extend(report.intercept.iter().flat_map(intercept_sections));
    if !report.unrouted.is_empty() {
        let row = |seen: &UnroutedPath| {
            [
                &seen.path,
                &seen.method,
                &seen.role,
                &cell(seen.from.as_ref()),
                &seen.count.to_string(),
            ]
            .map(printable_line)
        };
        sections.push(table(
            ["UNROUTED PATH", "METHOD", "AT THE", "FROM", "REQUESTS"],
            report.unrouted.iter().map(row),
        ));
    }
    let unreadable = report.unreadable.iter().map(printable_line);
    let notes: Vec<_> = unreadable
        .chain(report.peers.iter().flat_map(errors))
        .chain(report.peers.iter().flat_map(suggestions))
        .collect();
    sections.extend(
        (!report.config_hash.is_empty())
            .then(|| format!("Config in force: {}", report.config_hash)),
    );
    sections.extend((!notes.is_empty()).then(|| notes.join("\n")));
    if !report.concerns.is_empty() {
        let concerns: Vec<_> = report.concerns.iter().map(concern_lines).collect();
        sections.push(format!("NEEDS ATTENTION\n{}", concerns.join("\n")));
    }
    say(sections.join("\n\n"))
}

fn intercept_sections(report: &InterceptReport) -> Vec<String> {
    let mode = if report.enforce {
        "refused"
    } else {
        "let through"
    };
    let mut sections = vec![format!(
        "Open tunnels: {}. Hosts that are not listed are {mode}.",
        report.open_tunnels
    )];
    let rows = report.unlisted_hosts.iter().map(|seen| {
        let counts = [seen.refused, seen.let_through].map(|count| count.to_string());
        let [refused, let_through] = counts;
        [
            printable_line(&seen.host),
            refused,
            let_through,
            cell(seen.last_agent.as_ref()),
        ]
    });
    if !report.unlisted_hosts.is_empty() {
        sections.push(table(
            ["UNLISTED HOST", "REFUSED", "LET THROUGH", "LAST AGENT"],
            rows,
        ));
    }
    sections
}

fn pause_row(pause: &Pause) -> [String; 4] {
    let caller = pause.caller.as_deref().unwrap_or("(all)");
    let capability = pause.capability.as_deref().unwrap_or("(all)");
    let state = if pause.deny { "DENIED" } else { "PENDING" };
    [caller, capability, state, &pause.reason].map(printable_line)
}

fn change_rows(peer: &PeerReport) -> impl Iterator<Item = [String; 5]> {
    peer.changes.iter().map(|change| {
        let stops_calls = if change.stops_calls { "yes" } else { "no" };
        [
            &*peer.peer,
            &change.name,
            change.kind.word(),
            stops_calls,
            &change.summary,
        ]
        .map(printable_line)
    })
}

fn dependency_row(dependency: &DependencyReport) -> [String; 4] {
    [
        format!("{}/{}", dependency.peer, dependency.capability),
        dependency.needed_by(),
        dependency.state.clone(),
        cell(dependency.reason.as_ref()),
    ]
}

fn peer_row(peer: &PeerReport) -> [String; 7] {
    let mode = match (peer.quarantined, peer.enforce) {
        (true, _) => "QUARANTINED",
        _ if peer.outage_refusal.is_some() => "UNREACHABLE",
        (false, true) => "enforcing",
        (false, false) => "observing",
    };
    [
        peer.peer.to_string(),
        peer.trust.word().to_owned(),
        mode.to_owned(),
        cell(peer.floor),
        cell(peer.stamp.as_ref().map(|stamp| stamp.epoch)),
        cell(peer.stamp.as_ref().map(|stamp| stamp.digest.short())),
        cell(peer.directory_age_seconds.map(|age| format!("{age}s"))),
    ]
}

fn pair_row(peer: &PeerReport, pair: &PairReport) -> [String; 10] {
    let yes_no = |flag| if flag { "yes" } else { "no" }.to_owned();
    [
        peer.peer.to_string(),
        pair.capability.to_string(),
        pair.granted.map_or_else(|| "unknown".to_owned(), yes_no),
        cell(pair.state.as_ref()),
        cell(pair.directory_policy_epoch.as_ref()),
        cell(pair.bundle_policy_epoch.as_ref()),
        cell(pair.ttl_seconds.map(|left| format!("{left}s"))),
        yes_no(pair.on_hold),
        cell(pair.last_reason.as_ref()),
        pair.account.health.state.word().to_owned(),
    ]
}

/// Also of pairs that no agent wants, and that so need no attention.
fn errors(peer: &PeerReport) -> impl Iterator<Item = String> {
    let directory = peer
        .directory_error
        .iter()
        .map(|error| format!("{}: cannot read the directory: {error}", peer.peer));
    let negotiations = peer.pairs.iter().filter_map(|pair| {
        Some(format!(
            "{} {}: negotiation failed: {}",
            peer.peer,
            pair.capability,
            pair.negotiation_error.as_ref()?
        ))
    });
    directory.chain(negotiations).map(printable_line)
}

fn suggestions(peer: &PeerReport) -> impl Iterator<Item = String> {
    peer.could_follow.iter().map(|path| {
        let path = if path.is_empty() { "/" } else { path };
        format!("{} answers {path} with 202, and that work is not followed. Set `follow = true` on the route, or `follow = false` to say no.", peer.peer)
    })
}

fn concern_lines(concern: &Concern) -> String {
    let Advice { cause, who, step } = &concern.advice;
    let subject = format!(
        "{} {}",
        concern.peer.as_deref().unwrap_or_default(),
        concern.subject
    );
    let lines = [
        format!("{}: {}. {cause}", subject.trim(), concern.state),
        format!("  Who must act: {who}. Next: {step}"),
    ];
    lines.map(printable_line).join("\n")
}
