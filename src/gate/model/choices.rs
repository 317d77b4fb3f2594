//! What the checker may choose to happen, and how often.

/// How often each thing may still happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Budget {
    pub(super) pairs: usize,
    pub(super) dispatches: u8,
    pub(super) negotiations: u8,
    pub(super) bumps: u8,
    pub(super) rollbacks: u8,
    pub(super) restarts: u8,
    pub(super) releases: u8,
    pub(super) hints: u8,
    pub(super) losses: u8,
    pub(super) evictions: u8,
    pub(super) rejections: u8,
    pub(super) revisions: u8,
    pub(super) listings: u8,
    pub(super) stale_directories: u8,
    pub(super) expiries: u8,
    pub(super) pauses: u8,
    /// Whether a capability of our own depends on the pair, which is then tended and its directory watched.
    pub(super) is_needed: bool,
    /// Whether `on_advisory = "probe"`.
    pub(super) probes: bool,
    /// Whether anything can happen between a permit and the first byte.
    pub(super) slow_connections: bool,
}

/// A rule that is taken out, to show that the check would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    NoFence,
    FloorAtArrival,
    NoOvertaking,
    UseBeforeWrite,
    OldDirectoryCounts,
    UnlistedIsGranted,
    AnyPolicyEpoch,
    PendingIsConverged,
    RejectedProbeIsAnError,
    PermitNeverLapses,
    PauseIgnored,
    UnknownAdmits,
    RotationIsDown,
    NewsIgnored,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Arrive {
        pair: usize,
        hint: Option<u64>,
    },
    Dispatch(usize),
    Reject(usize),
    LoseDispatch(usize),
    Negotiation(usize),
    LoseNegotiation(usize),
    Evict(usize),
    Bump,
    RollBack,
    /// The peer begins to sign its next policy, whatever its directory says.
    Revise {
        pending: bool,
    },
    Converge,
    Pause,
    Resume,
    /// The dependency's keeper wakes.
    Tend,
    /// The peer's directory moves on to the next policy or withdraws the grant, whatever it signs.
    List {
        granted: bool,
    },
    ReadDirectory,
    /// Our copy of the directory passes `directory_max_age`.
    AgeDirectory,
    Restart,
    Release {
        accept: bool,
    },
    /// Every backoff runs out.
    Wait,
    /// Every decision runs out.
    Expire,
}
