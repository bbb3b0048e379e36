//! The step `Checking`.
//!
//! Before a check, the copy is reset to the patch's files and fresh dependencies. So nothing that
//! the patch leaves out can make the check pass, and nothing that the check writes gets into it.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{CheckReport, CheckStatus, Code};
use futures_util::FutureExt;
use serde_json::json;

use super::JobTask;
use crate::checks::{self, Check, Ran};
use crate::error::{Error, Raise, Result};
use crate::jobs::backend::Launched;
use crate::jobs::delegate::{Delegation, Terms};
use crate::jobs::record::Job;
use crate::jobs::round::{FailedCheck, Round};
use crate::jobs::step::{Conclusion, Event, Trial};
use crate::turns::{Halt, events};
use crate::{fault, text};

impl JobTask {
    /// Puts on record what a turn has made, so that the copy can be reset.
    pub(super) async fn propose(&self, launched: &Launched, round: &Round) -> Result<Trial> {
        let (delegation, _) = self.checked()?;
        launched.backend.quiet(launched.turn.clone()).await;
        let product =
            delegation.collect(&self.services, &self.job.id, &self.git_environment()).await?;
        let delegation = delegation.clone();
        let settings = self.services.settings.clone();
        let tree = product.candidate.tree.clone();
        self.services
            .store
            .insist(move |txn| delegation.keep_candidate(txn, &settings, &tree))
            .await?;
        let mut candidate = product.candidate;
        // What an earlier round has left out is gone from the copy by now.
        let earlier = round.failed_check.iter().flat_map(|failed| &failed.candidate.warnings);
        let earlier =
            Vec::from_iter(earlier.filter(|it| !candidate.warnings.contains(it)).cloned());
        candidate.warnings.extend(earlier);
        Ok(Trial { round: round.clone(), candidate, failure: None })
    }

    pub(super) async fn check(&mut self, trial: &Trial) -> Event {
        let ran = self.run_check(trial).await.unwrap_or_else(Ran::not_run);
        fault::point("check ended").await;
        self.log_check(trial, &ran).await;
        match (self.checked(), &trial.failure) {
            (Err(error), _) => Event::Concluded(Conclusion::NotStarted(error)),
            (Ok((delegation, terms)), None) => {
                self.judge(delegation, terms, trial.clone(), ran).await
            }
            (Ok(_), Some(failure)) => {
                let has_ended = matches!(ran.status, CheckStatus::Passed | CheckStatus::Failed);
                let passed_before = has_ended.then_some(ran.status == CheckStatus::Passed);
                checked(trial.clone(), CheckReport { passed_before, ..failure.clone() }, ran.halt)
            }
        }
    }

    /// For `codexctl logs`.
    async fn log_check(&self, trial: &Trial, ran: &Ran) {
        let of = match trial.failure {
            None => format!("round {}", trial.round.tries()),
            Some(_) => "without the patch".to_owned(),
        };
        let event =
            events::new("check", &json!({"of": of, "summary": ran.summary, "output": ran.output}));
        let id = self.job.id.clone();
        let limits = events::Limits::from(&*self.services.settings);
        self.log(
            self.services.store.write(move |txn| events::append(txn, &id, &[event], limits)).await,
        );
    }

    /// What follows from the check of a patch.
    async fn judge(
        &self,
        delegation: &Delegation,
        terms: &Terms,
        mut trial: Trial,
        ran: Ran,
    ) -> Event {
        let environment = self.git_environment();
        let halt = ran.halt.filter(|halt| *halt != Halt::Budget);
        let mut report = terms.report(ran, trial.round.tries());
        if report.status == CheckStatus::Passed {
            let altered =
                delegation.altered(&self.services, &environment).await.unwrap_or_default();
            let altered = Vec::from_iter(altered.iter().map(|path| path.to_string_lossy()));
            if !altered.is_empty() {
                trial.candidate.warnings.push(format!(
                    "The check itself changed {}. It passed with those changes, which are not in the patch.",
                    text::some_of(&altered)
                ));
            }
        }
        if report.status != CheckStatus::Failed || halt.is_some() {
            return checked(trial, report, halt);
        }
        if let Some(halt) = self.services.driver.interruption(self.live.halted()).now_or_never() {
            return checked(trial, report, Some(halt));
        }
        let tree = trial.candidate.tree.clone();
        if report.rounds < terms.max_rounds {
            match delegation.reset(&self.services, &environment, &tree).await {
                Ok(()) => {
                    return Event::AnotherRound(
                        trial.round.after_check(FailedCheck { candidate: trial.candidate, report }),
                    );
                }
                Err(error) => {
                    trial.candidate.warnings.push(format!("Codex got no further round: {error}"))
                }
            }
        }
        if tree == *delegation.base() {
            report.passed_before = Some(false);
        }
        // Attempts share their untouched tree, so the first checks it for all.
        if report.passed_before.is_some() || self.job.is_part && delegation.attempt > 0 {
            return checked(trial, report, None);
        }
        Event::ToCheck(Trial { failure: Some(report), ..trial }.into())
    }

    async fn run_check(&mut self, trial: &Trial) -> Result<Ran> {
        let work = work_of(&self.job, trial.failure.is_none().then(|| trial.round.tries() - 1));
        let services = self.services.clone();
        let live = self.live.clone();
        live.tell(match trial.failure {
            None => "running the check",
            Some(_) => "running the check without the patch",
        });
        if services.supervisor.turn(&work)?.is_none() {
            self.environment = tokio::select! {
                biased;
                halt = services.driver.interruption(live.halted()) => return Ok(Ran::stopped(halt)),
                environment = self.callers_environment() => environment,
            };
            self.launch_check(&work, trial).await?;
        }
        checks::see_out(&services, &work, self.job.deadline(), live.halted()).await
    }

    async fn launch_check(&self, work: &WorkId, trial: &Trial) -> Result<()> {
        let (delegation, terms) = self.checked()?;
        let (environment, launched) =
            self.environment.as_ref().zip(self.launched.as_ref()).ok_or_else(|| {
                Code::JobFailed.error("codexd went down, and the job's caller did not come back")
            })?;
        let tree = if trial.failure.is_some() { delegation.base() } else { &trial.candidate.tree };
        delegation.reset(&self.services, environment, tree).await?;
        fault::point("copy reset").await;
        let clock = launched.turn.borrow().clock;
        let check = Check {
            work,
            subject: &self.job.origin.subject,
            command: &terms.command,
            workspace: &self.job.workspace.path,
            cwd: &self.job.cwd(),
            site: delegation.site_of_check(&self.services, environment, tree).await?,
            shared: Vec::new(),
            clock,
        };
        check.launch(&self.services, environment, |_| Ok(())).await
    }

    fn checked(&self) -> Result<(&Delegation, &Terms)> {
        self.job
            .delegation
            .as_ref()
            .zip(self.job.terms())
            .ok_or_else(|| Error::internal("The job has no check."))
    }
}

/// All the work that a job's checks can have been.
pub(super) fn works_of(job: &Job) -> Vec<WorkId> {
    let Some(terms) = job.terms() else { return Vec::new() };
    (0..terms.max_rounds).map(Some).chain([None]).map(|round| work_of(job, round)).collect()
}

/// The check after that try, counted from 0, or else that of the untouched tree.
fn work_of(job: &Job, round: Option<usize>) -> WorkId {
    WorkId::derive(&job.origin.subject, job.id.as_ref(), &format!("check {round:?}"))
}

/// A check that runs out of time or prints too much has a status for that, and the job its answer.
fn checked(trial: Trial, report: CheckReport, halt: Option<Halt>) -> Event {
    let halt = halt.filter(|halt| !matches!(halt, Halt::Deadline | Halt::Budget));
    Event::Concluded(Conclusion::Checked { trial: trial.into(), report, halt })
}
