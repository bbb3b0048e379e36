//! What the supervisor shares with the task of each process.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::Home;
use codexd_proto::ids::{ProcessId, WorkId};
use codexd_proto::replies::RateLimit;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::cleanup::Cleanup;
use super::handle::Handle;
use super::taps::Taps;
use crate::codex::quota;
use crate::settings::Settings;
use crate::store::Store;
use crate::turns::Turn;
use crate::turns::claims::Claimant;

pub struct Shared {
    pub home: Home,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub cleanup: Cleanup,
    /// Changes after each commit of output.
    pub news: watch::Sender<()>,
    pub processes: watch::Sender<BTreeMap<ProcessId, Handle>>,
    pub taps: Arc<Taps>,
    /// The turns that are being followed.
    pub turns: Mutex<HashMap<WorkId, watch::Receiver<Turn>>>,
    /// The latest rate limit of each Codex home.
    pub quotas: Mutex<HashMap<PathBuf, RateLimit>>,
}

impl Shared {
    pub fn new(home: Home, settings: Arc<Settings>, store: Store) -> Self {
        Self {
            home,
            settings,
            store,
            cleanup: Cleanup::default(),
            news: watch::Sender::default(),
            processes: watch::Sender::default(),
            taps: Arc::default(),
            turns: Mutex::default(),
            quotas: Mutex::default(),
        }
    }

    pub fn note_quota(&self, claimant: &Claimant, quota: RateLimit) {
        quota::update(self.quotas.lock().entry(claimant.codex_home.clone()).or_default(), quota);
    }
}
