//! The state of a job as its callers see it. What its task does next is a `Step`.

use codexd_proto::replies::JobStatus;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::turns::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Codex has not been given the prompt.
    Queued,
    Running {
        since: Timestamp,
    },
    /// It waits for a usage limit to reset.
    Held {
        since: Option<Timestamp>,
        until: Timestamp,
    },
    Ended {
        since: Option<Timestamp>,
        at: Timestamp,
        ending: Ending,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Transition {
    Began(Timestamp),
    HeldUntil(Timestamp),
    Released,
    Ended(Timestamp, Ending),
}

impl State {
    /// A transition may come again after a crash, and then changes nothing.
    pub fn after(self, event: Transition) -> Self {
        match (self, event) {
            (Self::Ended { .. }, _) => self,
            (_, Transition::Began(now)) => {
                Self::Running { since: self.started_at().unwrap_or(now) }
            }
            (_, Transition::HeldUntil(until)) => Self::Held { since: self.started_at(), until },
            (_, Transition::Released) => {
                self.started_at().map_or(Self::Queued, |since| Self::Running { since })
            }
            (_, Transition::Ended(at, ending)) => {
                Self::Ended { since: self.started_at(), at, ending }
            }
        }
    }

    pub fn status(self) -> JobStatus {
        match self {
            Self::Queued | Self::Held { .. } => JobStatus::Queued,
            Self::Running { .. } => JobStatus::Running,
            Self::Ended { ending, .. } => match ending {
                Ending::Answered | Ending::Refused => JobStatus::Done,
                Ending::Failed => JobStatus::Failed,
                Ending::Cancelled => JobStatus::Cancelled,
                Ending::TimedOut => JobStatus::Timeout,
            },
        }
    }

    pub fn result_ok(self) -> Option<bool> {
        self.ended().map(|(_, ending)| ending == Ending::Answered)
    }

    pub fn started_at(self) -> Option<Timestamp> {
        match self {
            Self::Queued => None,
            Self::Running { since } => Some(since),
            Self::Held { since, .. } | Self::Ended { since, .. } => since,
        }
    }

    pub fn resumes_at(self) -> Option<Timestamp> {
        if let Self::Held { until, .. } = self { Some(until) } else { None }
    }

    pub fn ended(self) -> Option<(Timestamp, Ending)> {
        match self {
            Self::Ended { at, ending, .. } => Some((at, ending)),
            Self::Queued | Self::Running { .. } | Self::Held { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::{collection, option, sample};

    use super::Ending::*;
    use super::*;

    fn events() -> impl Strategy<Value = Vec<Transition>> {
        let ending =
            option::of(sample::select(vec![Answered, Refused, Failed, Cancelled, TimedOut]));
        let event = (0..100i64, ending).prop_map(|(second, ending)| {
            let at = Timestamp::from_second(second).unwrap();
            let other = [Transition::Began(at), Transition::HeldUntil(at), Transition::Released];
            ending.map_or(other[second as usize % 3], |ending| Transition::Ended(at, ending))
        });
        collection::vec(event, 0..8)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_first_ending_stands_and_a_job_starts_once(events in events()) {
            let state = events.iter().copied().fold(State::Queued, State::after);
            let first_ending = events.iter().find_map(|event| match *event {
                Transition::Ended(at, ending) => Some((at, ending)),
                _ => None,
            });
            let mut before_end = events.iter().take_while(|it| !matches!(it, Transition::Ended(..)));
            let start = before_end.find_map(|event| match *event {
                Transition::Began(at) => Some(at),
                _ => None,
            });
            prop_assert_eq!((state.started_at(), state.ended()), (start, first_ending));
        }
    }
}
