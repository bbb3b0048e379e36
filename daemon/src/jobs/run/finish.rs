//! Storing how a job has ended, and then saying so.

use serde_json::json;

use super::Run;
use crate::jobs::Stage;
use crate::jobs::delegate::{self, Product};
use crate::jobs::launch::Launched;
use crate::jobs::outcome::Outcome;
use crate::jobs::record::Job;
use crate::jobs::review::{self, MATERIALS};
use crate::jobs::state::{Ending, Event, State};
use crate::json::word;
use crate::store::Read;
use crate::turns::START;
use crate::{fault, time};

impl Run {
    /// Adds to the turn's outcome what a review or a delegate has beside it.
    async fn complete(
        &mut self,
        mut outcome: Outcome,
        launched: Option<&Launched>,
    ) -> (Outcome, Option<Product>) {
        let (services, environment) = (self.jobs.services.clone(), self.environment());
        if let Ok(Some(material)) = services.store.get(MATERIALS, &self.job.id) {
            // The other parts may be waiting for this place.
            self.place = None;
            let mut others = Vec::new();
            for (index, part) in self.job.parts.iter().enumerate() {
                self.live.tell(&format!(
                    "reviewing part {} of {}",
                    index + 2,
                    material.parts.len()
                ));
                self.jobs.reached(part, Stage::Ended).await;
                others.push(
                    Outcome::load(&services.store, part)
                        .unwrap_or_else(|error| Outcome::unstarted(&self.job, error)),
                );
            }
            return (review::conclude(material, outcome, others, &environment).await, None);
        }
        let Some((delegation, launched)) = self.job.delegation.as_ref().zip(launched) else {
            return (outcome, None);
        };
        self.live.tell("making the patch");
        launched.quiet().await;
        match delegation.collect(&services, &self.job.id, &environment).await {
            Ok((work, warnings)) => {
                outcome.meta.compat_warnings.extend(warnings);
                outcome.diff = Some(tokio::task::block_in_place(|| {
                    delegate::shown_patch(&work, &mut outcome.meta)
                }));
                (outcome, Some(work))
            }
            Err(error) => {
                (outcome.ending, outcome.answer) = (Ending::Failed, Err(error));
                (outcome, None)
            }
        }
    }

    pub(super) async fn finish(&mut self, outcome: Outcome, launched: Option<&Launched>) {
        let (outcome, work) = self.complete(outcome, launched).await;
        let turn = launched.map(|launched| launched.turn.borrow().clone());
        let (id, ending, now) = (self.job.id.clone(), outcome.ending, time::now());
        let (settings, delegation) =
            (self.services().settings.clone(), self.job.delegation.clone());
        let stored = self.services().store.insist(move |txn| {
            outcome.save(txn)?;
            let made = delegation.as_ref().zip(work.as_ref());
            let delivery = made
                .map(|(delegation, work)| delegation.record_work(txn, &settings, &id, work))
                .transpose()?;
            Job::update(txn, &id, |job| {
                if let Some(turn) = &turn {
                    let reached = turn
                        .replies
                        .iter()
                        .filter(|(key, reply)| !key.starts_with(START) && reply.is_ok());
                    job.steered_by = reached.map(|(key, _)| key.clone()).collect();
                    job.state = job.state.after(Event::Began(turn.began_at));
                    job.thread_usage = turn.usage.unwrap_or(job.thread_usage);
                }
                job.state = job.state.after(Event::Ended(now, ending));
                job.thread = outcome.meta.session_id.clone();
                (job.delivery, job.total_tokens) =
                    (delivery, outcome.meta.usage.map(|usage| usage.total_tokens));
                let is_wanted = ending == Ending::Answered || job.has_unapplied_patch();
                let keep = if is_wanted { settings.keep_unread_jobs } else { settings.keep_jobs };
                job.expires_at = (!job.is_part).then(|| now + keep);
            })
        });
        self.log(stored.await);
        tracing::info!(job = %self.job.id, ?ending, "job ended");
        fault::point("result committed").await;
        if !self.job.is_part {
            self.announce(self.job.state.after(Event::Ended(now, ending)));
        }
        self.place = None;
        self.live.advance(Stage::Ended);
    }

    fn announce(&self, state: State) {
        let (Job { id, kind, workspace, .. }, status) = (&self.job, word(state.status()));
        let words = format!("Job {id} has ended ({status})");
        let event = json!({
            "event": "job_ended", "job_id": id, "kind": kind, "status": status,
            "ok": state.result_ok(), "cwd": workspace.path,
        });
        self.services().notify(&words, &workspace.path, event);
    }
}
