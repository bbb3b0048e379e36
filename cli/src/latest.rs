//! The job that a command is about, where the person names none.

use std::env;
use std::path::Path;

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{JobKind, JobList, JobView};
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::print;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    AnyJob,
    Delegate,
}

/// The job that `named` is the start of, or else the latest one of this working tree.
pub async fn job(daemon: &Daemon, named: Option<String>, wanted: Wanted) -> Result<WorkId> {
    if let Some(prefix) = named {
        return daemon.job(&prefix).await;
    }
    let cwd = env::current_dir()?;
    let here = top_of(&cwd);
    let is_wanted = |job: &JobView| {
        top_of(&job.cwd) == here && (wanted == Wanted::AnyJob || job.kind == JobKind::Delegate)
    };
    let mut cursor = None;
    loop {
        let arguments = json!({"workspace_root": here, "cursor": cursor});
        let page: JobList = daemon.call("codex_job_list", arguments).await?.body;
        if let Some(job) = page.jobs.into_iter().find(is_wanted) {
            print::note(&format!("Job {}: {}", job.job_id, job.prompt));
            return Ok(job.job_id);
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            let what = if wanted == Wanted::Delegate { "delegate" } else { "job" };
            return Err(Failure::Usage(format!(
                "{} has no {what}. `codexctl jobs` lists all jobs.",
                here.display()
            )));
        }
    }
}

/// The top of the working tree that a directory is in, or else the directory itself.
pub fn top_of(directory: &Path) -> &Path {
    let is_top = |it: &&Path| it.join(".git").is_file() || it.join(".git/HEAD").exists();
    directory.ancestors().find(is_top).unwrap_or(directory)
}

pub fn could_be_id(word: &str) -> bool {
    word.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}
