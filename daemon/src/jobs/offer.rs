//! A new job with all that is stored along with it.

use super::record::{Job, UNFINISHED, Unfinished};
use super::review::{PLANS, Plan};
use crate::error::Result;
use crate::git::Shadow;
use crate::settings::Settings;
use crate::store::Txn;
use codexd_proto::ids::WorkId;

pub struct Offer {
    /// The job, and then those of its further parts.
    pub(super) jobs: Vec<Unfinished>,
    plan: Option<Plan>,
    /// Keeps a delegate's snapshot until that is on record.
    _shadow: Option<Shadow>,
}

impl Offer {
    pub fn new(job: Job, prompt: String) -> Self {
        Self { jobs: vec![Unfinished::new(job, prompt)], plan: None, _shadow: None }
    }

    pub fn delegate(job: Job, prompt: String, shadow: Shadow) -> Self {
        Self { _shadow: Some(shadow), ..Self::new(job, prompt) }
    }

    /// With a prompt for each part of the plan.
    pub fn review(job: Job, plan: Plan, prompts: Vec<String>) -> Self {
        let mut prompts = prompts.into_iter();
        let first = prompts.next().unwrap_or_default();
        let part = |(index, prompt)| {
            let id = WorkId::derive(&job.tether.subject, job.id.as_ref(), &format!("{index}"));
            Unfinished::new(Job { id, is_part: true, keyed: false, ..job.clone() }, prompt)
        };
        let mut jobs: Vec<_> = prompts.enumerate().map(part).collect();
        let parts = jobs.iter().map(|part| part.job.id.clone()).collect();
        jobs.insert(0, Unfinished::new(Job { parts, ..job }, first));
        Self { jobs, plan: Some(plan), _shadow: None }
    }

    pub(super) fn job(&self) -> &Job {
        &self.jobs[0].job
    }

    pub(super) fn save(&self, txn: &Txn, settings: &Settings) -> Result<()> {
        let job = self.job();
        self.plan.iter().try_for_each(|plan| txn.put(PLANS, &job.id, plan))?;
        job.delegation
            .iter()
            .try_for_each(|delegation| delegation.add_job(txn, settings, &job.id))?;
        self.jobs.iter().try_for_each(|unfinished| {
            unfinished.job.save(txn)?;
            txn.put(UNFINISHED, &unfinished.job.id, unfinished)
        })
    }
}
