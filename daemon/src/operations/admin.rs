//! What only the person at the command line can do.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::complete::Complete;
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::daemon::Successor;
use crate::error::{Context, Result};
use crate::jobs::delegate::tidy::{self, Thoroughness};
use crate::store::Read;
use crate::{process, tables};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<Stop>(),
        entry::<Restart>(),
        entry::<Cleanup>(),
        entry::<Prune>(),
        entry::<Verify>(),
        entry::<Complete>(),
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
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let services = call.services();
        let before = services.disk_usage().await?;
        tidy::run(services, if self.all { Thoroughness::Snapshots } else { Thoroughness::Copies })
            .await?;
        services.store.compact().await?;
        let after = services.disk_usage().await?;
        Ok(
            json!({"freed_bytes": before.total_bytes.saturating_sub(after.total_bytes), "disk": after}),
        )
    }
}

impl Operation for Verify {
    const NAME: &str = "codexd.verify";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let snapshot = call.services().store.read()?;
        let verified = tokio::task::spawn_blocking(move || snapshot.verify(&tables::all()));
        verified.await.context("checking the store")??;
        Ok(json!({"damaged_records": call.services().store.damage().records()}))
    }
}

impl Operation for Stop {
    const NAME: &str = "codexd.stop";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        call.services().stopping.cancel();
        call.daemon.stopped.cancelled().await;
        Ok(json!({"cleanup_pending": call.services().supervisor.cleanup().pending()}))
    }
}

impl Operation for Restart {
    const NAME: &str = "codexd.restart";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    /// It is the new daemon that replies, when the client sends the call again.
    async fn run(self, call: &Call) -> Result<Value> {
        if call.daemon.restarted_by.as_ref() != Some(&call.request) {
            let beside = Some(&*call.caller.daemon_program).filter(|path| path.is_absolute());
            let program = beside.unwrap_or(process::program()).to_owned();
            let successor = Successor { program, request: Some(call.request.clone()) };
            return Err(call.daemon.restart(successor).await);
        }
        Ok(json!({"pid": std::process::id(), "version": env!("CARGO_PKG_VERSION")}))
    }
}

impl Operation for Cleanup {
    const NAME: &str = "codexd.cleanup";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let cleanup = call.services().supervisor.cleanup();
        cleanup.retry(self.forget).await;
        Ok(json!({"cleanup_pending": cleanup.pending()}))
    }
}
