//! Waiting for a turn, and reading events.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::{EventPage, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::follow::{self, AwaitedTurn};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Entry, Operation, Paging, Risk, Set, entry};
use crate::threads::record::work_id;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Wait>(), entry::<Events>()]
}

/// Wait until a turn ends or needs an answer. Returns the turn, its final message and what is pending.
#[derive(Deserialize, JsonSchema)]
struct Wait {
    thread_id: ThreadId,
    /// Default: the latest.
    turn_id: Option<String>,
    /// Default: what your client allows.
    #[schemars(range(max = 3600))]
    wait_seconds: Option<u64>,
    workspace_root: Option<PathBuf>,
}

/// A page of Codex's notifications, for one thread or for all. Each of the two has its own cursors.
#[derive(Deserialize, JsonSchema)]
struct Events {
    thread_id: Option<ThreadId>,
    #[serde(flatten)]
    paging: Paging,
    workspace_root: Option<PathBuf>,
}

impl Operation for Wait {
    const NAME: &str = "codex.app.turn.wait";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = AwaitedTurn;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<AwaitedTurn> {
        let client =
            daemon.app.client_for(call, self.workspace_root.as_deref(), &self.thread_id).await?;
        client
            .await_turn(
                call,
                &self.thread_id,
                self.turn_id,
                self.wait_seconds.unwrap_or(call.client.default_wait),
            )
            .await
    }
}

impl Operation for Events {
    const NAME: &str = "codex.app.events.read";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = EventPage;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<EventPage> {
        let mut work = None;
        if let Some(id) = &self.thread_id {
            let client = daemon.app.client_for(call, self.workspace_root.as_deref(), id).await?;
            work = Some(work_id(&client.subject, id));
        }
        let Paging { after_cursor, wait_seconds, .. } = self.paging;
        follow::read_events(call, work, after_cursor, self.paging.limit(), wait_seconds).await
    }
}
