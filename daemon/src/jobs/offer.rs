//! A new job with all that is stored along with it.

use super::record::{Job, UNFINISHED, Unfinished};
use super::review::{Gathered, MATERIALS, Material, SNAPSHOTS, Snapshot};
use crate::error::Result;
use crate::git::Shadow;
use crate::settings::Settings;
use crate::store::Txn;
use codexd_proto::ids::WorkId;

pub struct Offer {
    /// The job, and then those of its further parts.
    pub(super) jobs: Vec<Unfinished>,
    review: Option<(Material, Snapshot)>,
    /// Keeps a delegate's snapshot until that is on record.
    _shadow: Option<Shadow>,
}

impl Offer {
    pub fn new(job: Job, prompt: String) -> Self {
        Self { jobs: vec![Unfinished::new(job, prompt)], review: None, _shadow: None }
    }

    /// Each of several attempts is a part, and the job itself only compares them.
    pub fn delegate(job: Job, prompt: String, shadow: Shadow, attempts: usize) -> Self {
        let attempt = |index| {
            let mut part = part_of(&job, index);
            part.delegation =
                job.delegation.as_ref().map(|it| it.for_attempt(index, &part.id, &shadow));
            Unfinished::new(part, prompt.clone())
        };
        let jobs = if attempts > 1 {
            let parts = (0..attempts).map(attempt).collect();
            with_parts(job, String::new(), parts)
        } else {
            vec![Unfinished::new(job, prompt)]
        };
        Self { jobs, review: None, _shadow: Some(shadow) }
    }

    pub fn review(mut job: Job, Gathered { material, snapshot, prompts, model }: Gathered) -> Self {
        job.options.model = model.or(job.options.model);
        let mut prompts = prompts.into_iter();
        let first = prompts.next().unwrap_or_default();
        let part = |(index, prompt)| Unfinished::new(part_of(&job, index), prompt);
        let parts = prompts.enumerate().map(part).collect();
        Self {
            jobs: with_parts(job, first, parts),
            review: Some((material, snapshot)),
            _shadow: None,
        }
    }

    pub(super) fn job(&self) -> &Job {
        &self.jobs[0].job
    }

    pub(super) fn save(&self, txn: &Txn, settings: &Settings) -> Result<()> {
        if let Some((material, snapshot)) = &self.review {
            txn.put(SNAPSHOTS, &self.job().id, snapshot)?;
            txn.put(MATERIALS, &self.job().id, material)?;
        }
        for unfinished @ Unfinished { job, .. } in &self.jobs {
            if let Some(delegation) = &job.delegation {
                delegation.add_job(txn, settings, &job.id)?;
            }
            job.save(txn)?;
            txn.put(UNFINISHED, &job.id, unfinished)?;
        }
        Ok(())
    }
}

fn part_of(job: &Job, index: usize) -> Job {
    let id = WorkId::derive(&job.origin.subject, job.id.as_ref(), &format!("{index}"));
    Job { id, is_part: true, keyed: false, ..job.clone() }
}

/// The job, and then its parts.
fn with_parts(job: Job, prompt: String, mut all: Vec<Unfinished>) -> Vec<Unfinished> {
    let parts = all.iter().map(|part| part.job.id.clone()).collect();
    all.insert(0, Unfinished::new(Job { parts, ..job }, prompt));
    all
}
