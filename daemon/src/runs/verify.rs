//! Running a run's checks, one after another, each in Codex's sandbox under a keeper.

use std::ffi::OsStr;
use std::sync::Arc;

use codexd_proto::ids::{self, ConnectionId, ProcessId, RecordId, WorkId};
use codexd_proto::replies::{Code, Evidence, EvidenceSource, Exit};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::Runs;
use super::change::Change;
use super::record::Run;
use super::tree::digest;
use crate::codex::Program;
use crate::driver::{ActiveWork, Footprint, Task};
use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::policy::callers::Viewer;
use crate::records::revised::Revised;
use crate::store::{Store, Txn};
use crate::turns::claims::Claimant;
use crate::turns::{Halt, Kind, TURNS, Turn, events};
use crate::{fault, time};

const TAIL_BYTES: usize = 4000;
/// Runs a check with all its output on standard error, whose end is kept. Standard output stays
/// open, since a program that closes it counts as hung.
const SHELL: [&str; 4] = ["sh", "-c", "exec 3>&1 1>&2; exec sh -c \"$1\"", "check"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub connection: ConnectionId,
    /// The criteria that are still to be checked. The first is the one whose check runs.
    pub criteria: Vec<String>,
    pub running: Option<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    work: WorkId,
    /// The tree as it was before the check.
    digest: String,
}

/// The checks of one run, while some are left.
struct LiveChecks {
    store: Store,
    run: RecordId,
}

impl ActiveWork for LiveChecks {
    fn footprint(&self) -> Option<Footprint> {
        let run = Run::load(&self.store, Viewer::Owner, &self.run).ok()?;
        run.ledger.verification.is_some().then(|| Footprint {
            subject: run.head.subject,
            thread: None,
            cwd: None,
            writes: vec![run.workspace],
        })
    }
}

impl Runs {
    /// Works through the checks that are on record. After a crash there may be no environment yet.
    pub(super) fn verification(
        self: &Arc<Self>,
        id: RecordId,
        mut environment: Option<Arc<Environment>>,
    ) -> Task {
        let runs = self.clone();
        let work = Arc::new(LiveChecks { store: self.services.store.clone(), run: id.clone() });
        let registration = self.services.driver.registry.enter(WorkId(id.0.clone()), work);
        Box::pin(async move {
            let _registration = registration;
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
                match stored {
                    Ok(has_more) if has_more => {}
                    Ok(_) => return,
                    Err(error) => return tracing::error!("storing a check: {error}"),
                }
            }
        })
    }

    async fn launch(
        &self,
        run: &Run,
        criterion: &str,
        environment: Option<&Environment>,
    ) -> Result<Check> {
        let services = &self.services;
        let subject = &run.head.subject;
        let workspace = &run.workspace;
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
            .chain([workspace.as_os_str(), "--".as_ref()]);
        let arguments: Vec<_> =
            sandbox.chain(SHELL.map(OsStr::new)).chain([command.as_ref()]).collect();
        let claimant = Claimant::new(subject, &program);
        let turn = Turn::new(Kind::Check, ProcessId::random(), claimant, workspace.clone());
        let id = run.head.id.clone();
        let running = check.clone();
        let note = move |txn: &Txn| {
            let mut run = Run::load(txn, Viewer::Owner, &id)?;
            if let Some(verification) = &mut run.ledger.verification {
                verification.running = Some(running);
            }
            run.save(txn)
        };
        let launch = program.launch(&arguments, workspace, String::new());
        services.supervisor.launch_one(&check.work, turn, launch, note).await?;
        Ok(check)
    }

    /// Waits until no process of the check is left.
    async fn outcome(
        &self,
        run: &Run,
        check: &Check,
        environment: Option<&Environment>,
    ) -> Result<Evidence> {
        let services = &self.services;
        let id = &run.head.id;
        let turn = services
            .supervisor
            .turn(&check.work)?
            .ok_or_else(|| Error::internal("it is not on record."))?;
        let mut changed = self.changed.subscribe();
        let has_ended = || {
            Run::load(&services.store, Viewer::Owner, id).is_ok_and(|run| run.ended_at().is_some())
        };
        let ended = changed.wait_for(|()| has_ended()).map(|_| Halt::Cancel);
        services
            .driver
            .see_out(&check.work, turn.clone(), services.settings.job_deadline, ended)
            .await;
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
                (Some(0), _) if !was_steady => {
                    "The check exited with status 0, but the tree changed while it ran, so that \
                     shows nothing. Have git ignore what it writes, and verify again."
                        .to_owned()
                }
                (Some(code), _) => format!("The check exited with status {code}."),
                (None, Some(Halt::Deadline)) => {
                    "The check was stopped at `job_deadline`.".to_owned()
                }
                (None, Some(_)) => "The check was stopped with codexd.".to_owned(),
                (None, None) => format!("The check did not finish: {termination}."),
            },
            is_failure: exit_status != Some(0),
            repository_digest: Some(if was_steady {
                after
            } else {
                ids::digest([&check.digest, &after])
            }),
            exit_status,
            output_tail: Some(
                output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]
                    .to_owned(),
            ),
            ..Evidence::default()
        })
    }
}

/// Takes the first check off the list, with its evidence. Returns whether any are left.
fn record(txn: &Txn, id: &RecordId, evidence: Evidence) -> Result<bool> {
    let mut run = Run::load(txn, Viewer::Owner, id)?;
    let Some(mut verification) = run.ledger.verification.take() else { return Ok(false) };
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
    run.save(txn).map(|()| run.ledger.verification.is_some())
}
