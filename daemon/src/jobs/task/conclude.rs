//! The step `Concluding`: storing how a job has ended, and then saying so.

use std::sync::Arc;

use codexd_proto::replies::CheckReport;
use serde_json::json;

use super::{JobTask, compare};
use crate::checks::Ran;
use crate::error::Error;
use crate::jobs::answer::Answer;
use crate::jobs::delegate::{self, Product, terms};
use crate::jobs::live::{self, Progress};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::Job;
use crate::jobs::review::{self, MATERIALS, Material};
use crate::jobs::round::Round;
use crate::jobs::state::{State, Transition};
use crate::jobs::step::{Conclusion, Event};
use crate::store::Read;
use crate::turns::{End, Ending, Halt, START, Turn};
use crate::{blocking, fault, json, time};

/// Where a job's patch comes from.
enum Patch {
    None,
    Own(Box<Product>),
    /// The attempt that the job has chosen.
    Adopted(Box<Job>),
}

impl JobTask {
    pub(super) async fn conclude(&mut self, why: &Conclusion) -> Event {
        let mut patch = Patch::None;
        let mut outcome = match why {
            Conclusion::Checked { trial, halt, .. } => {
                self.outcome_of_turn(&trial.round, *halt).await
            }
            Conclusion::Compared => match self.choose() {
                Ok((chosen, outcome)) => {
                    patch = Patch::Adopted(chosen.into());
                    outcome
                }
                Err(error) => Outcome::unstarted(&self.job, error),
            },
            Conclusion::TurnEnded { round, halt } => self.outcome_of_turn(round, *halt).await,
            Conclusion::NothingToAsk => Outcome::unasked(&self.job),
            Conclusion::Halted(halt) => Outcome::halted(&self.job, *halt),
            Conclusion::NotStarted(error) => Outcome::unstarted(&self.job, error.clone()),
        };
        if let Ok(Some(material)) = self.services.store.get(MATERIALS, &self.job.id) {
            outcome = self.join_parts(material, outcome).await;
        }
        let product = self.make_patch(why, &mut outcome).await;
        if outcome.check.is_none() {
            outcome.check = self.check_report(why, product.as_ref());
        }
        if outcome.check.as_ref().is_some_and(|check| check.passed_before == Some(false))
            && let Some(advice) = self.job.delegation.as_ref().and_then(|it| it.advice())
        {
            outcome.meta.warn(advice);
        }
        let patch = product.map_or(patch, |product| Patch::Own(product.into()));
        let ending = outcome.ending;
        let ended = Transition::Ended(time::now(), ending);
        self.store_result(outcome, patch, ended).await;
        tracing::info!(job = %self.job.id, ?ending, "job ended");
        fault::point("result committed").await;
        if !self.job.is_part {
            self.notify(self.job.state.after(ended));
        }
        self.place = None;
        self.publish(ended);
        Event::Done
    }

    async fn outcome_of_turn(&self, round: &Round, halt: Option<Halt>) -> Outcome {
        let Some(launched) = &self.launched else {
            return Outcome::unstarted(&self.job, Error::internal("Its turn is not on record."));
        };
        let turn = launched.turn.borrow().clone();
        let mut turn = self.with_typed_failure(turn).await;
        turn.halt = turn.halt.or(halt);
        // A job that is stopped between turns, as in its check, has not come to its answer.
        if halt.is_some() && turn.end == Some(End::Completed) {
            turn.end = Some(End::Interrupted);
            let summary = |text: Arc<str>| Answer::read(&text, &self.job.cwd()).summary.into();
            turn.messages.answer = turn.messages.answer.take().map(summary);
        }
        if round.held_at.is_some() && turn.kind.exchange().is_some() && self.has_lost_runtime(&turn)
        {
            turn.warnings
                .push("The job's Codex process ended while it waited for the limit.".to_owned());
        }
        round.fall_back(&mut turn);
        let fault = self.fault_of(&turn, round).await;
        let quota = self.services.supervisor.quota(&turn.claimant);
        Outcome::of_turn(&self.job, &turn, fault, quota, &self.services.store)
    }

    fn has_lost_runtime(&self, turn: &Turn) -> bool {
        let process = self.services.supervisor.process(&turn.process);
        process.is_none_or(|process| process.record.borrow().exit.is_some())
    }

    /// Waits for a review's further parts, and merges their outcomes into that of the first.
    async fn join_parts(&mut self, material: Material, first: Outcome) -> Outcome {
        // The other parts may be waiting for this place.
        self.place = None;
        let mut others = Vec::new();
        for (index, part) in self.job.parts.iter().enumerate() {
            self.live.tell(&format!("reviewing part {} of {}", index + 2, material.parts.len()));
            let _ = live::progress(&self.services, part).wait_for(Progress::has_ended).await;
            let outcome = Outcome::load(&self.services.store, part);
            others.push(outcome.unwrap_or_else(|error| Outcome::unstarted(&self.job, error)));
        }
        review::conclude(material, first, others, &self.git_environment()).await
    }

    /// `None` unless the job is a delegate that Codex has been given.
    async fn make_patch(&self, why: &Conclusion, outcome: &mut Outcome) -> Option<Product> {
        let delegation = self.job.delegation.as_ref()?;
        let launched = self.launched.as_ref()?;
        self.live.tell("making the patch");
        let environment = self.git_environment();
        let product = if let Conclusion::Checked { trial, .. } = why {
            delegation.product(&self.services, &environment, trial.candidate.clone()).await
        } else {
            launched.backend.quiet(launched.turn.clone()).await;
            delegation.collect(&self.services, &self.job.id, &environment).await
        };
        match product {
            Ok(product) => {
                outcome.meta.compat_warnings.extend(product.candidate.warnings.clone());
                let shown = blocking::run(|| delegate::shown_patch(&product, &mut outcome.meta));
                outcome.diff = Some(shown);
                Some(product)
            }
            Err(error) => {
                outcome.ending = Ending::Failed;
                outcome.answer = Err(error);
                None
            }
        }
    }

    /// A report speaks only of the very tree that the patch has.
    fn check_report(&self, why: &Conclusion, product: Option<&Product>) -> Option<CheckReport> {
        let terms = self.job.terms()?;
        let tree = product.map(|product| &product.candidate.tree);
        let not_run = |rounds| terms.report(Ran::not_run("Codex did not finish"), rounds);
        let report = match why {
            Conclusion::Checked { report, .. } if tree.is_some() => report.clone(),
            Conclusion::TurnEnded { round, .. } => match &round.failed_check {
                Some(failed) if Some(&failed.candidate.tree) == tree => failed.report.clone(),
                _ => not_run(round.tries()),
            },
            _ => not_run(0),
        };
        let changed = product.map(Product::paths).unwrap_or_default();
        Some(terms::finish(report, &changed, self.job.delegation.as_ref()?.subdirectory()))
    }

    async fn store_result(&self, outcome: Outcome, patch: Patch, ended: Transition) {
        let turn = self.launched.as_ref().map(|launched| launched.turn.borrow().clone());
        let accepted = self.job.clone();
        let settings = self.services.settings.clone();
        let stored = self.services.store.insist(move |txn| {
            outcome.save(txn)?;
            let id = &accepted.id;
            let delivery = match (&patch, &accepted.delegation) {
                (Patch::Own(product), Some(it)) => {
                    Some(it.record_work(txn, &settings, id, product)?)
                }
                (Patch::Adopted(chosen), _) => {
                    compare::adopt(txn, &settings, &accepted, chosen)?;
                    chosen.delivery
                }
                _ => None,
            };
            Job::update(txn, id, |job| {
                if let Some(turn) = &turn {
                    job.steered_by = steering_requests(turn);
                    job.state = job.state.after(Transition::Began(turn.began_at));
                    job.thread_usage = turn.tokens.usage.unwrap_or(job.thread_usage);
                }
                job.state = job.state.after(ended);
                job.thread = outcome.meta.session_id.clone();
                job.delivery = delivery;
                job.check_status = outcome.check.as_ref().map(|check| check.status);
                job.total_tokens = outcome.meta.usage.map(|usage| usage.total_tokens);
                let is_wanted = outcome.ending == Ending::Answered || job.has_unapplied_patch();
                let keep = if is_wanted { settings.keep_unread_jobs } else { settings.keep_jobs };
                job.expires_at =
                    job.state.ended().filter(|_| !job.is_part).map(|(at, _)| at + keep);
            })
        });
        self.log(stored.await);
    }

    fn notify(&self, state: State) {
        let Job { id, kind, workspace, .. } = &self.job;
        let status = json::word(state.status());
        let event = json!({
            "event": "job_ended", "job_id": id, "kind": kind, "status": status,
            "ok": state.result_ok(), "cwd": workspace.path,
        });
        self.services.notify(&format!("Job {id} has ended ({status})"), &workspace.path, event);
    }
}

/// The calls whose messages Codex has taken into the turn.
fn steering_requests(turn: &Turn) -> Vec<String> {
    let taken = turn.replies().iter().filter(|(key, it)| !key.starts_with(START) && it.is_ok());
    taken.map(|(key, _)| key.clone()).collect()
}
