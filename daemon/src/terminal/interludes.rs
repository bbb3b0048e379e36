//! What a job does between its turns, in words for a person whose terminal looks idle.

use std::time::Duration;

use codexd_proto::ids::{ThreadId, WorkId};

use crate::calls::Call;
use crate::jobs::{live, status};
use crate::json;

/// How often to look. What lasts for less than this is not worth a line.
pub const EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Interludes {
    /// The job that was last seen at work on the thread.
    job: Option<WorkId>,
    /// What it was doing at the last look, if it had no turn running.
    doing: Option<String>,
    is_told: bool,
}

impl Interludes {
    pub fn news(&mut self, call: &Call, thread: &ThreadId) -> Option<String> {
        let services = &call.services;
        let job = live::working_on(services, thread).map(|job| job.id);
        if job != self.job {
            let ended = std::mem::replace(self, Self { job, ..Self::default() }).job?;
            let check = status::load(call, &ended).ok()?.check_status?;
            return Some(format!("The job has ended. Its check: {}.", json::word(check)));
        }
        let job = job?;
        let is_between_turns = services.supervisor.current_turn(&job)?.end.is_some();
        let doing =
            is_between_turns.then(|| live::progress(services, &job).borrow().activity.text.clone());
        if doing != self.doing {
            (self.doing, self.is_told) = (doing, false);
            return None;
        }
        let doing = doing.filter(|_| !std::mem::replace(&mut self.is_told, true))?;
        Some(format!(
            "The job is {doing}. What you type now is sent when it has ended. To stop it: codexctl cancel {job}"
        ))
    }
}
