//! What only the person at the command line can do.

use codexd_proto::replies::{CleanupList, Pruned, Restarted, VerifiedStore};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, Risk, Set, entry};
use crate::admin::storage;
use crate::calls::Call;
use crate::daemon::{Daemon, Successor};
use crate::error::Result;
use crate::process;

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Stop>(),
        entry::<Restart>(),
        entry::<Cleanup>(),
        entry::<Prune>(),
        entry::<Verify>(),
    ]
}

/// Stop all work, confirm its cleanup, and exit.
#[derive(Deserialize, JsonSchema)]
struct Stop {}

/// Hand over to the codexd that lies beside the caller. Work is not touched.
#[derive(Deserialize, JsonSchema)]
struct Restart {}

/// Try pending cleanup again now.
#[derive(Deserialize, JsonSchema)]
struct Cleanup {
    /// Write the pending cases off instead, unconfirmed.
    #[serde(default)]
    forget: bool,
}

/// Free the room that no job needs.
#[derive(Deserialize, JsonSchema)]
struct Prune {
    /// Also the snapshots of delegates that have no patch left to apply. They then take no follow-up.
    #[serde(default)]
    all: bool,
}

/// Read every stored record, and name those that are damaged.
#[derive(Deserialize, JsonSchema)]
struct Verify {}

impl Operation for Prune {
    const NAME: &str = "codexd.prune";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Pruned;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<Pruned> {
        storage::prune(&daemon.services, self.all).await
    }
}

impl Operation for Verify {
    const NAME: &str = "codexd.verify";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = VerifiedStore;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<VerifiedStore> {
        storage::verify(&daemon.services)
    }
}

impl Operation for Stop {
    const NAME: &str = "codexd.stop";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = CleanupList;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<CleanupList> {
        daemon.services.stopping.cancel();
        daemon.stopped.cancelled().await;
        Ok(CleanupList { cleanup_pending: call.pending_cleanup() })
    }
}

impl Operation for Restart {
    const NAME: &str = "codexd.restart";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Restarted;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<Restarted> {
        // The new daemon replies, when the client sends the call again.
        if daemon.restarted_by.as_ref() != Some(&call.request) {
            let beside = Some(&*call.caller.daemon_program).filter(|path| path.is_absolute());
            let program = beside.unwrap_or(process::program::path()).to_owned();
            let successor = Successor { program, request: Some(call.request.clone()) };
            return Err(daemon.restart(successor).await);
        }
        Ok(Restarted { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").to_owned() })
    }
}

impl Operation for Cleanup {
    const NAME: &str = "codexd.cleanup";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = CleanupList;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<CleanupList> {
        daemon.services.supervisor.cleanup().retry(self.forget).await;
        Ok(CleanupList { cleanup_pending: call.pending_cleanup() })
    }
}
