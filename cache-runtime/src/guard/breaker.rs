//! The circuit breaker, as a pure function of its state, the verdicts and the time.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Verdict;
use crate::clock::Moment;
use crate::config::OriginConfig;

/// The share of failures is taken over this many loads, or `min_calls` if that is more.
const WINDOW: usize = 100;

/// Whether an origin's breaker lets loads through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BreakerState {
    /// Loads run.
    Closed,
    /// Too many loads failed, so loads are refused.
    Open,
    /// One load may try; its outcome closes the breaker or opens it again.
    HalfOpen,
}

impl fmt::Display for BreakerState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        })
    }
}

/// Entitles a load's verdict to count, until the breaker next opens or closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Admission {
    era: u64,
    /// For a trial, the end of the time in which it is the only one.
    trial_until: Option<Moment>,
}

impl Admission {
    pub(super) fn is_trial(self) -> bool {
        self.trial_until.is_some()
    }
}

pub(super) struct Breaker {
    error_percent: usize,
    min_calls: usize,
    open_for: Duration,
    state: BreakerState,
    era: u64,
    refuses_until: Moment,
    recent: VecDeque<Verdict>,
    failures: usize,
}

impl Breaker {
    /// `None` when the origin has none of the breaker's settings.
    pub(super) fn configured(config: &OriginConfig) -> Option<Self> {
        let wanted =
            config.error_percent.or(config.min_calls).is_some() || config.open_for.is_some();
        wanted.then(|| Self {
            error_percent: config.error_percent.unwrap_or(50) as usize,
            min_calls: config.min_calls.unwrap_or(20) as usize,
            open_for: config.open_for.unwrap_or(Duration::from_secs(5)),
            state: BreakerState::Closed,
            era: 0,
            refuses_until: Moment::PAST,
            recent: VecDeque::new(),
            failures: 0,
        })
    }

    pub(super) fn state(&self) -> BreakerState {
        self.state
    }

    /// Goes half-open when that is due.
    pub(super) fn advance(&mut self, now: Moment) {
        if self.state == BreakerState::Open && now >= self.refuses_until {
            self.state = BreakerState::HalfOpen;
        }
    }

    /// For how long loads are still refused.
    pub(super) fn refuses_for(&self, now: Moment) -> Option<Duration> {
        (now < self.refuses_until).then(|| self.refuses_until.since(now))
    }

    pub(super) fn admit(&mut self, now: Moment) -> Result<Admission, Duration> {
        if let Some(wait) = self.refuses_for(now) {
            return Err(wait);
        }
        if self.state == BreakerState::Closed {
            return Ok(Admission { era: self.era, trial_until: None });
        }
        // A trial that hangs gives way to another after one more period.
        self.refuses_until = now + self.open_for;
        Ok(Admission { era: self.era, trial_until: Some(self.refuses_until) })
    }

    /// The load did not run to a verdict. If it was the trial, the next load is.
    pub(super) fn abandon(&mut self, admission: Admission) {
        if admission.era == self.era && admission.trial_until == Some(self.refuses_until) {
            self.refuses_until = Moment::PAST;
        }
    }

    pub(super) fn record(&mut self, admission: Admission, verdict: Verdict, now: Moment) {
        if admission.era != self.era {
            return;
        }
        if !admission.is_trial() {
            self.remember(verdict);
        }
        match verdict {
            Verdict::Success if admission.is_trial() => {
                self.enter(BreakerState::Closed, Moment::PAST);
            }
            Verdict::Failure if admission.is_trial() || self.fails_too_often() => {
                self.enter(BreakerState::Open, now + self.open_for);
            }
            _ => {}
        }
    }

    fn remember(&mut self, verdict: Verdict) {
        if self.recent.len() == WINDOW.max(self.min_calls) {
            self.failures -= usize::from(self.recent.pop_front() == Some(Verdict::Failure));
        }
        self.recent.push_back(verdict);
        self.failures += usize::from(verdict == Verdict::Failure);
    }

    fn fails_too_often(&self) -> bool {
        let calls = self.recent.len();
        calls >= self.min_calls && self.failures * 100 >= calls * self.error_percent
    }

    fn enter(&mut self, state: BreakerState, refuses_until: Moment) {
        self.state = state;
        self.refuses_until = refuses_until;
        self.era += 1;
        self.recent.clear();
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::BreakerState::{Closed, HalfOpen, Open};
    use super::Verdict::{Failure, Success};
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::PAST + Duration::from_secs(seconds)
    }

    fn after(verdicts: impl IntoIterator<Item = Verdict>) -> Breaker {
        let mut breaker = Breaker::configured(&OriginConfig::default().min_calls(4)).unwrap();
        for verdict in verdicts {
            let admission = breaker.admit(at(0)).unwrap();
            breaker.record(admission, verdict, at(0));
        }
        breaker
    }

    #[test]
    fn opens_at_the_share_and_not_before_min_calls() {
        assert_eq!(after([Failure; 3]).state(), Closed);
        assert_eq!(after([Success, Success, Success, Failure, Failure]).state(), Closed);
        assert_eq!(after([Success, Success, Failure, Failure]).state(), Open);
    }

    #[test]
    fn old_successes_are_forgotten() {
        let history = |failures| [vec![Success; 1_000], vec![Failure; failures]].concat();
        assert_eq!(after(history(49)).state(), Closed);
        assert_eq!(after(history(50)).state(), Open);
    }

    #[test]
    fn one_trial_at_a_time_unless_it_hangs_or_leaves() {
        let mut breaker = after([Failure; 4]);
        assert_eq!(breaker.admit(at(2)), Err(Duration::from_secs(3)));
        breaker.advance(at(5));
        assert_eq!(breaker.state(), HalfOpen);

        let hung = breaker.admit(at(5)).unwrap();
        assert!(breaker.admit(at(9)).is_err());
        let second = breaker.admit(at(10)).unwrap();
        breaker.abandon(hung);
        assert!(breaker.admit(at(10)).is_err());
        breaker.abandon(second);
        assert!(breaker.admit(at(10)).is_ok());
    }

    #[test]
    fn a_verdict_from_before_a_transition_does_not_count() {
        let mut breaker = after([Failure; 3]);
        let (last, late) = (breaker.admit(at(0)).unwrap(), breaker.admit(at(0)).unwrap());
        breaker.record(last, Failure, at(0));
        breaker.record(late, Success, at(1));
        assert_eq!(breaker.state(), Open);

        let (slow, quick) = (breaker.admit(at(5)).unwrap(), breaker.admit(at(10)).unwrap());
        breaker.record(quick, Success, at(10));
        breaker.record(slow, Failure, at(11));
        assert_eq!(breaker.state(), Closed);
    }
}
