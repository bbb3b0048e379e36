//! What only the person at the command line can do.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::complete::Complete;
use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::error::Result;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Stop>(), entry::<Restart>(), entry::<Cleanup>(), entry::<Complete>()]
}

/// Stop all work, confirm its cleanup, and exit.
#[derive(Deserialize, JsonSchema)]
struct Stop {}

/// Hand over to the codexd that is installed now. Work is not touched.
#[derive(Deserialize, JsonSchema)]
struct Restart {}

/// Try pending cleanup again now.
#[derive(Deserialize, JsonSchema)]
struct Cleanup {
    /// Write the pending cases off instead, unconfirmed.
    #[serde(default)]
    forget: bool,
}

impl Operation for Stop {
    const NAME: &str = "codexd.stop";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        call.core().stopping.cancel();
        call.daemon.stopped.cancelled().await;
        Ok(json!({"cleanup_pending": call.core().supervisor.cleanup.pending()}))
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
            return Err(call.daemon.restart(Some(call.request.clone())).await);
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
        let cleanup = &call.core().supervisor.cleanup;
        cleanup.retry(self.forget).await;
        Ok(json!({"cleanup_pending": cleanup.pending()}))
    }
}
