//! A new job with all that is stored along with it.

use super::record::{Job, UNFINISHED, Unfinished};
use super::review::{MATERIALS, Material};
use crate::error::Result;
use crate::git::Shadow;
use crate::settings::Settings;
use crate::store::Txn;
use codexd_proto::ids::WorkId;

pub struct Offer {
    /// The job, and then those of its further parts.
    pub(super) jobs: Vec<Unfinished>,
    material: Option<Material>,
    /// Keeps a delegate's snapshot until that is on record.
    _shadow: Option<Shadow>,
}

impl Offer {
    pub fn new(job: Job, prompt: String) -> Self {
        Self { jobs: vec![Unfinished::new(job, prompt)], material: None, _shadow: None }
    }

    pub fn delegate(job: Job, prompt: String, shadow: Shadow) -> Self {
        Self { _shadow: Some(shadow), ..Self::new(job, prompt) }
    }

    /// Makes a review's offer. `prompts` has one prompt for each part of the material.
    pub fn review(job: Job, material: Material, prompts: Vec<String>) -> Self {
        let mut prompts = prompts.into_iter();
        let first = prompts.next().unwrap_or_default();
        let part = |(index, prompt)| {
            let id = WorkId::derive(&job.origin.subject, job.id.as_ref(), &format!("{index}"));
            Unfinished::new(Job { id, is_part: true, keyed: false, ..job.clone() }, prompt)
        };
        let mut jobs: Vec<_> = prompts.enumerate().map(part).collect();
        let parts = jobs.iter().map(|part| part.job.id.clone()).collect();
        jobs.insert(0, Unfinished::new(Job { parts, ..job }, first));
        Self { jobs, material: Some(material), _shadow: None }
    }

    pub(super) fn job(&self) -> &Job {
        &self.jobs[0].job
    }

    pub(super) fn save(&self, txn: &Txn, settings: &Settings) -> Result<()> {
        let job = self.job();
        if let Some(material) = &self.material {
            txn.put(MATERIALS, &job.id, material)?;
        }
        if let Some(delegation) = &job.delegation {
            delegation.add_job(txn, settings, &job.id)?;
        }
        self.jobs.iter().try_for_each(|unfinished| {
            unfinished.job.save(txn)?;
            txn.put(UNFINISHED, &unfinished.job.id, unfinished)
        })
    }
}
