//! `codex.exec.*`: sessions of `codex exec`.

mod start;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{EventPage, Profile, SessionView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Entry, Operation, Paging, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::exec::follow::{self, ReleasedSession, SessionResult};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<start::Start>(),
        entry::<start::Resume>(),
        entry::<List>(),
        entry::<Events>(),
        entry::<GetResult>(),
        entry::<Cancel>(),
        entry::<Release>(),
    ]
}

/// The exec sessions that are kept, oldest first.
#[derive(Deserialize, JsonSchema)]
struct List {}

/// A page of an exec session's events. Reading consumes nothing.
#[derive(Deserialize, JsonSchema)]
struct Events {
    session_id: WorkId,
    #[serde(flatten)]
    paging: Paging,
}

/// The final message and exit of an exec session, as often as you like.
#[derive(Deserialize, JsonSchema)]
struct GetResult {
    session_id: WorkId,
    /// How long to wait for the session to end.
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
}

/// Stop an exec session and all that it started. cleanup_confirmed turns true when nothing is left.
#[derive(Deserialize, JsonSchema)]
struct Cancel {
    session_id: WorkId,
}

/// Forget a finished exec session, its result and its events. Codex's own history stays.
#[derive(Deserialize, JsonSchema)]
struct Release {
    session_id: WorkId,
}

#[derive(Serialize, JsonSchema)]
struct SessionList {
    sessions: Vec<SessionView>,
    max_sessions: usize,
}

impl Operation for List {
    const NAME: &str = "codex.exec.list";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = SessionList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<SessionList> {
        let max_sessions = call.services.settings.max_exec_sessions.get();
        Ok(SessionList { sessions: follow::list(call)?, max_sessions })
    }
}

impl Operation for Events {
    const NAME: &str = "codex.exec.events";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = EventPage;

    async fn run(self, call: &Call, _: &Daemon) -> Result<EventPage> {
        let Paging { after_cursor, wait_seconds, .. } = self.paging;
        follow::read_events(call, &self.session_id, after_cursor, self.paging.limit(), wait_seconds)
            .await
    }
}

impl Operation for GetResult {
    const NAME: &str = "codex.exec.result";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = SessionResult;

    async fn run(self, call: &Call, _: &Daemon) -> Result<SessionResult> {
        follow::result(call, &self.session_id, self.wait_seconds).await
    }
}

impl Operation for Cancel {
    const NAME: &str = "codex.exec.cancel";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = SessionView;

    async fn run(self, call: &Call, _: &Daemon) -> Result<SessionView> {
        follow::cancel(call, &self.session_id).await
    }
}

impl Operation for Release {
    const NAME: &str = "codex.exec.release";
    const SET: Set = Set::Exec;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ReleasedSession;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ReleasedSession> {
        follow::release(call, &self.session_id).await
    }
}
