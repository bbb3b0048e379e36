//! The services that all work runs on.

use std::sync::Arc;

use codexd_proto::Home;
use codexd_proto::ids::WorkId;
use codexd_proto::replies::Code;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::callers::Callers;
use crate::driver::activity::Activity;
use crate::driver::writers::Writers;
use crate::error::{Raise, Result};
use crate::git::Shadows;
use crate::pool::Pool;
use crate::settings::Settings;
use crate::store::Store;
use crate::supervisor::Supervisor;
use crate::time;
use crate::turns::{self, Halt, Turn};

pub struct Services {
    pub home: Home,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub supervisor: Arc<Supervisor>,
    pub pool: Arc<Pool>,
    pub shadows: Shadows,
    pub callers: Callers,
    pub writers: Writers,
    pub stopping: CancellationToken,
    pub activity: Activity,
}

impl Services {
    /// Returns when work must stop although nobody cancelled it.
    pub async fn limit(
        &self,
        abandoned: impl Future<Output = ()>,
        overdue: impl Future<Output = ()>,
    ) -> Halt {
        tokio::select! {
            () = overdue => Halt::Deadline,
            () = abandoned => Halt::Disconnect,
            () = self.stopping.cancelled() => Halt::Shutdown,
        }
    }

    /// For work with a process of its own: stops that at its limits, and returns once it is gone.
    pub async fn see_out(
        &self,
        work: &WorkId,
        turn: &mut watch::Receiver<Turn>,
        abandoned: impl Future<Output = ()>,
        deadline: Timestamp,
    ) {
        let process = self.supervisor.process(&turn.borrow().process);
        tokio::select! {
            _ = turns::cleaned(turn) => return,
            halt = self.limit(abandoned, time::sleep_until(deadline)) => {
                process.inspect(|process| process.halt(work, halt));
            }
        }
        turns::cleaned(turn).await;
    }

    pub fn check_prompt(&self, prompt: &str) -> Result<()> {
        let limit = self.settings.max_prompt_chars.get();
        if prompt.len() <= limit || prompt.chars().count() <= limit {
            return Ok(());
        }
        let advice = "Put the text in a file, and ask Codex to read that.";
        let message = format!("The prompt has more than {limit} characters. {advice}");
        Err(Code::InputTooLarge.error(message).detail("limit_chars", limit))
    }
}
