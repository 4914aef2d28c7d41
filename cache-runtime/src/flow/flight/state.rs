//! Who runs and who waits for one key: pure decisions, apart from locks and wake-ups.

use smallvec::SmallVec;

use crate::clock::Moment;
use crate::invalidation::Tick;

/// After an error that cannot be shared, each wave of waiters is this many times the last.
pub(crate) const WAVE_GROWTH: usize = 4;

/// A member's part in its flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has nothing to serve.
    Caller,
    /// It replaces a value that is still served, so callers do not wait for it.
    Refresh,
    /// A call inside a load that has found a stale value, and waits for the new one. As with a
    /// refresh, other callers do not wait for it.
    Reload,
    /// `refresh` or `set`: it waits for no other load, and its value invalidates every other.
    Replacement,
    /// It caches and shares no load: an uncached call, or a read that never loads.
    Bystander,
}

impl Role {
    /// Whether it takes turns with the other members.
    pub(crate) fn runs(self) -> bool {
        matches!(self, Self::Caller | Self::Refresh | Self::Reload)
    }
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It reads the store, or waits for another run of this process.
    Reading,
    /// It asks for the lease, or waits for another process's.
    Claiming,
    /// It waits at a guard.
    Queued,
    Loading {
        began: Tick,
        takeover: Moment,
    },
}

/// A call or a refresh in a flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) id: u64,
    /// When it began. It can use whatever is as of this tick or later.
    pub(crate) since: Tick,
    pub(crate) role: Role,
    /// Whether it is part of a load that holds a permit, which a queued run may be waiting for.
    pub(crate) holds_permit: bool,
}

/// The time, and the tick below which tags, `clear` and gaps have outdated the key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) time: Moment,
    pub(crate) floor: Tick,
    /// When a stage that begins now stops holding others back.
    pub(crate) takeover: Moment,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Turn<T> {
    Take(T),
    Go,
    /// Until something changes, or until then.
    Wait(Moment),
}

/// How a run ends.
pub(crate) enum Ending<T> {
    /// With an outcome for every member that began no later than the tick.
    Shared(T, Tick),
    /// As `Shared`, with a stale value, which is of no use to a [`Role::Reload`].
    Stale(T, Tick),
    /// With an error or a panic that others cannot have.
    Failed,
    Abandoned,
}

struct Runner {
    member: Member,
    stage: Stage,
    /// Ends a stage before the load too, since its future may never be polled again.
    takeover: Moment,
    /// One of a wave, which runs beside the others.
    in_wave: bool,
}

impl Runner {
    fn new(member: Member, now: Now) -> Self {
        Self { member, stage: Stage::Reading, takeover: now.takeover, in_wave: false }
    }
}

pub(crate) struct State<T> {
    runners: SmallVec<[Runner; 1]>,
    /// Boxed, since a flight of one has none.
    outcome: Option<Box<(T, Tick)>>,
    is_outcome_stale: bool,
    /// Values as of an earlier tick predate an invalidation of this key.
    voided: Tick,
    /// The size of the last wave, and how many places in it are still free.
    wave: usize,
    places: usize,
}

impl<T: Clone> State<T> {
    pub(super) fn new() -> Self {
        Self {
            runners: SmallVec::new(),
            outcome: None,
            is_outcome_stale: false,
            voided: Tick::FIRST,
            wave: 0,
            places: 0,
        }
    }

    /// What a caller that is not running does. On `Go` it is running.
    pub(super) fn turn(&mut self, member: Member, now: Now) -> Turn<T> {
        if let Some(outcome) = self.outcome_for(member) {
            return Turn::Take(outcome);
        }
        let in_wave = self.places > 0 && self.wave > 1;
        if !in_wave
            && let Some(until) = self.awaited(member, now, |it| it.member.role == Role::Caller)
        {
            return Turn::Wait(until);
        }
        self.places = self.places.saturating_sub(1);
        self.runners.push(Runner { in_wave, ..Runner::new(member, now) });
        Turn::Go
    }

    /// Starts a refresh, unless one is under way or a load is.
    pub(super) fn begin_refresh(&mut self, member: Member, now: Now) -> bool {
        let rival = |it: &Runner| it.member.role == Role::Refresh || it.stage != Stage::Reading;
        let free = self.awaited(member, now, rival).is_none();
        if free {
            self.begin(member, now);
        }
        free
    }

    /// Makes a member that is not running run, whatever else does.
    pub(super) fn begin(&mut self, member: Member, now: Now) {
        self.runners.push(Runner::new(member, now));
    }

    /// What a runner that needs a load does. On `Go` it is the one to claim.
    pub(super) fn advance(&mut self, member: Member, now: Now) -> Turn<T> {
        if let Some(outcome) = self.outcome_for(member) {
            return Turn::Take(outcome);
        }
        // A queued refresh yields to callers at its guard, so none of them may wait for it.
        let ahead = |it: &Runner| match it.stage {
            Stage::Reading => false,
            Stage::Queued => it.member.role != Role::Refresh,
            Stage::Claiming | Stage::Loading { .. } => true,
        };
        let in_wave = self.runners.iter().any(|it| it.member.id == member.id && it.in_wave);
        let awaited = if in_wave { None } else { self.awaited(member, now, ahead) };
        if let Some(runner) = self.runner(member) {
            runner.stage = if awaited.is_some() { Stage::Reading } else { Stage::Claiming };
            runner.takeover = now.takeover;
        }
        awaited.map_or(Turn::Go, Turn::Wait)
    }

    pub(super) fn set_stage(&mut self, member: Member, stage: Stage) {
        if let Some(runner) = self.runner(member) {
            runner.stage = stage;
        }
    }

    fn runner(&mut self, member: Member) -> Option<&mut Runner> {
        self.runners.iter_mut().find(|it| it.member.id == member.id)
    }

    pub(super) fn void(&mut self, floor: Tick) {
        self.voided = self.voided.max(floor);
    }

    pub(super) fn is_voided(&self, as_of: Tick) -> bool {
        as_of < self.voided
    }

    /// Ends a member's run. Says whether that changes anything, and gives the outcome that is
    /// no longer needed.
    pub(super) fn end(&mut self, member: Member, ending: Ending<T>) -> (bool, Option<T>) {
        let running = self.runners.iter().position(|it| it.member.id == member.id);
        let running = running.map(|index| self.runners.swap_remove(index)).is_some();
        let is_stale = matches!(ending, Ending::Stale(..));
        match ending {
            Ending::Shared(outcome, as_of) | Ending::Stale(outcome, as_of) => {
                (self.wave, self.places) = (0, 0);
                if self.outcome.as_deref().is_some_and(|(_, last)| *last >= as_of) {
                    return (true, Some(outcome));
                }
                self.is_outcome_stale = is_stale;
                return (
                    true,
                    self.outcome.replace(Box::new((outcome, as_of))).map(|older| older.0),
                );
            }
            Ending::Failed if running && self.runners.is_empty() => {
                self.wave = self.wave.saturating_mul(WAVE_GROWTH).max(1);
                self.places = self.wave;
            }
            Ending::Failed | Ending::Abandoned => {}
        }
        (running, None)
    }

    /// Leaves no more places in the wave, and gives its size: zero unless the last run has failed.
    pub(super) fn close_wave(&mut self) -> usize {
        self.places = 0;
        self.wave
    }

    pub(super) fn is_running(&self, member: Member) -> bool {
        self.runners.iter().any(|it| it.member.id == member.id)
    }

    pub(super) fn came_during_load(&self, member: Member) -> bool {
        let began_before =
            |stage| matches!(stage, Stage::Loading { began, .. } if began < member.since);
        self.runners.iter().any(|runner| began_before(runner.stage))
    }

    pub(super) fn outcome_for(&self, member: Member) -> Option<T> {
        let (outcome, as_of) = self.outcome.as_deref()?;
        let is_of_use = !(self.is_outcome_stale && member.role == Role::Reload);
        (is_of_use && member.since <= *as_of).then(|| outcome.clone())
    }

    /// How long `member` can wait for the other runners that `counts`; `None` if none is of use.
    fn awaited(
        &self,
        member: Member,
        now: Now,
        counts: impl Fn(&Runner) -> bool,
    ) -> Option<Moment> {
        let others = self.runners.iter().filter(|it| it.member.id != member.id && counts(it));
        let of_use_until = |runner: &Runner| match runner.stage {
            Stage::Queued if member.holds_permit => None,
            Stage::Reading | Stage::Claiming | Stage::Queued => Some(runner.takeover),
            Stage::Loading { began, takeover } => {
                // An invalidation does not concern those who came before the load began, and so
                // no number of them starves anyone.
                let valid = member.since <= began || began >= self.voided.max(now.floor);
                valid.then_some(takeover)
            }
        };
        others.filter_map(of_use_until).max().filter(|until| now.time < *until)
    }
}
