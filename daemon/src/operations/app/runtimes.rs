//! The Codex processes that carry a subject's threads.

use std::path::PathBuf;

use codexd_proto::ids::ProcessId;
use codexd_proto::replies::{Profile, RuntimeView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::runtimes::{self, AppStatus, RuntimeWithProcesses, StoppedRuntime};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::operations::{Entry, Operation, Risk, Set, entry};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Status>(),
        entry::<List>(),
        entry::<History>(),
        entry::<Inspect>(),
        entry::<Stop>(),
        entry::<StopOwn>(),
    ]
}

/// The runtimes with their processes and threads, and what waits for an answer. Starts no Codex.
#[derive(Deserialize, JsonSchema)]
struct Status {}

/// The Codex App Servers that are running.
#[derive(Deserialize, JsonSchema)]
struct List {}

/// The latest 100 runtimes that have ended, and how.
#[derive(Deserialize, JsonSchema)]
struct History {}

/// One runtime, running or ended, with its processes and threads.
#[derive(Deserialize, JsonSchema)]
struct Inspect {
    runtime_id: ProcessId,
}

/// Stop a runtime and all its processes. Refused while another connection works there.
#[derive(Deserialize, JsonSchema)]
struct Stop {
    runtime_id: ProcessId,
}

/// Stop the runtimes that serve this connection. Refused while another connection works there.
#[derive(Deserialize, JsonSchema)]
struct StopOwn {
    workspace_root: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
struct StoppedRuntimes {
    runtimes: Vec<StoppedRuntime>,
}

#[derive(Serialize, JsonSchema)]
struct RuntimeList {
    runtimes: Vec<RuntimeView>,
}

impl Operation for Status {
    const NAME: &str = "codex.app.status";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = AppStatus;

    async fn run(self, call: &Call, _: &Daemon) -> Result<AppStatus> {
        Ok(runtimes::status(call))
    }
}

impl Operation for List {
    const NAME: &str = "codex.app.runtimes.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RuntimeList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<RuntimeList> {
        Ok(RuntimeList { runtimes: runtimes::running(call) })
    }
}

impl Operation for History {
    const NAME: &str = "codex.app.runtimes.history";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RuntimeList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<RuntimeList> {
        Ok(RuntimeList { runtimes: runtimes::ended(call, 100)? })
    }
}

impl Operation for Inspect {
    const NAME: &str = "codex.app.runtimes.inspect";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = RuntimeWithProcesses;

    async fn run(self, call: &Call, _: &Daemon) -> Result<RuntimeWithProcesses> {
        runtimes::inspect(call, &self.runtime_id)
    }
}

impl Operation for Stop {
    const NAME: &str = "codex.app.runtimes.stop";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = StoppedRuntime;

    async fn run(self, call: &Call, _: &Daemon) -> Result<StoppedRuntime> {
        runtimes::stop(call, &self.runtime_id).await
    }
}

impl Operation for StopOwn {
    const NAME: &str = "codex.app.runtime.stop";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Destructive;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = StoppedRuntimes;

    async fn run(self, call: &Call, _: &Daemon) -> Result<StoppedRuntimes> {
        let program = call.program(&call.workspace(self.workspace_root.as_deref())?.path)?;
        Ok(StoppedRuntimes { runtimes: runtimes::stop_own(call, &program).await? })
    }
}
