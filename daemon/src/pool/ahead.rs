//! Threads started ahead, in the workspace that a runtime served last.
//!
//! With such a thread, the next question need not wait for a thread and the user's MCP servers to
//! start. Before its first turn a thread leaves no trace in Codex's history, so an unused thread
//! costs only memory.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use codexd_proto::Home;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Opening;
use super::runtime::Runtime;
use super::sealing::SealedThread;
use crate::codex::settings::UserSettings;
use crate::json::entries;

#[derive(Default)]
pub struct Ahead {
    /// The oldest first.
    offers: Mutex<VecDeque<Offer>>,
    /// Whether to keep two threads ready. MCP servers can take longer to start than a caller takes
    /// between two questions, and a second thread gives each twice as long.
    wants_two: AtomicBool,
}

/// A thread that is ready or being started. Dropping the offer unloads the thread.
struct Offer {
    cwd: PathBuf,
    model: Option<String>,
    claim: oneshot::Sender<Claim>,
}

/// The fingerprint of the settings as they are now, and the way to send the thread.
type Claim = (String, oneshot::Sender<SealedThread>);

impl Offer {
    fn is_for(&self, cwd: &Path, model: Option<&str>) -> bool {
        self.cwd == cwd && self.model.as_deref() == model
    }
}

impl Ahead {
    /// Starts the missing threads for `cwd` and `model` in the background, and keeps each for
    /// `period`. Threads for another directory or model are dropped.
    pub fn prepare(
        &self,
        runtime: &Arc<Runtime>,
        home: &Home,
        cwd: &Path,
        model: Option<&str>,
        period: Duration,
    ) {
        let mut offers = self.offers.lock();
        offers.retain(|offer| offer.is_for(cwd, model) && !offer.claim.is_closed());
        while offers.len() <= usize::from(self.wants_two.load(Relaxed)) {
            let (claim, claimed) = oneshot::channel::<Claim>();
            let cwd = cwd.to_owned();
            let model = model.map(str::to_owned);
            offers.push_back(Offer { cwd: cwd.clone(), model: model.clone(), claim });
            let runtime = runtime.clone();
            let home = home.clone();
            tokio::spawn(async move {
                let user = runtime.user_settings(&cwd).await.ok()?;
                let opening =
                    runtime.open_sealed(&home, user, Opening::new(&cwd, model.as_deref()));
                let (thread, fingerprint) = opening.await.ok()?;
                let taken = match tokio::time::timeout(period, claimed).await {
                    Ok(Ok((wanted, taker))) if wanted == fingerprint => {
                        taker.send(thread.clone()).is_ok()
                    }
                    _ => false,
                };
                if !taken {
                    runtime.unload(&thread.id).await;
                }
                Some(())
            });
        }
    }

    /// Takes a ready thread, if it is just what a start at this moment would give.
    pub async fn take(&self, user: &UserSettings, model: Option<&str>) -> Option<SealedThread> {
        self.wants_two.store(
            entries(&user.config["mcp_servers"]).any(|(_, server)| server["enabled"] != false),
            Relaxed,
        );
        let offer = {
            let mut offers = self.offers.lock();
            offers.retain(|offer| !offer.claim.is_closed());
            offers.pop_front_if(|offer| offer.is_for(&user.cwd, model))?
        };
        let (taker, thread) = oneshot::channel();
        offer.claim.send((user.fingerprint(), taker)).ok()?;
        thread.await.ok()
    }
}
