//! The step `Concluding`: storing how a job has ended, and then saying so.

use serde_json::json;

use super::JobTask;
use crate::error::Error;
use crate::jobs::delegate::{self, Product};
use crate::jobs::live::{self, Progress};
use crate::jobs::outcome::Outcome;
use crate::jobs::record::Job;
use crate::jobs::review::{self, MATERIALS, Material};
use crate::jobs::round::Round;
use crate::jobs::state::{State, Transition};
use crate::jobs::step::{Conclusion, Event};
use crate::store::Read;
use crate::turns::{Ending, Halt, START, Turn};
use crate::{blocking, fault, json, time};

impl JobTask {
    pub(super) async fn conclude(&mut self, why: &Conclusion) -> Event {
        let mut outcome = match why {
            Conclusion::TurnEnded { round, halt } => self.outcome_of_turn(round, *halt).await,
            Conclusion::NothingToAsk => Outcome::unasked(&self.job),
            Conclusion::Halted(halt) => Outcome::halted(&self.job, *halt),
            Conclusion::NotStarted(error) => Outcome::unstarted(&self.job, error.clone()),
        };
        if let Ok(Some(material)) = self.services.store.get(MATERIALS, &self.job.id) {
            outcome = self.join_parts(material, outcome).await;
        }
        let product = self.make_patch(&mut outcome).await;
        let ending = outcome.ending;
        let ended = Transition::Ended(time::now(), ending);
        self.store_result(outcome, product, ended).await;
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
        round.fall_back(&mut turn);
        let fault = self.fault_of(&turn, round).await;
        let quota = self.services.supervisor.quota(&turn.claimant);
        Outcome::of_turn(&self.job, &turn, fault, quota, &self.services.store)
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
    async fn make_patch(&self, outcome: &mut Outcome) -> Option<Product> {
        let delegation = self.job.delegation.as_ref()?;
        let launched = self.launched.as_ref()?;
        self.live.tell("making the patch");
        launched.backend.quiet(launched.turn.clone()).await;
        match delegation.collect(&self.services, &self.job.id, &self.git_environment()).await {
            Ok((product, warnings)) => {
                outcome.meta.compat_warnings.extend(warnings);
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

    async fn store_result(&self, outcome: Outcome, product: Option<Product>, ended: Transition) {
        let turn = self.launched.as_ref().map(|launched| launched.turn.borrow().clone());
        let id = self.job.id.clone();
        let delegation = self.job.delegation.clone();
        let settings = self.services.settings.clone();
        let stored = self.services.store.insist(move |txn| {
            outcome.save(txn)?;
            let delivery = match delegation.as_ref().zip(product.as_ref()) {
                Some((delegation, product)) => {
                    Some(delegation.record_work(txn, &settings, &id, product)?)
                }
                None => None,
            };
            Job::update(txn, &id, |job| {
                if let Some(turn) = &turn {
                    job.steered_by = steering_requests(turn);
                    job.state = job.state.after(Transition::Began(turn.began_at));
                    job.thread_usage = turn.tokens.usage.unwrap_or(job.thread_usage);
                }
                job.state = job.state.after(ended);
                job.thread = outcome.meta.session_id.clone();
                job.delivery = delivery;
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
