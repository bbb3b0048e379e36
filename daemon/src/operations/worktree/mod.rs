//! `codex.worktree.*`: leases and managed worktrees.

pub mod leases;
mod provision;
mod remove;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Entry, Limit, Operation, Risk, Set, entry};
use crate::error::{Code, Result};
use crate::git::linked::Lock;
use crate::ids::RecordId;
use crate::store::Txn;
use crate::work::revised::Revised;
use crate::worktrees::receipt::{Event, Receipt};
use crate::{fault, time};

pub fn entries() -> Vec<Entry> {
    let managed = [
        entry::<provision::Plan>(),
        entry::<provision::Perform>(),
        entry::<List>(),
        entry::<ReadOne>(),
        entry::<remove::Plan>(),
        entry::<remove::Perform>(),
    ];
    leases::entries().into_iter().chain(managed).collect()
}

/// The worktrees that codexd has planned or made, newest first.
#[derive(Deserialize, JsonSchema)]
struct List {
    #[serde(flatten)]
    limit: Limit,
}

/// One managed worktree's receipt.
#[derive(Deserialize, JsonSchema)]
struct ReadOne {
    managed_worktree_id: RecordId,
    #[expect(dead_code, reason = "callers send it with every operation")]
    workspace_root: Option<PathBuf>,
}

impl Operation for List {
    const NAME: &str = "codex.worktree.managed.list";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(
            json!({"worktrees": Receipt::newest(&call.core().store, call.viewer(), self.limit.get())?}),
        )
    }
}

impl Operation for ReadOne {
    const NAME: &str = "codex.worktree.managed.read";
    const SET: Set = Set::Worktrees;
    const RISK: Risk = Risk::Inspect;
    type Output = Receipt;

    async fn run(self, call: &Call) -> Result<Receipt> {
        load(call, &self.managed_worktree_id)
    }
}

fn load(call: &Call, id: &RecordId) -> Result<Receipt> {
    Receipt::load(&call.core().store, call.viewer(), id)
}

/// Whoever holds it is alone in changing receipts.
async fn lock(call: &Call) -> Result<Lock> {
    Lock::take(call.core().home.state.join("worktrees.lock")).await
}

fn require_consent(call: &Call, field: &str, is_confirmed: bool) -> Result<()> {
    if !call.core().settings.host_services {
        return Err(Code::HostServicesUnavailable.error(
            "codexd makes and removes no worktrees: `host_services` is false in its config.toml.",
        ));
    }
    if !is_confirmed {
        return Err(Code::InvalidArguments
            .error(format_args!("{field} must be true."))
            .detail("field", field));
    }
    Ok(())
}

fn require_source(receipt: &Receipt, workspace: &Path) -> Result<()> {
    if workspace.starts_with(&receipt.source) {
        return Ok(());
    }
    Err(Code::InvalidWorkspaceRoot.error(format_args!(
        "That plan is bound to {}. Pass that as workspace_root.",
        receipt.source.display()
    )))
}

/// Stores that a step has begun, before git is touched.
async fn begin(call: &Call, receipt: Receipt, event: Event) -> Result<Receipt> {
    let receipt =
        Receipt { request_id: Some(call.request.clone()), ..receipt.after(event, time::now())? };
    let begun = call.core().store.write(move |txn| receipt.save(txn).map(|()| receipt)).await;
    fault::point("worktree step begun").await;
    begun
}

/// Stores how the step went. `also` is part of a success.
async fn end(
    call: &Call,
    receipt: Receipt,
    outcome: Result<()>,
    also: impl Fn(&Txn, &mut Receipt) -> Result<()> + Send + Sync + 'static,
) -> Result<Receipt> {
    fault::point("worktree step done").await;
    let event = if outcome.is_ok() { Event::Succeed } else { Event::Fail };
    let receipt = Receipt { last_error: outcome.err(), ..receipt.after(event, time::now())? };
    let stored = call.core().store.insist(move |txn| {
        let mut receipt = receipt.clone();
        if event == Event::Succeed {
            also(txn, &mut receipt)?;
        }
        receipt.save(txn).map(|()| receipt)
    });
    conclude(stored.await?)
}

fn conclude(receipt: Receipt) -> Result<Receipt> {
    match receipt.last_error.clone() {
        Some(error) => Err(error
            .detail("managed_worktree_id", &receipt.head.id)
            .detail("state", receipt.state)),
        None => Ok(receipt),
    }
}
