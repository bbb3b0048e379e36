//! The `notify` setting: a command that tells the person when work needs them.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::process::helper::Helper;
use crate::services::Services;
use crate::settings::from_home;
use crate::text;
use crate::turns::Turn;

const PATIENCE: Duration = Duration::from_secs(30);
static AT_ONCE: Semaphore = Semaphore::const_new(4);

impl Services {
    /// Tells the person of each aside from now on. `about` names the work in the event.
    pub async fn announce_asides<T>(&self, mut turn: watch::Receiver<Turn>, about: Value) -> T {
        let mut known = turn.borrow().messages.asides.last().cloned();
        while let Ok(now) =
            turn.wait_for(|turn| turn.messages.asides.last() != known.as_ref()).await
        {
            known = now.messages.asides.last().cloned();
            let Some(aside) = &known else { continue };
            let mut event = about.clone();
            event["event"] = "message".into();
            event["cwd"] = json!(now.workspace);
            let what = if aside.is_question { "a question" } else { "a message" };
            self.notify(&format!("Codex has {what}"), &now.workspace, event);
        }
        std::future::pending().await
    }

    /// The command gets one sentence as its last argument, and `event` in `CODEXD_EVENT`.
    pub fn notify(&self, what: &str, cwd: &Path, event: Value) {
        let Some((program, arguments)) = self.settings.notify.split_first() else { return };
        let mut command = tokio::process::Command::new(from_home(program));
        command.args(arguments).arg(text::preview(&format!("{what} in {}", cwd.display()), 500));
        command
            .env("CODEXD_EVENT", event.to_string())
            .env("XDG_RUNTIME_DIR", codexd_proto::service::runtime_directory());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let stopping = self.stopping.clone();
        let program = program.clone();
        self.driver.start(Box::pin(async move {
            let Some(_permit) = stopping.run_until_cancelled(AT_ONCE.acquire()).await else {
                return;
            };
            let run = async { Helper::spawn(&mut command)?.wait().await };
            match stopping.run_until_cancelled(timeout(PATIENCE, run)).await {
                Some(Ok(Ok(status))) if !status.success() => {
                    tracing::warn!("notify: {program}: {status}")
                }
                Some(Ok(Err(error))) => tracing::warn!("notify: {program}: {error}"),
                Some(Err(_)) => tracing::warn!("notify: {program} did not end in time"),
                _ => {}
            }
        }));
    }
}
