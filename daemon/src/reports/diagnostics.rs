//! One subject's whole state, with what needs attention. It starts no Codex and changes nothing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use codexd_proto::ids::Subject;
use codexd_proto::replies::{
    ApprovalState, ApprovalView, AuditRow, Claim, LeaseState, LeaseView, RunState, RunView,
    RuntimeView, WorktreeState, WorktreeView,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::admin::subjects;
use crate::app::{approvals, runtimes};
use crate::calls::Call;
use crate::calls::project::Reach;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::policy::seal::Seal;
use crate::turns::approval::Approval;
use crate::worktrees::{leases, managed};
use crate::{imports, json, pool};

#[derive(Serialize, JsonSchema)]
pub struct Diagnostics {
    subject: Subject,
    summary: Counts,
    /// The worst come first.
    findings: Vec<Problem>,
    #[serde(flatten)]
    lists: Lists,
    state_storage: Storage,
    codex_configuration: Configuration,
    host_diagnostics_available: bool,
    recent_tool_audits: Option<Vec<AuditRow>>,
}

#[derive(Serialize, JsonSchema)]
struct Lists {
    runtimes: Vec<RuntimeView>,
    thread_ownership: Vec<Claim>,
    pending_approvals: Vec<ApprovalView>,
    runs: Vec<RunView>,
    leases: Vec<LeaseView>,
    worktrees: Vec<WorktreeView>,
}

/// The lengths of the lists before they were cut to the limit.
#[derive(Serialize, JsonSchema)]
struct Counts {
    findings: usize,
    runtimes: usize,
    thread_ownership: usize,
    pending_approvals: usize,
    runs: usize,
    leases: usize,
    worktrees: usize,
}

#[derive(Serialize, JsonSchema)]
struct Problem {
    severity: Level,
    code: &'static str,
    summary: String,
    recovery: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    Error,
    Warning,
    Info,
}

#[derive(Serialize, JsonSchema)]
struct Storage {
    unbound_history_available: bool,
    /// How many rows of each table have been imported.
    imported_history: BTreeMap<String, usize>,
}

#[derive(Serialize, JsonSchema)]
struct Configuration {
    executable: Option<String>,
    codex_home: Option<String>,
    app_server_arguments: &'static [&'static str],
    sealed_job_overrides: Map<String, Value>,
    inherited: &'static str,
}

pub async fn snapshot(
    call: &Call,
    daemon: &Daemon,
    reach: &Reach,
    limit: usize,
) -> Result<Diagnostics> {
    let services = &daemon.services;
    let viewer = call.viewer();
    let pending = approvals::newest(call, |request| request.state == ApprovalState::Pending)?;
    let mut lists = Lists {
        runtimes: runtimes::running(call),
        thread_ownership: subjects::claims(services, viewer, usize::MAX)?,
        pending_approvals: pending.iter().map(Approval::view).collect(),
        runs: daemon.runs.newest(call, reach, usize::MAX).await?,
        leases: leases::newest(call, reach, usize::MAX)?,
        worktrees: managed::newest(call, reach, usize::MAX)?,
    };
    let has_unbound_history = services.home.state.join("codex.sqlite").exists();
    let mut findings = problems(call, &lists, has_unbound_history);
    let summary = Counts {
        findings: cut(&mut findings, limit),
        runtimes: cut(&mut lists.runtimes, limit),
        thread_ownership: cut(&mut lists.thread_ownership, limit),
        pending_approvals: cut(&mut lists.pending_approvals, limit),
        runs: cut(&mut lists.runs, limit),
        leases: cut(&mut lists.leases, limit),
        worktrees: cut(&mut lists.worktrees, limit),
    };
    let mut recent_tool_audits = None;
    if services.settings.host_services {
        let is_visible = |row: &AuditRow| row.subject.as_ref().is_some_and(|it| viewer.sees(it));
        recent_tool_audits = Some(daemon.audit.newest(limit, is_visible).await?);
    }
    Ok(Diagnostics {
        subject: call.subject().clone(),
        summary,
        findings,
        lists,
        state_storage: Storage {
            unbound_history_available: has_unbound_history,
            imported_history: imports::counts(&services.store, viewer)?,
        },
        codex_configuration: configuration(call),
        host_diagnostics_available: services.settings.host_services,
        recent_tool_audits,
    })
}

/// Returns the length that the list had.
fn cut<T>(list: &mut Vec<T>, limit: usize) -> usize {
    let length = list.len();
    list.truncate(limit);
    length
}

fn problems(call: &Call, lists: &Lists, has_unbound_history: bool) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(call.pending_cleanup().iter().map(|_| Problem {
        severity: Level::Error,
        code: "cleanup_pending",
        summary: "Processes of earlier work have not ended.".to_owned(),
        recovery: "`codexctl status` lists them, and `codexctl cleanup` tries again.",
    }));
    problems.extend(lists.pending_approvals.iter().map(|request| Problem {
        severity: Level::Warning,
        code: "approval_pending",
        summary: state_of(&request.id, "pending_approvals", request.state),
        recovery: "Answer it with codex.app.approvals.respond, `codexctl approve ID` or \
                   `codexctl deny ID`.",
    }));
    problems.extend(lists.runs.iter().filter_map(problem_of_run));
    let expired = lists.leases.iter().filter(|lease| lease.state == LeaseState::Expired);
    problems.extend(expired.map(|lease| Problem {
        severity: Level::Info,
        code: "lease_expired",
        summary: state_of(&lease.head.id, "leases", lease.state),
        recovery: "Its holder must acquire a new lease.",
    }));
    problems.extend(lists.worktrees.iter().filter_map(problem_of_worktree));
    problems.extend(has_unbound_history.then(|| Problem {
        severity: Level::Info,
        code: "unbound_history",
        summary: "A codex.sqlite in the state directory is not in use.".to_owned(),
        recovery: "A person can import it with `codexctl import`.",
    }));
    problems.sort_by_key(|problem| problem.severity);
    problems
}

fn problem_of_run(run: &RunView) -> Option<Problem> {
    let (code, recovery) = match run.state {
        RunState::Blocked => ("run_blocked", "Read its blockers, mend them, and resume it."),
        RunState::BudgetLimited => {
            ("run_budget_limited", "Accept or cancel the run, which frees its thread.")
        }
        _ => return None,
    };
    let summary = state_of(&run.head.id, "runs", run.state);
    Some(Problem { severity: Level::Warning, code, summary, recovery })
}

fn problem_of_worktree(worktree: &WorktreeView) -> Option<Problem> {
    let (severity, code, recovery) = match worktree.state {
        WorktreeState::Provisioning => (
            Level::Warning,
            "worktree_provisioning",
            "codexd is making it, and goes on by itself after a crash.",
        ),
        WorktreeState::Removing => (
            Level::Warning,
            "worktree_removing",
            "codexd is removing it, and goes on by itself after a crash.",
        ),
        WorktreeState::Failed => (
            Level::Error,
            "worktree_failed",
            "last_error lists what is left. Plan and perform its removal.",
        ),
        _ => return None,
    };
    let summary = state_of(&worktree.head.id, "worktrees", worktree.state);
    Some(Problem { severity, code, summary, recovery })
}

fn state_of(id: impl Display, list: &str, state: impl Serialize) -> String {
    format!("{id} in {list} is {}.", json::word(state))
}

fn configuration(call: &Call) -> Configuration {
    let workspace = call.workspace(None).map(|it| it.path.to_path_buf()).unwrap_or_default();
    let program = call.program(&workspace).ok();
    let text = |path: &Path| path.to_string_lossy().into_owned();
    Configuration {
        executable: program.as_ref().map(|program| text(&program.path)),
        codex_home: program.as_ref().map(|program| text(&program.codex_home)),
        app_server_arguments: &pool::ARGUMENTS,
        sealed_job_overrides: Seal::basics(),
        inherited: "Every other setting comes from Codex's own files. The permissions that result \
                    are not guessed here.",
    }
}
