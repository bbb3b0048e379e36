//! One subject's whole state, with what needs attention. It starts no Codex and changes nothing.

use codexd_proto::replies::ApprovalState;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::{approvals, runtimes};
use super::worktree::leases;
use super::{Call, Entry, Limit, Operation, Risk, Set, entry, import, run};
use crate::codex::Program;
use crate::error::Result;
use crate::json::{self, members};
use crate::pool::{self, seal};
use crate::records::revised::Revised;
use crate::store::{Keys, Read};
use crate::turns::approval::APPROVALS;
use crate::turns::claims::CLAIMS;
use crate::worktrees::record::ManagedWorktree;

/// What needs attention: the list, the state that does, the severity, the code, and the way out.
const FINDINGS: [(&str, &str, &str, &str, &str); 7] = [
    (
        "pending_approvals",
        "pending",
        "warning",
        "approval_pending",
        "Answer it with codex.app.approvals.respond, or `codexctl approvals`.",
    ),
    ("runs", "blocked", "warning", "run_blocked", "Read its blockers, mend them, and resume it."),
    (
        "runs",
        "budget_limited",
        "warning",
        "run_budget_limited",
        "Accept or cancel the run, which frees its thread.",
    ),
    ("leases", "expired", "info", "lease_expired", "Its holder must acquire a new lease."),
    (
        "worktrees",
        "provisioning",
        "warning",
        "worktree_provisioning",
        "codexd is making it, and goes on by itself after a crash.",
    ),
    (
        "worktrees",
        "removing",
        "warning",
        "worktree_removing",
        "codexd is removing it, and goes on by itself after a crash.",
    ),
    (
        "worktrees",
        "failed",
        "error",
        "worktree_failed",
        "last_error lists what is left. Plan and perform its removal.",
    ),
];

pub fn entries() -> Vec<Entry> {
    vec![entry::<Snapshot>()]
}

/// Runtimes, threads, approvals, runs, leases and worktrees at a glance, with findings on what
/// needs attention. It starts no Codex and changes nothing.
#[derive(Deserialize, JsonSchema)]
struct Snapshot {
    #[serde(flatten)]
    limit: Limit,
}

impl Operation for Snapshot {
    const NAME: &str = "codex.diagnostics.snapshot";
    const SET: Set = Set::Diagnostics;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (services, viewer, limit) = (call.services(), call.viewer(), self.limit.get());
        let (store, newest) = (&services.store, || Keys::starting_with("").backwards());
        let pending = store.first(APPROVALS, newest(), usize::MAX, |request| {
            request.state == ApprovalState::Pending && viewer.sees(&request.subject)
        })?;
        let runs = run::newest(call, usize::MAX).await?;
        // Whole, so that the counts and the findings are about more than what is shown.
        let lists = json!({
            "runtimes": runtimes::running(call).iter().map(|record| runtimes::describe(call, record)).collect::<Value>(),
            "thread_ownership": store.first(CLAIMS, newest(), usize::MAX, |claim| viewer.sees(&claim.subject))?,
            "pending_approvals": pending.iter().map(approvals::view).collect::<Value>(),
            "runs": runs,
            "leases": leases::newest(call, usize::MAX)?,
            "worktrees": ManagedWorktree::newest(store, viewer, usize::MAX)?,
        });
        let unbound = services.home.state.join("codex.sqlite").exists();
        let mut findings = findings(call, &lists, unbound);
        let mut snapshot =
            json!({"subject": call.subject(), "summary": {"findings": findings.len()}});
        findings.truncate(limit);
        snapshot["findings"] = findings.into();
        for (name, list) in json::entries(&lists) {
            snapshot["summary"][name] = members(list).count().into();
            snapshot[name] = members(list).take(limit).cloned().collect();
        }
        snapshot["state_storage"] = json!({"unbound_history_available": unbound, "imported_history": import::counts(store, viewer)?});
        snapshot["codex_configuration"] = configuration(call);
        (snapshot["host_diagnostics_available"], snapshot["recent_tool_audits"]) =
            (services.settings.host_services.into(), Value::Null);
        if services.settings.host_services {
            let audits = call.daemon.audit.newest(limit, |row| {
                row.subject.as_ref().is_some_and(|subject| viewer.sees(subject))
            });
            snapshot["recent_tool_audits"] = json!(audits.await?);
        }
        Ok(snapshot)
    }
}

/// The worst first.
fn findings(call: &Call, lists: &Value, has_unbound_history: bool) -> Vec<Value> {
    let finding = |severity, code, summary: String, recovery| json!({"severity": severity, "code": code, "summary": summary, "recovery": recovery});
    let mut findings = Vec::new();
    for _ in call.pending_cleanup() {
        let summary = "Processes of earlier work have not ended.".to_owned();
        findings.push(finding(
            "error",
            "cleanup_pending",
            summary,
            "`codexctl status` lists them, and `codexctl cleanup` tries again.",
        ));
    }
    for (list, wanted, severity, code, recovery) in FINDINGS {
        for record in members(&lists[list]) {
            let [id, state] = ["id", "state"].map(|name| record[name].as_str().unwrap_or_default());
            findings.extend(
                (state == wanted).then(|| {
                    finding(severity, code, format!("{id} in {list} is {state}."), recovery)
                }),
            );
        }
    }
    if has_unbound_history {
        let summary = "A codex.sqlite in the state directory is not in use.".to_owned();
        findings.push(finding(
            "info",
            "unbound_history",
            summary,
            "A person can import it with `codexctl import`.",
        ));
    }
    findings.sort_by_key(|finding| {
        ["error", "warning"].map(|severity| finding["severity"] != severity)
    });
    findings
}

fn configuration(call: &Call) -> Value {
    let (services, workspace) =
        (call.services(), call.workspace(None).map(|workspace| workspace.path).unwrap_or_default());
    let program = Program::locate(&services.settings, &call.caller.environment, &workspace).ok();
    json!({
        "executable": program.as_ref().map(|program| program.path.to_string_lossy()),
        "codex_home": program.as_ref().map(|program| program.codex_home.to_string_lossy()),
        "app_server_arguments": pool::ARGUMENTS,
        "sealed_job_overrides": seal::Seal::basics(),
        "inherited": "Every other setting comes from Codex's own files. The permissions that result are not guessed here.",
    })
}
