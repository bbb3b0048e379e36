//! Running a run's checks, one after another, each in Codex's sandbox under a keeper.

use std::ffi::OsStr;
use std::sync::Arc;

use codexd_proto::ids::{self, ConnectionId, ProcessId, RecordId, WorkId};
use codexd_proto::replies::{Code, Evidence, EvidenceSource, Exit};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::record::Run;
use super::{Runs, digest};
use crate::access::callers::Viewer;
use crate::codex::Program;
use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::records::revised::Revised;
use crate::store::Txn;
use crate::supervisor::record::Role;
use crate::turns::claims::Claimant;
use crate::turns::{Halt, TURNS, Turn, events};
use crate::{fault, time};

const TAIL_BYTES: usize = 4000;
/// All output goes where a keeper keeps the end of it. Standard output stays open, since a program
/// that closes it counts as hung.
const SHELL: [&str; 4] = ["sh", "-c", "exec 3>&1 1>&2; exec sh -c \"$1\"", "check"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub connection: ConnectionId,
    /// Those that are left. The first is the one that runs.
    pub criteria: Vec<String>,
    pub running: Option<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    work: WorkId,
    /// The tree as it was before the check.
    digest: String,
}

impl Runs {
    /// Works through the checks that are on record. After a crash there may be no environment yet.
    pub fn verify(self: &Arc<Self>, id: RecordId, mut environment: Option<Arc<Environment>>) {
        let runs = self.clone();
        self.services.activity.spawn(async move {
            while let Ok(run) = Run::load(&runs.services.store, Viewer::Owner, &id)
                && let Some(verification) = run.ledger.verification.clone()
            {
                if environment.is_none() && verification.running.is_none() {
                    environment =
                        runs.services.callers.await_return(&verification.connection).await;
                }
                let check = match verification.running {
                    Some(check) => Ok(check),
                    None => {
                        runs.launch(&run, &verification.criteria[0], environment.as_deref()).await
                    }
                };
                let outcome = match &check {
                    Ok(check) => runs.outcome(&run, check, environment.as_deref()).await,
                    Err(error) => Err(error.clone()),
                };
                let evidence = outcome.unwrap_or_else(|error| Evidence {
                    summary: format!("The check did not run: {error}"),
                    is_failure: true,
                    ..Evidence::default()
                });
                fault::point("check ended").await;
                let id = id.clone();
                let stored =
                    runs.services.store.insist(move |txn| record(txn, &id, evidence.clone())).await;
                runs.changed.send_replace(());
                if let Err(error) = stored {
                    return tracing::error!("storing a check: {error}");
                }
            }
        });
    }

    async fn launch(
        &self,
        run: &Run,
        criterion: &str,
        environment: Option<&Environment>,
    ) -> Result<Check> {
        let (services, subject, workspace) = (&self.services, &run.head.subject, &run.workspace);
        let environment = environment
            .filter(|_| run.ended_at().is_none())
            .ok_or_else(|| Code::JobFailed.error("its caller or its run has gone."))?;
        let command = run.clone().criterion(criterion, false)?.check.clone().unwrap_or_default();
        let program = Program::locate(&services.settings, environment, workspace)?;
        services.supervisor.cleanup().admit(workspace, None)?;
        let check = Check {
            work: WorkId::derive(subject, "check", &ids::random()),
            digest: digest(services, subject, environment, workspace).await?,
        };
        let sandbox = ["sandbox", "-P", ":workspace", "-C"]
            .map(OsStr::new)
            .into_iter()
            .chain([workspace.as_ref(), "--".as_ref()]);
        let arguments: Vec<_> =
            sandbox.chain(SHELL.map(OsStr::new)).chain([command.as_ref()]).collect();
        let (process, claimant) = (ProcessId::random(), Claimant::new(subject, &program));
        let turns = vec![(
            check.work.clone(),
            Turn::new(process.clone(), claimant.clone(), workspace.clone()),
        )];
        let (id, running) = (run.head.id.clone(), check.clone());
        let note = move |txn: &Txn| {
            let mut run = Run::load(txn, Viewer::Owner, &id)?;
            run.ledger.verification.iter_mut().for_each(|all| all.running = Some(running.clone()));
            run.save(txn)
        };
        let launch = program.launch(&arguments, workspace, String::new());
        services.supervisor.launch(process, Role::Exec, claimant, launch, turns, note).await?;
        Ok(check)
    }

    /// Waits until no process of the check is left.
    async fn outcome(
        &self,
        run: &Run,
        check: &Check,
        environment: Option<&Environment>,
    ) -> Result<Evidence> {
        let (services, id) = (&self.services, &run.head.id);
        let mut turn = services
            .supervisor
            .turn(&check.work)?
            .ok_or_else(|| Error::internal("it is not on record."))?;
        let (mut changed, deadline) =
            (self.changed.subscribe(), turn.borrow().began_at + services.settings.job_deadline);
        let has_ended = || {
            Run::load(&services.store, Viewer::Owner, id).is_ok_and(|run| run.ended_at().is_some())
        };
        let ended = async { _ = changed.wait_for(|()| has_ended()).await };
        services.see_out(&check.work, &mut turn, ended, deadline).await;
        let Turn { halt, termination, .. } = turn.borrow().clone();
        let termination =
            termination.ok_or_else(|| Error::internal("its end is not on record."))?;
        let exit_status = if let Exit::Code(code) = termination.exit {
            halt.is_none().then_some(code)
        } else {
            None
        };
        let output = &termination.capture.stderr;
        let after = digest(
            services,
            &run.head.subject,
            environment.unwrap_or(&Environment::own()),
            &run.workspace,
        )
        .await?;
        let was_steady = after == check.digest;
        Ok(Evidence {
            summary: match (exit_status, halt) {
                (Some(0), _) if !was_steady => "The check exited with status 0, but the tree changed while it ran, so that shows nothing. Have git ignore what it writes, and verify again.".to_owned(),
                (Some(code), _) => format!("The check exited with status {code}."),
                (None, Some(Halt::Deadline)) => {
                    "The check was stopped at `job_deadline`.".to_owned()
                }
                (None, Some(_)) => "The check was stopped with codexd.".to_owned(),
                (None, None) => format!("The check did not finish: {termination}."),
            },
            is_failure: exit_status != Some(0),
            repository_digest: Some(if was_steady { after } else { ids::digest([&check.digest, &after]) }),
            exit_status,
            output_tail: Some(
                output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]
                    .to_owned(),
            ),
            ..Evidence::default()
        })
    }
}

/// Takes the first check off the list, with its evidence.
fn record(txn: &Txn, id: &RecordId, evidence: Evidence) -> Result<()> {
    let mut run = Run::load(txn, Viewer::Owner, id)?;
    let Some(mut verification) = run.ledger.verification.take() else { return Ok(()) };
    if let Some(Check { work, .. }) = verification.running.take() {
        events::remove(txn, &work)?;
        txn.remove(TURNS, &work)?;
    }
    let criterion = verification.criteria.remove(0);
    if run.ended_at().is_none() {
        run.ledger.verification = Some(verification).filter(|rest| !rest.criteria.is_empty());
        let kind = run.criterion(&criterion, false)?.evidence_kind.clone();
        let evidence = Evidence {
            kind,
            source: EvidenceSource::Verified,
            recorded_at: time::now(),
            ..evidence
        };
        run = run.after(Change::Judged { criterion, evidence }, time::now())?;
    }
    run.save(txn)
}
