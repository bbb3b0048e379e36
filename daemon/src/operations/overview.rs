//! All work across all editors, for the person: once, as a stream, or event by event.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{
    CompletedId, IdKind, OutstandingList, Overview, UsageReport, WorkEvents,
};
use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Entry, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::reports::{completion, logs, outstanding, overview, usage};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<ListOutstanding>(),
        entry::<GetOverview>(),
        entry::<Watch>(),
        entry::<Events>(),
        entry::<Complete>(),
        entry::<GetUsage>(),
    ]
}

/// The daemon, its runtimes, the work under way and pending cleanup. Starts no Codex.
#[derive(Deserialize, JsonSchema)]
struct GetOverview {}

/// Sends the overview whenever it changes, with memory, requests and recent jobs, until the daemon stops.
#[derive(Deserialize, JsonSchema)]
struct Watch {}

/// A page of the events of a job, an exec session or a loaded thread, and whether that is over.
#[derive(Deserialize, JsonSchema)]
struct Events {
    work_id: WorkId,
    after_cursor: u64,
    /// Wait for a first event.
    wait: bool,
}

/// The one id that begins with a prefix.
#[derive(Deserialize, JsonSchema)]
struct Complete {
    kind: IdKind,
    prefix: WorkId,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct NoMembers {}

impl Operation for GetOverview {
    const NAME: &str = "codexd.status";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Overview;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Overview> {
        overview::with_disk(call, daemon).await
    }
}

impl Operation for Watch {
    const NAME: &str = "codexd.watch";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = NoMembers;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<NoMembers> {
        overview::stream(call, daemon).await.map(|()| NoMembers {})
    }
}

impl Operation for Events {
    const NAME: &str = "codexd.events";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = WorkEvents;

    async fn run(self, call: &Call, _: &Daemon) -> Result<WorkEvents> {
        logs::page(call, &self.work_id, self.after_cursor, self.wait).await
    }
}

impl Operation for Complete {
    const NAME: &str = "codexd.complete";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = CompletedId;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<CompletedId> {
        completion::complete(&daemon.services, self.kind, self.prefix.as_ref())
    }
}

/// The unread results, unapplied patches and open approvals in a directory and below it.
#[derive(Deserialize, JsonSchema)]
struct ListOutstanding {
    workspace_root: std::path::PathBuf,
}

impl Operation for ListOutstanding {
    const NAME: &str = "codexd.outstanding";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = OutstandingList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<OutstandingList> {
        let within = call.project(Some(&self.workspace_root))?;
        Ok(OutstandingList { items: outstanding::list(&call.services, Some(within))? })
    }
}

/// The account's limits, and the tokens used by day, project and kind of work.
#[derive(Deserialize, JsonSchema)]
struct GetUsage {
    /// Of the time zone whose days are meant.
    #[serde(default)]
    #[schemars(range(min = -86_400, max = 86_400))]
    utc_offset_seconds: i32,
}

impl Operation for GetUsage {
    const NAME: &str = "codexd.usage";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = UsageReport;

    async fn run(self, call: &Call, _: &Daemon) -> Result<UsageReport> {
        usage::report(call, Offset::from_seconds(self.utc_offset_seconds).unwrap_or(Offset::UTC))
            .await
    }
}
