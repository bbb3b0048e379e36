//! What a job's task does next, and the only ways from one step to another.
//!
//! A step is stored with the job before it begins, so that a new daemon goes on with it. The steps
//! of an ordinary job need no commit of their own, because other records imply them.

use codexd_proto::ids::ProcessId;
use codexd_proto::replies::CheckReport;
use serde::{Deserialize, Serialize};

use super::delegate::Candidate;
use super::limits::Limit;
use super::round::Round;
use crate::error::Error;
use crate::turns::Halt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Waits for the caller's environment, the job's thread, and a place to run in.
    Queued(Round),
    /// Gets Codex ready, and puts the round's turn on record.
    Starting(Round),
    /// Gives Codex the prompt, and follows the turn to its end.
    Working(Round),
    /// Waits for a usage limit to reset.
    Held(Box<Held>),
    /// Runs a delegate's check, unless that is on record, and waits for its end.
    Checking(Box<Trial>),
    /// Waits until one of a delegate's attempts has passed, and all have ended.
    Comparing,
    /// Makes the result, with a review's verdict or a delegate's patch, and stores it.
    Concluding(Conclusion),
    /// Waits until no process of the job is left, and stores that.
    CleaningUp,
    Closed,
}

/// A round that waits for a usage limit to reset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub round: Round,
    pub limit: Limit,
    /// It is kept running, since after a crash only it may still have the caller's environment.
    pub runtime: ProcessId,
}

/// One run of a delegate's check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The round that has just ended, and what it has made.
    pub round: Round,
    pub candidate: Candidate,
    /// How the last candidate has failed. With this, the check runs on the untouched tree.
    pub failure: Option<CheckReport>,
}

/// Why a job has nothing more to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    /// Its last turn is over. `halt` is why the job was stopped, if the turn's record may lack that.
    TurnEnded {
        round: Round,
        halt: Option<Halt>,
    },
    /// A delegate's last check is over.
    Checked {
        trial: Box<Trial>,
        report: CheckReport,
        halt: Option<Halt>,
    },
    /// A delegate's attempts have all ended.
    Compared,
    /// A review has found no changes.
    NothingToAsk,
    /// It was stopped before Codex had its prompt.
    Halted(Halt),
    NotStarted(Error),
}

/// How a step has ended.
#[derive(Clone, Debug)]
pub enum Event {
    /// The step has done what it is for.
    Done,
    /// The turn has ended, and the job needs another.
    AnotherRound(Round),
    ToCheck(Box<Trial>),
    ToHold(Box<Held>),
    ToCompare,
    Concluded(Conclusion),
}

impl Default for Step {
    fn default() -> Self {
        Self::Queued(Round::default())
    }
}

impl Step {
    pub fn after(self, event: Event) -> Self {
        use Event::*;
        use Step::{
            Checking, CleaningUp, Closed, Comparing, Concluding, Held, Queued, Starting, Working,
        };
        match (self, event) {
            (Queued(round), Done) => Starting(round),
            (Starting(round), Done) => Working(round),
            (Working(round), Done) => Concluding(Conclusion::TurnEnded { round, halt: None }),
            (Working(_) | Checking(_), AnotherRound(next)) => Starting(next),
            (Working(_) | Checking(_), ToCheck(trial)) => Checking(trial),
            (Starting(_) | Working(_), ToHold(held)) => Held(held),
            (Held(held), Done) => Queued(held.round),
            (Queued(_), ToCompare) => Comparing,
            (Comparing, Done) => Concluding(Conclusion::Compared),
            (Queued(_) | Starting(_) | Working(_) | Held(_) | Checking(_), Concluded(why)) => {
                Concluding(why)
            }
            (Concluding(_), Done) => CleaningUp,
            (CleaningUp | Closed, Done) => Closed,
            // These events can't happen in these steps.
            (step, Done | AnotherRound(_) | ToCheck(_) | ToHold(_) | ToCompare | Concluded(_)) => {
                step
            }
        }
    }

    /// Whether the job counts towards `max_running_jobs`. Only `Queued` gets it a place.
    pub fn holds_place(&self) -> bool {
        match self {
            Self::Starting(_) | Self::Working(_) | Self::Checking(_) | Self::Concluding(_) => true,
            Self::Queued(_) | Self::Held(_) | Self::Comparing | Self::CleaningUp | Self::Closed => {
                false
            }
        }
    }

    /// False if `resume` finds the step without its being stored.
    pub fn must_be_stored(&self) -> bool {
        match self {
            Self::Queued(round) | Self::Starting(round) => *round != Round::default(),
            Self::Held(_) | Self::Checking(_) => true,
            Self::Working(_)
            | Self::Comparing
            | Self::Concluding(_)
            | Self::CleaningUp
            | Self::Closed => false,
        }
    }

    /// The step that a new daemon goes on with, from the one that was stored last. `on_record` is
    /// the number of the round whose turn is stored, if there is one.
    pub fn resume(self, has_ended: bool, on_record: Option<usize>) -> Self {
        match (self, on_record) {
            _ if has_ended => Self::CleaningUp,
            (Self::Queued(round) | Self::Starting(round), Some(n)) if n >= round.number() => {
                Self::Working(round)
            }
            (Self::Starting(round), None) => Self::Queued(round),
            (step, _) => step,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn hold(round: Round) -> Event {
        let limit = Limit { account: String::new(), until: jiff::Timestamp::UNIX_EPOCH };
        let round = round.held_until(limit.until);
        Event::ToHold(Held { round, limit, runtime: ProcessId::random() }.into())
    }

    /// What survives a crash.
    #[derive(Default)]
    struct Stored {
        step: Step,
        has_ended: bool,
        turn: Option<usize>,
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whenever_the_daemon_crashes_a_round_starts_once_and_the_job_ends_once(
            choices in vec((0..6u8, any::<bool>()), 0..30),
        ) {
            let mut stored = Stored::default();
            let mut step = Step::default();
            for (choice, crashes) in choices.into_iter().chain([(0, false); 6]) {
                let event = match (&step, choice) {
                    (Step::Working(round), 1 | 2) => Event::AnotherRound(round.following()),
                    (Step::Working(round), 3) => {
                        let candidate = Candidate { tree: codexd_proto::ids::Oid("0".into()), warnings: Vec::new() };
                        Event::ToCheck(Trial { round: round.clone(), candidate, failure: None }.into())
                    }
                    (Step::Starting(round), 5) => hold(round.clone()),
                    (Step::Working(round), 5) => hold(round.following()),
                    (Step::Checking(trial), 1 | 2) => Event::AnotherRound(trial.round.following()),
                    (Step::Checking(_), _) | (Step::Queued(_) | Step::Starting(_) | Step::Working(_) | Step::Held(_), 4) => {
                        Event::Concluded(Conclusion::Halted(Halt::Cancel))
                    }
                    (Step::Starting(round), _) => {
                        prop_assert!(stored.turn < Some(round.number()) && !stored.has_ended);
                        stored.turn = Some(round.number());
                        Event::Done
                    }
                    (Step::Concluding(_), _) => {
                        prop_assert!(!std::mem::replace(&mut stored.has_ended, true));
                        Event::Done
                    }
                    _ => Event::Done,
                };
                step = step.after(event);
                if step.must_be_stored() {
                    stored.step = step.clone();
                }
                if crashes {
                    step = stored.step.clone().resume(stored.has_ended, stored.turn);
                }
            }
            prop_assert!(step == Step::Closed && stored.has_ended);
        }
    }
}
