//! A bounded look at a thread's latest history.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Profile;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::recent::{Bounds, RecentHistory};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Entry, Operation, Risk, Set, entry};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Recent>()]
}

/// A thread's latest turns, messages and items, newest first and with long text cut. It works where
/// a single item is too large for any page.
#[derive(Deserialize, JsonSchema)]
struct Recent {
    thread_id: ThreadId,
    /// The next_before_cursor of the call before.
    before_cursor: Option<String>,
    #[serde(flatten)]
    bounds: Bounds,
    workspace_root: Option<PathBuf>,
}

impl Operation for Recent {
    const NAME: &str = "codex.app.thread.recent";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RecentHistory;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RecentHistory> {
        let client =
            daemon.app.client_for(call, self.workspace_root.as_deref(), &self.thread_id).await?;
        client.recent(call, &self.thread_id, self.before_cursor, self.bounds).await
    }
}
