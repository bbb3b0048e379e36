//! `jobs`.

use std::{fmt, io};

use clap::{Args, ValueEnum};
use codexd_proto::replies::{IdKind, JobInBrief, JobList, JobStatus, JobView};
use serde::Serialize;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print;

#[derive(Args)]
pub struct List {
    /// Only those of this directory.
    #[arg(long)]
    here: bool,
    /// With `error` Codex gave one, such as a usage limit. With `failed` the job could not be run.
    #[arg(long)]
    status: Option<JobState>,
    #[arg(long, short = 'n', default_value_t = 20)]
    limit: u32,
}

#[derive(Args)]
pub struct Remove {
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<String>,
    /// Also a job whose patch was never applied. The patch is then lost.
    #[arg(long, short)]
    force: bool,
}

/// A job's status for a person, who sees `error` where a job is done but Codex gave an error.
#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Waiting,
    Done,
    Error,
    Failed,
    Cancelled,
    Timeout,
}

impl JobState {
    pub fn of(job: &JobView) -> Self {
        match job.status {
            JobStatus::Queued => Self::Queued,
            JobStatus::Running => Self::Running,
            JobStatus::Waiting => Self::Waiting,
            JobStatus::Done if job.result_ok == Some(false) => Self::Error,
            JobStatus::Done => Self::Done,
            JobStatus::Failed => Self::Failed,
            JobStatus::Cancelled => Self::Cancelled,
            JobStatus::Timeout => Self::Timeout,
        }
    }

    fn status(self) -> JobStatus {
        match self {
            Self::Queued => JobStatus::Queued,
            Self::Running => JobStatus::Running,
            Self::Waiting => JobStatus::Waiting,
            Self::Done | Self::Error => JobStatus::Done,
            Self::Failed => JobStatus::Failed,
            Self::Cancelled => JobStatus::Cancelled,
            Self::Timeout => JobStatus::Timeout,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl List {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let result_ok = match self.status {
            Some(JobState::Done) => Some(true),
            Some(JobState::Error) => Some(false),
            _ => None,
        };
        let arguments = json!({
            "all_workspaces": !self.here,
            "limit": self.limit,
            "status": self.status.map(JobState::status),
            "result_ok": result_ok,
        });
        let listed = daemon.call::<JobList>("codex_job_list", arguments).await?;
        print::reply(&listed, json, |listed| {
            if listed.jobs.is_empty() {
                print::note("No jobs.");
            } else {
                table(&listed.jobs)?;
            }
            if listed.next_cursor.is_some() {
                print::note("There are older jobs: raise --limit.");
            }
            Ok(())
        })
    }
}

impl Remove {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let mut ids = Vec::new();
        for prefix in &self.jobs {
            let id = daemon.complete(IdKind::Job, prefix).await?.id;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        for id in ids {
            let arguments = json!({"job_id": id, "force": self.force});
            let removed = daemon.call::<JobInBrief>("codexd.job.remove", arguments).await?;
            print::reply(&removed, json, |job| {
                print::line(&format!("Deleted job {}.", job.job_id))
            })?;
        }
        Ok(())
    }
}

pub fn table(jobs: &[JobView]) -> io::Result<()> {
    print::table(["JOB", "STATUS", "AGE", "NOTES", "WORKSPACE", "PROMPT"], jobs.iter().map(row))
}

fn row(job: &JobView) -> [String; 6] {
    let prompt = match &job.activity {
        Some(activity) => format!("{} [{activity}]", job.prompt),
        None => job.prompt.clone(),
    };
    [
        job.job_id.to_string(),
        JobState::of(job).to_string(),
        print::age(job.created_at),
        notes(job),
        job.cwd.display().to_string(),
        prompt,
    ]
}

fn notes(job: &JobView) -> String {
    let notes = [
        job.resumes_at.map(|until| print::local(until, "until-%H:%M")),
        job.unread.then(|| "unread".to_owned()),
        job.check_status.map(|status| format!("check-{}", print::name(status))),
        job.applied.map(|applied| if applied { "applied" } else { "unapplied" }.to_owned()),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    if notes.is_empty() { "-".to_owned() } else { notes.join(",") }
}
