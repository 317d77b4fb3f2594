//! A task's state, its deadlines, and when to look next.

use serde::{Deserialize, Serialize};

use super::{Look, Millis, Phase, Seen, Sight};

/// One denial may come from a replica of the peer that has not yet heard of the task.
const DENIALS_APART: Millis = 1_000;
const FIRST_GAP: Millis = 1_000;
const LONGEST_STALLED_GAP: Millis = 600_000;
const LONGEST_PAUSE: Millis = 3_600_000;

/// In the order in which they need attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Stalled,
    Lost,
    Failed,
    Open,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    NotStarted,
    NotFinished,
    NoAnswer,
    NotFound,
    Expired,
    Failed,
    Rejected,
    /// A2A's spelling, and MCP's.
    Canceled,
    Cancelled,
    /// By an operator.
    Closed,
}

/// The settings as they were at the acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) start_within: Millis,
    pub(crate) finish_within: Millis,
    pub(crate) poll: Millis,
    /// For all waits for the agent's input together.
    pub(crate) wait_within: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Course {
    pub(crate) state: State,
    pub(crate) reason: Option<Reason>,
    /// When it entered that state.
    pub(crate) since: Millis,
    pub(crate) acknowledged: Millis,
    /// When the latest look was sent.
    pub(crate) looked: Millis,
    pub(super) limits: Limits,
    pub(super) peer_state: Option<String>,
    /// Why the last look failed, or who ended it if the peer did not.
    pub(super) note: Option<String>,
    pub(super) waiting_since: Option<Millis>,
    waited: Millis,
    started: bool,
    ttl: Option<Millis>,
    pause: Millis,
    /// When the peer last showed the task, and when it first denied it after that.
    shown: Millis,
    denied: Option<Millis>,
    must_confirm: bool,
    /// None if no look can be made.
    next_look: Option<Millis>,
}

impl Course {
    /// `unfollowable` says why no look can ever be made.
    pub(crate) fn begin(
        limits: Limits,
        seen: Seen,
        pause: Option<Millis>,
        unfollowable: Option<String>,
        now: Millis,
    ) -> Self {
        let mut course = Self {
            state: State::Open,
            reason: None,
            since: now,
            acknowledged: now,
            looked: now,
            limits,
            peer_state: None,
            note: None,
            waiting_since: None,
            waited: 0,
            started: false,
            ttl: None,
            pause: 0,
            shown: now,
            denied: None,
            must_confirm: false,
            next_look: Some(now),
        };
        course.take(&Look {
            sent: now,
            answered: now,
            by_agent: false,
            sight: Sight::Seen(seen),
            pause,
        });
        course.next_look.take_if(|_| unfollowable.is_some());
        Self {
            note: unfollowable,
            ..course
        }
    }

    pub(crate) fn take(&mut self, look: &Look) {
        let is_end = matches!(&look.sight, Sight::Seen(seen) if seen.phase.is_final());
        let stands = match look.sight {
            Sight::Seen(_) => !self.has_ended(),
            Sight::Gone { .. } | Sight::Failed(_) => self.is_live(),
        };
        if !stands || (look.sent < self.shown && !is_end) {
            return;
        }
        self.looked = self.looked.max(look.sent);
        match &look.sight {
            Sight::Seen(seen) => self.show(seen, look),
            Sight::Gone { expired } => self.deny(*expired, look),
            Sight::Failed(cause) => {
                self.note = Some(cause.clone());
                self.must_confirm = false;
                if self.state == State::Stalled || look.sent >= self.deadline().0 {
                    self.enter(State::Stalled, Some(Reason::NoAnswer), look.answered);
                }
            }
        }
        self.pause = look.pause.unwrap_or(0).min(LONGEST_PAUSE);
        self.plan_look(look.answered, look.by_agent);
    }

    fn show(&mut self, seen: &Seen, look: &Look) {
        let now = look.answered;
        (self.shown, self.denied, self.must_confirm, self.note) = (look.sent, None, false, None);
        self.peer_state = seen
            .word
            .clone()
            .or(self.peer_state.take().filter(|_| !seen.phase.is_final()));
        self.ttl = seen.ttl.or(self.ttl);
        self.started |= seen.phase != Phase::Queued;
        if seen.phase == Phase::Waiting {
            self.waiting_since.get_or_insert(now);
        } else if let Some(since) = self.waiting_since.take() {
            self.waited = (self.waited + now.saturating_sub(since)).min(self.limits.wait_within);
        }
        let (deadline, missed) = self.deadline();
        match seen.phase {
            Phase::Done => self.enter(State::Done, None, now),
            Phase::Failed(reason) => self.enter(State::Failed, Some(reason), now),
            _ if look.sent >= deadline => self.enter(State::Stalled, Some(missed), now),
            _ => self.enter(State::Open, None, now),
        }
    }

    fn deny(&mut self, expired: bool, look: &Look) {
        self.must_confirm = look.sent < *self.denied.get_or_insert(look.answered) + DENIALS_APART;
        if !self.must_confirm {
            let outlived = |ttl: Millis| self.denied >= Some(self.acknowledged.saturating_add(ttl));
            let reason = if expired || self.ttl.is_some_and(outlived) {
                Reason::Expired
            } else {
                Reason::NotFound
            };
            self.note = None;
            self.enter(State::Lost, Some(reason), look.answered);
        }
    }

    /// An end that the agent or an operator reports.
    pub(crate) fn close(&mut self, state: State, reason: Option<Reason>, by: String, now: Millis) {
        if !self.has_ended() {
            self.note = Some(by);
            self.enter(state, reason, now);
        }
    }

    /// The agent's open stream stands in for a look that is not urgent.
    pub(crate) fn postpone(&mut self, now: Millis) {
        self.plan_look(now, true);
    }

    fn plan_look(&mut self, now: Millis, agent_watches: bool) {
        let poll = self.limits.poll;
        let gap = match self.state {
            State::Stalled => (now.saturating_sub(self.since) / 2)
                .min(LONGEST_STALLED_GAP)
                .max(2 * poll),
            _ if agent_watches => poll,
            // Short work is seen to end soon, and long work costs few looks.
            _ => now
                .saturating_sub(self.acknowledged)
                .max(FIRST_GAP)
                .min(poll),
        };
        self.next_look = self.next_look.map(|_| now + gap.max(self.pause));
    }

    fn enter(&mut self, state: State, reason: Option<Reason>, now: Millis) {
        if state != self.state {
            self.since = now;
        }
        (self.state, self.reason) = (state, reason);
    }

    /// The next deadline, and what missing it is called.
    fn deadline(&self) -> (Millis, Reason) {
        let Limits {
            start_within,
            finish_within,
            wait_within,
            ..
        } = self.limits;
        match self.waiting_since {
            Some(since) => (
                since + wait_within.saturating_sub(self.waited),
                Reason::NotFinished,
            ),
            None if self.started => (
                self.acknowledged + finish_within + self.waited,
                Reason::NotFinished,
            ),
            None => (
                self.acknowledged + start_within.min(finish_within),
                Reason::NotStarted,
            ),
        }
    }

    /// From then on, a look at it goes before the routine ones.
    pub(crate) fn urgent(&self) -> Option<Millis> {
        match self.denied {
            Some(denied) if self.must_confirm && self.is_live() => Some(denied + DENIALS_APART),
            _ => (self.state == State::Open).then(|| self.deadline().0),
        }
    }

    /// When the next look is due, if there will be one.
    pub(crate) fn due(&self) -> Option<Millis> {
        self.next_look
            .filter(|_| self.is_live())
            .into_iter()
            .chain(self.urgent())
            .min()
    }

    /// Why the last look failed, or why none can be made.
    pub(crate) fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.state, State::Open | State::Stalled)
    }

    /// A lost task has not: the peer may yet show it.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Done | State::Failed)
    }
}

impl State {
    pub(crate) const ALL: [Self; 5] = [
        Self::Stalled,
        Self::Lost,
        Self::Failed,
        Self::Open,
        Self::Done,
    ];

    pub(crate) fn word(self) -> &'static str {
        ["stalled", "lost", "failed", "open", "done"][self as usize]
    }
}

impl std::str::FromStr for State {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL
            .into_iter()
            .find(|state| word.eq_ignore_ascii_case(state.word()));
        known.ok_or("a task's state is open, done, failed, stalled or lost")
    }
}

impl Reason {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::NotStarted => "not_started",
            Self::NotFinished => "not_finished",
            Self::NoAnswer => "no_answer",
            Self::NotFound => "not_found",
            Self::Expired => "expired",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Canceled => "canceled",
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
        }
    }
}
