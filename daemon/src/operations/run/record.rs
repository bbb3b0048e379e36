//! What callers tell a run.

use std::path::PathBuf;

use codexd_proto::ids::{Label, RecordId};
use codexd_proto::replies::{Code, Evidence, Profile, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Which;
use crate::calls::Call;
use crate::calls::project::Intent;
use crate::daemon::Daemon;
use crate::error::{Raise, Result};
use crate::operations::{Operation, Risk, Set};
use crate::records::revised::Revised;
use crate::runs::calls::load;
use crate::runs::change::Change;
use crate::runs::record::{Course, Run};
use crate::{redact, time};

/// Tell a run what has happened. What you say here is kept as claimed, and passes no criterion
/// that has a check.
#[derive(Deserialize, JsonSchema)]
pub struct Record {
    #[serde(flatten)]
    which: Which,
    event: Event,
    #[schemars(length(min = 1, max = 4000))]
    summary: String,
    #[schemars(length(max = 200))]
    phase: Option<String>,
    #[schemars(length(max = 2000))]
    next_action: Option<String>,
    /// Where the evidence can be found, such as a path.
    #[schemars(length(max = 2000))]
    artifact: Option<String>,
    /// For turn_started and turn_completed.
    turn_id: Option<Label>,
    /// For repository_changed.
    repository_digest: Option<Label>,
    /// For the command events.
    command_id: Option<Label>,
    /// For failure: the same text for the same failure.
    failure_fingerprint: Option<String>,
    /// For acceptance_passed and acceptance_failed.
    criterion_id: Option<Label>,
    /// For acceptance_passed, and if you like for command_completed: such as build or test.
    evidence_kind: Option<Label>,
    /// For the approval events.
    approval_id: Option<Label>,
    /// For blocker and failure: the cause lies outside the work, such as an outage.
    #[serde(default)]
    external_blocker: bool,
    /// Your own ids for this event. They are kept with its evidence, and as the run's latest.
    request_id: Option<Label>,
    correlation_id: Option<Label>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Event {
    Planning,
    TurnStarted,
    TurnCompleted,
    RepositoryChanged,
    CommandStarted,
    CommandProgress,
    CommandCompleted,
    Failure,
    AcceptancePassed,
    AcceptanceFailed,
    ApprovalPending,
    ApprovalResolved,
    Blocker,
}

/// Pause, resume or cancel a run. Resuming also clears its blockers, but gives no new budget.
#[derive(Deserialize, JsonSchema)]
pub struct Transition {
    #[serde(flatten)]
    which: Which,
    action: Action,
    #[schemars(length(max = 4000))]
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Cancel,
}

/// Copy evidence from a completed child run to a criterion of its parent.
#[derive(Deserialize, JsonSchema)]
pub struct Reconcile {
    parent_run_id: RecordId,
    /// The parent's.
    expected_revision: u64,
    child_run_id: RecordId,
    #[schemars(length(min = 1, max = 50))]
    child_evidence_ids: Vec<Label>,
    criterion_id: Label,
    /// Also pass the criterion.
    #[serde(default)]
    accept_criterion: bool,
    workspace_root: Option<PathBuf>,
}

impl Operation for Record {
    const NAME: &str = "codex.run.record";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        let happened = self.change()?;
        daemon
            .runs
            .change(call, self.which.load(call, Intent::Change).await?, happened, move |run| {
                run.last_summary = Some(clean(&self.summary));
                run.last_request_id = self.request_id.map(|id| clean(&id.0));
                run.last_correlation_id = self.correlation_id.map(|id| clean(&id.0));
                run.terms.phase = self.phase.or(run.terms.phase.take());
                run.next_action = self.next_action.as_deref().map(clean).or(run.next_action.take());
            })
            .await
    }
}

impl Record {
    fn change(&self) -> Result<Change> {
        let need = |field: &str, value: Option<&str>| {
            let missing = || {
                Code::InvalidArguments
                    .error(format_args!("That event needs {field}."))
                    .detail("field", field)
            };
            value.map(str::to_owned).ok_or_else(missing)
        };
        let label = |field, label: &Option<Label>| need(field, label.as_ref().map(AsRef::as_ref));
        let event = self.event;
        let is_external = self.external_blocker;
        if is_external && !matches!(event, Event::Blocker | Event::Failure) {
            return Err(Code::InvalidArguments
                .error("external_blocker goes with the events blocker and failure.")
                .detail("field", "external_blocker"));
        }
        let summary = clean(&self.summary);
        let evidence = |kind: &str| Evidence {
            kind: self.evidence_kind.as_ref().map_or(kind, AsRef::as_ref).to_owned(),
            summary: summary.clone(),
            is_failure: event == Event::AcceptanceFailed,
            repository_digest: self.repository_digest.clone().map(|digest| digest.0),
            recorded_at: time::now(),
            artifact: self.artifact.as_deref().map(clean),
            request_id: self.request_id.as_ref().map(|id| clean(&id.0)),
            correlation_id: self.correlation_id.as_ref().map(|id| clean(&id.0)),
            ..Evidence::default()
        };
        Ok(match event {
            Event::Planning => Change::Planning,
            Event::TurnStarted | Event::TurnCompleted => Change::Turn {
                id: label("turn_id", &self.turn_id)?,
                is_open: event == Event::TurnStarted,
            },
            Event::RepositoryChanged => label("repository_digest", &self.repository_digest)
                .map(|_| Change::RepositoryChanged(evidence("repository")))?,
            Event::CommandStarted | Event::CommandProgress => {
                label("command_id", &self.command_id).map(|_| Change::Progress)?
            }
            Event::CommandCompleted => label("command_id", &self.command_id)
                .map(|_| Change::CommandCompleted(evidence("command")))?,
            Event::Failure => Change::Failure {
                fingerprint: need("failure_fingerprint", self.failure_fingerprint.as_deref())?,
                summary,
                is_external,
            },
            Event::AcceptancePassed => Change::Judged {
                criterion: label("criterion_id", &self.criterion_id)?,
                evidence: evidence(&label("evidence_kind", &self.evidence_kind)?),
            },
            Event::AcceptanceFailed => Change::Judged {
                criterion: label("criterion_id", &self.criterion_id)?,
                evidence: evidence("acceptance"),
            },
            Event::ApprovalPending | Event::ApprovalResolved => Change::Approval {
                id: label("approval_id", &self.approval_id)?,
                is_open: event == Event::ApprovalPending,
            },
            Event::Blocker => Change::Blocker { summary, is_external },
        })
    }
}

impl Operation for Transition {
    const NAME: &str = "codex.run.transition";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        let decided = match self.action {
            Action::Pause => Change::Pause,
            Action::Resume => Change::Resume,
            Action::Cancel => Change::Cancel,
        };
        let note = move |run: &mut Run| {
            run.last_summary = self.reason.as_deref().map(clean).or(run.last_summary.take())
        };
        daemon.runs.change(call, self.which.load(call, Intent::Change).await?, decided, note).await
    }
}

impl Operation for Reconcile {
    const NAME: &str = "codex.run.reconcile";
    const SET: Set = Set::Runs;
    const RISK: Risk = Risk::Record;
    const PROFILE: Profile = Profile::Standard;
    type Output = RunView;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<RunView> {
        let parent = load(call, &self.parent_run_id)?;
        call.require_own(&parent.workspace, self.workspace_root.as_deref(), Intent::Change).await?;
        let child = load(call, &self.child_run_id)?;
        parent.expect_revision(self.expected_revision)?;
        if child.terms.parent_run_id != Some(self.parent_run_id)
            || !matches!(child.ledger.course, Course::Completed(_))
        {
            return Err(Code::InvalidTransition
                .error("Only a completed child of that run can be reconciled with it."));
        }
        let copy = |id: &Label| {
            let found = child.evidence.iter().find(|evidence| evidence.id == id.0).cloned();
            let found = found
                .map(|evidence| Evidence { child_run_id: Some(child.head.id.clone()), ..evidence });
            found.ok_or_else(|| {
                Code::InvalidArguments
                    .error("The child has no such evidence.")
                    .detail("field", "child_evidence_ids")
            })
        };
        let evidence = self.child_evidence_ids.iter().map(copy).collect::<Result<_>>()?;
        daemon
            .runs
            .change(
                call,
                parent,
                Change::Reconciled {
                    criterion: self.criterion_id.0,
                    evidence,
                    passes: self.accept_criterion,
                },
                |_| (),
            )
            .await
    }
}

fn clean(text: &str) -> String {
    redact::text(text).into_owned()
}
