//! Every reason for a refusal or a warning, in one table. The tables in `docs/statuses.md` are printed from it.

use std::fmt;

use super::Status;

/// Each row has the reason's cause, its word, its status, its HTTP code, and where it is shown.
macro_rules! reasons {
    ($(#[doc = $cause:literal] $name:ident = $word:literal, $status:ident, $code:literal, $shown:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Reason {
            $(#[doc = $cause] $name,)*
        }

        impl Reason {
            pub(crate) fn word(self) -> &'static str {
                match self { $(Self::$name => $word,)* }
            }

            pub(crate) fn status(self) -> Status {
                match self { $(Self::$name => Status::$status,)* }
            }

            pub(crate) fn code(self) -> u16 {
                match self { $(Self::$name => $code,)* }
            }
        }

        #[cfg(test)]
        const TABLE: &[(Reason, tests::Shown, &str)] = &[$((Reason::$name, tests::Shown::$shown, $cause),)*];
    };
}

reasons! {
    /// The negotiation did not finish within `wait`, each permit lapsed before the dispatch could leave, or the peer's stamp keeps changing, which puts the pair on hold
    Negotiating = "negotiating", NegotiationPending, 428, Egress;
    /// The peer gave no valid bundle
    NegotiationFailed = "negotiation_failed", NegotiationPending, 428, Egress;
    /// The peer signed a pending state
    NotConverged = "not_converged", NegotiationPending, 428, Egress;
    /// The directory grants the capability without a policy epoch
    NoPolicyEpoch = "no_policy_epoch", NegotiationPending, 428, Egress;
    /// The directory's policy epoch is not the bundle's
    PolicyEpochMismatch = "policy_epoch_mismatch", NegotiationPending, 428, Egress;
    /// The peer does not sign the stamp in the agent's hint
    StampUnconfirmed = "stamp_unconfirmed", NegotiationPending, 428, Egress;
    /// A [published](published.md) peer's tool or card is no longer what the lock approves
    DefinitionChanged = "definition_changed", NegotiationPending, 428, Egress;
    /// The lock lacks this published peer, its tool or card, or an input of the call
    NotApproved = "not_approved", NegotiationPending, 428, Egress;
    /// An operator has [paused](gates.md#pauses) our dispatches to the peer
    Paused = "paused", NegotiationPending, 428, Egress;
    /// There is no directory copy younger than `directory_max_age`
    DirectoryUnavailable = "directory_unavailable", NegotiationPending, 428, Egress;
    /// The store fails, so no decision can be made
    StoreUnavailable = "store_unavailable", NegotiationPending, 428, Egress;
    /// The peer rejected this dispatch, and the pair is now on [hold](gates.md#holds)
    PeerRejected = "peer_rejected", NegotiationPending, 428, Egress;
    /// The same, for a probe
    ProbeRejected = "probe_rejected", NegotiationPending, 428, Egress;
    /// An earlier rejection put the pair on hold
    OnHold = "on_hold", NegotiationPending, 428, Egress;
    /// A run of 401s and 403s put this request's own credential on hold
    CredentialOnHold = "on_hold", NegotiationPending, 428, Egress;
    /// The peer refused it unrun, and the body is over `max_replay_body`. Dispatch it again.
    BodyNotReplayable = "body_not_replayable", NegotiationPending, 428, Egress;

    /// The agent's hint is below the peer's floor. Drop the hint.
    Hint = "hint", EpochRegression, 423, Egress;
    /// The peer's fence refused in favour of an older epoch
    Response = "response", EpochRegression, 423, Egress;
    /// The peer signed an epoch below its floor. Find out why, then run `epochgate release`.
    Quarantined = "quarantined", EpochRegression, 423, Egress;

    /// The directory does not grant it, a published peer does not list the tool, or the route's `tools` do not
    NotGranted = "not_granted", CapabilityDenied, 403, Egress;
    /// The peer signed `DENIED`, or its fence denied it
    DeniedByPeer = "denied_by_peer", CapabilityDenied, 403, Egress;
    /// The signed terms fail `require`
    TermsUnmet = "terms_unmet", CapabilityDenied, 403, Egress;
    /// The peer does not accept your token. Give it the output of `epochgate jwks`, and check both clocks.
    Unauthenticated = "unauthenticated", CapabilityDenied, 403, Egress;
    /// The peer's routes do not give the request this capability
    Unrouted = "unrouted", CapabilityDenied, 403, Egress;
    /// The agent's `peers` or `capabilities` exclude it
    AgentNotAllowed = "agent_not_allowed", CapabilityDenied, 403, Egress;
    /// The host is neither a peer's nor in [`allow_hosts`](proxying.md#as-the-agents-proxy), or a wildcard would lead to a private address
    UnknownHost = "unknown_host", CapabilityDenied, 403, Egress;

    /// The response has another stamp
    StampChanged = "stamp_changed", Unconfirmed, 424, Egress;
    /// The response has no stamp
    StampMissing = "stamp_missing", Unconfirmed, 424, Egress;

    /// No listed agent has this token or certificate
    UnknownAgent = "unknown_agent", BadRequest, 401, Egress;
    /// The same, for a client that uses the egress as its proxy
    UnknownProxyUser = "unknown_agent", BadRequest, 407, Egress;
    /// A web page may have sent it: `Host` or `Origin` is not [one of ours](security.md#web-pages)
    ForeignOrigin = "foreign_origin", BadRequest, 403, Egress;
    /// A request names another server's URL and there is no `[egress.intercept]`, or its `Host` or TLS name is not its tunnel's target
    ForeignTarget = "foreign_target", BadRequest, 421, Egress;
    /// The path's first segment is not a peer
    UnknownPeer = "unknown_peer", BadRequest, 404, Egress;
    /// No route matches the path, or its route does not speak its protocol there. The message names the path to add to `endpoints`.
    UnknownRoute = "unknown_route", BadRequest, 404, Egress;
    /// The route or its protocol does not take the method. `Allow` lists those that it does.
    MethodNotAllowed = "method_not_allowed", BadRequest, 405, Egress;
    /// `CONNECT` without [`[egress.intercept]`](proxying.md#as-the-agents-proxy), over HTTP/2, or inside a tunnel
    ConnectUnsupported = "connect_unsupported", BadRequest, 405, Egress;
    /// A tunnel stayed silent, or its TLS handshake failed, as when the agent does not trust the CA. Only metrics and logs show it.
    BadTunnel = "bad_tunnel", BadRequest, 400, Egress;
    /// An `Upgrade`, such as to WebSocket
    UpgradeUnsupported = "upgrade_unsupported", BadRequest, 400, Egress;
    /// A server could read the path as another one. For ids with `%2F`, see `encoded_slashes`.
    AmbiguousPath = "ambiguous_path", BadRequest, 400, Egress;
    /// A GET of a card or of OAuth metadata has a body
    UnexpectedBody = "unexpected_body", BadRequest, 400, Egress;
    /// The server speaks MCP's deprecated HTTP+SSE transport
    SseTransport = "sse_transport", BadRequest, 400, Egress;
    /// The path and query are too long to forward, or the host is malformed, has capitals or ends in a dot
    BadTarget = "bad_target", BadRequest, 400, Egress;
    /// Neither the route nor the request names a capability
    MissingCapability = "missing_capability", BadRequest, 400, Egress;
    /// The capability's name is not valid
    BadCapability = "bad_capability", BadRequest, 400, Egress;
    /// The stamp in the request is not valid
    BadHint = "bad_hint", BadRequest, 400, Egress;
    /// A wait is not a duration
    BadWait = "bad_wait", BadRequest, 400, Egress;
    /// The query of a request to `/-/` is not valid
    BadQuery = "bad_query", BadRequest, 400, Egress;
    /// The body of a request to `/-/tasks` is not valid
    BadReport = "bad_report", BadRequest, 400, Egress;
    /// This agent has no task with that dispatch id
    UnknownTask = "unknown_task", BadRequest, 404, Egress;
    /// The task has already ended otherwise than reported
    TaskEnded = "task_ended", BadRequest, 409, Egress;
    /// The peer cannot be asked to [cancel](guides/lost-work.md) this task
    CannotCancel = "cannot_cancel", BadRequest, 409, Egress;
    /// The [idempotency key](guides/retries.md#idempotency-keys) is empty, over 255 bytes or given twice, or has a control character
    BadKey = "bad_key", BadRequest, 400, Egress;
    /// The key was first used with another method, path or body
    KeyReused = "key_reused", BadRequest, 422, Egress;
    /// The dispatch under this key has reached the peer, and its answer cannot be given again
    AlreadyRan = "already_ran", BadRequest, 422, Egress;
    /// A body that must be read whole is over `max_body`
    BodyTooLarge = "body_too_large", BadRequest, 413, Egress;
    /// The body came too slowly
    BodyTimeout = "body_timeout", BadRequest, 400, Egress;
    /// The body broke off or is badly framed
    BodyIncomplete = "body_incomplete", BadRequest, 400, Egress;
    /// `Content-Encoding` on a body that must be read
    CompressedBody = "compressed_body", BadRequest, 415, Egress;
    /// A transfer coding other than `chunked`
    TransferCoding = "compressed_body", BadRequest, 400, Egress;
    /// Another charset than UTF-8 is declared
    OtherCharset = "not_utf8", BadRequest, 415, Egress;
    /// The bytes are not UTF-8
    NotUtf8 = "not_utf8", BadRequest, 400, Egress;
    /// The body is not one JSON object
    InvalidJson = "invalid_json", BadRequest, 400, Egress;
    /// The JSON is nested too deeply
    JsonTooDeep = "json_too_deep", BadRequest, 400, Egress;
    /// Something follows the JSON object
    TrailingData = "trailing_data", BadRequest, 400, Egress;
    /// Two JSON keys could be read as the same one
    CollidingKeys = "colliding_keys", BadRequest, 400, Egress;
    /// A JSON-RPC batch
    Batch = "batch", BadRequest, 400, Egress;
    /// The JSON-RPC message is malformed, or a `tools/call` names no tool
    InvalidRpc = "invalid_rpc", BadRequest, 400, Egress;
    /// An MCP header, or `Federation-Capability` on a route with `capabilities`, disagrees with the body
    HeaderMismatch = "header_mismatch", BadRequest, 400, Egress;

    /// DNS, TCP or the HTTP handshake failed
    ConnectFailed = "connect_failed", PeerUnreachable, 503, Egress;
    /// No connection within `connect_timeout`
    ConnectTimeout = "connect_timeout", PeerUnreachable, 503, Egress;
    /// The forward proxy refused the login or the tunnel
    ProxyRefused = "proxy_refused", PeerUnreachable, 503, Egress;
    /// The TLS handshake failed, or the server refused our client certificate
    TlsFailed = "tls_failed", PeerUnreachable, 503, Egress;
    /// The CA in `[egress.intercept]` is outside its dates, so no certificate can be made for the peer's host
    CaUnusable = "ca_unusable", PeerUnreachable, 503, Egress;
    /// One of the peer's secrets, files or variables cannot be read, no OAuth token could be fetched, or no caller token signed
    CredentialsUnavailable = "credentials_unavailable", PeerUnreachable, 503, Egress;
    /// The peer's fence cannot take work now, or has said that it cannot reach its store
    PeerUnavailable = "peer_unavailable", PeerUnreachable, 503, Egress;

    /// `rate`
    RateLimit = "rate_limit", Overloaded, 503, Egress;
    /// `concurrency`
    ConcurrencyLimit = "concurrency_limit", Overloaded, 503, Egress;
    /// `max_held`
    TooManyHeld = "too_many_held", Overloaded, 503, Egress;
    /// A [layer](guides/offer.md#a-fence-without-the-proxy)'s node has been stopped
    Stopped = "stopped", Overloaded, 503, Egress;
    /// [`max_buffered`](proxying.md#memory), by bodies in memory and the windows of HTTP/2 uploads
    TooMuchBuffered = "too_much_buffered", Overloaded, 503, Egress;
    /// The peer's `max_connections`, or its [share of the connections](security.md#limits)
    TooManyConnections = "too_many_connections", Overloaded, 503, Egress;
    /// The number of capabilities tracked for one peer
    TooManyCapabilities = "too_many_capabilities", Overloaded, 503, Egress;
    /// `max_open_tasks`
    TooManyTasks = "too_many_tasks", Overloaded, 503, Egress;
    /// The store fails: on a route that sets `follow`, for a dispatch with a key, and at `/-/tasks`
    TaskStoreUnavailable = "store_unavailable", Overloaded, 503, Egress;

    /// No response within `response_timeout`
    ResponseTimeout = "response_timeout", OutcomeUnknown, 504, Egress;
    /// The connection broke after the request may have left
    ConnectionLost = "connection_lost", OutcomeUnknown, 502, Egress;
    /// The peer says that its application got the request and gave no answer
    PeerOutcomeUnknown = "peer_outcome_unknown", OutcomeUnknown, 502, Egress;
    /// A 502, 503 or 504 with no stamp, from something before a negotiated peer. `peer_status` has the code.
    GatewayError = "gateway_error", OutcomeUnknown, 502, Egress;
    /// A streamed answer broke off before its result or its task
    BrokenStream = "broken_stream", OutcomeUnknown, 502, Egress;
    /// The first dispatch under this idempotency key has an unknown outcome, or was `UNCONFIRMED`. Nothing was sent again.
    EarlierUnknown = "earlier_unknown", OutcomeUnknown, 502, Egress;
    /// The peer's agent card cannot be read or rewritten
    BadCard = "bad_card", OutcomeUnknown, 502, Egress;

    /// The caller token is not valid
    FenceUnauthenticated = "unauthenticated", CapabilityDenied, 401, Ingress;
    /// The request has no stamp, or not the current one
    FenceStale = "stale", NegotiationPending, 412, Ingress;
    /// The routes do not give the request the capability that it claims
    FenceUnrouted = "unrouted", CapabilityDenied, 403, Ingress;
    /// The policy does not let this caller use the capability
    FenceDenied = "denied", CapabilityDenied, 403, Ingress;
    /// The caller or the capability is not `CONVERGED`
    FencePending = "pending", NegotiationPending, 428, Ingress;
    /// The fence cannot take the request now, or has refused a copy of this attempt
    FenceUnavailable = "unavailable", PeerUnreachable, 503, Ingress;
    /// `Federation-Dispatch-Id` is not valid
    BadDispatchId = "bad_dispatch_id", BadRequest, 400, Ingress;
    /// A negotiation's offer is not valid
    BadOffer = "bad_offer", BadRequest, 400, Ingress;
    /// This id has been admitted before, and may have run
    Duplicate = "duplicate", OutcomeUnknown, 502, Ingress;
    /// The store cannot tell whether it has. The answer also has this word in `Federation-Reason`.
    IdStoreUnavailable = "store_unavailable", OutcomeUnknown, 502, Ingress;

    /// The agent left, and nothing ran
    HungUpUnsent = "agent_hung_up", BadRequest, 400, Records;
    /// The agent left after the request may have
    HungUpAfterSending = "agent_hung_up", OutcomeUnknown, 502, Records;
    /// A repeat under an idempotency key got the first dispatch's answer, and nothing was sent
    Replayed = "replayed", Passed, 200, Records;
    /// A permit ended before the request could leave, so the gates run again
    PermitLapsed = "permit_lapsed", NegotiationPending, 428, Records;
    /// A layer lacks what an earlier one should have added, which only a wrongly built stack can cause
    Internal = "internal_error", Overloaded, 503, Records;
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

#[cfg(test)]
mod tests {
    use super::TABLE;

    #[derive(PartialEq)]
    pub(super) enum Shown {
        /// Some of these are an ingress's too.
        Egress,
        Ingress,
        /// Only in metrics, the audit log and spans.
        Records,
    }

    #[test]
    fn the_reference_page_has_each_table_as_it_is_printed_here() {
        let page = include_str!("../../../docs/statuses.md");
        let groups = TABLE.chunk_by(|(one, at, _), (other, other_at, _)| {
            at == other_at && (*at != Shown::Egress || one.status() == other.status())
        });
        for group in groups.filter(|group| group[0].1 != Shown::Records) {
            let mut table = match &group[0] {
                (reason, Shown::Egress, _) => format!("### `{}`\n\n", reason.status().word()),
                _ => String::new(),
            };
            table += "| Reason | HTTP | Cause |\n|---|---|---|\n";
            for (reason, _, cause) in group {
                table += &format!("| `{reason}` | {} |{cause} |\n", reason.code());
            }
            assert!(
                format!("{page}\n").contains(&format!("{table}\n")),
                "put this in docs/statuses.md:\n\n{table}"
            );
        }
    }
}
