//! Who may answer a request of Codex's.

use codexd_proto::ids::ApprovalId;
use codexd_proto::replies::Profile;

use super::need::Need;
use super::setup::Setup;
use crate::real_path::RealPath;

/// What an answer does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AnswerEffect {
    /// It says no, or the request has been answered already.
    Nothing,
    /// It only informs the model.
    Informs,
    /// It lets something happen that the sandbox would not allow.
    Grants,
}

impl AnswerEffect {
    /// Whether the person should be asked, because their yes would make the answer allowed.
    pub fn is_for_the_person(self, held: Profile) -> bool {
        self == Self::Grants && held == Profile::Standard
    }

    pub fn need(self, id: &ApprovalId, has_person_accepted: bool) -> Need {
        match self {
            Self::Nothing => Need::none(),
            Self::Informs => Need::new(Profile::Standard, "Answering a question"),
            Self::Grants if has_person_accepted => Need::new(Profile::Standard, "An approval"),
            Self::Grants => Need::new(
                Profile::Full,
                format_args!(
                    "The person has not accepted this, which they can do with `codexctl approve \
                     {id}`. Accepting it without them"
                ),
            ),
        }
    }

    /// An approval lets even a read-only turn write, though no lease was shown at its start.
    /// Returns the directory that the thread then counts as writing in.
    pub fn widens(self, setup: &Setup) -> Option<RealPath> {
        (self == Self::Grants && !setup.policy.can_write()).then(|| setup.cwd.clone())
    }
}
