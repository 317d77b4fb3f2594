//! One egress, one peer and what is in flight between them. Each step is one that the real egress
//! takes under its lock, or one message or write that arrives.

use std::time::Duration;

use crate::gate::{
    Decision, Epoch, Listing, PolicyEpoch, Stamp, State,
    admission::{Arrival, Case, Rules, Step},
    answer::{self, Echo, Heard, Reading},
    backoff::Delay,
    clearance::Clearance,
    fence::{self, Claim},
    floor::{Judgement, Offer, PeerRecord, Standing},
    pair::{Ending, Grant, Pair},
    policy::{Capability, Policy},
    status::{Reason, Status},
};

const SECOND: Duration = Duration::from_secs(1);
const TTL: Duration = Duration::from_secs(3);
const BACKOFF: Delay = Delay { min: SECOND, max: SECOND, jitter: 0.0 };

/// How often each thing may still happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
}

impl Budget {
    pub(super) const NONE: Self = Self {
        pairs: 0,
        dispatches: 0,
        negotiations: 0,
        bumps: 0,
        rollbacks: 0,
        restarts: 0,
        releases: 0,
        hints: 0,
        losses: 0,
        evictions: 0,
        rejections: 0,
    };
}

/// A rule that is taken out, to show that the check would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    NoFence,
    FloorAtArrival,
    NoOvertaking,
    UseBeforeWrite,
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
    Restart,
    Release {
        accept: bool,
    },
    /// Every backoff runs out.
    Wait,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct World {
    budget: Budget,
    negotiations: u8,
    now: Duration,
    peer_epoch: u64,
    disk: PeerRecord,
    standing: Standing,
    slots: Vec<Slot>,
    dispatches: Vec<Dispatch>,
    pub(super) record: Record,
}

/// What the checker knows and the egress does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Record {
    rolled_back: bool,
    /// The highest epoch accepted, and the highest that a response has shown to be old, since a release or restart.
    floor: Option<Epoch>,
    known_old: Option<Epoch>,
    pub(super) quarantine_stored: bool,
    pub(super) dropped_a_bundle: bool,
    pub(super) delegated_wrongly: bool,
    pub(super) ran_stale: bool,
    pub(super) sent_on_hold: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Slot {
    pair: Pair,
    cached: Option<Grant>,
    negotiation: Option<(Offer, Duration, Progress)>,
    quiet_until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Progress {
    Offered,
    Signed(u64),
    /// With no epoch, it is a quarantine that is being written.
    Writing(Option<u64>, PeerRecord),
    Written(u64, PeerRecord),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Dispatch {
    pair: usize,
    attempts: u8,
    runs: u8,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Held(Arrival),
    Sent(Arrival, Clearance, u64),
    /// With the epoch that it was sent under, and the one in the answer.
    Answered(Arrival, Clearance, u64, u64, Heard),
    Ended {
        may_have_run: bool,
    },
}

fn stamp(epoch: u64) -> Stamp {
    Stamp { epoch: epoch.try_into().unwrap(), digest: "d".parse().unwrap() }
}

fn policy_epoch() -> PolicyEpoch {
    "7".parse().unwrap()
}

impl World {
    pub(super) fn new(budget: Budget) -> Self {
        let (slots, standing) = (vec![Slot::default(); budget.pairs], Standing::default());
        Self {
            budget,
            negotiations: 0,
            now: Duration::ZERO,
            peer_epoch: 1,
            disk: PeerRecord::default(),
            standing,
            slots,
            dispatches: Vec::new(),
            record: Record::default(),
        }
    }

    pub(super) fn is_within_budget(&self) -> bool {
        self.negotiations <= self.budget.negotiations
    }

    pub(super) fn actions(&self) -> Vec<Action> {
        let (budget, mut actions) = (&self.budget, Vec::new());
        let mut allow = |allowed: bool, action| actions.extend(allowed.then_some(action));
        for (pair, slot) in self.slots.iter().enumerate() {
            allow(budget.dispatches > 0, Action::Arrive { pair, hint: None });
            (1..=3).for_each(|epoch| {
                allow(budget.dispatches > 0 && budget.hints > 0, Action::Arrive { pair, hint: Some(epoch) })
            });
            allow(slot.negotiation.is_some(), Action::Negotiation(pair));
            allow(slot.negotiation.is_some() && budget.losses > 0, Action::LoseNegotiation(pair));
            allow(slot.cached.is_some() && budget.evictions > 0, Action::Evict(pair));
        }
        for (index, Dispatch { phase, .. }) in self.dispatches.iter().enumerate() {
            allow(!matches!(phase, Phase::Ended { .. }), Action::Dispatch(index));
            allow(matches!(phase, Phase::Sent(..)) && budget.rejections > 0, Action::Reject(index));
            allow(
                matches!(phase, Phase::Sent(..) | Phase::Answered(..)) && budget.losses > 0,
                Action::LoseDispatch(index),
            );
        }
        allow(budget.bumps > 0, Action::Bump);
        allow(budget.rollbacks > 0 && self.peer_epoch > 1, Action::RollBack);
        allow(budget.restarts > 0, Action::Restart);
        [false, true].into_iter().for_each(|accept| allow(budget.releases > 0, Action::Release { accept }));
        allow(self.last_timer() > self.now, Action::Wait);
        actions
    }

    pub(super) fn apply(&mut self, action: Action, fault: Option<Fault>) {
        match action {
            Action::Arrive { pair, hint } => {
                self.budget.dispatches -= 1;
                self.budget.hints -= u8::from(hint.is_some());
                let arrival = Arrival::new(
                    hint.map(stamp),
                    hint.and(self.standing.record().floor),
                    &self.slots[pair].pair,
                    Duration::MAX,
                );
                self.dispatches.push(Dispatch { pair, attempts: 0, runs: 0, phase: Phase::Held(arrival) });
                self.advance_dispatch(self.dispatches.len() - 1, fault);
            }
            Action::Dispatch(index) => self.advance_dispatch(index, fault),
            Action::Reject(index) => {
                self.budget.rejections -= 1;
                self.answer_with(
                    index,
                    Heard::Response { code: 403, echo: Echo::Same, policy_mismatch: true, outcome_unknown: false },
                );
            }
            Action::LoseDispatch(index) => {
                self.budget.losses -= 1;
                self.answer_with(index, Heard::Silence);
            }
            Action::Negotiation(pair) => self.advance_negotiation(pair, fault),
            Action::LoseNegotiation(pair) => {
                self.budget.losses -= 1;
                self.end_negotiation(pair, Ending::Failed(Reason::NegotiationFailed));
            }
            Action::Evict(pair) => (self.budget.evictions, self.slots[pair].cached) = (self.budget.evictions - 1, None),
            Action::Bump => (self.budget.bumps, self.peer_epoch) = (self.budget.bumps - 1, self.peer_epoch + 1),
            Action::RollBack => {
                (self.budget.rollbacks, self.peer_epoch) = (self.budget.rollbacks - 1, self.peer_epoch - 1);
                self.record.rolled_back = true;
            }
            Action::Restart => self.restart(),
            Action::Release { accept } => {
                self.budget.releases -= 1;
                self.disk =
                    self.disk.join(self.standing.record()).released(accept.then(|| stamp(self.peer_epoch).epoch));
                self.standing.learn(self.disk);
                (self.record.floor, self.record.quarantine_stored) = (self.disk.floor, false);
            }
            Action::Wait => self.now = self.last_timer(),
        }
    }

    fn last_timer(&self) -> Duration {
        let timers = self
            .slots
            .iter()
            .flat_map(|slot| [slot.pair.next_negotiation(), slot.pair.hold.next_trial().unwrap_or_default()]);
        timers.max().unwrap_or_default().max(self.now)
    }

    fn restart(&mut self) {
        self.budget.restarts -= 1;
        self.standing = Standing::default();
        self.standing.learn(self.disk);
        self.slots.fill(Slot::default());
        self.record.known_old = None;
        for dispatch in self.dispatches.iter_mut().filter(|dispatch| !matches!(dispatch.phase, Phase::Ended { .. })) {
            dispatch.phase = Phase::Ended { may_have_run: true };
        }
    }

    fn advance_dispatch(&mut self, index: usize, fault: Option<Fault>) {
        let Dispatch { pair, phase, .. } = self.dispatches[index].clone();
        self.dispatches[index].phase = match phase {
            Phase::Held(arrival) => self.pass_gates(index, arrival),
            Phase::Sent(arrival, clearance, sent) => {
                let heard = self.reach_peer(index, sent, fault);
                Phase::Answered(arrival, clearance, sent, self.peer_epoch, heard)
            }
            Phase::Answered(arrival, clearance, sent, seen, heard) => {
                if seen != sent {
                    self.standing.stamp_changed(&stamp(sent), &stamp(seen));
                    self.record.known_old = self.record.known_old.max(Some(stamp(sent).epoch));
                }
                let (reading, effect) =
                    answer::read(clearance.status(), heard, answer::Spare { token: false, resend: true });
                let (slot, now) = (&mut self.slots[pair], self.now);
                let was_on_hold = slot.pair.hold.is_on();
                if slot.pair.settle(&clearance, effect, 20, || (now, BACKOFF)) && !was_on_hold {
                    slot.quiet_until = now + BACKOFF.min;
                }
                if reading == Reading::Stale {
                    Phase::Held(arrival)
                } else {
                    Phase::Ended { may_have_run: heard.may_have_run() }
                }
            }
            ended @ Phase::Ended { .. } => ended,
        };
    }

    fn pass_gates(&mut self, index: usize, arrival: Arrival) -> Phase {
        let (listed, now, slot) = (policy_epoch(), self.now, &mut self.slots[self.dispatches[index].pair]);
        let (rules, listing) = (Rules { negotiates: true, ..Rules::default() }, Listing::Granted(Some(&listed)));
        let case = Case {
            rules,
            standing: &self.standing,
            listing,
            reread: true,
            just_read: true,
            cached: slot.cached.as_ref(),
            arrival: &arrival,
            now,
        };
        let plan = case.plan(&mut slot.pair);
        if plan.negotiate {
            self.negotiations += 1;
            slot.negotiation = Some((self.standing.offer(), now, Progress::Offered));
        }
        match (plan.step, self.standing.latest()) {
            (Step::Send(clearance), Some(latest)) => {
                let live = slot
                    .cached
                    .as_ref()
                    .is_some_and(|grant| grant.decision.stamp == *latest && now < grant.decision.expires);
                let known_old = !self.record.rolled_back && Some(latest.epoch) <= self.record.known_old;
                let allowed =
                    live && !known_old && Some(latest.epoch) >= self.record.floor && !self.record.quarantine_stored;
                self.record.delegated_wrongly |= clearance.status() == Status::Delegated && !allowed;
                self.record.sent_on_hold |= now < slot.quiet_until;
                self.dispatches[index].attempts += 1;
                Phase::Sent(arrival, clearance, latest.epoch.get())
            }
            (Step::Send(_), None) => panic!("a clearance without a stamp"),
            (Step::Wait(_), _) => Phase::Held(arrival),
            (Step::Refuse(_), _) => Phase::Ended { may_have_run: false },
        }
    }

    fn reach_peer(&mut self, index: usize, sent: u64, fault: Option<Fault>) -> Heard {
        let capability = Capability { callers: ["a".to_owned()].into(), ..Capability::default() };
        let policy = Policy {
            callers: [("a".to_owned(), State::Converged)].into(),
            capabilities: [("c".to_owned(), capability)].into(),
        };
        let claim = Claim { caller: "a", stamp: Some(&stamp(sent)), claimed: Some("c"), routed: Some("c") };
        let echo = match self.peer_epoch.cmp(&sent) {
            std::cmp::Ordering::Less => Echo::Lower,
            std::cmp::Ordering::Equal => Echo::Same,
            std::cmp::Ordering::Greater => Echo::Other,
        };
        match fence::check(&stamp(self.peer_epoch), &policy, &claim) {
            Err(refused) if fault != Some(Fault::NoFence) => Heard::Fence(refused, echo),
            _ => {
                self.dispatches[index].runs += 1;
                self.record.ran_stale |= sent != self.peer_epoch;
                Heard::Response { code: 200, echo, policy_mismatch: false, outcome_unknown: false }
            }
        }
    }

    /// Puts `heard` in place of whatever the peer would say, or has said.
    fn answer_with(&mut self, index: usize, heard: Heard) {
        if let Phase::Sent(arrival, clearance, sent) | Phase::Answered(arrival, clearance, sent, ..) =
            self.dispatches[index].phase.clone()
        {
            self.dispatches[index].phase = Phase::Answered(arrival, clearance, sent, sent, heard);
            self.advance_dispatch(index, None);
        }
    }

    fn advance_negotiation(&mut self, pair: usize, fault: Option<Fault>) {
        let Some((mut offer, sent, progress)) = self.slots[pair].negotiation else { return };
        match fault {
            Some(Fault::FloorAtArrival) => offer.record = self.standing.record(),
            Some(Fault::NoOvertaking) => offer.changes_seen = u64::MAX,
            _ => {}
        }
        let next = match progress {
            Progress::Offered => Progress::Signed(self.peer_epoch),
            Progress::Signed(epoch) => match self.standing.judge(&offer, &stamp(epoch), false) {
                Judgement::Drop => return self.end_negotiation(pair, Ending::Dropped),
                Judgement::Regression(record) => Progress::Writing(None, record),
                Judgement::Write(record) => {
                    if fault == Some(Fault::UseBeforeWrite) {
                        self.install(pair, &offer, sent, epoch, record);
                    }
                    Progress::Writing(Some(epoch), record)
                }
            },
            Progress::Writing(epoch, record) => {
                self.disk = self.disk.join(record);
                self.record.quarantine_stored |= self.disk.quarantine.is_some();
                let Some(epoch) = epoch else { return self.end_negotiation(pair, Ending::Unsettled) };
                Progress::Written(epoch, self.disk)
            }
            Progress::Written(epoch, stored) => {
                let ending = self.install(pair, &offer, sent, epoch, stored);
                return self.end_negotiation(pair, ending);
            }
        };
        self.slots[pair].negotiation = Some((offer, sent, next));
    }

    fn install(&mut self, pair: usize, offer: &Offer, sent: Duration, epoch: u64, stored: PeerRecord) -> Ending {
        let stamp = stamp(epoch);
        let Some(accepted) = self.standing.accept(offer, &stamp, stored) else { return Ending::Dropped };
        self.record.floor = self.record.floor.max(Some(stamp.epoch));
        let decision = Decision {
            stamp,
            state: State::Converged,
            policy_epoch: Some(policy_epoch()),
            terms_met: true,
            expires: sent + TTL,
        };
        let slot = &mut self.slots[pair];
        slot.cached = Some(slot.pair.install(accepted, decision, sent));
        Ending::Delegates
    }

    fn end_negotiation(&mut self, pair: usize, ending: Ending) {
        self.record.dropped_a_bundle |= ending == Ending::Dropped;
        self.slots[pair].negotiation = None;
        self.slots[pair].pair.end_negotiation(ending, self.now, BACKOFF);
    }

    pub(super) fn runs_are_truthful(&self) -> bool {
        self.dispatches
            .iter()
            .all(|dispatch| dispatch.runs <= u8::from(dispatch.phase != Phase::Ended { may_have_run: false }))
    }

    pub(super) fn remembers(&self) -> bool {
        let record = self.standing.record();
        record.floor >= self.record.floor && (record.quarantine.is_some() || !self.record.quarantine_stored)
    }

    /// Once everything in flight has ended, a new dispatch must get through with no further fault.
    pub(super) fn honest_peer_is_served(&self, fault: Option<Fault>) -> bool {
        if self.record.rolled_back {
            return true;
        }
        let busy = self.slots.iter().any(|slot| slot.negotiation.is_some())
            || self.dispatches.iter().any(|dispatch| !matches!(dispatch.phase, Phase::Ended { .. }));
        if busy || self.standing.record().quarantine.is_some() {
            return self.standing.record().quarantine.is_none();
        }
        let mut world =
            Self { dispatches: Vec::new(), budget: Budget { dispatches: 1, ..Budget::NONE }, ..self.clone() };
        let round = [Action::Negotiation(0), Action::Wait, Action::Dispatch(0)];
        for action in
            [Action::Wait, Action::Arrive { pair: 0, hint: None }].into_iter().chain(round.into_iter().cycle().take(36))
        {
            world.apply(action, fault);
        }
        world.dispatches[0].runs == 1
    }

    pub(super) fn has_run(&self, attempts: u8) -> bool {
        self.dispatches.iter().any(|dispatch| dispatch.runs == 1 && dispatch.attempts == attempts)
    }

    pub(super) fn has_hold(&self) -> bool {
        self.slots.iter().any(|slot| slot.pair.hold.is_on())
    }
}
