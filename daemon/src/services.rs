//! The services that all work runs on.

use std::sync::Arc;

use codexd_proto::Home;
use codexd_proto::replies::Code;
use tokio_util::sync::CancellationToken;

use crate::access::callers::Callers;
use crate::codex::catalog::Catalogs;
use crate::coordination::gate::LeaseGate;
use crate::driver::Driver;
use crate::driver::writers::Writers;
use crate::error::{Raise, Result};
use crate::git::Shadows;
use crate::pool::Pool;
use crate::settings::Settings;
use crate::store::Store;
use crate::supervisor::Supervisor;

pub struct Services {
    pub home: Home,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub supervisor: Arc<Supervisor>,
    pub pool: Arc<Pool>,
    pub shadows: Shadows,
    pub callers: Callers,
    /// One writer for each thread.
    pub writers: Writers,
    pub stopping: CancellationToken,
    pub driver: Driver,
    pub leases: LeaseGate,
    pub catalogs: Catalogs,
}

impl Services {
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
