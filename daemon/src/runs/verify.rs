//! Running a run's checks, one after another, each in Codex's sandbox under a keeper.

use std::path::Path;
use std::sync::Arc;

use codexd_proto::ids::{self, ConnectionId, RecordId, WorkId};
use codexd_proto::replies::{CheckStatus, Code, Evidence, EvidenceSource};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::Runs;
use super::change::Change;
use super::record::Run;
use super::tree::digest;
use crate::checks::{self, Check};
use crate::confinement::Site;
use crate::coordination::worktree::ManagedWorktree;
use crate::driver::{ActiveWork, Footprint, Task};
use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::policy::callers::Viewer;
use crate::records::revised::Revised;
use crate::services::Services;
use crate::store::{Read, Store, Txn};
use crate::turns::{Clock, Halt};
use crate::{blocking, fault, text, time};

const TAIL_BYTES: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub connection: ConnectionId,
    /// The criteria that are still to be checked. The first is the one whose check runs.
    pub criteria: Vec<String>,
    pub running: Option<Running>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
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
    ) -> Result<Running> {
        let services = &self.services;
        let subject = &run.head.subject;
        let workspace = &run.workspace;
        let environment = environment
            .filter(|_| run.ended_at().is_none())
            .ok_or_else(|| Code::JobFailed.error("its caller or its run has gone."))?;
        let command = run.clone().criterion(criterion, false)?.check.clone().unwrap_or_default();
        services.supervisor.cleanup().admit(workspace, None)?;
        let check = Running {
            work: WorkId::derive(subject, "check", &ids::random()),
            digest: digest(services, subject, environment, workspace).await?,
        };
        let id = run.head.id.clone();
        let running = check.clone();
        let note = move |txn: &Txn| {
            let mut run = Run::load(txn, Viewer::Owner, &id)?;
            if let Some(verification) = &mut run.ledger.verification {
                verification.running = Some(running);
            }
            run.save(txn)
        };
        let launch = Check {
            work: &check.work,
            subject,
            command: &command,
            workspace,
            cwd: workspace,
            site: site(services, environment, workspace).await?,
            shared: vec!["/tmp".into()],
            clock: Clock::start(),
        };
        launch.launch(services, environment, note).await?;
        Ok(check)
    }

    /// Waits until no process of the check is left.
    async fn outcome(
        &self,
        run: &Run,
        check: &Running,
        environment: Option<&Environment>,
    ) -> Result<Evidence> {
        let services = &self.services;
        let id = &run.head.id;
        let mut changed = self.changed.subscribe();
        let has_ended = || {
            Run::load(&services.store, Viewer::Owner, id).is_ok_and(|run| run.ended_at().is_some())
        };
        let ended = changed.wait_for(|()| has_ended()).map(|_| Halt::Cancel);
        let ran =
            checks::see_out(services, &check.work, services.settings.job_deadline, ended).await?;
        let after = digest(
            services,
            &run.head.subject,
            environment.unwrap_or(&Environment::own()),
            &run.workspace,
        )
        .await?;
        let was_steady = after == check.digest;
        Ok(Evidence {
            summary: match ran.status {
                CheckStatus::Passed if !was_steady => {
                    "The check exited with status 0, but the tree changed while it ran, so that shows nothing. Have git ignore what it writes, and verify again.".to_owned()
                }
                CheckStatus::Timeout => "The check was stopped at `job_deadline`.".to_owned(),
                _ => ran.summary,
            },
            is_failure: ran.status != CheckStatus::Passed,
            repository_digest: Some(if was_steady {
                after
            } else {
                ids::digest([&check.digest, &after])
            }),
            exit_status: ran.exit_code,
            output_tail: Some(text::tail(&ran.output, TAIL_BYTES).to_owned()),
            ..Evidence::default()
        })
    }
}

/// Takes the first check off the list, with its evidence. Returns whether any are left.
fn record(txn: &Txn, id: &RecordId, evidence: Evidence) -> Result<bool> {
    let mut run = Run::load(txn, Viewer::Owner, id)?;
    let Some(mut verification) = run.ledger.verification.take() else { return Ok(false) };
    if let Some(Running { work, .. }) = verification.running.take() {
        checks::forget(txn, &work)?;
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

/// A run's checks work in the user's own tree. In a managed worktree they can't read the tree that
/// it was made from.
async fn site(services: &Services, environment: &Environment, workspace: &Path) -> Result<Site> {
    let repository = Repository::open(environment, workspace).await?;
    let managed = blocking::run(|| services.store.all(ManagedWorktree::TABLE))?;
    let managed = managed.into_iter().find(|it| it.is_workspace() && *it.path == *repository.top);
    // A copy is redirected to from its top.
    let original =
        managed.map(|it| it.source.to_path_buf()).filter(|_| workspace == repository.top);
    Ok(Site {
        tree: workspace.to_owned(),
        scratch: environment.get("TMPDIR").unwrap_or("/tmp".as_ref()).into(),
        tops: repository.tops().into_iter().map(Path::to_owned).collect(),
        originals: Vec::from_iter(original),
        hides_originals: true,
        changed: Vec::new(),
    })
}
