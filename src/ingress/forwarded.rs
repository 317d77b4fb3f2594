//! The headers that tell the application where a request came from.

use std::net::IpAddr;

use http::{HeaderMap, header};
use ipnet::IpNet;

use crate::{proxy::hop_headers::remove_all, wire::headers::visible};

/// Puts the true address in place of what anyone but a trusted proxy claims.
pub(super) fn correct(headers: &mut HeaderMap, remote: IpAddr, trusted: &[IpNet]) {
    let remote = remote.to_canonical();
    if trusted.iter().any(|range| range.contains(&remote)) {
        return;
    }
    let (had_real_ip, had_forwarded) = (headers.contains_key("x-real-ip"), headers.contains_key(header::FORWARDED));
    remove_all(headers, |name| {
        name.starts_with("x-forwarded")
            || name.ends_with("client-ip")
            || matches!(
                name,
                "forwarded" | "forwarded-for" | "x-real-ip" | "cf-connecting-ip" | "x-original-forwarded-for"
            )
    });
    let address = visible(&remote.to_string());
    if had_real_ip {
        headers.insert("x-real-ip", address.clone());
    }
    if had_forwarded {
        headers.insert(
            header::FORWARDED,
            visible(&if remote.is_ipv4() { format!("for={remote}") } else { format!("for=\"[{remote}]\"") }),
        );
    }
    headers.insert("x-forwarded-for", address);
}
