//! What a call needs in order to be allowed.

use std::fmt::Display;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{Code, Profile};

use super::places::Places;
use crate::error::{Raise, Result};
use crate::real_path::RealPath;

/// The least profile that allows a call, the reason for that, and what the call works on.
#[derive(Clone, Debug)]
pub struct Need {
    profile: Profile,
    /// What about the call needs that profile, as the subject of a sentence.
    cause: String,
    /// What the call writes or reserves, each with its description. Outside the connection's roots
    /// that needs the full profile.
    owned: Vec<(String, Vec<RealPath>)>,
    /// The directories whose project settings Codex will load.
    entered: Vec<RealPath>,
    /// The paths below which the call can write, which a lease may forbid.
    pub writes: Vec<RealPath>,
    /// The thread that the call sets to work, which a spent budget may forbid.
    pub thread: Option<ThreadId>,
}

impl Need {
    pub fn new(profile: Profile, cause: impl Display) -> Self {
        Self {
            profile,
            cause: cause.to_string(),
            owned: Vec::new(),
            entered: Vec::new(),
            writes: Vec::new(),
            thread: None,
        }
    }

    /// What every profile may do.
    pub fn none() -> Self {
        Self::new(Profile::ReadOnly, "The call")
    }

    /// Adds one more thing that the call asks for. The need can only grow.
    pub fn and(mut self, profile: Profile, cause: impl Display) -> Self {
        if profile > self.profile {
            self.profile = profile;
            self.cause = cause.to_string();
        }
        self
    }

    pub fn with(mut self, other: Self) -> Self {
        self.owned.extend(other.owned);
        self.entered.extend(other.entered);
        self.and(other.profile, other.cause).writing(other.writes).working_on(other.thread)
    }

    /// The call writes those places, or keeps others out of them. `what` describes that.
    pub fn owning(mut self, what: &str, places: impl IntoIterator<Item = RealPath>) -> Self {
        self.owned.push((what.to_owned(), places.into_iter().collect()));
        self.and(Profile::Standard, what)
    }

    /// The call has Codex load the project settings of a directory.
    pub fn entering(mut self, cwd: RealPath) -> Self {
        self.entered.push(cwd);
        self
    }

    pub fn writing(mut self, places: impl IntoIterator<Item = RealPath>) -> Self {
        self.writes.extend(places);
        self
    }

    pub fn working_on(self, thread: Option<ThreadId>) -> Self {
        Self { thread: thread.or(self.thread), ..self }
    }

    pub fn owned(&self) -> impl Iterator<Item = &RealPath> {
        self.owned.iter().flat_map(|(_, places)| places)
    }

    pub fn entered(&self) -> &[RealPath] {
        &self.entered
    }

    /// Fails if the profile `held` is not enough. `by_token` only chooses the advice.
    pub fn check(&self, held: Profile, by_token: bool, places: &Places) -> Result<()> {
        let (profile, cause) = match self.fault_of(places) {
            Some(cause) if self.profile < Profile::Full => (Profile::Full, cause),
            _ => (self.profile, self.cause.clone()),
        };
        if profile <= held {
            return Ok(());
        }
        let grant = if by_token {
            format!("`codexctl subject add NAME --profile {profile}` and that subject's token")
        } else {
            format!("`codexd-mcp --profile {profile}` in the editor's MCP settings")
        };
        let message = format!(
            "{cause} needs the profile {profile}, and this connection has {held}. A person can \
             grant it with {grant}."
        );
        Err(Code::PermissionDenied
            .error(message)
            .detail("required_profile", profile)
            .detail("profile", held))
    }

    /// What about the call's places needs the full profile, if anything does.
    fn fault_of(&self, places: &Places) -> Option<String> {
        let is_foreign = |path: &RealPath| !places.may_own(path);
        if let Some((what, _)) = self.owned.iter().find(|(_, paths)| paths.iter().any(is_foreign)) {
            return Some(format!(
                "{what} outside this connection's workspaces (see --workspace), or in .git, .codex \
                 or .agents,"
            ));
        }
        let is_suspect = self.entered.iter().any(|cwd| places.may_have_planted_settings(cwd));
        is_suspect.then(|| {
            "Working below a .codex that is not at the top of the project, which a sandboxed \
             command could have written,"
                .to_owned()
        })
    }
}
